"""Operators, calls and indexing on `Static` values: Python's own, until a JAX array takes part."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxedge.base.errors import InputError, UnsupportedError
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.autograph.arrays import clipping, windows
from jaxedge.frontend.autograph.arrays.fitting import fitted
from jaxedge.frontend.autograph.numbers import unsigned
from jaxedge.frontend.autograph.numbers.stand_ins import check_failures, lowered, stand_in
from jaxedge.frontend.autograph.numbers.tables import Failed, Grid, sample
from jaxedge.frontend.autograph.tracking import values
from jaxedge.frontend.autograph.tracking.session import session
from jaxedge.frontend.autograph.tracking.static import (
    Static,
    choices_in,
    has_static,
    is_solved,
    is_static,
    packed,
    parts_of,
)

__all__ = ["applied", "attribute", "is_data_free", "item", "lowered", "operate", "possible", "single", "truth"]

MOST_CHOICES = 8
"""A Python number that depends on more run-time branches than this becomes a run-time value."""
_LAYOUT = ("shape", "ndim", "size", "dtype")
_IN_PLACE = ("fill", "put", "resize", "partition", "sort", "append", "extend", "insert", "pop", "remove", "reverse")


def is_data_free(value: Any) -> bool:
    plain = (str, bytes, range, type, np.dtype, set, frozenset, type(None), type(...))
    return all(
        is_static(part) or isinstance(part, plain) or type(part).__module__ in ("fractions", "decimal")
        for part in parts_of(value)
    )


def applied(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`function` of data-free values."""
    if not has_static((args, kwargs)):
        return function(*args, **kwargs)
    if kwargs:
        return applied(lambda args, kwargs: function(*args, **kwargs), args, kwargs)
    return Static(function, [packed(each) for each in args], session.guard)


def operate(function: Callable[..., Any], *operands: Any) -> Any:
    if not any(isinstance(each, Static | jax.Array) for each in operands):
        return function(*operands)
    result = apart_from(operands, _operate(function, *operands))
    return session.aliases.origins.note(result, function, operands)


def apart_from(operands: Sequence[Any], result: Any) -> Any:
    """JAX may hand back the very array that it was given, where NumPy makes a new one."""
    is_given = isinstance(result, jax.Array) and result.ndim and any(result is each for each in operands)
    return clipping.call(jnp.copy, result) if is_given else result


def _operate(function: Callable[..., Any], *operands: Any) -> Any:
    if any(isinstance(each, Static) for each in operands):
        if any(isinstance(each, list | tuple | str) for each in operands) and function is operator.mul:
            return function(*map(single, operands))
        if is_data_free(operands) and len({axis for each in operands for axis in choices_in(each)}) <= MOST_CHOICES:
            return applied(function, *operands)
        if not all(is_static(each) or values.is_numeric(each) for each in operands):
            return NotImplemented
    if (result := unsigned.operated(function, operands)) is not None:
        clipping.require_whole(operands)
        return result
    dtype = next((each.dtype for each in operands if isinstance(each, jax.Array)), None)
    if function is operator.truediv or (dtype is not None and jnp.issubdtype(dtype, jnp.inexact)):
        dtype = jnp.result_type(float)
    return clipping.call(function, *fitted(function, [beside(each, dtype) for each in operands]))


def beside(value: Any, dtype: Any) -> Any:
    """`value` as JAX can take it along with an array of this type, even if it is an integer beyond JAX's own."""
    if dtype is None or not jnp.issubdtype(dtype, jnp.number):
        return lowered(value)
    is_real = jnp.issubdtype(dtype, jnp.inexact)
    if isinstance(value, Static):
        return stand_in(value, jnp.result_type(float) if is_real else dtype)
    is_wide = type(value) is int or (is_static(value) and getattr(value, "dtype", None) in (np.int64, np.uint64))
    if not is_wide or not np.size(value):
        return value
    ends = (value,) if type(value) is int else (int(value.min()), int(value.max()))
    if all(values.fits(end, getattr(value, "dtype", int)) for end in ends):
        return value
    if is_real:
        return float(value) if type(value) is int else value.astype(float)
    if all(values.fits(end, dtype) for end in ends):
        return np.asarray(value, dtype)
    raise UnsupportedError(
        f"this integer is beyond {np.dtype(dtype).name}, and meets a run-time value of that type",
        where=calling_line(),
        hint="reduce it with % or &, or convert it with float()",
    )


def truth(value: Any) -> Any:
    """A Python bool, a `Static` one or a traced one."""
    if not isinstance(value, Static):
        return values.truth(value)
    return value if value.function is bool else applied(bool, value)


def negate(test: Any) -> Any:
    return jnp.logical_not(test) if values.is_traced(test) else applied(operator.not_, test)


def possible(value: Static) -> list[Any] | None:
    """All that `value` can be here. None if that is not known."""
    grid = Grid(value.axes)
    if not is_solved(value) or not grid.complete:
        return None
    found = grid.table(value)[grid.reached(session.guard)]
    check_failures(value, found)
    return [each for each in found if type(each) is not Failed]


def single(value: Any) -> Any:
    """For where Python needs one value. An error makes the loop around it run in Python."""
    if not isinstance(value, Static):
        return value
    if not is_solved(value):
        return sample(value)
    grid = Grid(value.axes)
    found = grid.table(value)[grid.reached(session.guard)]
    check_failures(value, found)
    found = [each for each in found if type(each) is not Failed] or [sample(value)]
    is_layout = value.function in (len, getattr) or value.affine is not None
    if (grid.complete or is_layout) and all(type(each) is type(found[0]) and each == found[0] for each in found):
        return found[0]
    raise InputError(
        "Python needs a value that is known only at run time",
        where=calling_line(),
        hint="keep the value in JAX operations, or fix it with static_argnums",
    )


def length_of(value: Static) -> int:
    return int(single(Static(len, [value], value.guard)))


def attribute(owner: Static, name: str) -> Any:
    example = sample(owner)
    if not hasattr(example, name):
        return getattr(lowered(owner), name)
    if name in _LAYOUT:
        return getattr(example, name) if owner.read else single(applied(getattr, owner, name))
    if name in _IN_PLACE:
        raise UnsupportedError(f"{name} changes a value that varies at run time", where=calling_line())
    if not callable(getattr(example, name)):
        return applied(getattr, owner, name)

    def method(*args: Any, **kwargs: Any) -> Any:
        if not is_data_free((args, kwargs)):
            return getattr(lowered(owner), name)(*lowered(args), **lowered(kwargs))
        return applied(lambda value, *args, **kwargs: getattr(value, name)(*args, **kwargs), owner, *args, **kwargs)

    method.takes_static = True  # type: ignore[attr-defined]
    method.__name__, method.__self__ = name, owner  # type: ignore[attr-defined]
    return method


def item(owner: Any, index: Any) -> Any:
    """For a NumPy array, a JAX array or a `Static`."""
    if not is_data_free((owner, index)):
        return session.aliases.origins.note(windows.read(as_array(owner), index), operator.getitem, (owner, index))
    result = session.aliases.origins.note(applied(operator.getitem, owner, index), operator.getitem, (owner, index))
    source = result.operands[0]
    if is_readable(source):
        result.read = lambda: item(jnp.asarray(lowered(source)), index)
    return result


def as_array(value: Any) -> Any:
    """A JAX array with the same elements. JAX by itself would wrap the integers that are beyond its own."""
    if isinstance(value, np.ndarray) and not is_readable(value):
        return unsigned.as_unsigned(beside(value, np.uint32 if value.min() >= 0 else jnp.result_type(int)))
    return value if isinstance(value, jax.Array) else jnp.asarray(lowered(value))


def is_readable(array: Any) -> bool:
    """Whether the program can read parts of this array from one copy of it."""
    if isinstance(array, Static):
        return array.read is not None
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "iu" or not array.size:
        return isinstance(array, np.ndarray)
    return all(values.fits(int(end), array.dtype) for end in (array.min(), array.max()))


def _public_attribute(owner: Static, name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return attribute(owner, name)


def _define_operators() -> None:
    """Code that is not converted reaches this module through them."""

    def define(name: str, method: Callable[..., Any]) -> None:
        setattr(Static, f"__{name.rstrip('_')}__", method)

    define("getattr", _public_attribute)
    define("getitem", item)
    define("len", length_of)
    define("iter", lambda self: (self[i] for i in range(len(self))))
    define("jax_array", lowered)
    comparisons = ("eq", "ne", "lt", "le", "gt", "ge")
    arithmetic = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow")
    for name in (*comparisons, *arithmetic, "lshift", "rshift", "and_", "or_", "xor"):
        function = getattr(operator, name)
        define(name, lambda self, other, function=function: operate(function, self, other))
        if name not in comparisons:
            define(f"r{name}", lambda self, other, function=function: operate(function, other, self))
    for function in (operator.neg, operator.pos, operator.invert, abs, round):
        define(function.__name__, lambda *operands, function=function: operate(function, *operands))
    for function in (bool, int, float, complex, operator.index, str, format):
        define(function.__name__, lambda self, *rest, function=function: function(single(self), *rest))


_define_operators()
