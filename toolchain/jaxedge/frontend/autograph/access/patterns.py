"""Matches a value against the patterns of `match`. Rewritten code builds each pattern from the functions here."""

import collections.abc
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jaxedge.frontend.autograph.access.comparisons import all_of, any_of, compared
from jaxedge.frontend.autograph.access.lookups import all_values
from jaxedge.frontend.autograph.access.objects import attribute, item
from jaxedge.frontend.autograph.access.selecting import each_option
from jaxedge.frontend.autograph.arrays.operations import applied
from jaxedge.frontend.autograph.control.branches import branch
from jaxedge.frontend.autograph.control.choices import Choice, FlagBits, narrowed, tested
from jaxedge.frontend.autograph.tracking import values
from jaxedge.frontend.autograph.tracking.static import Static
from jaxedge.frontend.autograph.tracking.values import UNSET

Captures = dict[str, Any]
Pattern = Callable[[Any], tuple[Any, Any]]
"""Gives the test, and the `Captures` that hold where it does."""

_FAILED = False, None
_MATCHING_THEMSELVES = (bool, bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)


def value(wanted: Callable[[], Any], comparison: str) -> Pattern:
    return lambda subject: (tested(compared(comparison, subject, wanted())), {})


def capture(name: str | None, inner: Pattern | None) -> Pattern:
    def match(subject: Any) -> tuple[Any, Any]:
        test, captures = inner(subject) if inner else (True, {})
        return _all([(lambda _: (test, captures), None)], {name: subject} if name else {})

    return match


def alternatives(has_captures: bool, first: Pattern, *others: Pattern) -> Pattern:
    def match(subject: Any) -> tuple[Any, Any]:
        if not has_captures:
            return any_of(pattern(subject)[0] for pattern in (first, *others)), {}
        test, captures = first(subject)
        if not others:
            return test, captures
        rest = alternatives(has_captures, *others)
        return branch(test, lambda: (True, captures), lambda: rest(subject), reaches=[(subject, captures)])  # type: ignore[no-any-return]

    return match


def last(pattern: Pattern, *unguarded: Pattern) -> Pattern:
    """The last case, which needs no test if the cases together cover all that the subject can be."""

    def match(subject: Any) -> tuple[Any, Any]:
        test, captures = pattern(subject)
        if isinstance(test, bool) or isinstance(captures, Choice) or not (subjects := all_values(subject)):
            return test, captures
        is_covered = all(any(each(one)[0] is True for each in unguarded) for one in subjects.outcomes.values())
        return is_covered or test, captures

    return match


def _all(parts: Iterable[tuple[Pattern, Any]], extra: Captures) -> tuple[Any, Any]:
    found: list[Any] = []

    def tests() -> Iterable[Any]:
        for pattern, part in parts:
            test, captures = _FAILED if part is UNSET else pattern(part)
            found.append(captures)
            yield test

    def united() -> tuple[Any, Captures]:
        return True, {name: each for captures in (*found, extra) for name, each in narrowed(captures).items()}

    test = all_of(tests())
    if test is False:
        return _FAILED
    if any(isinstance(captures, Choice) for captures in found):
        return branch(test, united, lambda: _FAILED, reaches=[(found, extra)])  # type: ignore[no-any-return]
    return test, united()[1]


def _by_option(match: Pattern) -> Pattern:
    def dispatch(subject: Any) -> Any:
        subject = narrowed(subject)
        return each_option(subject, dispatch) if isinstance(subject, Choice) else match(subject)

    return dispatch


def sequence(star: int | None, *patterns: Pattern) -> Pattern:
    def match(subject: Any) -> tuple[Any, Any]:
        if not isinstance(subject, collections.abc.Sequence) or isinstance(subject, str | bytes | bytearray):
            return _FAILED
        spare = len(subject) - len(patterns) + 1
        if spare < 0 or (star is None and spare != 1):
            return _FAILED
        items = list(subject)
        if star is not None:
            items[star : star + spare] = [items[star : star + spare]]
        return _all(zip(patterns, items, strict=True), {})

    return _by_option(match)


def mapping(keys: Callable[[], Sequence[Any]], rest: str | None, *patterns: Pattern) -> Pattern:
    def match(subject: Any) -> tuple[Any, Any]:
        if not isinstance(subject, collections.abc.Mapping):
            return _FAILED
        wanted = keys()
        if len(set(wanted)) < len(wanted):
            raise ValueError("the mapping pattern has a key twice")
        others = {rest: {key: each for key, each in subject.items() if key not in wanted}} if rest else {}
        return _all(
            zip(patterns, (item(subject, key) if key in subject else UNSET for key in wanted), strict=True), others
        )

    return _by_option(match)


def instance(kind: Callable[[], Any], keywords: Sequence[str], *patterns: Pattern) -> Pattern:
    def match(subject: Any) -> tuple[Any, Any]:
        wanted, count = kind(), len(patterns) - len(keywords)
        if not isinstance(wanted, type):
            raise TypeError("a class pattern needs a class")
        test = is_instance(subject, wanted)
        if test is False:
            return _FAILED
        is_itself = not hasattr(wanted, "__match_args__") and issubclass(wanted, _MATCHING_THEMSELVES)
        names: list[Any] = [None] if is_itself else list(getattr(wanted, "__match_args__", ()))
        if count > len(names):
            raise TypeError(f"{wanted.__name__}() takes {len(names)} positional patterns, and was given {count}")
        names = [*names[:count], *keywords]
        if len(set(names)) < len(names):
            raise TypeError(f"{wanted.__name__}() has two patterns for one attribute")
        parts = (subject if name is None else _attribute(subject, name) for name in names)
        return _all([(lambda _: (test, {}), None), *zip(patterns, parts, strict=True)], {})

    return _by_option(match)


def _attribute(subject: Any, name: str) -> Any:
    try:
        return attribute(subject, name)
    except AttributeError:
        return UNSET


def is_instance(subject: Any, kind: Any) -> Any:
    if isinstance(subject, FlagBits):
        return issubclass(subject.flag_kind, kind)
    if isinstance(subject, Static):
        return tested(applied(lambda each: isinstance(each, kind), subject))
    if values.is_traced(subject) and not isinstance(subject, kind):
        example = np.zeros([1] * subject.ndim, subject.dtype)[()]
        return isinstance(example.item() if subject.weak_type and not subject.ndim else example, kind)
    return isinstance(subject, kind)


def captured(captures: Any, name: str) -> Any:
    return narrowed(captures)[name]


def matched(pattern: Pattern, subject: Any) -> tuple[Any, Any]:
    return pattern(subject)
