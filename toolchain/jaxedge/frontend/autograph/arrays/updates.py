"""Updates of an array through a mask or a window that is known only at run time."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxedge.base.errors import InputError, UnsupportedError
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.autograph.arrays import clipping, windows
from jaxedge.frontend.autograph.arrays.fitting import taken
from jaxedge.frontend.autograph.arrays.windows import Extent
from jaxedge.frontend.autograph.numbers.stand_ins import lowered
from jaxedge.frontend.autograph.tracking.static import Static
from jaxedge.frontend.autograph.tracking.values import describe, is_traced
from jaxedge.frontend.effects.checks_on_use import check

_METHODS = ("set", "add", "subtract", "multiply", "divide", "power", "min", "max")


def has_run_time_mask(index: Any) -> bool:
    return any(
        (is_traced(each) or isinstance(each, Static)) and windows.is_mask(each) for each in windows.items_of(index)
    )


def is_plain_mask(index: Any) -> bool:
    return has_run_time_mask(index) and not any(map(windows.is_moving, windows.items_of(index)))


def updated(array: Any, index: Any, value: Any, method: str = "set") -> Any:
    """`array.at[index].set(value)`, or another of those methods, for any index that NumPy takes."""
    if not any(map(windows.is_moving, windows.items_of(index))):
        if has_run_time_mask(index):
            return masked(array, index, value, lambda old, new: getattr(old.at[...], method)(new))
        clipping.require_whole((array, index, value))
        return getattr(array.at[windows.plain_index(index)], method)(value)
    clipping.require_whole(array)
    items = windows.with_extents(windows.spelled_out(index, array.ndim), array.shape)
    if windows.is_basic(items):
        return _through_windows(array, items, value, method)
    outer, inner = windows.split(items)
    if any(isinstance(each, Extent) and each.length is None for each in outer):
        message = "this index has both an array and a slice whose length is known only at run time"
        raise UnsupportedError(message, where=calling_line(), hint="use a mask in place of the slice")
    block = windows.whole_index(outer, array.shape, _misfit("slice"))
    return array.at[block].set(updated(array[block], inner, value, method))


def _misfit(target: str) -> str:
    return f"the value that is assigned at {calling_line()} does not have as many elements as the {target} selects"


def _with_rank(value: Any, rank: int) -> Any:
    value = jnp.asarray(value)
    extra = value.ndim - rank
    if any(size != 1 for size in value.shape[: max(extra, 0)]):
        raise InputError(f"{describe(value)} has too many axes for the place it is assigned to", where=calling_line())
    return value.reshape(value.shape[extra:]) if extra > 0 else jnp.expand_dims(value, range(-extra))


def _through_windows(array: Any, items: list[Any], value: Any, method: str) -> Any:
    axes = windows.kept_axes(items)
    window = clipping.clipped(value)
    counts = (*[None] * len(axes), *(window.counts if window else ()))[-len(axes) :]
    if window and (value.ndim > len(axes) or any(map(_is_stray, counts, axes))):
        window, counts = None, (None,) * len(axes)
    value = _with_rank(window.elements() if window else value, len(axes))
    given = iter(zip(value.shape, counts, strict=True))
    fitted, is_whole = [], True
    for item, size in zip(items, windows.sizes_of(items, array.shape), strict=True):
        length, count = next(given) if windows.kept_axes([item]) else (1, None)
        if not isinstance(item, Extent):
            fitted.append(item)
        elif type(length) is int and length == 1 and count is None:
            check(item.bounded, _misfit("slice"))
            fitted.append(item if item.length is not None else replace(item, length=size))
            is_whole &= not item.may_be_clipped
        else:
            if count is not None:
                check(item.count == count, _misfit("slice"))
                is_whole = False
            elif type(length) is int and item.length is not None and length > item.length:
                message = f"{length} elements are assigned to a slice of {item.length}"
                raise InputError(message, where=calling_line())
            is_same = not item.may_be_clipped and item.length == length
            fitted.append(item if is_same else replace(item, count=jnp.asarray(item.count), length=length))
    if is_whole:
        return getattr(array.at[windows.whole_index(fitted, array.shape, _misfit("slice"))], method)(value)
    for item, count, length in zip(windows.kept_axes(fitted), counts, value.shape, strict=True):
        if isinstance(item, Extent) and count is None and length != 1:
            check(item.count == length, _misfit("slice"))
    return getattr(array.at[windows.open_mesh(fitted, array.shape)], method)(value, mode="drop")


def _is_stray(count: Any, item: Any) -> bool:
    return count is not None and not isinstance(item, Extent)


def masked(array: Any, index: Any, value: Any, combine: Any) -> Any:
    """`combine` makes the new elements of the old ones and `value`. It gets those outside the mask too."""
    clipping.require_whole((array, index, value))
    items = windows.spelled_out(lowered(index), array.ndim)
    arrays = [i for i, each in enumerate(items) if windows.is_mask(each) or windows.rank_of(each)]
    if len(arrays) > 1:
        hint = "join the masks into one, as in rows[:, None] & columns"
        raise UnsupportedError("this index has a run-time mask and another array", where=calling_line(), hint=hint)
    [at] = arrays
    mask = items[at]
    around = (*items[:at], *[slice(None)] * mask.ndim, *items[at + 1 :])
    is_all = all(isinstance(each, slice) and each == slice(None) for each in around)
    old = array if is_all else array[around]
    axis = len(windows.kept_axes(items[:at]))
    if old.shape[axis : axis + mask.ndim] != mask.shape:
        raise InputError(f"the mask {describe(mask)} does not fit {describe(array)}", where=calling_line())
    advanced = [i for i, each in enumerate(items) if not windows.kept_axes([each])]
    # NumPy puts the selected elements first if a slice stands between the mask and an integer.
    is_adjacent = advanced[-1] - advanced[0] < len(advanced) and not _has_ellipsis_between(index)
    new = jnp.moveaxis(_with_rank(value, old.ndim - mask.ndim + 1), axis if is_adjacent else 0, axis)
    new = _spread(new, mask, axis) if np.ndim(value) else value
    chosen = jnp.expand_dims(mask, [i for i in range(old.ndim) if not axis <= i < axis + mask.ndim])
    result = jnp.where(chosen, jnp.broadcast_to(combine(old, new), old.shape).astype(old.dtype), old)
    return result if is_all else array.at[around].set(result)


def _has_ellipsis_between(index: Any) -> bool:
    """It parts two indices even if it stands for no axis."""
    items = windows.items_of(index)
    advanced = [i for i, each in enumerate(items) if each is not ... and not windows.kept_axes([each])]
    return any(each is ... for each in items[advanced[0] : advanced[-1]])


def _spread(value: Any, mask: Any, axis: int) -> Any:
    """Puts the elements along `axis` at the places where the mask holds."""
    length = value.shape[axis]
    if type(length) is int and length == 1:
        return jnp.expand_dims(value.squeeze(axis), range(axis, axis + mask.ndim))
    count = mask.sum()
    check((count == length) | (jnp.asarray(length) == 1), _misfit("mask"))
    ranks = jnp.cumsum(mask.reshape(math.prod(mask.shape))).reshape(mask.shape) - 1
    return taken(value, jnp.clip(ranks, 0, jnp.maximum(length - 1, 0)), axis)


@dataclass(frozen=True)
class Indexer:
    """Takes the place of `array.at`."""

    array: Any

    def __getitem__(self, index: Any) -> Any:
        if has_run_time_mask(index) or any(map(windows.is_moving, windows.items_of(index))):
            return _Indexed(self.array, index)
        clipping.require_whole(self.array)
        return self.array.at[windows.plain_index(index)]


@dataclass(frozen=True)
class _Indexed:
    array: Any
    index: Any

    def get(self, **options: Any) -> Any:
        return windows.read(self.array, self.index)

    def __getattr__(self, name: str) -> Any:
        if name not in _METHODS:
            raise AttributeError(f"{name} does not work through a mask or a slice that is known only at run time")

        def method(values: Any, **options: Any) -> Any:
            return updated(self.array, self.index, lowered(values), name)

        return method
