"""Members of enums that the program works out: `Mode(n)`, and the operators of flags."""

import enum
import functools
import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from jaxedge.base.errors import InputError, UnsupportedError
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.autograph.access.selecting import as_number, each_option, require, selected
from jaxedge.frontend.autograph.arrays.operations import lowered, operate, truth
from jaxedge.frontend.autograph.control.branches import branch
from jaxedge.frontend.autograph.control.choices import Cases, Choice, FlagBits
from jaxedge.frontend.autograph.control.joins import as_flags
from jaxedge.frontend.autograph.tracking import values
from jaxedge.frontend.autograph.tracking.values import is_numeric
from jaxedge.frontend.enums import all_bits

BIT_OPERATORS = ("and_", "or_", "xor")
_MOST_LISTED_BITS = 8


def position_among(number: Any, keys: list[Any]) -> Any:
    """Of the first of `keys` that equals a run-time number, or else their count."""
    number = lowered(number)
    if number.shape:
        raise InputError(f"this needs one number, and was given {values.describe(number)}", where=calling_line())
    position: Any = len(keys)
    for i, key in reversed(list(enumerate(map(as_number, keys)))):
        is_foreign = (
            type(key) is int and jnp.issubdtype(number.dtype, jnp.integer) and not values.fits(key, number.dtype)
        )
        if is_numeric(key) and not is_foreign:
            position = jnp.where(operate(operator.eq, number, key), i, position)
    return position if type(position) is int else values.like_python(position)


def member_of(kind: Any, value: Any) -> Any:
    """`kind(value)`, for a value that is known only at run time."""
    if isinstance(value, FlagBits) and value.flag_kind is kind:
        return value
    value = as_number(value)
    if isinstance(value, Choice):
        return each_option(value, functools.partial(member_of, kind))
    if not values.is_run_time_number(value):
        return kind(value)
    if issubclass(kind, enum.Flag):
        return _flags_of(kind, value)
    members = list(dict.fromkeys(kind.__members__.values()))
    keys = [member.value for member in members]
    is_range = all(type(key) is int and values.fits(key) for key in keys) and max(keys) - min(keys) == len(keys) - 1
    if is_range and jnp.can_cast(lowered(value).dtype, jnp.int32) and not lowered(value).shape:
        number = values.like_python(lowered(value))
        cases, is_known = (
            Cases(number, dict(zip(keys, members, strict=True))),
            (number >= min(keys)) & (number <= max(keys)),
        )
    else:
        cases = Cases(position_among(value, keys), dict(enumerate(members)))
        is_known = cases.number < len(members)
    if getattr(kind._missing_, "__func__", None) is vars(enum.Enum)["_missing_"].__func__:
        require(is_known, f"ValueError: the number is not a valid {kind.__name__}")
        return selected(cases)
    return branch(is_known, lambda: selected(cases), lambda: _missing(kind, value), reaches=[(kind,)])


def _missing(kind: Any, value: Any) -> Any:
    from_class = kind._missing_(lowered(value))
    if from_class is None:
        require(False, f"ValueError: the number is not a valid {kind.__name__}")
    return values.UNSET if from_class is None else from_class


def _flags_of(kind: Any, value: Any) -> FlagBits:
    mask, number = all_bits(kind), lowered(value)
    if not values.fits(mask) or not jnp.issubdtype(number.dtype, jnp.integer) or number.shape:
        raise UnsupportedError(
            f"a run-time {kind.__name__} needs one integer, and members that fit in int32",
            where=calling_line(),
            hint="keep the bits in a uint32",
        )
    bits = values.like_python(number)
    if kind._boundary_ is enum.CONFORM:
        return FlagBits(kind, bits & mask)
    keeps = kind._boundary_ is enum.KEEP
    if not (keeps and jnp.issubdtype(number.dtype, jnp.unsignedinteger) and number.dtype.itemsize < 4):
        require(bits >= 0 if keeps else bits & ~mask == 0, f"the number is negative or not a valid {kind.__name__}")
    return FlagBits(kind, bits)


def is_flag(value: Any) -> bool:
    return isinstance(value, FlagBits | enum.Flag)


def combined_flags(name: str, left: Any, right: Any) -> Any:
    """`&`, `|` or `^`, of which one side is a flag."""
    kinds = {as_flags(side).flag_kind for side in (left, right) if is_flag(side)}
    kind = kinds.pop()
    others = [side for side in (left, right) if not is_flag(side)]
    if kinds or (others and not issubclass(kind, int)):
        raise TypeError(f"a {kind.__name__} can be combined only with another")
    bits = operate(
        getattr(operator, name), *(as_flags(side).flag_bits if is_flag(side) else side for side in (left, right))
    )
    is_python = all(type(side) is int and side >= 0 for side in others)
    # Beside an array, a flag is its number.
    return FlagBits(kind, bits) if is_python or (name == "and_" and all(type(side) is int for side in others)) else bits


def inverted_flags(flags: FlagBits) -> FlagBits:
    """Python's versions differ on the bits that no member has, so it is asked for those."""
    kind: Any = flags.flag_kind
    mask = (~kind(0)).value
    if not issubclass(kind, int):
        return FlagBits(kind, operate(operator.and_, operate(operator.xor, flags.flag_bits, mask), mask))
    require(truth(operate(operator.le, flags.flag_bits, mask)), f"~ of a {kind.__name__} with bits beyond its members")
    return FlagBits(kind, operate(operator.xor, flags.flag_bits, mask))


def has_flags(container: Any, member: Any) -> Any:
    if not is_flag(member) or as_flags(member).flag_kind is not as_flags(container).flag_kind:
        raise TypeError(f"only a {as_flags(container).flag_kind.__name__} can be in one")
    wanted = as_flags(member).flag_bits
    return operate(operator.eq, operate(operator.and_, as_flags(container).flag_bits, wanted), wanted)


def combinations(flags: FlagBits, function: Callable[[Any], Any]) -> Cases:
    """`function` of each member that `flags` can be, for all that its bits alone do not tell."""
    kind, mask = flags.flag_kind, all_bits(flags.flag_kind)
    if mask.bit_length() > _MOST_LISTED_BITS:
        raise UnsupportedError(
            f"this needs to know which {kind.__name__} it has, and there are too many combinations",
            where=calling_line(),
            hint="use `in`, `&`, `|` or .value",
        )
    if issubclass(kind, int):
        is_known = truth(operate(operator.eq, operate(operator.and_, flags.flag_bits, ~mask), 0))
        require(is_known, f"the {kind.__name__} has bits that no member has")
    return Cases(flags.flag_bits, {bits: function(kind(bits)) for bits in range(mask + 1) if not bits & ~mask})
