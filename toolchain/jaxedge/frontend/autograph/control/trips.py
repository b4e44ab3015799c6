"""Follows the Python numbers that a staged loop updates, so that they need not become run-time values.

The body is first traced with a placeholder for each of them, which shows how a trip computes the next values. Python
then runs just that, and the body is traced with the results.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from jaxedge.base.errors import JaxEdgeError, UnsupportedError
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.autograph.arrays.operations import applied, lowered, possible
from jaxedge.frontend.autograph.control.heap import Slot
from jaxedge.frontend.autograph.control.regions import Region, unusable
from jaxedge.frontend.autograph.numbers.forms import SHORT_TABLE
from jaxedge.frontend.autograph.numbers.recurrences import FROM_DATA, History, Recurrence, inner_trips
from jaxedge.frontend.autograph.numbers.stand_ins import stand_in
from jaxedge.frontend.autograph.numbers.tables import MOST_POINTS, SKIPPED, Grid, sample, size_of
from jaxedge.frontend.autograph.source.jumps import is_result
from jaxedge.frontend.autograph.tracking import values
from jaxedge.frontend.autograph.tracking.session import TooBigError, session
from jaxedge.frontend.autograph.tracking.static import (
    Axis,
    Static,
    affine_of,
    axes_of,
    choices_in,
    choose,
    combined,
    is_solved,
    is_static,
    packed,
)
from jaxedge.frontend.autograph.tracking.values import MismatchError, Unusable

LOOK_AHEAD = 4096
"""How many trips Python works out of a loop whose count depends on the data."""
_LOOK_AHEAD_STEPS = 1 << 17

Key = tuple[Slot, int]
"""A leaf of the value in a slot."""


@dataclass
class _Tracked:
    start: Any
    placeholder: Axis | None = None
    result: Any = None
    """What a trip makes of the placeholders."""
    twinned: bool = False
    """Whether the loop also carries it as a run-time value."""


class Trips:
    def __init__(
        self,
        region: Region,
        trip: Callable[[Any], Any],
        count: Any,
        *,
        stop: Slot | None,
        runs: Any,
        done: dict[str, Any],
    ) -> None:
        """`trip` returns whether the loop goes on. `count` is None for a `while` loop, and may be traced.

        `runs` says whether there is a first trip. `done` is within the region's reach, and counts the trips that ran.
        """
        self.region, self._trip, self._limit, self._stop, self._runs = region, trip, count, stop, runs
        self.count = count
        """How many trips run, or at most run if the data can end the loop."""
        self.ends_by_data = values.is_dynamic(count) or values.is_traced(runs)
        self._endless = self.ends_by_data
        self._variables: dict[Key, _Tracked] = {}
        self._dynamic: set[Key] = set()
        self._examples: dict[Slot, Any] = {}
        self._after: dict[Slot, Any] = {}
        self._again: Any = True
        self._history: Any = None
        self.size: int | None = None
        self._explored = False
        self._twin_lost = False
        self._done = done
        if count is not None and not stop:
            self._solve()

    def run(self, position: Any) -> Any:
        """Traces one trip. What is static is left as it was found, so that the loop does not carry it."""
        axis = Axis(self.size if self._explored else None, position, endless=self._endless)
        index = Static.along(axis)
        entering = {slot: slot.get() for slot, _ in self._variables}
        inside = {key: self._entering(key, index, entering[key[0]]) for key in self._variables}
        for slot, value in entering.items():
            if not values.is_missing(value):
                _replace(slot, value, inside)
        if self._stop:
            self._stop.set(False)
        guard = (
            [applied(operator.lt, index, self.count)] if isinstance(self.count, Static) and not self._endless else []
        )
        with session.guarded(*guard, by_data=self.ends_by_data):
            again = self._trip(index)
            self._after = self.region.changes() | {slot: slot.get() for slot in entering}
            if not self._explored:
                self._axis = axis
            self._last_axis, self._last_again = axis, again
            for slot, value in entering.items():
                self._leave(slot, value)
            if self.ends_by_data and self._explored and not all(each.twinned for each in self._variables.values()):
                self._done["trips"] = position + 1
            if self.ends_by_data and self._stop:
                self._stop.set(lowered(self._stop.get()))
            return lowered(again) if self.ends_by_data else True

    def _entering(self, key: Key, index: Static, whole: Any) -> Any:
        variable = self._variables[key]
        if not self._explored:
            variable.placeholder = Axis(None, start=variable.start)
            placeholder = Static.along(variable.placeholder)
            if affine_of(variable.start) is None:
                placeholder.affine = None
            return placeholder
        value = self._ahead_of(key, index)
        if variable.twinned and not values.is_missing(whole):
            try:
                value.twin = lowered(values.leaves(whole)[key[1]])
            except UnsupportedError:
                variable.twinned, self._twin_lost = False, True
        return value

    def _leave(self, slot: Slot, entering: Any) -> None:
        after = slot.get()
        if values.is_missing(entering):
            leaves = values.leaves(after)
            if leaves and all(map(is_static, leaves)) and not any(key[0] == slot for key in self._dynamic):
                slot.set(entering)
            return
        if not _match(entering, after):
            return
        kept: dict[Key, Any] = {}
        for i, (old, new) in enumerate(zip(values.leaves(entering), values.leaves(after), strict=True)):
            if (variable := self._variables.get((slot, i))) and is_static(new):
                kept[slot, i] = old
                if variable.twinned and self._explored:
                    try:
                        kept[slot, i] = stand_in(new, may_stop=False) if isinstance(new, Static) else new
                    except UnsupportedError:
                        variable.twinned, self._twin_lost = False, True
        _replace(slot, after, kept)

    def revise(self) -> bool:
        """Learns from the trip that was traced last. Returns whether it has to be traced again."""
        known = (len(self._variables), len(self._dynamic), self.ends_by_data)
        again, axis = self._last_again, self._last_axis
        self.ends_by_data |= values.is_traced(again) or bool(choices_in(again, axis))
        for slot, after in self._after.items():
            self._classify(slot, after, axis)
        if known != (len(self._variables), len(self._dynamic), self.ends_by_data):
            if not self._variables and self._explored and self._limit is not None and not self._stop:
                return False
            self._explored, self.count = False, self._limit
            return True
        if not self._explored:
            self._again = again
            self._solve()
            return True
        lost, self._twin_lost = self._twin_lost, False
        return lost

    @property
    def updates_numbers(self) -> bool:
        """Whether some Python number is computed from its value in the trip before."""
        return any(each.placeholder in axes_of(each.result) for each in self._variables.values())

    def is_exploring(self, slot: Slot) -> bool:
        """Whether the loop need not carry what the last trip left in `slot`, at least so far."""
        if slot == self._stop and not self.ends_by_data:
            return (slot, 0) in self._variables
        is_static_slot = any(key[0] == slot for key in self._variables)
        return not self._explored and is_static_slot and not any(key[0] == slot for key in self._dynamic)

    def _classify(self, slot: Slot, after: Any, axis: Axis) -> None:
        if slot.owner is self._done:
            return
        before = slot.get()
        is_new = values.is_missing(before)
        if is_new:
            is_sure = is_result(slot.name) or (self._runs is True and not self._endless)
            is_whole = is_sure and not values.is_missing(after) and all(map(is_static, values.leaves(after)))
        else:
            is_whole = _match(before, after)
        news = values.leaves(after) if is_whole else []
        if not is_whole or (slot == self._stop and self.ends_by_data) or (slot, -1) in self._dynamic:
            self._demote_all(slot)
            return
        self._examples[slot] = after
        for i, (old, new) in enumerate(
            zip([SKIPPED] * len(news) if is_new else values.leaves(before), news, strict=True)
        ):
            key = (slot, i)
            if key in self._dynamic or (key not in self._variables and values.same(old, new)):
                continue
            by_choice = choices_in(new, axis)
            is_followed = not by_choice or (self.ends_by_data and self._stop and not is_new and _are_few(by_choice))
            if self._limit_is_unknown and inner_trips(new) and isinstance(sample(new), float):
                # No table reaches far enough, and the program can add and multiply floats for itself.
                is_followed = False
            if (is_new or is_static(old)) and is_static(new) and is_followed:
                variable = self._variables.setdefault(key, _Tracked(packed(old)))
                if not self._explored:
                    variable.result = packed(new)
            elif is_new:
                self._demote_all(slot)
                return
            else:
                self._demote(key)

    def _demote(self, key: Key) -> None:
        self._variables.pop(key, None)
        self._dynamic.add(key)

    def _demote_all(self, slot: Slot) -> None:
        for key in [(slot, -1), *(key for key in self._variables if key[0] == slot)]:
            self._demote(key)

    @property
    def _limit_is_unknown(self) -> bool:
        return values.is_dynamic(self._limit) or (self._limit is None and self.ends_by_data)

    def _solve(self) -> None:
        again = self._again if is_static(self._again) else True
        limit = self._limit
        self._endless = self._limit_is_unknown
        if self._endless:
            limit = self._look_ahead()
            again = again if any(choices_in(each.result, self._axis) for each in self._variables.values()) else True
        elif limit is None:
            limit = applied(choose, self._runs, MOST_POINTS + 1, 0)
        if self._variables or again is not True or self._limit is None:
            placeholders = [each.placeholder for each in self._variables.values() if each.placeholder]
            results = [each.result for each in self._variables.values()]
            recurrence = Recurrence(self._axis, placeholders, results, again, calling_line())
            self._history = recurrence.history(limit, [each.start for each in self._variables.values()])
        if not self.ends_by_data and (again is not True or self._limit is None):
            try:
                limit = _settled(applied(lambda history: len(history) - 1, self._history))
            except TooBigError:
                if self._limit is not None or any(self._step(key) is None for key in self._variables):
                    raise
                # Counters alone, which the program follows as well as Python does.
                self.ends_by_data, self._explored = True, False
                return
        self.count = self._limit if self._endless else limit
        self.size = limit if not isinstance(limit, Static) else _largest(limit)
        self._explored = True
        chosen = [key for key, variable in self._variables.items() if choices_in(variable.result, self._axis)]
        # All are judged first, because each has its column in the history.
        for key in list(filter(self._depends_on_data, chosen)):
            self._demote(key)
            self._explored, self.count = False, self._limit
        for key, variable in self._variables.items():
            by_choice = key in chosen
            is_long = type(sample(variable.start)) is int and (self.size or 0) > SHORT_TABLE
            # No formula tells a start from the constant that replaces it, and a table would limit the trips.
            is_switched = self._endless and type(variable.result) is int
            is_counter = self._step(key) is not None or (self._is_replaced(key) and not is_switched)
            variable.twinned = variable.start is not SKIPPED and (
                by_choice or (not is_counter and (self._endless or is_long))
            )

    def _look_ahead(self) -> int:
        """Fewer trips where each is costly to work out."""
        costly = [each for key, each in self._variables.items() if self._step(key) is None]
        axes = {axis for each in costly for axis in axes_of(each.start) | axes_of(each.result)}
        around = size_of([axis for axis in axes if axis.serial < self._axis.serial])
        inside = max((inner_trips(each.result) for each in costly), default=0) + 1
        return max(min(LOOK_AHEAD, _LOOK_AHEAD_STEPS // (around * inside)), 2 if inside > LOOK_AHEAD else 16)

    def _depends_on_data(self, key: Key) -> bool:
        column = list(self._variables).index(key)
        found = Static(lambda history: any(state[column] is FROM_DATA for state in history[:-1]), [self._history])
        return is_solved(found) and any(each is True for each in Grid(found.axes).table(found).flat)

    def _step(self, key: Key) -> int | None:
        """What each trip adds to a counter."""
        variable = self._variables[key]
        affine = affine_of(variable.result)
        if affine is None or affine.get(variable.placeholder) != 1 or set(affine) - {None, variable.placeholder}:
            return None
        return affine.get(None, 0)

    def _is_replaced(self, key: Key) -> bool:
        """Whether each trip sets the variable from its index alone, as it does the loop's own."""
        affine = affine_of(self._variables[key].result)
        return affine is not None and all(
            axis is None or (axis.serial <= self._axis.serial and axis.size) or axis is self._axis for axis in affine
        )

    def _ahead_of(self, key: Key, trip: Any) -> Any:
        """The variable's value after this many trips."""
        variable = self._variables[key]
        if (step := self._step(key)) is not None:
            value = applied(_advanced, variable.start, step, trip)
            start, distance = affine_of(variable.start), affine_of(trip)
            if isinstance(value, Static) and start is not None and distance is not None:
                value.affine, value.linear = combined((1, start), (step, distance)), True
            return value
        column = list(self._variables).index(key)
        value = applied(partial(_recorded, column), self._history, trip)
        result = variable.result
        if isinstance(result, Static) and result.function in (operator.add, operator.sub):
            first, second = result.operands
            is_own = isinstance(first, Static) and first.function is None and first.axes == {variable.placeholder}
            value.linear = is_own and not isinstance(second, Static) and not isinstance(variable.start, Static)
        return value

    def _after_loop(self, key: Key, done: Any) -> Any:
        result = self._variables[key].result
        if self._is_replaced(key) and (self._runs is True or is_result(key[0].name)):
            affine = affine_of(result) or {}
            total = affine.get(None, 0)
            for axis in filter(None, affine):
                position: Any = done - 1 if axis is self._axis else Static.along(axis)
                total += affine[axis] * position
            return total
        return _settled(self._ahead_of(key, done))

    def finish(self) -> None:
        """Gives the variables their values after the loop, whose run-time state is in place."""
        done = self.count
        if self.ends_by_data:
            size = None if self.size is None else self.size + 1
            axis = Axis(size, self._done["trips"], chosen_by_data=True, endless=self._endless)
            done, self._done["trips"] = Static.along(axis), 0
        finals: dict[Key, Any] = {}
        for key, variable in self._variables.items():
            if self.ends_by_data and variable.twinned:
                continue
            if choices_in(variable.result, self._axis):
                finals[key] = unusable(key[0], "grows beyond JAX's integers in a loop that the data ends")
                continue
            with session.guarded(*([done > 0] if self.ends_by_data and self._runs is True else [])):
                finals[key] = self._after_loop(key, done)
                if self.ends_by_data and (self._endless or (self.size or 0) > SHORT_TABLE):
                    finals[key] = _traced_if_possible(finals[key])
        for slot in {slot for slot, _ in finals}:
            broken = [value for key, value in finals.items() if key[0] == slot and isinstance(value, Unusable)]
            if broken:
                slot.set(broken[0])
            else:
                _replace(slot, self._examples[slot] if values.is_missing(slot.get()) else slot.get(), finals)


def _recorded(column: int, history: History, trip: int) -> Any:
    # Only the state after the last trip can depend on the data, and no trip starts with that.
    return SKIPPED if trip >= len(history) or history[trip][column] is FROM_DATA else history[trip][column]


def _advanced(start: Any, step: int, trips: int) -> Any:
    if type(start) is int:
        return start + step * trips
    for _ in range(trips):
        start = start + step
    return start


def _are_few(choices: list[Axis]) -> bool:
    return size_of(choices) <= 16 and all(axis.size == 2 for axis in choices)


def _match(before: Any, after: Any) -> bool:
    if values.is_missing(after):
        return False
    try:
        values.check_structures(before, after)
    except MismatchError:
        return False
    return True


def _replace(slot: Slot, value: Any, leaves: dict[Key, Any]) -> None:
    new = values.rebuild(value, [leaves.get((slot, i), leaf) for i, leaf in enumerate(values.leaves(value))])
    if isinstance(value, list | dict):
        session.aliases.merged([new], [[value]])
    slot.set(new)


def _settled(value: Any) -> Any:
    """A plain Python value where no axis is left."""
    if not isinstance(value, Static) or value.axes:
        return value
    return packed(next(iter(possible(value) or []), 0))


def _largest(count: Static) -> int | None:
    if not is_solved(count):
        return None
    grid = Grid(count.axes)
    return max([1, *(each for each in grid.table(count)[grid.reached(session.guard)] if type(each) is int)])


def _traced_if_possible(value: Any) -> Any:
    try:
        return stand_in(value, may_stop=False) if isinstance(value, Static) else value
    except JaxEdgeError:
        return value
