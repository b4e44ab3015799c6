"""Convolutions of whole arrays. JAX slides the smaller along the larger, and here a call's sizes may decide which."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import signal

from jaxedge.frontend.dynamic.replacing import original, replaces
from jaxedge.frontend.symbolic_sizes import is_dynamic, proves, require_at_least

_MODES = ("full", "same", "valid")
_Window = Callable[[Any, Any, bool], tuple[Any, Any]]
"""From the longer size, the shorter, and whether the second array is the longer: the start and the length of the result
within the full convolution."""


@replaces(lax.conv_general_dilated)
def _padded_first(
    lhs: Any,
    rhs: Any,
    window_strides: Any,
    padding: Any,
    lhs_dilation: Any = None,
    rhs_dilation: Any = None,
    dimension_numbers: Any = None,
    *args: Any,
    **options: Any,
) -> Any:
    """JAX takes no dynamic padding here, which a kernel of dynamic size needs, and so does its gradient."""
    if not is_dynamic(padding):
        return NotImplemented
    axes = lax.conv_dimension_numbers(lhs.shape, rhs.shape, dimension_numbers).lhs_spec[2:]
    edges = [(0, 0, 0)] * lhs.ndim
    for axis, (low, high), dilation in zip(axes, padding, lhs_dilation or [1] * len(axes), strict=True):
        edges[axis] = (low, high, dilation - 1)
    padded = lax.pad(lhs, jnp.zeros((), lhs.dtype), edges)
    return original(lax.conv_general_dilated)(
        padded, rhs, window_strides, "VALID", None, rhs_dilation, dimension_numbers, *args, **options
    )


def _slide(window: _Window, swapped: bool, a: Array, b: Array, **options: Any) -> Array:
    longer, shorter = (b, a) if swapped else (a, b)
    padding = []
    for size, taps in zip(longer.shape, shorter.shape, strict=True):
        start, length = window(size, taps, swapped)
        padding.append((taps - 1 - start, start + length - size))
    kernel = jnp.flip(shorter)[None, None]
    return lax.conv_general_dilated(longer[None, None], kernel, (1,) * a.ndim, padding, **options)[0, 0]


def _convolution(a: Array, b: Array, window: _Window, **options: Any) -> Any:
    if 0 in (*a.shape, *b.shape):
        return NotImplemented
    for size in (*a.shape, *b.shape):
        require_at_least(size, 1)
    surpluses = [first - second for first, second in zip(a.shape, b.shape, strict=True)]
    unequal = [axis for axis, surplus in enumerate(surpluses) if surplus != 0]
    if len(unequal) == 1 and not any(_has_sign(surpluses[unequal[0]], sign) for sign in (1, -1)):
        return _either_way(a, b, window, surpluses[unequal[0]], options)
    # With several axes, JAX demands that one array is the larger along all.
    known = [sign for sign in (1, -1) if any(_has_sign(surpluses[axis], sign) for axis in unequal)]
    swapped = known[0] < 0 if known else bool(unequal) and not is_dynamic(a)
    for axis in unequal:
        require_at_least(*(each.shape[axis] for each in ((b, a) if swapped else (a, b))))
    if not all(_has_sign(x - y, -1 if swapped else 1) for x, y in zip(a.shape, b.shape, strict=True)):
        return NotImplemented
    return _slide(window, swapped, a, b, **options)


def _has_sign(surplus: Any, sign: int) -> bool:
    return proves(lambda: sign * surplus >= 0)


def _either_way(a: Array, b: Array, window: _Window, surplus: Any, options: dict[str, Any]) -> Any:
    def length(first: Any, second: Any) -> Any:
        either = jax.core.max_dim(window(first, second, False)[1], window(second, first, True)[1])
        return jax.core.max_dim(either, 1)

    shape = list(map(length, a.shape, b.shape))

    def branch(swapped: bool) -> Array:
        return _fitted(_slide(window, swapped, a, b, **options), shape)

    return lax.cond(jnp.asarray(surplus) < 0, partial(branch, True), partial(branch, False))


def _fitted(array: Array, shape: Sequence[Any]) -> Array:
    """Changes nothing in the branch that runs, but JAX cannot tell that the shapes are equal."""
    padding = [(0, wanted - size, 0) for size, wanted in zip(array.shape, shape, strict=True)]
    return lax.pad(array, jnp.zeros((), array.dtype), padding)


def _window(mode: str, same: _Window) -> _Window:
    if mode == "same":
        return same
    return lambda size, taps, _: (0, size + taps - 1) if mode == "full" else (taps - 1, size - taps + 1)


def _promoted(a: Any, b: Any, exact: bool = False) -> tuple[Array, Array]:
    dtype = jnp.result_type(a, b)
    dtype = dtype if exact else jax.eval_shape(jnp.sqrt, jax.ShapeDtypeStruct((), dtype)).dtype
    return jnp.asarray(a, dtype), jnp.asarray(b, dtype)


def _of_vectors(correlating: bool, a: Any, v: Any, mode: str | None = None, **options: Any) -> Any:
    mode = mode or ("valid" if correlating else "full")
    if jnp.ndim(a) != 1 or jnp.ndim(v) != 1 or mode not in _MODES:
        return NotImplemented
    a, v = _promoted(a, v, exact=options.get("preferred_element_type") is not None)

    def same(size: Any, taps: Any, swapped: bool) -> tuple[Any, Any]:
        return (taps - 1 + (correlating and swapped)) // 2, size

    if correlating and mode == "same" and not proves(lambda: a.size >= v.size) and proves(lambda: a.size <= v.size):
        # At equal lengths, JAX centres the result as it does for a longer `a`.
        return _either_way(a, jnp.flip(v.conj()), same, a.size - v.size, options)
    return _convolution(a, jnp.flip(v.conj()) if correlating else v, _window(mode, same), **options)


replaces(jnp.convolve)(partial(_of_vectors, False))
replaces(jnp.correlate)(partial(_of_vectors, True))


def _of_arrays(in1: Any, in2: Any, mode: str, precision: Any) -> Any:
    if jnp.ndim(in1) != jnp.ndim(in2) or mode not in _MODES:
        return NotImplemented

    def same(size: Any, taps: Any, swapped: bool) -> tuple[Any, Any]:
        return ((size - 1) // 2, taps) if swapped else ((taps - 1) // 2, size)

    return _convolution(*_promoted(in1, in2), _window(mode, same), precision=precision)


@replaces(signal.convolve)
def _convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto", precision: Any = None) -> Any:
    return _of_arrays(in1, in2, mode, precision) if method in ("auto", "direct") else NotImplemented


@replaces(signal.convolve2d)
def _convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0, precision: Any = None
) -> Any:
    is_plain = jnp.ndim(in1) == 2 and boundary == "fill" and fillvalue == 0
    return _of_arrays(in1, in2, mode, precision) if is_plain else NotImplemented


@replaces(signal.correlate2d)
def _correlate2d(in1: Any, in2: Any, mode: Any = "full", *args: Any, **options: Any) -> Any:
    # There, JAX conjugates whichever array is the smaller.
    if mode == "valid" and (jnp.iscomplexobj(in1) or jnp.iscomplexobj(in2)):
        return NotImplemented
    return jnp.flip(signal.convolve2d(jnp.flip(in1), jnp.conj(in2), mode, *args, **options))
