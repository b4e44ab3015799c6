"""`x[mask]` with a traced mask, and `x[start:stop]` with traced ends."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxedge.base.errors import InputError
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.dynamic.replacing import replaces
from jaxedge.frontend.dynamic.short_selections import require_length
from jaxedge.frontend.jax_internals import take_by_index, update_by_index
from jaxedge.frontend.selections.lengths import length_of, selected, true_positions
from jaxedge.frontend.symbolic_sizes import has_run_time_length, is_dynamic, proves


def _items(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def _is_mask(item: Any) -> bool:
    return isinstance(item, jax.core.Tracer) and item.dtype == bool


def _axes_taken(item: Any) -> int:
    if item is None or item is ...:
        return 0
    if isinstance(item, list | bool):
        item = np.asarray(item)
    return int(item.ndim) if getattr(item, "dtype", None) == np.bool_ else 1


def _first_axes(array: Array, items: Sequence[Any]) -> list[int]:
    """The axis of the array at which each item begins."""
    spare = array.ndim - sum(map(_axes_taken, items))
    if spare < 0:
        raise IndexError(f"too many indices for an array of shape {array.shape}")
    widths = [spare if item is ... else _axes_taken(item) for item in items]
    return [sum(widths[:place]) for place in range(len(items))]


def coordinates(mask: Array) -> tuple[Array, ...]:
    """Of its true elements, along each axis."""
    rest, found = true_positions(mask)[:, 0], list[Array]()
    for extent in mask.shape[:0:-1]:
        divisor = jnp.asarray(jax.core.max_dim(extent, 1), jnp.int32)
        rest, found = lax.div(rest, divisor), [lax.rem(rest, divisor), *found]
    return tuple(each.astype(int) for each in (rest, *found))


@replaces(take_by_index, when=lambda _, index, **__: any(map(_is_mask, _items(index))))
def _take_by_mask(array: Any, index: Any, **options: Any) -> Any:
    array, items = jnp.asarray(array), _items(index)
    axes = _first_axes(array, items)
    (place, mask), *_ = _masks(array, items).items()
    others = [*items[:place], *items[place + 1 :]]
    is_basic = all(each is None or each is ... or isinstance(each, slice) for each in others)
    # An integer that is not beside the mask would send the selected axis to the front.
    if is_basic or (place == 0 and all(isinstance(each, int | slice) and type(each) is not bool for each in others)):
        return take_by_index(selected(array, mask, axes[place]), (*items[:place], slice(None), *items[place + 1 :]))
    return take_by_index(array, _by_coordinates(array, items), **options)


@replaces(update_by_index, when=lambda _, index, *__, **___: any(map(_is_mask, _items(index))))
def _update_by_mask(array: Any, index: Any, *args: Any, **options: Any) -> Any:
    return update_by_index(array, _by_coordinates(jnp.asarray(array), _items(index)), *args, **options)


def _masks(array: Array, items: Sequence[Any]) -> dict[int, Array]:
    """The traced ones, by their places in the index."""
    masks, axes = {place: item for place, item in enumerate(items) if _is_mask(item)}, _first_axes(array, items)
    for place, mask in masks.items():
        if mask.shape != (covered := array.shape[axes[place] : axes[place] + mask.ndim]):
            raise IndexError(f"a mask of shape {mask.shape} does not match axes of shape {covered}")
    return masks


def _by_coordinates(array: Array, items: Sequence[Any]) -> tuple[Any, ...]:
    if any(mask.ndim == 0 for mask in _masks(array, items).values()):
        raise InputError("one run-time truth value cannot be an index here", where=calling_line(), hint="use jnp.where")
    return tuple(each for item in items for each in (coordinates(item) if _is_mask(item) else [item]))


@replaces(take_by_index, when=lambda array, *_, **__: any(map(has_run_time_length, jnp.shape(array))))
def _check_fixed_positions(array: Any, index: Any, **_: Any) -> Any:
    """NumPy raises an error for `x[mask][0]` if nothing is selected."""
    items = _items(index)
    for item, axis in zip(items, _first_axes(array, items), strict=True):
        is_fixed = isinstance(item, int | np.integer) and type(item) is not bool
        if is_fixed and has_run_time_length(array.shape[axis]):
            require_length(array.shape[axis], int(item + 1 if item >= 0 else -item), f"index {item}")
    return NotImplemented


def _trims(item: Any) -> bool:
    """Such as `1:` and `2:-1`."""
    if not isinstance(item, slice) or not all(
        isinstance(each, int | None) for each in (item.start, item.stop, item.step)
    ):
        return False
    start, stop = item.start or 0, item.stop
    return item.step in (None, 1) and (start > 0 if stop is None else start >= 0 > stop)


@replaces(take_by_index, when=lambda array, index, **_: any(map(_trims, _items(index))) and is_dynamic(array))
def _trim(array: Array, index: Any, **options: Any) -> Any:
    """JAX spells the lengths of `x[1:]` and `x[:-1]` differently if `x` may be empty, and then cannot subtract them."""
    items = list(_items(index))
    for place, (item, axis) in enumerate(zip(items, _first_axes(array, items), strict=True)):
        if _trims(item) and has_run_time_length(extent := array.shape[axis]):
            length = extent - jax.core.min_dim(extent, (item.start or 0) - (item.stop or 0))
            items[place] = slice(None)
            return take_by_index(_window(array, item.start or 0, length, axis), tuple(items), **options)
    return NotImplemented


def _window(array: Array, start: Any, length: Any, axis: int) -> Array:
    if proves(lambda: length <= array.shape[axis]):
        return lax.dynamic_slice_in_dim(array, start, length, axis, allow_negative_indices=False)
    return jnp.take(array, start + jnp.arange(length), axis, mode="clip")


def _has_run_time_ends(item: Any) -> bool:
    return isinstance(item, slice) and any(isinstance(end, jax.core.Tracer) for end in (item.start, item.stop))


@replaces(take_by_index, when=lambda _, index, **__: any(map(_has_run_time_ends, _items(index))))
def _take_by_slices(array: Any, index: Any, **options: Any) -> Array:
    array, items = jnp.asarray(array), _items(index)
    for item, axis in zip(items, _first_axes(array, items), strict=True):
        if _has_run_time_ends(item):
            array = _sliced(array, item, axis)
    return take_by_index(array, tuple(slice(None) if _has_run_time_ends(item) else item for item in items), **options)


def _sliced(array: Array, window: slice, axis: int) -> Array:
    extent, step = array.shape[axis], 1 if window.step is None else window.step.__index__()
    if step == 0:
        raise ValueError("slice step cannot be zero")
    size = jnp.asarray(extent, jnp.int32)
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)

    def place(end: Any, default: Any) -> Array:
        if end is None:
            return jnp.asarray(default, jnp.int32)
        end = jnp.asarray(end)
        if end.ndim or not (jnp.issubdtype(end.dtype, jnp.integer) or end.dtype == bool):
            raise TypeError(f"the ends of a slice must be single integers, not {jax.typeof(end)}")
        if end.dtype.itemsize >= 4:
            end = jnp.clip(end, None if end.dtype.kind == "u" else -(2**31) + 1, 2**31 - 1)
        end = end.astype(jnp.int32)
        return jnp.clip(jnp.where(end < 0, end + size, end), lowest, highest)

    start = place(window.start, lowest if step > 0 else highest)
    stop = place(window.stop, highest if step > 0 else lowest)
    span = jnp.maximum(stop - start if step > 0 else start - stop, 0)
    length = length_of((span + abs(step) - 1) // abs(step), (extent + abs(step) - 1) // abs(step))
    if step == 1:
        return _window(array, 0 if window.start is None else start, length, axis)
    return jnp.take(array, start + step * jnp.arange(length), axis, mode="clip")
