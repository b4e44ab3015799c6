"""Bounds a loop: by induction over all its trips at once, or else by following it trip by trip."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from jaxedge.profile.worst_case.flow import MachineLoop
from jaxedge.profile.worst_case.induction import Approach, Guess, approaches, eliminate
from jaxedge.profile.worst_case.state import State
from jaxedge.profile.worst_case.values import Symbol, Test, Value, constant, of_symbol

# Work is counted in instructions that the analysis follows, so that the result is the same on every computer.
_WORK_FOR_PRECISION = 400_000
"""What one loop may take, if its trips differ in cost and induction would charge each as the dearest."""
_ALL_WORK_FOR_PRECISION = 2_000_000
_WORK_WITHOUT_COUNTER = 50_000
_TRIPS_WITHOUT_COUNTER = 130
"""A loop that shifts the bits out of a number ends within so many trips."""
_MOST_FOLLOWED_TRIPS = 2**24
"""A limit beyond this is only the range of a type, and following a loop that far would take days."""
_ATTEMPTS = 8
_MOST_LIMITS = 9
_TOLERANCE = 1.02

Arrivals = dict[int, State]
"""By the address of the block that each is about to enter."""
Exits = list[tuple[int, State]]


class UnboundedLoopError(Exception):
    def __init__(self, loop: MachineLoop, trip_cycles: int | None) -> None:
        self.loop, self.trip_cycles = loop, trip_cycles
        self.callers: list[str] = []
        """The functions that were running, the innermost first."""


class Trip(NamedTuple):
    again: State | None
    exits: Exits
    tests: Mapping[int, Test]


class _Proof(NamedTuple):
    exits: Exits
    trip_cycles: int


class _Lesson(NamedTuple):
    """What worked for a loop, and is tried first when it runs again."""

    guess: Guess
    last: int
    trip_cycles: int


@dataclass
class LoopSolver:
    run: Callable[[MachineLoop, Arrivals], Trip]
    work: Callable[[], int]
    known_trips: Callable[[MachineLoop], int | None]
    """The most that a loop makes, where its source shows that and its machine code does not."""
    patient: bool
    """Whether to follow short loops trip by trip, which knows more about the values that they leave."""
    _lessons: dict[tuple[int, Value], _Lesson] = field(default_factory=dict)

    def exits(self, loop: MachineLoop, arrivals: Arrivals, stack: int) -> Exits:
        """The most general come first. `stack` is the number of the stack pointer."""
        exits: Exits = []
        entry: State | None
        if set(arrivals) == {loop.head}:
            entry = arrivals[loop.head]
        else:
            waiting = arrivals.pop(loop.head, None)
            entry, exits, _ = self.run(loop, arrivals)
            if entry and waiting:
                entry.absorb(waiting)
            entry = entry or waiting
        return (self._from_head(loop, entry, (loop.head, entry.registers[stack])) if entry else []) + exits

    def _trip(self, loop: MachineLoop, state: State) -> Trip:
        return self.run(loop, {loop.head: state.copy()})

    def _from_head(self, loop: MachineLoop, entry: State, key: tuple[int, Value]) -> Exits:
        if self.patient:
            entry.sharpen()
        if lesson := self._lessons.pop(key, None):
            guess = replace(lesson.guess, steps=dict(lesson.guess.steps), spans={}, lost=set(lesson.guess.lost))
            with suppress(UnboundedLoopError):
                proof = self._prove(loop, entry, replace(guess, widened=set()), lesson.last)
                if proof and proof.trip_cycles <= lesson.trip_cycles:
                    self._lessons[key] = lesson
                    return proof.exits
        age, exits, states, tests = Symbol(0, 0).number, Exits(), [entry], list[Mapping[int, Test]]()
        for _ in range(2):
            started = self.work()
            again, leaving, tested = self._trip(loop, states[-1])
            exits = leaving + exits
            if not again:
                return exits
            states.append(again)
            tests.append(tested)
        trip_work = self.work() - started
        limits = approaches(tests[0], tests[1], states[2].facts)
        furthest = max((limit.trips + 2 for limit in limits), default=0)
        most = max((limit.trips + 2 for limit in limits if limit.trips < _MOST_FOLLOWED_TRIPS), default=0)
        if not (self.patient and furthest * trip_work < _WORK_FOR_PRECISION // 8):
            # A guess may forget what limits an inner loop.
            with suppress(UnboundedLoopError):
                if accelerated := self._accelerate(loop, states, limits, age, trip_work, key):
                    return accelerated.exits + exits
        return self._unroll(loop, entry, states[2], most, exits)

    def _accelerate(
        self,
        loop: MachineLoop,
        states: list[State],
        limits: list[Approach],
        age: int,
        work: int,
        key: tuple[int, Value],
    ) -> _Proof | None:
        entry, second, third = states
        first_cycles, second_cycles = second.cycles - entry.cycles, third.cycles - second.cycles
        lasts = sorted({limit.trips + late for limit in limits for late in (0, 1)} - {-1})
        for last in lasts[-_MOST_LIMITS:] if len(lasts) > _MOST_LIMITS else lasts:
            guess = Guess.of(second, third, limits, age)
            if not self._ends_at(loop, third, guess, last) or not (proof := self._prove(loop, third, guess, last)):
                continue
            is_even = first_cycles <= second_cycles and proof.trip_cycles <= _TOLERANCE * second_cycles
            if not is_even and last * work < _WORK_FOR_PRECISION and self.work() < _ALL_WORK_FOR_PRECISION:
                return None
            if not guess.limits and not self.patient:
                self._lessons[key] = _Lesson(guess.from_entry(entry, second), last + 2, proof.trip_cycles)
            return proof
        return None

    def _ends_at(self, loop: MachineLoop, start: State, guess: Guess, last: int) -> bool:
        state = guess.state_at(start, constant(last))
        return state is None or self.run(loop, {loop.head: state}).again is None

    def _any_trip(self, loop: MachineLoop, start: State, guess: Guess, number: Symbol) -> Trip | None:
        """Weakens the guess until it holds for the trip with this number."""
        trip = of_symbol(number)
        for _ in range(_ATTEMPTS):
            if not (before := guess.state_at(start, trip)):
                return None
            result = self._trip(loop, before)
            if not result.again or guess.is_kept(start, before, result.again, trip):
                return result
        return None

    def _prove(self, loop: MachineLoop, start: State, guess: Guess, last: int) -> _Proof | None:
        """That the trip with the number `last`, counted from 0 at `start`, never leads to another."""
        number = Symbol(0, last)
        if not (trip := self._any_trip(loop, start, guess, number)):
            return None
        cycles, spent, most = 0, dict[str, int](), 0
        if trip.again:
            cycles, spent, most = trip.again.cycles, dict(trip.again.spent), trip.again.facts.of(number)[1] + 1
        if most > last and not self._ends_at(loop, start, guess, last):
            return None
        for _, state in trip.exits:
            state.spend(cycles, spent, min(state.facts.of(number)[1], most))
            state.spend(start.cycles, start.spent)
            eliminate(state, number)
        return _Proof(trip.exits, cycles)

    def _unroll(self, loop: MachineLoop, entry: State, state: State, most: int, exits: Exits) -> Exits:
        started, trips, joined, known = self.work(), 0, Arrivals(), self.known_trips(loop)
        while True:
            again, leaving, _ = self._trip(loop, state)
            for address, each in leaving:
                if address in joined:
                    each.absorb(joined[address])
                joined[address] = each
            trips += 1
            if not again or trips == known:
                return [*joined.items(), *exits]
            if (
                not known
                and trips > most
                and (trips > _TRIPS_WITHOUT_COUNTER or self.work() - started > _WORK_WITHOUT_COUNTER)
            ):
                raise UnboundedLoopError(loop, self._dearest_trip(loop, entry))
            state = again

    def _dearest_trip(self, loop: MachineLoop, entry: State) -> int | None:
        with suppress(UnboundedLoopError):
            trip = self._any_trip(loop, entry, Guess(), Symbol(0, 1))
            return trip.again.cycles if trip and trip.again else None
        return None
