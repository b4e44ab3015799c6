"""Lets a loop carry choices and objects. Between trips they are `Sealed` pytrees, with room for every option."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax

from jaxedge.base.errors import JaxEdgeError
from jaxedge.frontend.autograph.control.branches import copier
from jaxedge.frontend.autograph.control.heap import Slot
from jaxedge.frontend.autograph.control.joins import Blank, Join, Path, alone, blanked, opened
from jaxedge.frontend.autograph.control.regions import Region, unusable
from jaxedge.frontend.autograph.numbers.stand_ins import static_type
from jaxedge.frontend.autograph.source.jumps import is_result
from jaxedge.frontend.autograph.tracking import values
from jaxedge.frontend.autograph.tracking.session import NeedsPythonError, session
from jaxedge.frontend.autograph.tracking.static import Static
from jaxedge.frontend.autograph.tracking.values import UNSET, MismatchError, Sealed, Unusable

_MOST_WIDENINGS = 64
_MOST_TRIED_WIDENINGS = 8


class NeedsRoomError(NeedsPythonError):
    """A trip has left something that the state has no room for, so the loop is staged again."""


class LoopObjects:
    def __init__(self, *, has_fallback: bool) -> None:
        """With `has_fallback`, Python runs the trips that change an object whatever the data is."""
        self._has_fallback = has_fallback
        self._starts: dict[Slot, Any] = {}
        """The joined structure of each sealed slot, with its values ahead of the loop."""
        self._originals: dict[Slot, Any] = {}
        self._touched: set[Slot] = set()
        self._widenings = 0
        self._choices_before = session.choices_made.copy()

    @property
    def chooses_without_data(self) -> bool:
        """Whether all its choices are ones that Python would make by running the loop."""
        return set(session.choices_made - self._choices_before) == {True}

    def stage(self, stage: Callable[[], bool | None]) -> bool:
        """`stage` returns False if it has left the loop to Python."""
        stale, is_staged = session.aliases.stale, False
        try:
            while True:
                try:
                    is_staged = stage() is not False
                    return is_staged
                except NeedsRoomError:
                    session.aliases.stale = stale
                    self._widenings += 1
                    for slot, start in self._starts.items():
                        self._originals.setdefault(slot, slot.get())
                        self._starts[slot] = _filled(start)
                        slot.set(Sealed(self._starts[slot]))
        finally:
            if is_staged:
                self._open(self._touched)
            else:
                for slot, original in self._originals.items():
                    slot.set(original)

    def around(self, trip: Callable[[Any], Any], region: Region) -> Callable[[Any], Any]:
        def run(position: Any) -> Any:
            self._open(self._touched)
            again = trip(position)
            self._seal(region)
            return again

        return run

    @staticmethod
    def _open(slots: set[Slot]) -> None:
        for slot in slots:
            if isinstance(value := slot.get(), Sealed):
                slot.set(opened(value))

    def _seal(self, region: Region) -> None:
        region.follow_arrays()
        snapshot = region.snapshot
        changes = snapshot.changes()
        before = Path(snapshot.objects, {slot: snapshot.original(slot) for slot in changes})
        after = Path(snapshot.objects, changes, session.known)
        live = {slot: value for slot, value in changes.items() if slot not in region.dead}
        list(after.leaves(list(live.values()), copier(snapshot.objects), set()))
        after.stale = session.aliases.stale
        sealed: dict[Slot, Any] = {}
        needs_room = False
        for slot, value in live.items():
            if values.is_missing(value):
                continue
            start = self._starts.get(slot, before.changes[slot])
            path = replace(after, stale={}) if is_result(slot.name) else after
            try:
                start, end = self._joined(slot, start, value, before, path)
            except MismatchError as mismatch:
                sealed[slot] = unusable(slot, f"changes in a loop: it {mismatch}")
            except JaxEdgeError as error:
                sealed[slot] = unusable(slot, Unusable(error))
            else:
                if start is not UNSET:
                    self._starts[slot], needs_room = start, True
                if end is not UNSET:
                    sealed[slot] = Sealed(_filled(end))
                    self._touched.add(slot)
        if needs_room:
            raise NeedsRoomError
        for slot, value in sealed.items():
            slot.set(value)

    def _joined(self, slot: Slot, start: Any, value: Any, before: Path, after: Path) -> tuple[Any, Any]:
        """The wider structure for the start, and `value` in it. Each is UNSET if what is there will do."""
        if values.is_missing(start):
            end, is_needed = alone(after, value)
            if not is_needed:
                return UNSET, UNSET
            # An earlier trip's result is still there in those that follow, while other variables are set anew.
            return blanked(end) if is_result(slot.name) else UNSET, end
        join = Join(before, after, has_fallback=self._has_fallback)
        wider, end = join(start, value)
        if slot not in self._starts and not join.is_needed:
            return UNSET, UNSET
        structures: list[Any] = [jax.tree.structure(wider), jax.tree.structure(start)]
        if slot in self._starts and structures[0] == structures[1]:
            return UNSET, end
        if self._widenings >= (_MOST_TRIED_WIDENINGS if self.chooses_without_data else _MOST_WIDENINGS):
            raise MismatchError("becomes a new object in every trip")
        return wider, end


def _filled(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: _zero(leaf.like) if isinstance(leaf, Blank) else leaf, tree)


def _zero(like: Any) -> Any:
    kind = static_type(like) if isinstance(like, Static) else values.type_of(like)
    is_python_number = not kind.shape and (kind.weak_type or kind.dtype == bool)
    return kind.dtype.type(0).item() if is_python_number else values.cast(UNSET, kind)
