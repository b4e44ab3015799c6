"""Stages loops as `lax.scan` where the count is static or symbolic, and as `lax.while_loop` elsewhere."""

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxedge.base.errors import JaxEdgeError
from jaxedge.frontend.autograph.access.filters import FilteredIterator, FilteredList
from jaxedge.frontend.autograph.access.methods import user_method
from jaxedge.frontend.autograph.arrays.operations import lowered, negate, possible, truth
from jaxedge.frontend.autograph.arrays.sequences import LONGEST_UNROLLED_LIST, counted
from jaxedge.frontend.autograph.control.branches import Block, branch
from jaxedge.frontend.autograph.control.carries import LoopBody
from jaxedge.frontend.autograph.control.heap import Slot
from jaxedge.frontend.autograph.control.loop_objects import LoopObjects, NeedsRoomError
from jaxedge.frontend.autograph.control.regions import Region, unusable, usable
from jaxedge.frontend.autograph.control.trips import Trips
from jaxedge.frontend.autograph.tracking import values
from jaxedge.frontend.autograph.tracking.session import NeedsPythonError, TooBigError, session, side_effect
from jaxedge.frontend.autograph.tracking.static import Static, axes_of
from jaxedge.frontend.autograph.tracking.values import is_traced

_UNROLLED_TRIPS = 8
"""A `while` loop on Python values is staged if it takes more trips than this."""


@dataclass(frozen=True)
class _PythonLoop:
    functions: tuple[Any, ...]
    stop: Slot | None
    """The flag that `break` and `return` set."""
    dead: Collection[str]
    done: dict[str, Any] = field(default_factory=lambda: {"trips": 0})
    prefers_copies: bool = False
    """Whether it is rolled only for the sake of the Python numbers that it updates."""

    objects: LoopObjects = field(default_factory=lambda: LoopObjects(has_fallback=False))

    def stage(self, stage: Callable[..., bool | None], *args: Any, has_fallback: bool = False) -> bool:
        loop = replace(self, objects=LoopObjects(has_fallback=has_fallback))
        return loop.objects.stage(partial(stage, loop, *args))

    def trips(self, trip: Callable[[Any], Any], count: Any, runs: Any) -> Trips:
        region = Region((*self.functions, self.done), self.dead)
        return Trips(region, self.objects.around(trip, region), count, stop=self.stop, runs=runs, done=self.done)

    def stopped(self) -> Any:
        return truth(self.stop.get()) if self.stop else False

    def unless_stopped(self, block: Block, otherwise: Any = None) -> Any:
        return branch(self.stopped(), lambda: otherwise, block, self.dead, (*self.functions, self.done))


def for_loop(items: Any, body: Callable[[Any], None], stop: Block | None, dead: Collection[str]) -> None:
    loop = _PythonLoop((body, stop) if stop else (body,), Slot.read_by(stop) if stop else None, dead)
    if isinstance(items, FilteredList | FilteredIterator):
        if session.predates_region(items) and isinstance(items, Iterator):
            raise side_effect("an iterator is advanced")
        _python_for(loop, items.entries, partial(_filtered_trip, loop, body))
        return
    if method := user_method(items, "iter"):
        items = method(items)
    sequence = counted(items)
    if sequence is None:
        if isinstance(items, Iterator) and session.predates_region(items):
            raise side_effect("an iterator is advanced")
        _python_for(loop, items, body)
        return

    def trip(position: Any) -> Any:
        body(sequence.at(position))
        return negate(loop.stopped())

    count = sequence.count
    if any(axis.endless for axis in axes_of(count)):
        count = lowered(count)
    if is_traced(count) or isinstance(count, Static):
        loop.stage(_varying_for, count, trip)
    elif jax.export.is_symbolic_dim(count):
        loop.stage(_symbolic_for, count, trip)
    elif sequence.length:
        _listed_for(loop, sequence.length, trip)
    else:
        _static_for(loop, range(count), trip)


def while_loop(test: Block, body: Block, stop: Block | None, dead: Collection[str]) -> None:
    loop = _PythonLoop((test, body, stop) if stop else (test, body), Slot.read_by(stop) if stop else None, dead)

    def trip(position: Any = None) -> Any:
        body()
        return loop.unless_stopped(lambda: truth(test()), False)

    proceed = truth(test())
    for trips in itertools.count():
        if any(axis.endless for axis in axes_of(proceed)):
            proceed = lowered(proceed)
        if isinstance(proceed, Static) and (outcomes := possible(proceed)) is not None and not any(outcomes):
            return
        if not isinstance(proceed, bool):
            loop.stage(_while, trip, proceed)
            return
        if not proceed or (trips == _UNROLLED_TRIPS and _attempt(loop, None, trip)):
            return
        proceed = trip()


def saved(reader: Block) -> Any:
    """The value of a variable at a `break`."""
    slot = Slot.read_by(reader)
    return unusable(slot, "is not set at every break") if slot.get() is values.UNSET else usable(slot, slot.get())


def restore(reader: Block, saved_reader: Block) -> None:
    """Gives a variable that only some trips set the value that it had at the `break`."""
    slot, value = Slot.read_by(reader), Slot.read_by(saved_reader).get()
    if values.is_missing(slot.get()) and not values.is_missing(value):
        slot.set(value)


def _filtered_trip(loop: _PythonLoop, body: Callable[[Any], None], entry: tuple[Any, Any]) -> None:
    branch(entry[0], lambda: body(entry[1]), lambda: None, loop.dead, (*loop.functions, entry))


def _python_for(loop: _PythonLoop, items: Any, body: Callable[[Any], Any]) -> None:
    for item in items:
        _guarded(loop, body)(item)
        if loop.stopped() is True:
            break
        if loop.stopped() is not False and isinstance(items, itertools.count | itertools.cycle | itertools.repeat):
            raise side_effect("an endless iterator is advanced", "use a while loop")


def _listed_for(loop: _PythonLoop, length: Callable[[], int], trip: Callable[[Any], Any]) -> None:
    """A short list is best compiled into copies of the body.

    Once the data can end the loop, though, each copy would make Python's numbers depend on one more branch.
    """
    for position in itertools.count():
        rest = range(position, length())
        if not rest or loop.stopped() is not False:
            _rest(replace(loop, prefers_copies=len(rest) <= LONGEST_UNROLLED_LIST), rest, trip)
            return
        if position < 2 and len(rest) > LONGEST_UNROLLED_LIST and _attempt(loop, rest, trip):
            return
        trip(position)


def _varying_for(loop: _PythonLoop, count: Any, trip: Callable[[Any], Any]) -> None:
    trips = loop.trips(trip, count, count > 0)
    body = LoopBody(trips, trips.run, always_runs=False)
    if trips.ends_by_data:
        _run_while(body, lowered(count > 0), lowered(count))
    else:
        _run_counted(body)


def _while(loop: _PythonLoop, trip: Callable[[Any], Any], proceed: Any) -> None:
    trips = loop.trips(trip, None, proceed)
    body = LoopBody(trips, trips.run, always_runs=False)
    if trips.ends_by_data:
        _run_while(body, lowered(proceed))
    else:
        _run_counted(body)


def _run_counted(body: LoopBody) -> None:
    count = lowered(body.trips.count)
    _run_while(body, count > 0, count)


def _run_while(body: LoopBody, proceed: Any, count: Any = None) -> None:
    def step(carry: Any) -> Any:
        again, state = body.step(carry[1], carry[2])
        if count is not None:
            again = carry[1] + 1 < count if again is True else again & (carry[1] + 1 < count)
        return jnp.asarray(again, bool), carry[1] + 1, state

    body.finish(jax.lax.while_loop(lambda carry: carry[0], step, (proceed, 0, body.initial()))[2])


def _run_scan(body: LoopBody, count: Any, most: Any) -> None:
    # JAX cannot lower a scan that may be empty, so such a loop takes one trip and skips it.
    length = jax.core.max_dim(most, 1)

    def step(carry: Any, _: Any) -> Any:
        position, state = carry
        if not is_traced(count) and length == count:
            return (position + 1, body.step(position, state)[1]), None
        runs = position < jnp.asarray(count)
        return (position + 1, jax.lax.cond(runs, lambda: body.step(position, state)[1], lambda: state)), None

    # A scan takes a symbolic length only from an operand.
    trips = jnp.arange(length) if jax.export.is_symbolic_dim(length) else None
    body.finish(jax.lax.scan(step, (0, body.initial()), trips, length=length if trips is None else None)[0][1])


def _guarded(loop: _PythonLoop, trip: Callable[[Any], Any]) -> Callable[[Any], None]:
    def discard(position: Any) -> None:
        trip(position)

    return lambda position: loop.unless_stopped(lambda: discard(position))


def _symbolic_for(loop: _PythonLoop, count: Any, trip: Callable[[Any], Any]) -> None:
    def stage(*, always_runs: bool) -> LoopBody:
        trips = loop.trips(trip, count, None)
        return LoopBody(trips, _guarded(loop, trips.run), always_runs=always_runs)

    try:
        body = stage(always_runs=jax.core.min_dim(count, 1) == 1 and not loop.stop)
    except NeedsRoomError:
        raise
    except NeedsPythonError:
        body = stage(always_runs=False)
    _run_scan(body, count, count)


def _attempt(loop: _PythonLoop, positions: range | None, trip: Callable[[Any], Any]) -> bool:
    """Whether the loop could be staged. If not, nothing is left of the attempt, and Python meets any real error."""
    stale = session.aliases.stale
    around = session.attempted_trips, session.tries_choices
    session.attempts += 1
    session.tries_choices = positions is None or bool(positions.start)
    session.attempted_trips *= len(positions or range(LONGEST_UNROLLED_LIST + 1))
    try:
        if loop.stage(_stage_static, positions, trip, has_fallback=True):
            return True
    except TooBigError:
        raise
    except (JaxEdgeError, NeedsPythonError):
        pass
    finally:
        session.attempts -= 1
        session.attempted_trips, session.tries_choices = around
    session.aliases.stale = stale
    return False


def _static_for(loop: _PythonLoop, positions: range, trip: Callable[[Any], Any], attempts: int = 2) -> None:
    # The first trip often settles the state: it replaces None, or sets a variable ahead of a break.
    if not attempts or len(positions) < 2:
        _python_for(loop, positions, trip)
    elif not _attempt(loop, positions, trip):
        trip(positions.start)
        _rest(loop, positions[1:], trip, attempts - 1)


def _rest(loop: _PythonLoop, positions: range, trip: Callable[[Any], Any], attempts: int = 1) -> None:
    def run() -> None:
        if loop.stop:
            loop.stop.set(False)
        _static_for(loop, positions, trip, attempts)

    if positions:
        loop.unless_stopped(run)


def _stage_static(loop: _PythonLoop, positions: range | None, trip: Callable[[Any], Any]) -> bool:
    """Without `positions`, this is the rest of a `while` loop whose test is a Python value so far."""
    if positions is None:
        trips = loop.trips(trip, None, True)
    else:
        first = positions.start
        trips = loop.trips(lambda position: trip(position + first if first else position), len(positions), True)
    jax_calls = session.jax_calls
    body = LoopBody(trips, trips.run if positions is None else _guarded(loop, trips.run), always_runs=True)
    if jax_calls == session.jax_calls and not _touches_arrays(body):
        return False
    if loop.objects.chooses_without_data:
        return False
    if loop.prefers_copies and not trips.updates_numbers:
        return False
    if body.loses_variables(set_before=positions is None or bool(positions.start)):
        return False
    if positions is None and trips.ends_by_data:
        _run_while(body, True)
    else:
        _run_scan(body, lowered(trips.count), trips.size or 1)
    return True


def _touches_arrays(body: LoopBody) -> bool:
    inputs = [*body.recording.jaxpr.consts, *values.leaves(list(body.starts.values()))]
    return any(isinstance(value, jax.Array) for value in inputs)
