"""Which arrays and containers would share memory in plain Python.

`x[i] = v` makes a new array and binds `x` to it. Python would show the change through every other name for the array,
so those become stale, and reading one is an error. The same goes for a list or dictionary that staging has copied.
"""

from collections.abc import Sequence
from typing import Any

import jax

from jaxedge.base.errors import SourceLine, UnsupportedError
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.autograph.origins import Origins
from jaxedge.frontend.autograph.values import is_array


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


def _is_mutable(value: Any) -> bool:
    return is_array(value) or isinstance(value, list | dict) or hasattr(value, "__dict__")


class Aliases:
    def __init__(self) -> None:
        self.stale: dict[int, SourceLine | None] = {}
        """The line that changed each stale object."""
        self._partners: dict[int, set[int]] = {}
        self._kept: dict[int, Any] = {}
        """Keeps identities from being reused."""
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
                self.check(part)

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
        for alternative in alternatives:
            pairs: list[tuple[Any, Any]] = []
            for result, source in zip(results, alternative, strict=True):
                new, old = parts(result), parts(source)
                if len(new) == len(old):
                    pairs += [(a, b) for a, b in zip(new, old, strict=True) if a is not b and _is_mutable(b)]
            made_from: dict[int, list[int]] = {}
            for result, source in pairs:
                made_from.setdefault(id(source), []).append(id(result))
            for result, source in pairs:
                group = self._group(source)
                links.append((result, group.union(*(made_from.get(member, ()) for member in group))))
        for result, group in links:
            self._link(result, group)

    def _group(self, value: Any) -> set[int]:
        self._kept[id(value)] = value
        return self._partners.get(id(value), set()) | {id(value)}

    def _link(self, value: Any, others: set[int]) -> None:
        self._kept[id(value)] = value
        self._partners.setdefault(id(value), set()).update(others)
        for other in others:
            self._partners.setdefault(other, set()).add(id(value))
