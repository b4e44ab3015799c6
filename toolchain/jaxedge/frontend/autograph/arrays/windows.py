"""Slices whose place is known only at run time, such as `x[at : at + 4]`."""

import operator
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxedge.base.errors import InputError, UnsupportedError
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.autograph.arrays import clipping
from jaxedge.frontend.autograph.numbers.stand_ins import lowered
from jaxedge.frontend.autograph.numbers.tables import Failed, Grid, sample
from jaxedge.frontend.autograph.tracking.session import NeedsPythonError, session
from jaxedge.frontend.autograph.tracking.static import Static, choices_in, is_solved, packed, parts_of
from jaxedge.frontend.autograph.tracking.values import describe, is_numeric, is_traced
from jaxedge.frontend.effects.checks_on_use import check, checked_on_use
from jaxedge.frontend.symbolic_sizes import proves


@dataclass(frozen=True)
class Extent:
    """What Python makes of a slice on one axis."""

    first: Any
    step: int
    count: Any
    length: Any
    """The count where no end of the axis is in the way. None if that is not static."""
    bounded: Any = True
    """Whether the count is at most that, which only an overflow can prevent."""

    @property
    def may_be_clipped(self) -> bool:
        return self.count is not self.length


def items_of(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def is_moving(item: Any) -> bool:
    return isinstance(item, slice) and any(is_traced(each) or isinstance(each, Static) for each in parts_of(item))


def is_mask(item: Any) -> bool:
    return type(sample(item)) is bool or getattr(sample(item), "dtype", None) == np.bool_


def rank_of(item: Any) -> int:
    return 1 if isinstance(item, list | tuple) else getattr(sample(item), "ndim", 0)


def is_position(item: Any) -> bool:
    return is_numeric(item) and is_basic([item])


def axes_taken(item: Any) -> int:
    return 0 if item is None or item is ... else rank_of(item) if is_mask(item) else 1


def spelled_out(index: Any, rank: int) -> list[Any]:
    """The items of an index, with `:` for each axis that it leaves out."""
    items = [plain_index(each) if isinstance(each, list) else each for each in items_of(index)]
    missing = rank - sum(map(axes_taken, items))
    if missing < 0:
        raise InputError(f"there are too many indices for an array with {rank} axes", where=calling_line())
    at = next((i for i, each in enumerate(items) if each is ...), len(items))
    return [*items[:at], *[slice(None)] * missing, *items[at + 1 :]]


def sizes_of(items: list[Any], shape: tuple[Any, ...]) -> list[Any]:
    """The size of the first axis that each item indexes."""
    starts = np.cumsum([0, *map(axes_taken, items)])
    return [(*shape, 1)[start] for start in starts[:-1]]


def with_extents(items: list[Any], shape: tuple[Any, ...]) -> list[Any]:
    pairs = zip(items, sizes_of(items, shape), strict=True)
    return [_extent(item, size) if is_moving(item) else lowered(item) for item, size in pairs]


def is_basic(items: list[Any]) -> bool:
    return not any(rank_of(each) or is_mask(each) for each in items)


def read(array: Any, index: Any) -> Any:
    window = clipping.clipped(array)
    if window and array.ndim == 1 and is_position(index):
        return clipping.element(window, lowered(index))
    clipping.require_whole((array, index))
    if not any(map(is_moving, items_of(index))):
        return array[plain_index(index)]
    written = spelled_out(index, array.ndim)
    items = with_extents(written, array.shape)
    extents = [each for each in items if isinstance(each, Extent)]
    if any(each.length is None for each in extents):
        return array[lowered(index)]
    message = f"the slice at {calling_line()} runs over an end of its array, and is used at its full length"
    if not is_basic(items):
        outer, inner = split(items)
        return array[whole_index(outer, array.shape, message)][inner]
    whole = array[whole_index(items, array.shape, message, on_use=True)]
    if not any(each.may_be_clipped for each in extents):
        return whole
    padded = array.at[open_mesh(items, array.shape)].get(mode="clip")
    counts = [each.count if isinstance(each, Extent) and each.may_be_clipped else None for each in kept_axes(items)]
    return clipping.remember(clipping.Clipped(whole, padded, tuple(counts), tuple(e.bounded for e in extents), message))


def plain_index(index: Any) -> Any:
    """As JAX takes it, which is with no lists."""
    if isinstance(index, tuple):
        return tuple(map(plain_index, index))
    if isinstance(index, list):
        items = lowered(index) or np.zeros(0, int)
        return jnp.asarray(items) if any(map(is_traced, parts_of(items))) else np.asarray(items)
    return lowered(index)


def kept_axes(items: list[Any]) -> list[Any]:
    """The item behind each axis of the result of a basic index."""
    return [each for each in items if each is None or isinstance(each, slice | Extent)]


def split(items: list[Any]) -> tuple[list[Any], tuple[Any, ...]]:
    """An index that takes just the windows, and one that takes the rest from its result."""
    outer = [each if isinstance(each, Extent) else slice(None) for each in items for _ in range(axes_taken(each))]
    return outer, tuple(slice(None) if isinstance(each, Extent) else each for each in items)


def whole_index(items: list[Any], shape: tuple[Any, ...], message: str, *, on_use: bool = False) -> tuple[Any, ...]:
    """For windows at their full lengths. The model stops with `message` if Python has fewer elements."""

    def checked(extent: Extent) -> Extent:
        first = extent.first
        if extent.may_be_clipped and on_use:
            first = checked_on_use(first, extent.count == extent.length, message)
        elif extent.may_be_clipped:
            check(extent.count == extent.length, message)
        return replace(extent, first=first, count=extent.length)

    items = [checked(each) if isinstance(each, Extent) else each for each in items]
    windows = [pair for pair in zip(items, sizes_of(items, shape), strict=True) if isinstance(pair[0], Extent)]
    if all(each.step == 1 and type(each.length) is int and _fits(each.length, size) for each, size in windows):
        return tuple(jax.ds(each.first, each.length) if isinstance(each, Extent) else each for each in items)
    return open_mesh(items, shape)


def _fits(length: int, size: Any) -> bool:
    return length > 0 and proves(lambda: size >= length)


def open_mesh(items: list[Any], shape: tuple[Any, ...]) -> tuple[Any, ...]:
    """A basic index with arrays of positions for its windows. Those that Python lacks lie outside the array."""
    advanced = [i for i, each in enumerate(items) if each is not None and not isinstance(each, slice)]
    # NumPy would move the axes to the front if a slice stood between two arrays.
    span = slice(advanced[0], advanced[-1] + 1)
    mesh, later = [], len(kept_axes(items[span]))
    for item, size in zip(items[span], sizes_of(items, shape)[span], strict=True):
        later -= len(kept_axes([item]))
        if isinstance(item, Extent):
            steps = jnp.arange(item.length)
            positions = item.first + steps * item.step
            positions = jnp.where(steps < item.count, positions, size) if item.may_be_clipped else positions
            mesh.append(positions.reshape(item.length, *[1] * later))
        elif isinstance(item, slice):
            mesh.append(jnp.arange(size)[(item, *[None] * later)])
        elif item is not None:
            mesh.append(item)
    rank = len(kept_axes(items[span]))
    mesh[0] = jnp.expand_dims(mesh[0], range(rank - jnp.ndim(mesh[0])))
    return (*items[: span.start], *mesh, *items[span.stop :])


def _extent(window: slice, size: Any) -> Extent:
    is_python = not any(is_traced(each) or jax.export.is_symbolic_dim(each) for each in parts_of(window))
    if is_python and (extent := _proven_extent(window, size)):
        return extent
    if is_traced(window.step) or isinstance(window.step, Static):
        hint = "index with an array of positions, as in x[start + step * jnp.arange(4)]"
        raise UnsupportedError("the step of this slice is known only at run time", where=calling_line(), hint=hint)
    step = 1 if window.step is None else operator.index(window.step)
    range(0, 0, step)
    ends = (0, size) if step > 0 else (-1, size - 1)
    start, stop = lowered((window.start, window.stop))
    first = ends[step < 0] if start is None else _within(start, size, *ends)
    last = ends[step > 0] if stop is None else _within(stop, size, *ends)
    count = jnp.maximum((last - first if step > 0 else first - last) + (abs(step) - 1), 0) // abs(step)
    distance = None if start is None or stop is None else session.aliases.origins.distance(window.start, window.stop)
    # Ends that seem to be in the wrong order still have elements between them if only one is negative.
    if distance is None or distance * step < 0:
        return Extent(first, step, count, None)
    length = len(range(0, distance, step))
    is_narrow = any(jnp.result_type(each).itemsize < 4 or jnp.result_type(each).kind == "u" for each in (start, stop))
    return Extent(first, step, count, length, count <= length if is_narrow else True)


def _within(bound: Any, size: Any, lowest: Any, highest: Any) -> Any:
    bound = jnp.asarray(bound)
    if bound.ndim or not (jnp.issubdtype(bound.dtype, jnp.integer) or bound.dtype == bool):
        raise InputError(f"a slice needs integers, and was given {describe(bound)}", where=calling_line())
    if bound.dtype.kind == "u" and bound.dtype.itemsize >= 4:
        bound = jnp.minimum(bound, np.iinfo(np.int32).max)
    bound = bound.astype(int)
    return jnp.where(bound < 0, jnp.maximum(bound + size, lowest), jnp.minimum(bound, highest))


def _proven_extent(window: slice, size: Any) -> Extent | None:
    """For a slice of Python's own numbers, if it has one length and step in every trip."""
    ranges = Static(lambda window: range(*window.indices(size)), [packed(window)], session.guard)
    grid = Grid(ranges.axes)
    if not grid.complete or type(size) is not int:
        return None
    if is_solved(ranges):
        found = grid.table(ranges)[grid.reached(session.guard)]
    else:
        # While a loop is explored, only the shape matters.
        is_guessed = session.attempts and session.aliases.origins.distance(window.start, window.stop) is None
        if not is_guessed and not isinstance(window.step, Static):
            return None
        found = [sample(ranges)]
    kinds = {(len(each), each.step) for each in found if isinstance(each, range)}
    if len(kinds) == 1:
        [(length, step)] = kinds
        first = Static(lambda each: each.start, [ranges], session.guard)
        # The start as it is written is more likely to have a cheap formula.
        is_plain = _always(Static(operator.eq, [first, window.start], session.guard))
        return Extent(lowered(window.start if is_plain else first), step, length, length)
    if session.attempts and not choices_in(ranges):
        raise NeedsPythonError
    return None


def _always(test: Static) -> bool:
    grid = Grid(test.axes)
    return is_solved(test) and all(
        type(each) is Failed or each for each in grid.table(test)[grid.reached(session.guard)]
    )
