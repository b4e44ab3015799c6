"""Python's integers from 2**31 to 2**32, as in a CRC. At run time they are uint32, with a weak type.

A result is unsigned as long as it cannot be negative. Otherwise it is an int32 with the same low bits, which
`& 0xFFFFFFFF` makes unsigned again.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxedge.frontend.autograph.numbers.stand_ins import stand_in
from jaxedge.frontend.autograph.numbers.tables import Grid, sample
from jaxedge.frontend.autograph.tracking import values
from jaxedge.frontend.autograph.tracking.session import session
from jaxedge.frontend.autograph.tracking.static import Static, is_solved

_ALL_BITS = 2**32 - 1
_BITWISE = (operator.and_, operator.or_, operator.xor)
_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_SHIFTS = (operator.lshift, operator.rshift)
_KEEP_SIGN = (operator.add, operator.mul, operator.floordiv, operator.mod, operator.pow)


def as_unsigned(value: Any) -> Any:
    return _weak(value, np.uint32)


def _as_signed(value: Any) -> Any:
    return _weak(value, np.int32)


def _weak(value: Any, dtype: Any) -> Any:
    """With the same bits, where `cast` alone would check that it is the same number."""
    return values.cast(value.astype(dtype), jax.ShapeDtypeStruct(value.shape, dtype, weak_type=True))


def operated(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """None unless such an integer takes part."""
    if values.fits(_ALL_BITS) or not any(isinstance(each, jax.Array) for each in operands):
        return None
    if not all(map(is_integer, operands)):
        return None
    if len(operands) == 1:
        is_negated = function in (operator.neg, operator.invert) and values.is_unsigned(operands[0])
        return function(_as_signed(operands[0])) if is_negated else None
    left, right = operands
    if function is operator.mod and type(right) is int and right == _ALL_BITS + 1:
        function, right = operator.and_, _ALL_BITS
    if function is operator.lshift and _fills_top_bit(left, right):
        left = as_unsigned(left)
    if not any(map(values.is_unsigned, (left, right))) and function not in _BITWISE:
        return None
    ranges = [_range(each) for each in (left, right)]
    if not any(high > _ALL_BITS // 2 for _, high in ranges) or any(high > _ALL_BITS for _, high in ranges):
        return None
    if not all(values.fits(low) for low, _ in ranges if low < 0):
        return None
    signs = [low < 0 for low, _ in ranges]
    if any(low < 0 and high > _ALL_BITS // 2 for low, high in ranges):
        return None
    left, right = (
        _lowered(each, np.int32 if signed else np.uint32) for each, signed in zip((left, right), signs, strict=True)
    )
    return _result(function, left, right, signs, is_negative=any(high < 0 for _, high in ranges))


def _result(function: Callable[..., Any], left: Any, right: Any, signs: list[bool], *, is_negative: bool) -> Any:
    bits = left.astype(np.uint32), right.astype(np.uint32)
    if function in _COMPARISONS:
        if not any(signs):
            return function(*bits)
        return jnp.where((left if signs[0] else right) < 0, function(*(-sign for sign in signs)), function(*bits))
    if function in _SHIFTS:
        is_unsigned = not signs[0]
    elif function in _BITWISE:
        is_unsigned = function is operator.and_ or not is_negative
    elif function in (operator.floordiv, operator.mod) and signs == [False, True]:
        quotient, rest = divmod(bits[0], abs(right).astype(np.uint32))
        rounds_down = (right < 0) & (rest != 0)
        if function is operator.mod:
            return _as_signed(jnp.where(rounds_down, rest + bits[1], rest))
        return _as_signed(jnp.where(right < 0, -(quotient + rounds_down), quotient))
    elif function in _KEEP_SIGN or function is operator.sub:
        is_unsigned = function is not operator.sub and not any(signs)
    else:
        return None
    return as_unsigned(function(*bits)) if is_unsigned else function(_as_signed(left), _as_signed(right))


def extreme(is_better: Callable[..., Any], best: Any, other: Any) -> Any:
    """A step of `min` or `max`, among integers of which some are such."""
    signs = [_range(each)[0] < 0 for each in (best, other)]
    kinds = [np.int32 if signed else np.uint32 for signed in signs]
    best, other = map(_lowered, (best, other), kinds)
    if all(signs):
        return _as_signed(jnp.where(is_better(other, best), other, best))
    wins = _result(is_better, other, best, signs[::-1], is_negative=False)
    result = jnp.where(wins, other.astype(np.uint32), best.astype(np.uint32))
    return _as_signed(result) if is_better is operator.lt and any(signs) else as_unsigned(result)


def is_integer(value: Any) -> bool:
    """Narrow types and a strong uint32 follow their own rules, as in NumPy."""
    if isinstance(value, jax.Array):
        return values.is_unsigned(value) or value.dtype == np.int32
    return type(sample(value)) in (int, np.int64)


def _fills_top_bit(value: Any, shift: Any) -> bool:
    """As `int(byte) << 24` does."""
    narrow = session.aliases.origins.operand_of(value, int)
    is_narrow = isinstance(narrow, jax.Array) and narrow.dtype.kind == "u"
    return is_narrow and type(shift) is int and shift + 8 * narrow.dtype.itemsize >= 32


def _range(value: Any) -> tuple[int, int]:
    if isinstance(value, jax.Array):
        return int(jnp.iinfo(value.dtype).min), int(jnp.iinfo(value.dtype).max)
    found = [sample(value)]
    if isinstance(value, Static) and is_solved(value):
        grid = Grid(value.axes)
        found = [each for each in grid.table(value)[grid.reached(session.guard)] if isinstance(each, int | np.integer)]
    return int(min(found, default=0)), int(max(found, default=0))


def _lowered(value: Any, dtype: Any) -> Any:
    if isinstance(value, Static):
        value = stand_in(value, dtype)
    return value if isinstance(value, jax.Array) else jnp.asarray(int(value), dtype)
