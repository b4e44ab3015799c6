"""Evenly spaced numbers and windows, with a dynamic count."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxedge.frontend.dynamic.replacing import replaces
from jaxedge.frontend.symbolic_sizes import proves


@replaces(jnp.linspace)
def _linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    **_: Any,
) -> Any:
    if not jax.export.is_symbolic_dim(num) or proves(lambda: num > 1):
        return NotImplemented
    kind = jax.ShapeDtypeStruct((), jnp.result_type(start, stop) if dtype is None else dtype)
    inexact = jax.eval_shape(jnp.sqrt, kind).dtype
    first, last = jnp.broadcast_arrays(jnp.asarray(start, inexact), jnp.asarray(stop, inexact))
    places = jnp.arange(num).reshape(num, *(1,) * first.ndim)
    steps = jnp.asarray(num - 1 if endpoint else num)
    share = (places / jnp.maximum(steps, 1)).astype(inexact)
    values = jnp.where((places == steps) & (steps > 0), last, first * (1 - share) + last * share)
    if dtype is not None and jnp.issubdtype(dtype, jnp.integer):
        values = jnp.floor(values).astype(dtype)
    values = jnp.moveaxis(values, 0, axis)
    return (values, jnp.where(steps > 0, (last - first) / steps.astype(inexact), jnp.nan)) if retstep else values


def _cosines(weights: tuple[float, ...], position: Array) -> Any:
    return weights[0] + sum(weight * jnp.cos(k * jnp.pi * position) for k, weight in enumerate(weights[1:], 1))


_WINDOWS: dict[Callable[..., Array], Callable[..., Any]] = {
    jnp.bartlett: lambda position: 1 - abs(position),
    jnp.blackman: partial(_cosines, (0.42, 0.5, 0.08)),
    jnp.hamming: partial(_cosines, (0.54, 0.46)),
    jnp.hanning: partial(_cosines, (0.5, 0.5)),
    jnp.kaiser: lambda position, beta: jnp.i0(beta * jnp.sqrt(jnp.maximum(1 - position**2, 0))) / jnp.i0(beta),
}
"""As functions of a position from -1 to 1. A window of one element has only the middle."""


def _window(shape: Callable[..., Any], M: Any, *args: Any, **kwargs: Any) -> Any:
    if not jax.export.is_symbolic_dim(M):
        return NotImplemented
    last = jnp.asarray(M - 1)
    return shape((2 * jnp.arange(M) - last).astype(float) / jnp.maximum(last, 1), *args, **kwargs)


for _function, _shape in _WINDOWS.items():
    replaces(_function)(partial(_window, _shape))
