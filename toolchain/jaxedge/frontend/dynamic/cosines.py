"""Cosine transforms along a dynamic axis: a Fourier transform of the even samples, then the odd ones reversed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy import fft

from jaxedge.frontend.dynamic.fourier import as_real, with_length
from jaxedge.frontend.dynamic.replacing import replaces
from jaxedge.frontend.symbolic_sizes import is_dynamic


def _shifts(like: Array) -> Array:
    """What moves each frequency by half a sample."""
    angles = jnp.arange(like.shape[-1], dtype=like.dtype) / as_real(like.shape[-1], like) * (np.pi / 2)
    return lax.broadcast(lax.complex(jnp.cos(angles), -jnp.sin(angles)), like.shape[:-1])


def _weights(like: Array, first: float, others: float) -> Array:
    return jnp.where(lax.broadcasted_iota(np.int32, like.shape, like.ndim - 1) == 0, first, others).astype(like.dtype)


def _forward(x: Array, is_orthogonal: bool) -> Array:
    length = x.shape[-1]
    doubled = 2 * lax.iota(np.int32, length)
    folded = jnp.take(x, jnp.minimum(doubled, 2 * length - 1 - doubled), -1, mode="clip")
    y = 2 * (jnp.fft.fft(folded) * _shifts(x)).real
    return y * lax.rsqrt(_weights(y, 4, 2) * as_real(length, y)) if is_orthogonal else y


def _inverse(y: Array, is_orthogonal: bool) -> Array:
    length = y.shape[-1]
    weights = _weights(y, 1, 2) / as_real(length, y) if is_orthogonal else _weights(y, 0.5, 1) / as_real(length, y)
    y *= lax.sqrt(weights) if is_orthogonal else weights
    folded, sample = jnp.fft.fft(lax.complex(y, jnp.zeros_like(y)) * _shifts(y)).real, lax.iota(np.int32, length)
    return jnp.take(folded, jnp.where(sample % 2 == 0, sample // 2, length - 1 - sample // 2), -1, mode="clip")


def _along_axes(
    transform: Callable[[Array, bool], Array],
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
) -> Any:
    x, s = jnp.asarray(x), s if s is None or np.iterable(s) else [s]
    if axes is None:
        axes = range(0 if s is None else x.ndim - len(s), x.ndim)
    axes = axes if np.iterable(axes) else [axes]
    if type != 2 or norm not in (None, "backward", "ortho") or not all(-x.ndim <= axis < x.ndim for axis in axes):
        return NotImplemented
    sizes = [x.shape[axis] for axis in axes]
    if not is_dynamic(s, sizes) or len({axis % x.ndim for axis in axes}) != len(sizes if s is None else s):
        return NotImplemented
    if jnp.iscomplexobj(x):
        return lax.complex(*(_along_axes(transform, part, type, s, axes, norm) for part in (x.real, x.imag)))
    x = x.astype(np.float64 if x.dtype.itemsize == 8 else np.float32)
    for axis, size in zip(axes, sizes if s is None else s, strict=True):
        x = jnp.moveaxis(transform(jnp.moveaxis(with_length(x, axis, size), axis, -1), norm == "ortho"), -1, axis)
    return x


def _along_one(
    transform: Callable[[Array, bool], Array],
    x: Any,
    type: int = 2,
    n: Any = None,
    axis: int = -1,
    norm: str | None = None,
) -> Any:
    return _along_axes(transform, x, type, None if n is None else [n], [axis], norm)


replaces(fft.dct)(partial(_along_one, _forward))
replaces(fft.idct)(partial(_along_one, _inverse))
replaces(fft.dctn)(partial(_along_axes, _forward))
replaces(fft.idctn)(partial(_along_axes, _inverse))
