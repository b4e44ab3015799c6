"""The functions that JAX traces only with a `size`. `where`, `flatnonzero` and `argwhere` are built on `nonzero`."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxedge.frontend.dynamic.replacing import replaces
from jaxedge.frontend.selections.indexing import coordinates
from jaxedge.frontend.selections.lengths import selected, true_positions


def _is_unsized(first: Any = None, *_: Any, size: Any = None, **named: Any) -> bool:
    """Inside a trace, JAX cannot tell the size even for a constant that it has computed."""
    first = next((named[name] for name in ("a", "ar", "condition") if name in named), first)
    return size is None and isinstance(first, jax.core.Tracer)


def _as_mask(array: Array) -> Array:
    return array if array.dtype == bool else array != 0


@replaces(jnp.nonzero, when=_is_unsized)
def _nonzero(a: Array, **_: Any) -> Any:
    return coordinates(_as_mask(a)) if a.ndim else NotImplemented


@replaces(jnp.argwhere, when=_is_unsized)
def _argwhere(a: Array, **_: Any) -> Array:
    found = jnp.stack(coordinates(_as_mask(a)), axis=1)
    return found[:, : a.ndim]


@replaces(jnp.extract, when=_is_unsized)
def _extract(condition: Array, arr: Any, **_: Any) -> Array:
    return _compress(condition if condition.ndim == 1 else condition.ravel(), arr)


@replaces(jnp.compress, when=_is_unsized)
def _compress(condition: Array, a: Any, axis: int | None = None, **_: Any) -> Array:
    a, axis = (jnp.ravel(a), 0) if axis is None else (jnp.asarray(a), range(jnp.ndim(a))[axis])
    if condition.ndim != 1:
        raise ValueError("the condition must have one axis")
    if condition.shape[0] != a.shape[axis]:
        if condition.shape[0] > a.shape[axis]:
            raise ValueError(f"a condition of length {condition.shape[0]} is too long for {a.shape[axis]} elements")
        a = lax.slice_in_dim(a, 0, condition.shape[0], axis=axis)
    return selected(a, _as_mask(condition), axis)


@replaces(jnp.unique, when=_is_unsized)
def _unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    **_: Any,
) -> Any:
    items = ar.ravel() if axis is None else jnp.moveaxis(ar, axis, 0)
    count = items.shape[0]
    rows = items.reshape(count, math.prod(items.shape[1:]))
    keys = [rows[:, column] for column in range(rows.shape[1])]
    if jnp.iscomplexobj(rows):
        keys = [part for key in keys for part in (jnp.where(jnp.isnan(key), jnp.nan, key.real), key.imag)]
    order = lax.sort((*keys, lax.iota(jnp.int32, count)), num_keys=max(len(keys), 1))[-1]
    ordered = _in_order(rows, order)
    before = lax.pad(ordered, jnp.zeros((), rows.dtype), [(1, -1, 0), (0, 0, 0)])
    differs = ordered != before
    if equal_nan:
        differs &= ~(jnp.isnan(ordered) & jnp.isnan(before))
    is_first = differs.any(axis=1) | (lax.iota(jnp.int32, count) == 0)

    values = selected(ordered, is_first, 0)
    results = [jnp.moveaxis(values.reshape(values.shape[0], *items.shape[1:]), 0, axis or 0)]
    if return_index:
        results.append(selected(order, is_first, 0).astype(int))
    if return_inverse:
        groups = jnp.cumsum(is_first, dtype=int) - 1
        inverse = jnp.zeros(count, int).at[order].set(groups, unique_indices=True, mode="promise_in_bounds")
        results.append(inverse.reshape(ar.shape) if axis is None else inverse)
    if return_counts:
        starts = true_positions(is_first)[:, 0]
        results.append((lax.pad(starts, jnp.asarray(count, jnp.int32), [(-1, 1, 0)]) - starts).astype(int))
    return tuple(results) if len(results) > 1 else results[0]


def _in_order(rows: Array, order: Array) -> Array:
    return rows if rows.shape[0] == 0 else rows.at[order].get(mode="promise_in_bounds", wrap_negative_indices=False)
