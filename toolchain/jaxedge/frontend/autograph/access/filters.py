"""Comprehensions whose filters depend on run-time values, and the built-in functions that choose among items."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from jaxedge.base.errors import UnsupportedError
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.autograph.access.comparisons import all_of, any_of, compared, varies
from jaxedge.frontend.autograph.access.objects import binary
from jaxedge.frontend.autograph.access.selecting import require
from jaxedge.frontend.autograph.control.branches import Block, branch
from jaxedge.frontend.autograph.control.choices import narrowed, tested
from jaxedge.frontend.autograph.numbers.booleans import python_bool
from jaxedge.frontend.autograph.tracking.session import NeedsPythonError, session
from jaxedge.frontend.autograph.tracking.static import Static, choices_in
from jaxedge.frontend.autograph.tracking.values import UNSET, Varying, is_numeric

_MOST_SORTED = 16
Entry = tuple[Any, Any]
"""Whether an item is there, and the item."""


def entry(test: Any, item: Block) -> Entry:
    # Python can filter by itself, once it runs the loop around.
    has_fallback = isinstance(test, Static) and bool(session.attempts) and not choices_in(test)
    if has_fallback and not session.tries_choices:
        test = bool(test)
    if not isinstance(test, bool):
        session.choices_made[has_fallback] += 1
    return test, test is not False and branch(test, item, lambda: UNSET)


def _refuse(*_: Any) -> NoReturn:
    if session.attempts:
        raise NeedsPythonError
    raise UnsupportedError(
        "the length of this comprehension depends on a run-time value",
        where=calling_line(),
        hint="loop over it, or give it to len, sum, min, max, any, all or next; for an array, use a mask",
    )


@dataclass(eq=False, repr=False)
class FilteredList(Varying):
    entries: list[Entry]

    def run_time_truth(self) -> Any:
        return any_of(test for test, _ in self.entries)

    def __getitem__(self, index: Any) -> Any:
        return _first(self.entries[:: index or 1]) if type(index) is int and index in (0, -1) else _refuse()

    __iter__ = __len__ = __eq__ = __add__ = __radd__ = __mul__ = __contains__ = _refuse


class FilteredIterator:
    def __init__(self, entries: Iterator[Entry]) -> None:
        self.entries = entries

    def __iter__(self) -> "FilteredIterator":
        return self

    def __next__(self) -> Any:
        test, item = next(each for each in self.entries if each[0] is not False)
        return item if test is True else _refuse()


def filtered_list(entries: list[Entry]) -> Any:
    entries = [each for each in entries if each[0] is not False]
    return [item for _, item in entries] if all(test is True for test, _ in entries) else FilteredList(entries)


def _first(entries: Iterable[Entry], default: Any = UNSET) -> Any:
    tried = []
    for test, item in entries:
        if test is True:
            default = item
            break
        if test is not False:
            tried.append((test, item))
    if default is UNSET:
        if not tried:
            raise StopIteration
        require(any_of(test for test, _ in tried), "no item passes the filter")
        default = tried.pop()[1]
    for test, item in reversed(tried):
        default = _either(test, item, default)
    return default


def _either(test: Any, then: Any, otherwise: Any) -> Any:
    return branch(test, lambda: then, lambda: otherwise, reaches=[(then, otherwise)])


def _when(test: Any, function: Callable[..., Any], otherwise: Any, *args: Any) -> Any:
    return branch(test, lambda: function(*map(narrowed, args)), lambda: otherwise, reaches=[(otherwise, args)])


def extreme(name: str, entries: list[Entry], key: Any = None, default: Any = UNSET) -> Any:
    """`min` or `max`, for the comparison that makes an item better."""

    def better(best: Any, item: Any, key: Any) -> Any:
        pair = key(item) if key else item, item
        is_better = branch(
            compared("is_", best, None), lambda: True, lambda: compared(name, pair[0], narrowed(best)[0])
        )
        return _either(is_better, pair, best)

    best = None
    for test, item in entries:
        best = _when(test, better, best, best, item, session.callee(key))
    is_found = compared("is_not", best, None)
    if default is UNSET:
        require(is_found, "ValueError: min or max of no items")
    return _when(is_found, lambda pair: pair[1], default, best)


def _sorted(items: list[Any], key: Any = None, reverse: Any = False) -> list[Any]:
    pairs = [(session.callee(key)(item) if key else item, item) for item in items]
    if not varies([each for each, _ in pairs]):
        return [item for _, item in sorted(pairs, key=lambda pair: pair[0], reverse=reverse)]
    if len(pairs) > _MOST_SORTED:
        raise UnsupportedError(
            f"more than {_MOST_SORTED} objects are sorted by a run-time value",
            where=calling_line(),
            hint="keep the keys in an array, and use jnp.argsort",
        )
    # Only neighbours are swapped, which keeps equal keys in order.
    for end in range(1, len(pairs)):
        for at in range(end, 0, -1):
            first, second = pairs[at - 1], pairs[at]
            is_late = compared("lt", first[0], second[0]) if reverse else compared("lt", second[0], first[0])
            pairs[at - 1], pairs[at] = _either(is_late, (second, first), (first, second))
    return [item for _, item in pairs]


def consumer(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Block | None:
    """The call, if it is one that needs this module."""
    items, owner = args[0] if args else None, getattr(function, "__self__", None)
    if getattr(function, "__name__", None) == "count" and not is_numeric(owner) and len(args) == 1 and varies(owner):
        tests = (python_bool(tested(compared("eq", each, items))) for each in owner)  # type: ignore[union-attr]
        return lambda: functools.reduce(functools.partial(binary, "add"), tests, 0)
    if isinstance(items, FilteredIterator | FilteredList):
        return functools.partial(_consumed, function, *args, **kwargs)
    has_objects = isinstance(items, list | tuple) and not all(map(is_numeric, items))
    if function is sorted and len(args) == 1 and (has_objects or kwargs.get("key")):
        return lambda: _sorted(list(args[0]), **kwargs)
    return None


def _consumed(function: Any, items: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function is next and isinstance(items, FilteredIterator):
        if session.predates_region(items):
            _refuse()
        seen: list[Entry] = []
        for each in items.entries:
            seen.append(each)
            if each[0] is True:
                break
        if not all(isinstance(test, bool) for test, _ in seen):
            # How far it has advanced is known only at run time.
            items.entries = map(_refuse, [None])
        return _first(seen, *args)
    if function is any:
        return any_of(_when(test, tested, False, item) for test, item in items.entries)
    if function is all:
        return all_of(_when(test, tested, True, item) for test, item in items.entries)
    if not any(function is each for each in (sum, min, max, len, bool, list)):
        return session.callee(function)(_plain(items), *args, **kwargs)
    if isinstance(items, FilteredIterator):
        items = filtered_list(list(items.entries))
        if isinstance(items, list):
            return session.callee(function)(items, *args, **kwargs)
    if function is bool or function is list:
        return tested(items) if function is bool else items
    if function is min or function is max:
        return extreme("lt" if function is min else "gt", items.entries, *args, **kwargs)
    total = next(iter((*args, *kwargs.values())), 0)
    for test, item in items.entries:
        total = _when(test, functools.partial(binary, "add"), total, total, item if function is sum else 1)
    return total


def _plain(items: Any) -> Any:
    return _refuse() if isinstance(items, FilteredList) else (item for item in items)
