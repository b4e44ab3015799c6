"""Runs the part of a loop that does not depend on the data, in Python and without the rest."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from jaxedge.base.errors import SourceLine
from jaxedge.frontend.autograph.numbers.tables import MOST_POINTS, Failed, attempted, sample
from jaxedge.frontend.autograph.tracking.session import TooBigError, session
from jaxedge.frontend.autograph.tracking.static import Axis, Static, choices_in, in_order, is_solved, steps_to
from jaxedge.frontend.autograph.tracking.values import same

FROM_DATA = Failed(TypeError("this value depends on the data"))
History = list[tuple[Any, ...]]
"""The variables ahead of each trip, and after the last."""


class Recurrence:
    """A function from the count and `inputs` to the loop's `History`."""

    takes_failures = True

    def __init__(
        self, trips: Axis, variables: Sequence[Axis], results: Sequence[Any], again: Any, where: SourceLine | None
    ) -> None:
        """A trip turns `variables` into `results`, and is followed by another if `again` holds."""
        self._where, self._width, self._steps_left = where, len(variables), MOST_POINTS
        roots = [*results, again]
        self.trip_cost = 1 + max(map(inner_trips, roots))
        self._choices = in_order({axis for root in roots for axis in choices_in(root, trips)})
        own = [trips, *variables, *self._choices]
        self.inputs: list[Static] = []
        """What the loop reads of the values around it."""
        self._registers: list[Any] = [None] * len(own)
        self._input_registers: list[int] = []
        self._steps: list[tuple[int, Callable[..., Any], list[int]]] = []
        self._known: dict[Any, tuple[History | Failed, Any]] = {}
        """Each with its arguments, whose identities must not be reused."""
        places: dict[int, int] = {}

        def place(value: Any) -> int:
            if id(value) not in places:
                places[id(value)] = len(self._registers)
                self._registers.append(value)
            return places[id(value)]

        for value in steps_to(roots, lambda value: value.axes.isdisjoint(own)):
            if value.axes.isdisjoint(own):
                self.inputs.append(value)
                self._input_registers.append(place(value))
            elif value.function is None:
                places[id(value)] = own.index(next(iter(value.axes)))
            else:
                self._steps.append((place(value), attempted(value.function), list(map(place, value.operands))))
        *self._results, self._again = map(place, roots)

    def __call__(self, count: Any, *given: Any) -> History | Failed:
        if type(count) is Failed:
            return count
        key = tuple(each if type(each) is int else each.hex() if type(each) is float else (id(each),) for each in given)
        if (count, key) not in self._known:
            self._known[count, key] = (self._run(count, given), given)
        return self._known[count, key][0]

    def _run(self, count: int, given: tuple[Any, ...]) -> History | Failed:
        state, registers = given[: self._width], list(self._registers)
        for register, value in zip(self._input_registers, given[self._width :], strict=True):
            registers[register] = value
        history = [state]
        sides = list(itertools.product(*(range(axis.size or 1) for axis in self._choices)))
        for position in range(count):
            self._steps_left -= 1
            if self._steps_left < 0:
                raise self._too_long()
            if self._choices:
                state, again = _agreed([self._trip(registers, (position, *state, *side)) for side in sides])
            else:
                state, again = self._trip(registers, (position, *state))
            if type(again) is Failed:
                return again
            history.append(state)
            if not again:
                break
        return history

    def _trip(self, registers: list[Any], entering: tuple[Any, ...]) -> tuple[tuple[Any, ...], Any]:
        registers[: len(entering)] = entering
        read = registers.__getitem__
        for target, function, sources in self._steps:
            registers[target] = function(*map(read, sources))
        return tuple(map(read, self._results)), registers[self._again]

    def _too_long(self) -> TooBigError:
        return TooBigError(
            f"the Python numbers that this loop updates take more than {MOST_POINTS:,} trips to work out",
            where=self._where,
            hint="compute them from the loop's index, or start them as JAX arrays",
        )

    def history(self, count: Any, starts: Sequence[Any]) -> Static:
        operands = [count, *starts, *self.inputs]
        return Static(self, operands, session.guard)


def _length(history: Any) -> int:
    return len(history) if isinstance(history, list) else 1


def inner_trips(value: Any) -> int:
    """About how many trips of other loops it takes to work out `value`."""
    return sum(
        _length(sample(step)) * step.function.trip_cost
        for step in steps_to([value], lambda _: False)
        if isinstance(step.function, Recurrence) and not is_solved(step)
    )


def _agreed(outcomes: list[tuple[tuple[Any, ...], Any]]) -> tuple[tuple[Any, ...], Any]:
    """The state that the next trip starts with, whichever way the data takes the program there."""
    going = [state for state, again in outcomes if type(again) is not Failed and again]
    columns = zip(*(going or [state for state, _ in outcomes]), strict=True)
    return tuple(first if all(same(first, each) for each in rest) else FROM_DATA for first, *rest in columns), bool(
        going
    )
