"""`==`, `<`, `is` and `in`, for numbers that may be traced, for choices, and for tuples and records that hold them."""

import dataclasses
import enum
import functools
import operator
import types
from collections import deque
from collections.abc import Iterable, Mapping, Set
from typing import Any

import jax
import jax.numpy as jnp

from jaxedge.base.errors import UnsupportedError
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.autograph.access.members import has_flags, is_flag
from jaxedge.frontend.autograph.access.methods import user_method
from jaxedge.frontend.autograph.access.selecting import as_number, each_option, mapped, selected
from jaxedge.frontend.autograph.arrays.operations import applied, is_data_free, lowered, operate, truth
from jaxedge.frontend.autograph.control.branches import branch
from jaxedge.frontend.autograph.control.choices import (
    Choice,
    FlagBits,
    Held,
    cases_of,
    conjunction,
    narrowed,
    negated,
    tested,
)
from jaxedge.frontend.autograph.control.joins import as_flags
from jaxedge.frontend.autograph.tracking.session import session
from jaxedge.frontend.autograph.tracking.static import Static
from jaxedge.frontend.autograph.tracking.values import Varying, is_dynamic, is_numeric, is_run_time_number, is_traced
from jaxedge.frontend.records import fields_of, is_record

_SEQUENCES = (tuple, list, deque)
_COLLECTIONS: tuple[type[Any], ...] = (*_SEQUENCES, Set, Mapping, range, bytes, type({}.values()))
_OPPOSITES = {"not in": "in", "is_not": "is_"}


def varies(value: Any, depth: int = 4) -> bool:
    """Whether a part of this value, or of the containers and records in it, is known only at run time."""
    if isinstance(value, Varying) or is_run_time_number(value):
        return True
    if isinstance(value, dict) or is_record(value):
        value = list((value if isinstance(value, dict) else fields_of(value)).values())
    return bool(depth) and isinstance(value, _SEQUENCES) and any(varies(part, depth - 1) for part in value)


def compared(name: str, left: Any, right: Any) -> Any:
    left, right = narrowed(left), narrowed(right)
    if name in _OPPOSITES:
        return negated(tested(compared(_OPPOSITES[name], left, right)))
    if name == "in":
        return _contains(right, left)
    if isinstance(left, Choice) or isinstance(right, Choice):
        return _of_choices(name, left, right)
    if name == "is_":
        return _is(left, right)
    if isinstance(left, FlagBits) or isinstance(right, FlagBits):
        if name in ("eq", "ne") and _are_same_flags(left, right):
            left, right = as_flags(left).flag_bits, as_flags(right).flag_bits
        left, right = as_number(left), as_number(right)
        if isinstance(left, FlagBits) or isinstance(right, FlagBits):
            return getattr(operator, name)(object(), object())
    if is_run_time_number(left) or is_run_time_number(right):
        left, right = as_number(left), as_number(right)
        if name in ("eq", "ne") and any(isinstance(side, enum.Enum) for side in (left, right)):
            return name == "ne"
    if any(map(jax.export.is_symbolic_dim, (left, right))) and is_numeric(left) and is_numeric(right):
        return _compare_sizes(name, *lowered((left, right)))
    if is_numeric(left) and is_numeric(right):
        return operate(getattr(operator, name), left, right)
    if (method := user_method(left, name)) and type(left) is type(right):
        result = method(left, right)
        if result is not NotImplemented:
            return result
    if name == "ne" and _inherits(left, "__ne__") and user_method(left, "eq"):
        return negated(tested(compared("eq", left, right)))
    if (parts := _compared_parts(name, left, right)) and varies(parts):
        return _in_order(name, *parts)
    if name in ("eq", "ne") and _inherits(left, "__eq__") and _inherits(right, "__eq__"):
        _is(left, right)
    return getattr(operator, name)(left, right)


def _inherits(value: Any, method: str) -> bool:
    return getattr(type(value), method) is getattr(object, method)


def _are_same_flags(left: Any, right: Any) -> bool:
    return is_flag(left) and is_flag(right) and as_flags(left).flag_kind is as_flags(right).flag_kind


def _is(left: Any, right: Any) -> Any:
    if isinstance(left, FlagBits) or isinstance(right, FlagBits):
        return _are_same_flags(left, right) and compared("eq", left, right)
    if isinstance(left, Static) or isinstance(right, Static):
        if left is None or right is None:
            return False
        if is_data_free((left, right)):
            return applied(operator.is_, left, right)
        left, right = lowered((left, right))
    if any(is_traced(a) and isinstance(b, bool) and a.dtype == bool for a, b in ((left, right), (right, left))):
        return left == right
    if left is not right and type(left) is type(right) and (id(left) in session.copies or id(right) in session.copies):
        raise UnsupportedError(
            f"which {type(left).__name__} this is was lost where a run-time branch or loop made a new one",
            where=calling_line(),
            hint="compare a field, or make all the objects ahead of the branch or loop",
        )
    return left is right


def _of_choices(name: str, left: Any, right: Any) -> Any:
    if isinstance(left, Choice) and isinstance(right, Choice) and name in ("eq", "ne", "is_"):
        options = [*left.option_values.values(), *right.option_values.values()]
        kinds = {type(each.value) if isinstance(each, Held) else Held for each in options} - {type(None)}
        if len(kinds) == 1 and issubclass(kinds.pop(), enum.Enum | str):
            return operate(operator.ne if name == "ne" else operator.eq, left.option_code, right.option_code)
    choice, other = (left, right) if isinstance(left, Choice) else (right, left)

    def with_option(option: Any) -> Any:
        return compared(name, option, right) if choice is left else compared(name, left, option)

    cases = cases_of(choice)
    are_constants = not varies([other, *cases.outcomes.values()]) and not (is_numeric(other) and jnp.ndim(other))
    if are_constants or (name == "is_" and not isinstance(other, Choice)):
        return selected(mapped(cases, with_option))
    if name != "is_" and is_numeric(number := as_number(choice)):
        return with_option(number)
    return each_option(choice, with_option, other)


def _compared_parts(name: str, left: Any, right: Any) -> tuple[list[Any], list[Any]] | None:
    """What Python compares item by item, for two sequences, dictionaries or records of one kind."""
    method = getattr(type(left), f"__{name}__")
    for kind in _SEQUENCES:
        if isinstance(left, kind) and isinstance(right, kind) and method is getattr(kind, f"__{name}__"):
            return list(left), list(right)
    if type(left) is not type(right):
        return None
    if dataclasses.is_dataclass(left) and not isinstance(left, type):
        code = getattr(type(left).__eq__ if method is object.__ne__ else method, "__code__", None)
        if code and code.co_filename == "<string>":
            names = [each.name for each in dataclasses.fields(left) if each.compare]
            return [getattr(left, each) for each in names], [getattr(right, each) for each in names]
    if type(left) is types.SimpleNamespace:
        left, right = vars(left), vars(right)
    if type(left) is dict and name in ("eq", "ne") and left.keys() == right.keys():
        return list(left.values()), [right[key] for key in left]
    return None


def _in_order(name: str, left: list[Any], right: list[Any]) -> Any:
    """As Python compares sequences: the first items that differ decide."""
    pairs = list(zip(left, right, strict=False))
    if name in ("eq", "ne"):
        is_equal = len(left) == len(right) and all_of(a is b or compared("eq", a, b) for a, b in pairs)
        return is_equal if name == "eq" else negated(is_equal)
    if not pairs:
        return getattr(operator, name)(len(left), len(right))
    a, b = pairs[0]
    return branch(
        a is b or compared("eq", a, b),
        lambda: _in_order(name, left[1:], right[1:]),
        lambda: tested(compared(name, a, b)),
        reaches=[(left, right)],
    )


def all_of(tests: Iterable[Any]) -> Any:
    """It takes all the tests, up to one that is False in Python."""
    result: Any = True
    for test in map(tested, tests):
        if test is False:
            return False
        if test is not True:
            result = test if result is True else conjunction(result, test)
    return result


def any_of(tests: Iterable[Any]) -> Any:
    return negated(all_of(negated(tested(test)) for test in tests))


def _contains(container: Any, item: Any) -> Any:
    if isinstance(container, Choice):
        return each_option(container, lambda option: _contains(option, item), item)
    if isinstance(item, Choice):
        cases = cases_of(item)
        if varies(container) or varies(list(cases.outcomes.values())):
            return each_option(item, lambda option: _contains(container, option), container)
        return selected(mapped(cases, lambda option: option in container))
    if is_flag(container) and (isinstance(container, FlagBits) or isinstance(item, FlagBits)):
        return has_flags(container, item)
    if isinstance(item, Static) or isinstance(container, Static):
        if is_data_free((item, container)):
            return applied(operator.contains, container, item)
        item, container = lowered(item), lowered(container) if isinstance(container, Static) else container
    if is_traced(container):
        return jnp.any(container == as_number(item))
    if is_dynamic(item) and isinstance(container, _COLLECTIONS):
        return functools.reduce(operator.or_, (truth(compared("eq", item, each)) for each in container), False)
    if isinstance(container, _COLLECTIONS) and not isinstance(container, range | bytes):
        parts = list(container)
        if varies(item) or varies(parts) or id(item) in session.copies:
            return any_of(item is each or compared("eq", item, each) for each in parts)
    return item in container


def _compare_sizes(name: str, left: Any, right: Any) -> Any:
    """A Python bool if it holds for all sizes. JAX's own == calls sizes unequal when they merely may differ."""
    if all(isinstance(side, int) or jax.export.is_symbolic_dim(side) for side in (left, right)):
        try:
            if name not in ("eq", "ne") or left == right or left > right or left < right:
                return getattr(operator, name)(left, right)
        except jax.errors.InconclusiveDimensionOperation:
            pass
    return getattr(operator, name)(jnp.asarray(left), jnp.asarray(right))
