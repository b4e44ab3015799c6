"""The functions that JAX traces only with a `size`, or not at all. `where` and `flatnonzero` are built on `nonzero`."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxedge.frontend.dynamic.replacing import original, replaces
from jaxedge.frontend.selections.indexing import coordinates
from jaxedge.frontend.selections.lengths import selected
from jaxedge.frontend.symbolic_sizes import is_dynamic


def _any_traced(*args: Any, **kwargs: Any) -> bool:
    return any(isinstance(each, jax.core.Tracer) for each in (*args, *kwargs.values()))


def where_jax_cannot(function: Callable[..., Any]) -> Callable[[Callable[..., Any]], None]:
    """JAX's own version keeps what it can trace: constants, and most calls with a `size`."""

    def register(version: Callable[..., Any]) -> None:
        def call(*args: Any, **kwargs: Any) -> Any:
            if kwargs.get("size") is not None and not is_dynamic(args, kwargs):
                return NotImplemented
            with suppress(TypeError, ValueError, IndexError, jax.errors.InconclusiveDimensionOperation):
                if kwargs.get("size") is not None or not _is_traced_first(args, kwargs):
                    return original(function)(*args, **kwargs)
            return version(*args, **kwargs)

        replaces(function, when=_any_traced)(call)

    return register


def _is_traced_first(args: Any, kwargs: Any) -> bool:
    return isinstance((*args, *kwargs.values())[0], jax.core.Tracer)


def fitted(array: Array, size: Any, filler: Any, axis: int = 0) -> Array:
    """With the length `size` along the axis, if there is one."""
    if size is None:
        return array
    padding = [(0, size - extent if each == axis else 0, 0) for each, extent in enumerate(array.shape)]
    padded = lax.pad(array, jnp.zeros((), array.dtype), padding)
    counts = lax.broadcasted_iota(jnp.int32, padded.shape, axis) < jnp.asarray(array.shape[axis])
    return jnp.where(counts, padded, jnp.asarray(filler).astype(array.dtype))


def _as_mask(values: Any) -> Array:
    array = jnp.asarray(values)
    return array if array.dtype == bool else array != 0


def _is_unsized(a: Any, *, size: Any = None, **_: Any) -> bool:
    return size is None and isinstance(a, jax.core.Tracer)


@replaces(jnp.nonzero, when=_is_unsized)
def _nonzero(a: Array, **_: Any) -> Any:
    return coordinates(_as_mask(a)) if a.ndim else NotImplemented


@replaces(jnp.argwhere, when=_is_unsized)
def _argwhere(a: Array, **_: Any) -> Array:
    return jnp.stack(coordinates(_as_mask(a)), axis=1)[:, : a.ndim]


def _along(array: Any, axis: int | None) -> tuple[Array, int]:
    return (jnp.ravel(array), 0) if axis is None else (jnp.asarray(array), range(jnp.ndim(array))[axis])


def _compress(
    condition: Any, a: Any, axis: int | None = None, *, size: Any = None, fill_value: Any = 0, out: None = None
) -> Array:
    mask, (a, axis) = _as_mask(condition), _along(a, axis)
    if mask.ndim != 1:
        raise ValueError("the condition must have one axis")
    if mask.shape[0] != a.shape[axis]:
        if mask.shape[0] > a.shape[axis]:
            raise ValueError(f"a condition of length {mask.shape[0]} is too long for {a.shape[axis]} elements")
        a = lax.slice_in_dim(a, 0, mask.shape[0], axis=axis)
    return fitted(selected(a, mask, axis), size, fill_value, axis)


where_jax_cannot(jnp.compress)(_compress)


@where_jax_cannot(jnp.extract)
def _extract(condition: Any, arr: Any, **options: Any) -> Array:
    return _compress(jnp.ravel(condition), arr, **options)


@replaces(jnp.delete, when=lambda arr, obj, *_, **__: isinstance(obj, jax.core.Tracer))
def _delete(arr: Any, obj: Array, axis: int | None = None, *, assume_unique_indices: bool = False) -> Any:
    array, axis = _along(arr, axis)
    if obj.dtype == bool:
        return array[(*[slice(None)] * axis, ~obj)]
    if assume_unique_indices:
        return NotImplemented
    return selected(array, jnp.ones(array.shape[axis], bool).at[obj].set(False), axis)


@replaces(jnp.trim_zeros, when=lambda filt, *_, **__: isinstance(filt, jax.core.Tracer))
def _trim_zeros(filt: Array, trim: str = "fb", axis: Any = None) -> Array:
    trimmed, axes = filt, range(filt.ndim) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    for each in (range(filt.ndim)[each] for each in axes):
        has_any = _as_mask(filt).any([other for other in range(filt.ndim) if other != each])
        size = jnp.asarray(has_any.shape[0])
        places = lax.iota(size.dtype, has_any.shape[0])
        start = jnp.where(has_any, places, size).min(initial=size) if "f" in trim.lower() else None
        stop = jnp.where(has_any, places + 1, 0).max(initial=0) if "b" in trim.lower() else None
        trimmed = trimmed[(*[slice(None)] * each, slice(start, stop))]
    return trimmed
