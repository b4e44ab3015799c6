"""Fourier transforms along a dynamic axis. `graph/fourier/` has the transform itself."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxlib.mlir import ir

from jaxedge.frontend.dynamic.replacing import replaces
from jaxedge.frontend.dynamic.short_selections import require_length
from jaxedge.frontend.jax_internals import (
    custom_call,
    dtype_to_ir_type,
    eval_dynamic_shape_as_tensor,
    lowering_rule,
    transpose_fft,
)
from jaxedge.frontend.linalg.arrays import resized
from jaxedge.frontend.symbolic_sizes import has_run_time_length, is_dynamic, require_at_least

_Kind = lax.FftType
_NORM_POWERS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}
"""A forward transform is divided by this power of its length, and an inverse one multiplied."""


def _lower(context: Any, x: ir.Value, *, fft_type: lax.FftType, fft_lengths: Sequence[Any]) -> Any:
    if not is_dynamic(fft_lengths):
        return lowering_rule(lax.fft_p)(context, x, fft_type=fft_type, fft_lengths=fft_lengths)
    (result,) = context.avals_out
    shape = [size if isinstance(size, int) else ir.ShapedType.get_dynamic_size() for size in result.shape]
    rank = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), len(fft_lengths))
    return custom_call(
        "jaxedge_fft",
        result_types=[ir.RankedTensorType.get(shape, dtype_to_ir_type(result.dtype))],
        operands=[x, eval_dynamic_shape_as_tensor(context, result.shape[-1:])],
        extra_attributes={"kind": ir.StringAttr.get(fft_type.name), "rank": rank},
    ).results


FFT_RULE = (lax.fft_p, _lower)


def with_length(x: Array, axis: int, size: Any) -> Array:
    return resized(x, [size if each == axis % x.ndim else old for each, old in enumerate(x.shape)])


def as_inexact(x: Any, *others: Any) -> Array:
    return jnp.asarray(x, jnp.result_type(x, *others, float))


def as_real(size: Any, like: Array) -> Array:
    """A size as a number with the precision of `like`."""
    return jnp.asarray(size).astype(like.real.dtype)


@replaces(transpose_fft)
def _transpose(cotangent: Array, operand: Any, fft_type: lax.FftType, fft_lengths: Sequence[Any]) -> Any:
    """JAX's rule for real transforms takes a symbolic length to be odd."""
    if fft_type not in (_Kind.RFFT, _Kind.IRFFT) or not is_dynamic(fft_lengths):
        return NotImplemented
    length, points = fft_lengths[-1], as_real(math.prod(fft_lengths), cotangent)
    frequency = lax.broadcasted_iota(np.int32, (*cotangent.shape[:-1], length // 2 + 1), cotangent.ndim - 1)
    mirrors = jnp.where((frequency == 0) | (2 * frequency == length), 1, 2).astype(points.dtype)
    if fft_type == _Kind.RFFT:
        weighted = cotangent.conj() * (points / mirrors).astype(cotangent.dtype)
        return (lax.fft(weighted, _Kind.IRFFT, fft_lengths),)
    spectrum = lax.fft(cotangent, _Kind.RFFT, fft_lengths)
    return (spectrum.conj() * (mirrors / points).astype(spectrum.dtype),)


def _positive(size: Any) -> Any:
    if has_run_time_length(size):
        require_length(size, 1, "a Fourier transform")
    else:
        require_at_least(size, 1)
    return jax.core.max_dim(size, 0)


def _along_axes(kind: lax.FftType, a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Any:
    """JAX reports the mistakes in the arguments."""
    rank = jnp.ndim(a)
    axes = range(0 if s is None else rank - len(s), rank) if axes is None else axes
    if norm not in _NORM_POWERS or not all(
        isinstance(axis, int | np.integer) and -rank <= axis < rank for axis in axes
    ):
        return NotImplemented
    x, axes = jnp.asarray(a), [int(axis) % rank for axis in axes]
    sizes = [x.shape[axis] for axis in axes]
    if not is_dynamic(s, sizes) or len(set(axes)) != len(axes) or (s is not None and len(s) != len(axes)):
        return NotImplemented
    if s is not None:
        if any(not is_dynamic(size) and size < 1 for size in s):
            return NotImplemented
        sizes = [_positive(size) if is_dynamic(size) else int(size) for size in s]
    elif kind == _Kind.IRFFT:
        sizes[-1] = jax.core.max_dim(2 * (sizes[-1] - 1), 0)

    # The real transform is along the last of the axes. It comes first, and its inverse last.
    is_inverse = kind in (_Kind.IFFT, _Kind.IRFFT)
    kinds = [_Kind.IFFT if is_inverse else _Kind.FFT] * (len(axes) - 1) + [kind]
    for axis, size, own in [*zip(axes, sizes, kinds, strict=True)][:: 1 if is_inverse else -1]:
        x = with_length(x, axis, size // 2 + 1 if own == _Kind.IRFFT else size)
        x = jnp.moveaxis(lax.fft(jnp.moveaxis(x, axis, -1), own, (size,)), -1, axis)
    if power := _NORM_POWERS[norm]:
        x *= (as_real(math.prod(sizes), x) ** (power if is_inverse else -power)).astype(x.dtype)
    return x


def _along_one(kind: lax.FftType, a: Any, n: Any = None, axis: Any = -1, norm: str | None = None) -> Any:
    return _along_axes(kind, a, None if n is None else [n], None if axis is None else [axis], norm)


def _along_two(kind: lax.FftType, a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Any:
    return _along_axes(kind, a, s, axes, norm) if len(axes) == 2 else NotImplemented


_FORMS: dict[str, Callable[..., Any]] = {"": _along_one, "2": _along_two, "n": _along_axes}
for _kind in _Kind:
    for _suffix, _form in _FORMS.items():
        replaces(getattr(jnp.fft, _kind.name.lower() + _suffix))(partial(_form, _kind))


_OPPOSITE_NORMS = {None: "forward", "backward": "forward", "forward": "backward"}


@replaces(jnp.fft.hfft)
def _hfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
    return _along_one(_Kind.IRFFT, jnp.conj(a), n, axis, _OPPOSITE_NORMS.get(norm, norm))


@replaces(jnp.fft.ihfft)
def _ihfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
    spectrum = _along_one(_Kind.RFFT, a, n, axis, _OPPOSITE_NORMS.get(norm, norm))
    return spectrum if spectrum is NotImplemented else spectrum.conj()


@replaces(jnp.fft.rfftfreq, when=lambda n, *_, **__: jax.export.is_symbolic_dim(n))
def _rfftfreq(n: Any, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    """JAX's takes a symbolic length to be odd."""
    numbers = jnp.arange(n // 2 + 1, dtype=dtype or float)
    return numbers / jnp.asarray(d * as_real(n, numbers), numbers.dtype)
