"""Python's answers for a window that may run over the end of its array.

The user's code holds the whole window, whose use is checked. Beside it goes a padded one with run-time lengths, which
elementwise operations carry along and reductions take in its place. Then the first and its check are unused.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxedge.base.user_code import calling_line
from jaxedge.frontend.autograph.tracking.aliases import parts
from jaxedge.frontend.autograph.tracking.session import session
from jaxedge.frontend.autograph.tracking.values import is_numeric
from jaxedge.frontend.effects.checks_on_use import check

_ELEMENTWISE = {"abs", "astype", "asarray", "array", "clip", "copy", "round", "where", "real", "imag"}
_OPERATORS = {
    "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and_", "or_", "xor", "eq", "ne",
    "lt", "le", "gt", "ge", "neg", "pos", "invert", "abs",
}  # fmt: skip
_MASKABLE = {"sum", "prod", "mean", "var", "std", "any", "all"}
_NEED_AN_ELEMENT = {"max", "min", "amax", "amin", "ptp", "argmax", "argmin"}
_REDUCTIONS = _MASKABLE | _NEED_AN_ELEMENT | {"median", "count_nonzero", "norm"}


@dataclass(frozen=True)
class Clipped:
    whole: Any
    padded: Any
    counts: tuple[Any, ...]
    """For each axis, how many of its first elements Python has. None for all."""
    conditions: tuple[Any, ...]
    """What must hold for `padded` to be right."""
    message: str

    def elements(self) -> Any:
        for holds in self.conditions:
            check(holds, self.message)
        return self.padded

    def mask(self) -> Any:
        shape = self.padded.shape
        inside = (
            jax.lax.broadcasted_iota(int, shape, i) < each for i, each in enumerate(self.counts) if each is not None
        )
        return functools.reduce(operator.and_, inside)


def package_of(function: Any) -> str:
    return str(getattr(function, "__module__", None)).partition(".")[0]


def remember(window: Clipped) -> Any:
    session.aliases.clipped[id(window.whole)] = window
    return window.whole


def clipped(value: Any) -> Clipped | None:
    return session.aliases.clipped.get(id(value))


def require_whole(value: Any) -> None:
    """For a use that may look at nothing but the shape."""
    for window in filter(None, map(clipped, parts(value) if session.aliases.clipped else ())):
        for count, size in zip(window.counts, window.whole.shape, strict=True):
            if count is not None:
                check(count == size, window.message)


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`function` of these arguments, some of which may be windows."""
    if not session.aliases.clipped:
        return function(*args, **kwargs)
    if function is abs:
        function = operator.abs
    name, package = getattr(function, "__name__", ""), package_of(function)
    result = None
    if package in ("jax", "_operator") and any(map(clipped, args)) and not any(map(clipped, kwargs.values())):
        if name in ("dot", "matmul", "inner") and not kwargs:
            result = _dot(*args)
        elif name in _REDUCTIONS:
            result = _reduced(function, name, *args, **kwargs)
        elif is_elementwise(function):
            result = _elementwise(functools.partial(function, **kwargs), args)
    if result is None:
        require_whole((args, kwargs))
        return function(*args, **kwargs)
    return result


def element(window: Clipped, position: Any) -> Any:
    [count] = window.counts
    position = jnp.where(position < 0, position + count, position)
    check((position >= 0) & (position < count), window.message)
    return window.elements()[position]


def is_elementwise(function: Any) -> bool:
    name, package = getattr(function, "__name__", ""), package_of(function)
    if package == "_operator":
        return name in _OPERATORS
    ufunc = getattr(np, name, None)
    is_ufunc = isinstance(ufunc, np.ufunc) and ufunc.nout == 1 and not ufunc.signature
    return package == "jax" and (is_ufunc or name in _ELEMENTWISE)


def _elementwise(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    if any(isinstance(each, list | tuple) for each in operands):
        return None
    windows = list(filter(None, map(clipped, operands)))
    conditions = [holds for window in windows for holds in window.conditions]
    arrays = [each for each in operands if is_numeric(each) and hasattr(each, "ndim")]
    counts = []
    for axis in range(-max(each.ndim for each in arrays), 0):
        along = [(each.shape[axis], clipped(each)) for each in arrays if each.ndim >= -axis]
        lengths = [window.counts[axis] for _, window in along if window and window.counts[axis] is not None]
        spanning = [size for size, window in along if size != 1 or (window and window.counts[axis] is not None)]
        if lengths and (len(lengths) < len(spanning) or len(set(spanning)) > 1):
            return None
        conditions += [each == lengths[0] for each in lengths if each is not lengths[0]]
        counts.append(lengths[0] if lengths else None)
    whole = function(*operands)
    if not isinstance(whole, jax.Array) or whole.ndim != len(counts):
        return None
    padded = function(*(window.padded if (window := clipped(each)) else each for each in operands))
    distinct = tuple({id(each): each for each in conditions}.values())
    return remember(Clipped(whole, padded, tuple(counts), distinct, windows[0].message))


def _dot(left: Any, right: Any) -> Any:
    if not all(clipped(each) and each.ndim == 1 and each.dtype != bool for each in (left, right)):
        return None
    products = call(operator.mul, left, right)
    return call(jnp.sum, products, dtype=products.dtype)


def reduced_by_python(name: str, value: Any) -> Any:
    """For the built-in `sum`, `any`, `all`, `min` and `max` of a window with one axis."""
    if name == "sum":
        return call(jnp.sum, value, dtype=jnp.result_type(0, value))
    if name in ("any", "all"):
        return call(getattr(jnp, name), value)
    # Python keeps a NaN only if it comes first.
    first = element(session.aliases.clipped[id(value)], 0)
    return call(getattr(jnp, name), call(jnp.where, call(operator.ne, value, value), first, value))


def _reduced(function: Callable[..., Any], name: str, value: Any, *rest: Any, **options: Any) -> Any:
    window = clipped(value)
    if not window or len(rest) > (name != "norm") or not set(options) <= {"axis", "dtype", "keepdims", "ddof"}:
        return None
    axis = rest[0] if rest else options.pop("axis", None)
    axes = range(value.ndim) if axis is None else np.atleast_1d(axis) % value.ndim
    if any(count is not None and i not in axes for i, count in enumerate(window.counts)):
        return None
    if (name.startswith("arg") and len(axes) > 1) or (name == "median" and (len(axes) < value.ndim or options)):
        return None
    padded, mask = window.elements(), window.mask()
    if name in _MASKABLE:
        return function(padded, axis=axis, where=mask, **options)
    if name == "median":
        return _median(padded.ravel(), mask.ravel())
    if name not in _NEED_AN_ELEMENT:
        return function(jnp.where(mask, padded, jnp.zeros_like(padded)), axis=axis, **options)
    check(mask.any(), f"the slice at {calling_line()} is empty, and has no {name}")
    # A copy of the first element changes neither an extreme nor the place where it first comes.
    first = padded[tuple(slice(None if count is None else 1) for count in window.counts)]
    return function(jnp.where(mask, padded, first), axis=axis, **options)


def _median(padded: Any, mask: Any) -> Any:
    count, numbers = mask.sum(), padded.astype(jnp.result_type(padded, float))
    ordered = jnp.sort(jnp.where(mask, numbers, jnp.inf))
    middle = (ordered[(count - 1) // 2] + ordered[count // 2]) / 2
    return jnp.where((count == 0) | jnp.isnan(ordered[-1]), jnp.nan, middle)
