"""What the runtime knows while one function is traced."""

import threading
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from jaxedge.base.errors import UnsupportedError
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.autograph.tracking.aliases import Aliases

Known = Mapping[int, frozenset[int]]
"""By the identity of a choice's code, the values that it can still have."""


class NeedsPythonError(Exception):
    """A loop with a static count has to run in Python after all."""


class TooBigError(UnsupportedError):
    """A refusal that running the loop in Python would not help."""


class Conversion(threading.local):
    callee: Callable[[Any], Any]
    """That of `runtime`, which sets it for the modules below it."""

    def __init__(self) -> None:
        self.depth = 0
        self.aliases = Aliases()
        self.outside: Collection[int] = ()
        """The objects that existed before the function was called."""
        self.regions: list[Collection[int]] = []
        """For each staged branch or loop that is open, the objects that existed before it."""
        self.attempts = 0
        """How many of the open loops can still fall back to Python."""
        self.attempted_trips = 1
        """How many trips those have in all."""
        self.guard: tuple[Any, ...] = ()
        """The `Static` conditions under which the code that is being traced runs."""
        self.data_guards = 0
        """How many conditions on the data there are besides."""
        self.catches = False
        """Whether the function has a `try`, which could turn an exception into a result."""
        self.jax_calls = 0
        self.known: Known = {}
        self.tries_choices = False
        """Whether the loop that is being tried may choose among objects where the data has no say."""
        self.choices_made: Counter[bool] = Counter()
        """By whether they needed that."""
        self._forget_objects()

    def _forget_objects(self) -> None:
        self.codes: dict[Hashable, int] = {}
        """Of the options of choices."""
        self.implications: dict[int, tuple[Known, Known, Any]] = {}
        """By the identity of a test, what is known if it holds and if it does not."""
        self.python_bools: dict[int, Any] = {}
        self.copies: dict[int, Any] = {}
        """The objects that a branch or loop has put together from their fields."""

    @contextmanager
    def entered(self, outside: Callable[[], Collection[int]]) -> Iterator[None]:
        if not self.depth:
            self.aliases, self.catches, self.outside = Aliases(), False, outside()
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1
            if not self.depth:
                self.aliases, self.outside = Aliases(), ()
                self._forget_objects()

    @contextmanager
    def guarded(self, *conditions: Any, by_data: bool = False, known: Known | None = None) -> Iterator[None]:
        before = self.guard, self.data_guards, self.known
        self.known = self.known if known is None else known
        self.guard, self.data_guards = (*self.guard, *conditions), self.data_guards + by_data
        try:
            yield
        finally:
            self.guard, self.data_guards, self.known = before

    def predates_region(self, value: Any) -> bool:
        return any(id(value) in region for region in self.regions)


session = Conversion()


def side_effect(what: str, hint: str = "move it out of the branch or loop") -> UnsupportedError:
    return UnsupportedError(
        f"{what} in a branch or loop that depends on a run-time value", where=calling_line(), hint=hint
    )
