"""Finds the state that a loop carries, and its types, by tracing the body until they settle."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from jaxedge.base.errors import InputError, UnsupportedError
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.autograph.control.heap import Slot
from jaxedge.frontend.autograph.control.regions import unusable, usable
from jaxedge.frontend.autograph.control.trips import Trips
from jaxedge.frontend.autograph.numbers.booleans import python_bool
from jaxedge.frontend.autograph.numbers.stand_ins import lowered
from jaxedge.frontend.autograph.source.jumps import is_result
from jaxedge.frontend.autograph.tracking import values
from jaxedge.frontend.autograph.tracking.session import NeedsPythonError, TooBigError, session
from jaxedge.frontend.autograph.tracking.values import UNSET, MismatchError, Recording, Unusable

_MOST_PASSES = 64


@dataclass
class _Carried:
    example: Any
    types: list[jax.ShapeDtypeStruct | None]
    """For each leaf. None where the loop leaves it alone."""
    starts_unset: bool = False

    def select(self, value: Any) -> list[Any]:
        leaves = [UNSET] * len(self.types) if values.is_missing(value) else values.leaves(value)
        return [leaf for leaf, kind in zip(leaves, self.types, strict=True) if kind is not None]


def _traced(value: Any) -> Any:
    try:
        traced = lowered(value)
    except TooBigError:
        raise
    except UnsupportedError as error:
        return Unusable(error)
    for new, old in zip(values.leaves(traced), values.leaves(value), strict=True):
        python_bool(new, [old])
    return traced


class LoopBody:
    """A traced loop body, as a function of the trip's number and the carried arrays."""

    def __init__(self, trips: Trips, trip: Callable[[Any], Any], *, always_runs: bool) -> None:
        """`trip` calls `trips.run`."""
        self.trips, self._region, self._trip, self._always_runs = trips, trips.region, trip, always_runs
        self._carried: dict[Slot, _Carried] = {}
        self._lost: dict[Slot, Unusable] = {}
        self._before: dict[Slot, Any] = {}
        self._after: dict[Slot, Any] = {}
        self._entering: dict[Slot, Any] = {}
        self._stale_before = session.aliases.stale
        for _ in range(_MOST_PASSES):
            self.recording = Recording(self._trace, [values.type_of(0), *self._types])
            revised = trips.revise()
            carried = {slot: value for slot, value in self._after.items() if not trips.is_exploring(slot)}
            widened = [self._widen(slot, value) for slot, value in carried.items()]
            if not revised and not any(widened):
                return
        raise InputError("the types of this loop's variables never settle", where=calling_line())

    @property
    def starts(self) -> dict[Slot, Any]:
        return {slot: self._before[slot] for slot in self._carried}

    @property
    def _types(self) -> list[jax.ShapeDtypeStruct]:
        return [kind for carried in self._carried.values() for kind in carried.types if kind is not None]

    def loses_variables(self, *, set_before: bool) -> bool:
        """Whether some variable is unusable after the loop. `set_before` counts only those that had a value."""
        return any(not (set_before and values.is_missing(self._before[slot])) for slot in self._lost)

    def initial(self) -> list[Any]:
        return list(map(values.cast, self._select(self._before), self._types))

    def step(self, position: Any, state: Sequence[Any]) -> tuple[Any, list[Any]]:
        replayed = self.recording.replay(position, *state)
        state = list(map(values.cast, map(replayed, self._select(self._after)), self._types))
        return replayed(self.recording.result[0]), state

    def finish(self, state: Sequence[Any]) -> None:
        # JAX hands back the very array that went in if no trip changes it, and an earlier trace may have retired that.
        state = [leaf.copy() if id(leaf) in session.aliases.stale else leaf for leaf in state]
        for slot, value in (self._unpack(state) | self._lost).items():
            slot.set(value)
        self.trips.finish()

    def _select(self, state: Mapping[Slot, Any]) -> list[Any]:
        return [leaf for slot, carried in self._carried.items() for leaf in carried.select(state[slot])]

    def _unpack(self, state: Sequence[Any]) -> dict[Slot, Any]:
        remaining, unpacked = iter(state), {}
        for slot, carried in self._carried.items():
            pairs = zip(values.leaves(carried.example), carried.types, strict=True)
            unpacked[slot] = values.rebuild(
                carried.example, [next(remaining) if kind is not None else old for old, kind in pairs]
            )
            for leaf, *origins in zip(
                *map(values.leaves, (unpacked[slot], carried.example, self._after[slot])), strict=False
            ):
                python_bool(leaf, origins)
        sources = [[side[slot] for slot in unpacked] for side in (self._before, self._after)]
        session.aliases.merged(list(unpacked.values()), sources)
        return unpacked

    def _trace(self, position: Any, *state: Any) -> tuple[Any, list[Any]]:
        with self._region.opened():
            self._entering = self._unpack(state)
            for slot, value in (self._entering | self._lost).items():
                if slot in self._lost or is_result(slot.name) or not self._carried[slot].starts_unset:
                    slot.set(value)
            result = self._trip(position)
            changes = self._region.changes() | {slot: usable(slot, slot.get()) for slot in self._carried}
            self._after = {slot: _traced(value) for slot, value in changes.items()}
            return result, list(self._after.values())

    def _widen(self, slot: Slot, after: Any) -> bool:
        """Makes room for what a trip leaves in `slot`. Returns whether the body must be traced again."""
        if slot in self._lost:
            return False
        if slot not in self._before:
            stale, session.aliases.stale = session.aliases.stale, self._stale_before
            self._before[slot] = _traced(usable(slot, slot.get()))
            session.aliases.stale = stale
        known = self._carried.get(slot)
        try:
            problem = after if isinstance(after, Unusable) else self._carry(slot, known, after)
        except MismatchError as mismatch:
            problem = f"changes in a loop: it {mismatch}"
        if problem is None:
            return known is None or known.types != self._carried[slot].types
        self._carried.pop(slot, None)
        self._lost[slot] = unusable(slot, problem)
        return True

    def _carry(self, slot: Slot, known: _Carried | None, after: Any) -> str | None:
        before = self._before[slot]
        if after is UNSET:
            return "is deleted in a loop"
        if values.is_missing(before):
            if not self._always_runs and not is_result(slot.name):
                return "is set only inside a loop that may not run"
            if known is None or not is_result(slot.name):
                kinds = [values.common_type(x, x) if values.is_numeric(x) else None for x in values.leaves(after)]
                self._carried[slot] = _Carried(after, kinds, starts_unset=True)
                return None
        example = known.example if known else before
        pairs = values.paired_leaves(example, after)
        types: list[jax.ShapeDtypeStruct | None] = []
        for (old, new), kind in zip(pairs, known.types if known else [None] * len(pairs), strict=True):
            if kind is None and values.same(old, new):
                types.append(None)
                continue
            types.append(values.common_type(old if kind is None else kind, new))
            if self._always_runs and values.type_of(old).shape != values.type_of(new).shape:
                # A first trip in Python gives a number its shape exactly, with no need to broadcast it.
                raise NeedsPythonError
        self._carried[slot] = _Carried(example, types, starts_unset=bool(known and known.starts_unset))
        return None
