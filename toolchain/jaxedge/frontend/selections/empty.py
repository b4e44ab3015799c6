"""JAX refuses some functions on an axis that may be empty. On a selection they run, and fail where NumPy would."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxedge.frontend.dynamic.replacing import original, replaces
from jaxedge.frontend.dynamic.short_selections import lengthened, require_length
from jaxedge.frontend.symbolic_sizes import has_run_time_length, proves


def _has_selection(array: Any = None, *_: Any, **__: Any) -> bool:
    return isinstance(array, jax.core.Tracer) and any(map(has_run_time_length, array.shape))


def _required_axes(array: Array, axis: Any, name: str) -> list[int]:
    """Checks those of the axes that may be empty."""
    axes = range(array.ndim) if axis is None else np.atleast_1d(axis).tolist()
    doubtful = [each for each in axes if has_run_time_length(array.shape[each])]
    for each in doubtful:
        require_length(array.shape[each], 1, name)
    return doubtful


def _extreme(function: Callable[..., Array], a: Array, axis: Any = None, *args: Any, **options: Any) -> Any:
    options |= dict(zip(("out", "keepdims", "initial", "where"), args, strict=False))
    if options.get("initial") is not None or options.get("where") is not None:
        return NotImplemented
    _required_axes(a, axis, function.__name__)
    if a.dtype == bool:
        ends: Sequence[Any] = (False, True)
    elif jnp.issubdtype(a.dtype, jnp.integer):
        ends = (jnp.iinfo(a.dtype).min, jnp.iinfo(a.dtype).max)
    else:
        ends = (-np.inf, np.inf)
    return original(function)(a, axis, **{**options, "initial": np.array(ends[function is jnp.min], a.dtype)})


def _place_of_extreme(function: Callable[..., Array], a: Array, axis: Any = None, *args: Any, **options: Any) -> Any:
    for each in _required_axes(a, axis, function.__name__):
        a = lengthened(a, each, 1)
    return original(function)(a, axis, *args, **options)


for _function in (jnp.max, jnp.min):
    replaces(_function, when=_has_selection)(partial(_extreme, _function))
for _search in (jnp.argmax, jnp.argmin):
    replaces(_search, when=_has_selection)(partial(_place_of_extreme, _search))


def _with_room_for(array: Array, window: Sequence[Any]) -> Array:
    """A read from an empty array gives zeros. The positions that a program has for one are mostly empty as well."""
    for axis, (extent, size) in enumerate(zip(array.shape, window, strict=True)):
        if size == 1 and has_run_time_length(extent) and not proves(lambda: extent >= 1):  # noqa: B023
            array = lengthened(array, axis, 1)
    return array


@replaces(lax.gather, when=_has_selection)
def _gather(operand: Array, start_indices: Any, dimension_numbers: Any, slice_sizes: Any, **options: Any) -> Any:
    if dimension_numbers.operand_batching_dims:
        window = [None if axis in dimension_numbers.operand_batching_dims else n for axis, n in enumerate(slice_sizes)]
    else:
        window = slice_sizes
    return original(lax.gather)(
        _with_room_for(operand, window), start_indices, dimension_numbers, slice_sizes, **options
    )


def _median(function: Callable[..., Array], a: Array, axis: Any = None, *args: Any, **options: Any) -> Array:
    """That of nothing is NaN, like the mean."""
    longer = a.ravel() if axis is None and not (args or options.get("keepdims")) else a
    axes = range(longer.ndim) if axis is None else np.atleast_1d(axis) % a.ndim
    count = math.prod(longer.shape[each] for each in axes)
    longer = _with_room_for(longer, [1 if each in axes else None for each in range(longer.ndim)])
    return jnp.where(jnp.asarray(count) > 0, original(function)(longer, axis, *args, **options), jnp.nan)


for _middle in (jnp.median, jnp.nanmedian):
    replaces(_middle, when=_has_selection)(partial(_median, _middle))


@replaces(jnp.roll, when=_has_selection)
def _roll(a: Array, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        return _roll(a.ravel(), jnp.sum(jnp.asarray(shift)), 0).reshape(a.shape)
    shifts = jnp.broadcast_to(
        jnp.asarray(shift), np.broadcast_shapes(jnp.shape(jnp.asarray(shift)), np.shape(axis), (1,))
    )
    for steps, each in zip(shifts, np.broadcast_to(axis, shifts.shape).tolist(), strict=True):
        places = (jnp.arange(a.shape[each]) - steps) % jnp.maximum(jnp.asarray(a.shape[each]), 1)
        a = a[(*[slice(None)] * (each % a.ndim), places)]
    return a


@replaces(lax.dynamic_slice, when=_has_selection)
def _dynamic_slice(operand: Array, start_indices: Any, slice_sizes: Any, **options: Any) -> Any:
    return original(lax.dynamic_slice)(_with_room_for(operand, slice_sizes), start_indices, slice_sizes, **options)
