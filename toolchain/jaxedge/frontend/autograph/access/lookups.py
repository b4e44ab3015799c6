"""Finds the entry of a list or a dictionary that a run-time index or key names."""

import itertools
from collections import deque
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp

from jaxedge.base.errors import InputError, UnsupportedError
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.autograph.access.comparisons import compared, varies
from jaxedge.frontend.autograph.access.members import position_among
from jaxedge.frontend.autograph.access.selecting import as_number, mapped, require
from jaxedge.frontend.autograph.arrays.operations import lowered, truth
from jaxedge.frontend.autograph.control.choices import Cases, Choice, cases_of
from jaxedge.frontend.autograph.tracking import values
from jaxedge.frontend.autograph.tracking.session import session
from jaxedge.frontend.autograph.tracking.static import Static, choices_in, is_solved
from jaxedge.frontend.autograph.tracking.values import UNSET, Varying, is_traced

SEQUENCES = (list, tuple, deque, str)
_MOST_COMBINATIONS = 1 << 12


def is_run_time_key(key: Any) -> bool:
    """One that only the trips of a loop vary is left to Python, as long as Python can run that loop."""
    return any(
        isinstance(part, Varying)
        or is_traced(part)
        or (isinstance(part, Static) and (not session.attempts or (is_solved(part) and choices_in(part))))
        for part in _key_parts(key)
    )


def _key_parts(key: Any) -> list[Any]:
    return [part for each in key for part in _key_parts(each)] if isinstance(key, tuple) else [key]


def all_values(key: Any) -> Cases | None:
    """All that a key can be, if it has only bools and choices among constants."""
    if isinstance(key, Choice):
        cases = cases_of(key)
        return None if varies(list(cases.outcomes.values())) else cases
    if is_traced(key) and key.dtype == bool and not key.shape:
        return Cases(values.like_python(key), {0: False, 1: True})
    if not isinstance(key, tuple) or not varies(key):
        return None if varies(key) else Cases(0, {0: key})
    parts = [part for part in map(all_values, key) if part]
    spans = [range(min(part.outcomes), max(part.outcomes) + 1) for part in parts]
    if len(parts) < len(key) or list(itertools.accumulate(map(len, spans), int.__mul__))[-1] > _MOST_COMBINATIONS:
        return None

    def position(numbers: Any) -> Any:
        total = 0
        for number, span in zip(numbers, spans, strict=True):
            total = total * len(span) + (number - span.start)
        return total

    outcomes = {
        position(numbers): tuple(part.outcomes[number] for part, number in zip(parts, numbers, strict=True))
        for numbers in itertools.product(*(part.outcomes for part in parts))
    }
    return Cases(position([part.number for part in parts]), outcomes)


def keys_in(table: Mapping[Any, Any], key: Any) -> Cases:
    """The key of `table` that equals `key`, or UNSET."""
    if cases := all_values(key):
        return mapped(cases, lambda each: each if each in table else UNSET)
    keys = list(table)
    if values.is_run_time_number(number := as_number(key)):
        position = position_among(number, keys)
    else:
        position = len(keys)
        for i, each in enumerate(keys):
            if (is_equal := lowered(truth(compared("eq", key, each)))) is not False:
                position = values.like_python(jnp.where(is_equal, i, position))
    return Cases(position, dict(enumerate([*keys, UNSET])))


def entries(owner: Any, index: Any) -> Cases:
    """The keys or positions that `owner[index]` can stand for. The model stops where there is none."""
    if isinstance(owner, Mapping):
        if hasattr(owner, "__missing__"):
            raise UnsupportedError(
                f"a {type(owner).__name__} may gain the key that is chosen at run time",
                where=calling_line(),
                hint="use a dict that has all the keys from the start",
            )

        def present(key: Any) -> Any:
            if key is UNSET:
                raise KeyError("the dictionary lacks the key")
            return key

        return mapped(keys_in(owner, index), present)
    if cases := all_values(index):
        return mapped(cases, lambda position: range(len(owner))[position])
    number, count = lowered(as_number(index)), len(owner)
    if not is_traced(number) or number.shape or not (number.dtype == bool or jnp.issubdtype(number.dtype, jnp.integer)):
        raise InputError(f"an index must be one integer, and this is {values.describe(number)}", where=calling_line())
    number = values.like_python(number)
    # Python may know that a number of its own is in range.
    checked: Any = index if isinstance(index, Static) else number
    require(truth((checked >= -count) & (checked < count)), "IndexError: the index is out of range")
    return Cases(jnp.where(number < 0, number + count, number), {position: position for position in range(count)})
