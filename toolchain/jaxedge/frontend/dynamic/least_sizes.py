"""Functions that raise an error on a short array. The model refuses those sizes, and JAX's own code does the rest."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxedge.frontend.dynamic.lenient import lenient
from jaxedge.frontend.dynamic.replacing import original, replaces
from jaxedge.frontend.dynamic.short_selections import lengthened
from jaxedge.frontend.symbolic_sizes import has_run_time_length, proves, require_at_least


def _sizes_along(array: Any, axis: Any) -> list[Any]:
    shape = jnp.shape(array)
    axes = range(len(shape)) if axis is None else np.atleast_1d(axis).tolist()
    return [shape[each] for each in axes if -len(shape) <= each < len(shape)]


def _require_along(array: Any, axis: Any, least: int) -> None:
    for size in _sizes_along(array, axis):
        require_at_least(size, least)


def _extreme(a: Any = None, axis: Any = None, *args: Any, **options: Any) -> Any:
    has_initial = dict(zip(("out", "keepdims", "initial"), args, strict=False), **options).get("initial") is not None
    # Selections have versions of their own.
    if not has_initial and not any(map(has_run_time_length, _sizes_along(a, axis))):
        _require_along(a, axis, 1)
    return NotImplemented


for _function in (jnp.max, jnp.min, jnp.argmax, jnp.argmin):
    replaces(_function)(_extreme)


@replaces(jnp.quantile)
@replaces(jnp.nanquantile)
def _quantile(a: Any, q: Any, axis: Any = None, *_: Any, **__: Any) -> Any:
    _require_along(a, axis, 1)
    return NotImplemented


@replaces(lax.top_k)
def _top_k(operand: Any, k: Any, *, axis: int = -1, **_: Any) -> Any:
    require_at_least(jnp.shape(operand)[axis], k)
    return NotImplemented


def _exact_top_k(sign: int, operand: Array, k: Any, reduction_dimension: int = -1, *_: Any, **__: Any) -> Any:
    """JAX's answer on a CPU is exact too."""
    values, indices = lax.top_k(sign * operand, k, axis=reduction_dimension)
    return [sign * values, indices]


replaces(lax.approx_max_k)(partial(_exact_top_k, 1))
replaces(lax.approx_min_k)(partial(_exact_top_k, -1))


@replaces(lax.dynamic_slice)
def _dynamic_slice(operand: Any, start_indices: Any, slice_sizes: Any, **_: Any) -> Any:
    for size, window in zip(jnp.shape(operand), slice_sizes, strict=False):
        if window != 1 or not has_run_time_length(size):
            require_at_least(size, window)
    return NotImplemented


@replaces(lax.gather)
def _gather(operand: Any, start_indices: Any, dimension_numbers: Any, *args: Any, **options: Any) -> Any:
    """JAX takes no positions from an empty array, as in `x[1:][jnp.argsort(x[1:])]`, but refuses any more."""
    shape = jnp.shape(operand)
    axes = (axis for axis in dimension_numbers.collapsed_slice_dims if not has_run_time_length(shape[axis]))
    doubtful = [axis for axis in axes if shape[axis] != 0 and not proves(lambda: shape[axis] >= 1)]  # noqa: B023
    if not doubtful or proves(lambda: jnp.size(start_indices) >= 1):
        _require_along(operand, doubtful, 1)
        return NotImplemented
    for axis in doubtful:
        operand = lengthened(operand, axis, 1)
    return original(lax.gather)(operand, start_indices, dimension_numbers, *args, **options)


@replaces(lax.dynamic_update_slice)
def _dynamic_update_slice(operand: Any, update: Any, *_: Any, **__: Any) -> Any:
    for size, window in zip(jnp.shape(operand), jnp.shape(update), strict=False):
        require_at_least(size, window)
    return NotImplemented


@replaces(lax.slice)
def _slice(operand: Any, start_indices: Any, limit_indices: Any, *_: Any, **__: Any) -> Any:
    for start, limit, size in zip(start_indices, limit_indices, jnp.shape(operand), strict=False):
        for larger, smaller in ((size, limit), (start, 0), (limit, start)):
            require_at_least(larger, smaller)
    return NotImplemented


@replaces(lax.index_in_dim)
def _index_in_dim(operand: Any, index: Any, axis: int = 0, keepdims: bool = True) -> Any:
    if isinstance(index, int):
        require_at_least(jnp.shape(operand)[axis], max(index + 1, -index))
    return NotImplemented


@replaces(lax.split)
def _split(operand: Any, sizes: Any, axis: int = 0) -> Any:
    for size in sizes:
        require_at_least(size, 0)
    return NotImplemented


@replaces(jnp.gradient)
def _gradient(f: Array, *spacings: Array, axis: Any = None, **options: Any) -> Any:
    _require_along(f, axis, 2)
    return lenient(jnp.gradient)(f, *spacings, axis=axis, **options)


@replaces(jnp.squeeze)
def _squeeze(a: Any, axis: Any = None) -> Any:
    """At a length of 1, JAX's result would have one axis less. No binary can do that, so it refuses this length."""
    if axis is not None or any(map(has_run_time_length, a.shape)):
        return NotImplemented
    dynamic = [each for each, size in enumerate(a.shape) if jax.export.is_symbolic_dim(size)]
    _require_along(a, dynamic, 2)
    if not all(proves(lambda: a.shape[each] >= 2) for each in dynamic):  # noqa: B023
        return NotImplemented
    return lax.squeeze(a, [each for each, size in enumerate(a.shape) if size == 1])
