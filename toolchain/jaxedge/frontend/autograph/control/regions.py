"""Runs the body of a staged branch or loop, and turns its effects on Python's state into values."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from jaxedge.base.errors import InputError, JaxEdgeError
from jaxedge.base.limits import MAX_NESTING
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.autograph.control.heap import Slot, Snapshot
from jaxedge.frontend.autograph.source.jumps import is_result
from jaxedge.frontend.autograph.tracking.aliases import held_by, parts
from jaxedge.frontend.autograph.tracking.session import NeedsPythonError, TooBigError, session
from jaxedge.frontend.autograph.tracking.values import Unusable
from jaxedge.frontend.failures import NESTING_HINT, NESTING_MESSAGE, tracing_error


class Region:
    def __init__(self, functions: Collection[Any], dead: Collection[str] = ()) -> None:
        """`dead` names the variables of `functions` that are not read again before they are set."""
        self.snapshot = Snapshot(*functions)
        self._latest: dict[int, Any] = {}
        self.dead = {
            Slot.variable(cell, name)
            for function in functions
            if callable(function)
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            if name in dead
        }

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Whatever the block does to Python's state is undone after it."""
        if len(session.regions) >= MAX_NESTING:
            raise TooBigError(NESTING_MESSAGE, where=calling_line(), hint=NESTING_HINT)
        session.regions.append(self.snapshot.objects)
        self._latest = dict(session.aliases.latest)
        try:
            with session.aliases.scope():
                yield
        except (JaxEdgeError, NeedsPythonError):
            raise
        except RecursionError as error:
            refusal = tracing_error(error, Region, converted=True)
            raise TooBigError(refusal.message, where=refusal.where or calling_line(), hint=refusal.hint) from None
        except Exception as error:
            # Python may never have come here, so the user's own handlers must not see this.
            raise tracing_error(error, Region, converted=True) from error
        finally:
            session.regions.pop()
            self.snapshot.restore()

    def changes(self) -> dict[Slot, Any]:
        self.follow_arrays()
        return {slot: usable(slot, value) for slot, value in self.snapshot.changes().items() if slot not in self.dead}

    def follow_arrays(self) -> None:
        """Updates all names for the arrays that were assigned to. A caller may read one whose name here is dead."""
        aliases = session.aliases
        changed = {first for first, array in aliases.latest.items() if self._latest.get(first) is not array}
        for slot, before in self.snapshot.slots() if changed else ():
            now = slot.get()
            if not is_result(slot.name) and changed.intersection(map(aliases.first, held_by(now))):
                slot.set(aliases.current(now))
                if aliases.first(now) == aliases.first(before):
                    self.dead.discard(slot)


def usable(slot: Slot | None, value: Any) -> Any:
    if slot and is_result(slot.name):
        # What seems to change it later is on a path that has not returned.
        return value
    value = session.aliases.current(value)
    try:
        for part in parts(value) if session.aliases.stale else ():
            session.aliases.check(part)
    except JaxEdgeError as error:
        return Unusable(error)
    return value


def unusable(slot: Slot | None, problem: str | Unusable) -> Unusable:
    """Puts off the error until a variable is read. Other slots can be read unseen, so there it is raised."""
    if isinstance(problem, str):
        if slot is None or is_result(slot.name):
            subject = "the result"
        else:
            subject = f"the variable {slot.name}" if slot.is_variable else f"the entry {slot.name}"
        hint = "give it a value of one shape and structure on every path"
        problem = Unusable(InputError(f"{subject} {problem}", where=calling_line(), hint=hint))
    if slot is None or not slot.is_variable:
        raise problem.error
    return problem
