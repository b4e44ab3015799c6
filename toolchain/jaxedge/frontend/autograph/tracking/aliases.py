"""Which arrays and containers would share memory in plain Python.

`x[i] = v` makes a new version of the array and binds `x` to it. Python would show the change through every other name
for the array, so the old version and its views become stale. A stale version leads to the current one. Where there is
none, as for a view or for a list that staging has copied, reading it is an error.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from jaxedge.base.errors import SourceLine, UnsupportedError
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.autograph.tracking.origins import Origins
from jaxedge.frontend.autograph.tracking.values import is_array, is_numeric


def parts(value: Any) -> list[Any]:
    """The value and everything in it, as a pytree."""
    found: list[Any] = []

    def note(part: Any) -> bool:
        found.append(part)
        return False

    try:
        jax.tree.leaves(value, is_leaf=note)
    except (TypeError, ValueError):  # A dictionary whose keys cannot be sorted.
        return found
    return found


def held_by(value: Any) -> list[Any]:
    """The value itself, or what a tuple holds at any depth."""
    return [part for each in value for part in held_by(each)] if isinstance(value, tuple) else [value]


def _is_mutable(value: Any) -> bool:
    return is_array(value) or isinstance(value, list | dict) or hasattr(value, "__dict__")


class Aliases:
    def __init__(self) -> None:
        self.stale: dict[int, SourceLine | None] = {}
        """The line that changed each stale object."""
        self._partners: dict[int, set[int]] = {}
        self._kept: dict[int, Any] = {}
        """Keeps identities from being reused."""
        self._firsts: dict[int, int] = {}
        """For each version of an array, the identity of its first."""
        self.latest: dict[int, Any] = {}
        """By that identity, the latest version that is in reach."""
        self.origins = Origins()
        self.clipped: dict[int, Any] = {}
        """By identity, the padded twin of each window that may run over the end of its array."""

    def check(self, value: Any) -> None:
        if id(value) in self.stale:
            raise UnsupportedError(
                f"this value was changed through another name or view, at {self.stale[id(value)]}",
                where=calling_line() or self.stale[id(value)],
                hint="use one name for it, return it from the function that changes it, or take a .copy() first",
            )

    def check_all(self, value: Any) -> None:
        if self.stale:
            for part in parts(value):
                self._refresh(part)
            for part in parts(value):
                self.check(part)

    def _refresh(self, container: Any) -> None:
        items = container if isinstance(container, list | dict) else None
        if items is None and not is_numeric(container) and type(vars_ := getattr(container, "__dict__", None)) is dict:
            items = vars_
        for key, part in list(items.items() if isinstance(items, dict) else enumerate(items or ())):
            if items and (current := self.current(part)) is not part:
                items[key] = current

    def current(self, value: Any) -> Any:
        """The version of an array that has all the changes to it so far. A tuple gets those of its items."""
        if self.latest and isinstance(value, tuple):
            items = list(map(self.current, value))
            is_same = all(new is old for new, old in zip(items, value, strict=True))
            return value if is_same else getattr(type(value), "_make", tuple)(items)
        if id(value) not in self.stale:
            return value
        latest = self.latest.get(self.first(value), value)
        return value if id(latest) in self.stale else latest

    def first(self, value: Any) -> int:
        return self._firsts.get(id(value), id(value))

    def succeeded(self, old: Any, new: Any) -> None:
        # Loops follow a NumPy array of Python's numbers under each name by itself, so that one has no versions.
        if isinstance(new, jax.Array):
            self._kept[id(new)], self._firsts[id(new)] = new, self.first(old)
            self.latest[self.first(old)] = new

    @contextmanager
    def scope(self) -> Iterator[None]:
        """For a trace of its own, whose values must not be used after it."""
        before = dict(self.latest)
        try:
            yield
        finally:
            self.latest = before

    def changed(self, value: Any, *, in_place: bool) -> None:
        if in_place and (is_array(value) or id(value) not in self._partners):
            return
        affected = self._group(value) - ({id(value)} if in_place else set())
        self.stale = dict.fromkeys(affected, calling_line()) | self.stale

    def view(self, view: Any, base: Any) -> None:
        if view is not base:
            self._link(view, self._group(base))

    def stand_in(self, traced: Any, static: Any) -> Any:
        if traced.ndim:
            self.view(traced, static)
        return traced

    def merged(self, results: Sequence[Any], alternatives: Sequence[Sequence[Any]]) -> None:
        """Notes that `results` are, all together, one of `alternatives`."""
        links: list[tuple[Any, set[int]]] = []
        sources: dict[int, list[Any]] = {}
        for alternative in alternatives:
            pairs: list[tuple[Any, Any]] = []
            for result, source in zip(results, alternative, strict=True):
                new, old = parts(result), parts(source)
                if len(new) == len(old):
                    pairs += [(a, b) for a, b in zip(new, old, strict=True) if a is not b and _is_mutable(b)]
                    for a, b in zip(new, old, strict=True):
                        sources.setdefault(id(a), []).append(b)
            made_from: dict[int, list[int]] = {}
            for result, source in pairs:
                made_from.setdefault(id(source), []).append(id(result))
            for result, source in pairs:
                group = self._group(source)
                links.append((result, group.union(*(made_from.get(member, ()) for member in group))))
        for result, group in links:
            self._link(result, group)
        for result in {id(result): result for result, _ in links}.values():
            first, *others = sources[id(result)]
            is_one_array = {self.first(each) for each in others} == {self.first(first)} and is_array(first)
            if (
                is_one_array
                and len(others) + 1 >= len(alternatives)
                and np.shape(first)
                and id(result) not in self.stale
            ):
                self.succeeded(first, result)

    def _group(self, value: Any) -> set[int]:
        self._kept[id(value)] = value
        return self._partners.get(id(value), set()) | {id(value)}

    def _link(self, value: Any, others: set[int]) -> None:
        self._kept[id(value)] = value
        self._partners.setdefault(id(value), set()).update(others)
        for other in others:
            self._partners.setdefault(other, set()).add(id(value))
