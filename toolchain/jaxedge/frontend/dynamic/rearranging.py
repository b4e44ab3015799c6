"""Functions that move elements about. Where JAX cuts and joins pieces, these compute where each element comes from."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxedge.frontend.dynamic.replacing import original, replaces
from jaxedge.frontend.jax_internals import NDIndexer
from jaxedge.frontend.symbolic_sizes import proves, require_at_least

_parse_index = vars(NDIndexer)["from_raw_indices"].__func__


@replaces(_parse_index, when=lambda *_, **__: True)
def _index_by_size(cls: Any, indices: Any, shape: Any, *args: Any, **options: Any) -> Any:
    """For `x[n // 2]` and `x.at[n - 1]`."""
    items = indices if isinstance(indices, tuple) else (indices,)
    if not any(map(jax.export.is_symbolic_dim, items)):
        return NotImplemented
    items = tuple(jnp.asarray(item) if jax.export.is_symbolic_dim(item) else item for item in items)
    return original(_parse_index)(cls, items, shape, *args, **options)


@replaces(jnp.pad)
def _pad_with_statistics(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    if options.get("stat_length") is None:
        return NotImplemented
    pairs = np.broadcast_to(np.array(options.pop("stat_length"), object), (jnp.ndim(array), 2))
    lengths = tuple(
        tuple(jax.core.min_dim(each, size) for each in pair) for pair, size in zip(pairs, jnp.shape(array), strict=True)
    )
    return original(jnp.pad)(array, pad_width, mode, stat_length=lengths, **options)


@replaces(jnp.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    kind = options.pop("reflect_type", "even")
    if mode not in ("wrap", "reflect", "symmetric") or options or isinstance(pad_width, dict):
        return NotImplemented
    array = jnp.asarray(array)
    widths = np.broadcast_to(np.array(pad_width, object), (array.ndim, 2))
    pairs = [(width, size) for size, pair in zip(array.shape, widths, strict=True) for width in pair]
    is_narrow = all(proves(lambda: width < size) and proves(lambda: size > 1) for width, size in pairs)  # noqa: B023
    if is_narrow or not all(proves(lambda: width >= 0) for width, _ in pairs):  # noqa: B023
        return NotImplemented
    for axis, (before, after) in enumerate(widths):
        if before != 0 or after != 0:
            require_at_least(array.shape[axis], 1)
            rows = jnp.moveaxis(array, axis, -1)
            places = (jnp.arange(before) - before, jnp.arange(after) + array.shape[axis])
            left, right = (jnp.moveaxis(_beyond(rows, each, mode, kind == "odd"), -1, axis) for each in places)
            array = jnp.concatenate([left, array, right], axis)
    return array


def _beyond(rows: Array, places: Array, mode: str, is_odd: bool) -> Array:
    """The rows, continued without end, at these places."""
    size = jnp.asarray(rows.shape[-1])
    if mode == "wrap":
        return rows[..., places % size]
    period = 2 * size if mode == "symmetric" else jnp.maximum(2 * size - 2, 1)
    periods, place = jnp.divmod(places, period)
    is_mirrored = place >= size
    values = rows[..., jnp.where(is_mirrored, period - place - (mode == "symmetric"), place)]
    if not is_odd:
        return values
    first, last, is_left = rows[..., :1], rows[..., -1:], places < 0
    values = jnp.where(is_mirrored, 2 * jnp.where(is_left, first, last) - values, values)
    periods += is_mirrored & is_left
    return jnp.where(periods == 0, values, values + 2 * periods.astype(rows.dtype) * (last - first))


@replaces(jnp.take)
def _take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = None, **options: Any) -> Any:
    size = jnp.size(a) if axis is None else jnp.shape(a)[axis]
    if mode != "wrap" or not jax.export.is_symbolic_dim(size):
        return NotImplemented
    return original(jnp.take)(a, indices % jnp.asarray(size), axis, out, "clip", **options)


@replaces(jnp.resize)
def _resize(a: Array, new_shape: Any) -> Array:
    shape = tuple(new_shape) if isinstance(new_shape, tuple | list) else (new_shape,)
    # An empty array gives the zero.
    flat = jnp.pad(a.ravel(), (0, 1))
    return flat[jnp.arange(math.prod(shape)) % jnp.maximum(a.size, 1)].reshape(shape)


@replaces(jnp.place)
def _place(arr: Any, mask: Any, vals: Any, *, inplace: bool = True) -> Any:
    if inplace or jnp.size(vals) == 0:
        return NotImplemented
    require_at_least(jnp.size(vals), 1)
    is_chosen = jnp.reshape(mask, jnp.shape(arr)).astype(bool)
    turns = jnp.cumsum(is_chosen).reshape(is_chosen.shape) - 1
    return jnp.where(is_chosen, jnp.take(jnp.ravel(vals), turns, mode="wrap").astype(arr.dtype), arr)


@replaces(jnp.polyadd)
def _polyadd(a1: Array, a2: Array) -> Any:
    if a1.ndim != 1 or a2.ndim != 1 or proves(lambda: a1.size >= a2.size) or proves(lambda: a1.size < a2.size):
        return NotImplemented
    size = jax.core.max_dim(a1.size, a2.size)
    return jnp.pad(a1, (size - a1.size, 0)) + jnp.pad(a2, (size - a2.size, 0))


def _last_of_smallest(a: Array, kth: Any, axis: int) -> Any:
    is_from_end = proves(lambda: kth < 0)
    require_at_least(a.shape[axis], -kth if is_from_end else kth + 1)
    if proves(lambda: kth >= a.shape[axis]) or proves(lambda: kth < -a.shape[axis]):
        raise ValueError(f"kth={kth} is out of bounds for an axis of size {a.shape[axis]}")
    return kth + a.shape[axis] * is_from_end


@replaces(jnp.partition)
def _partition(a: Array, kth: Any, axis: int = -1) -> Array:
    """In JAX's order: the smallest rising, and then the others falling."""
    kth, places = _last_of_smallest(a, kth, axis), jnp.arange(a.shape[axis])
    return jnp.take(jnp.sort(a, axis), jnp.where(places > kth, a.shape[axis] + kth - places, places), axis, mode="clip")


@replaces(jnp.argpartition)
def _argpartition(a: Array, kth: Any, axis: int = -1) -> Array:
    """In JAX's order: the smallest rising, and then the others as they stand."""
    kth, order = _last_of_smallest(a, kth, axis), jnp.argsort(a, axis)
    ranks = lax.broadcasted_iota(order.dtype, a.shape, axis % a.ndim)
    return lax.sort_key_val(jnp.where(ranks > kth, a.shape[axis] + order, ranks), order, axis)[1].astype(jnp.int32)
