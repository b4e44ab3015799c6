"""`unique`, and the operations on sets. With a `size`, each has JAX's own default for what fills the rest."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxedge.frontend.selections.functions import fitted, where_jax_cannot
from jaxedge.frontend.selections.lengths import selected, true_positions


def _first(array: Array) -> Array:
    """Along the first axis, or zeros if there is none."""
    return fitted(array, 1, 0)[0]


def _filled(values: Array, size: Any, fill_value: Any) -> Array:
    return values if size is None else fitted(values, size, _first(values) if fill_value is None else fill_value)


def _sorted_order(rows: Array) -> Array:
    keys = [rows[:, column] for column in range(rows.shape[1])]
    if jnp.iscomplexobj(rows):
        keys = [part for key in keys for part in (jnp.where(jnp.isnan(key), jnp.nan, key.real), key.imag)]
    return lax.sort((*keys, lax.iota(jnp.int32, rows.shape[0])), num_keys=max(len(keys), 1))[-1]


@where_jax_cannot(jnp.unique)
def _unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    size: Any = None,
    fill_value: Any = None,
    **_: Any,
) -> Any:
    items = jnp.ravel(ar) if axis is None else jnp.moveaxis(ar, axis, 0)
    count = items.shape[0]
    rows = items.reshape(count, math.prod(items.shape[1:]))
    order = _sorted_order(rows)
    ordered = rows if count == 0 else rows.at[order].get(mode="promise_in_bounds", wrap_negative_indices=False)
    before = lax.pad(ordered, jnp.zeros((), rows.dtype), [(1, -1, 0), (0, 0, 0)])
    differs = ordered != before
    if equal_nan:
        differs &= ~(jnp.isnan(ordered) & jnp.isnan(before))
    is_first = differs.any(axis=1) | (lax.iota(jnp.int32, count) == 0)

    values = selected(ordered.reshape(items.shape), is_first, 0)
    results = [jnp.moveaxis(_filled(values, size, fill_value), 0, axis or 0)]
    if return_index:
        results.append(_filled(selected(order, is_first, 0).astype(int), size, None))
    if return_inverse:
        groups = jnp.cumsum(is_first, dtype=int) - 1
        inverse = jnp.zeros(count, int).at[order].set(groups, unique_indices=True, mode="promise_in_bounds")
        results.append(inverse.reshape(jnp.shape(ar)) if axis is None else inverse)
    if return_counts:
        starts = true_positions(is_first)[:, 0]
        ends = lax.pad(starts, jnp.asarray(count, jnp.int32), [(-1, 1, 0)])
        results.append(fitted((ends - starts).astype(int), size, 0))
    return tuple(results) if len(results) > 1 else results[0]


def _alike(*arrays: Any) -> list[Array]:
    return [jnp.ravel(each).astype(jnp.result_type(*arrays)) for each in arrays]


def _is_in(values: Array, others: Array) -> Array:
    return (values[:, None] == others).any(axis=1)


def _without(values: Array, others: Array) -> Array:
    return values[~_is_in(values, others)]


@where_jax_cannot(jnp.union1d)
def _union(ar1: Any, ar2: Any, *, size: Any = None, fill_value: Any = None) -> Array:
    return _filled(jnp.unique(jnp.concatenate(_alike(ar1, ar2))), size, fill_value)


@where_jax_cannot(jnp.setdiff1d)
def _difference(ar1: Any, ar2: Any, assume_unique: bool = False, *, size: Any = None, fill_value: Any = None) -> Array:
    values = jnp.ravel(ar1) if assume_unique else jnp.unique(ar1)
    return fitted(_without(values, jnp.ravel(ar2)), size, 0 if fill_value is None else fill_value)


@where_jax_cannot(jnp.setxor1d)
def _either(ar1: Any, ar2: Any, assume_unique: bool = False, *, size: Any = None, fill_value: Any = None) -> Array:
    a, b = (each if assume_unique else jnp.unique(each) for each in _alike(ar1, ar2))
    return _filled(jnp.sort(jnp.concatenate([_without(a, b), _without(b, a)])), size, fill_value)


@where_jax_cannot(jnp.intersect1d)
def _intersection(
    ar1: Any,
    ar2: Any,
    assume_unique: bool = False,
    return_indices: bool = False,
    *,
    size: Any = None,
    fill_value: Any = None,
) -> Any:
    a, b = _alike(ar1, ar2)
    values, in_a = jnp.unique(a, return_index=True)
    is_common = _is_in(values, b)
    common = values[is_common]
    if not return_indices:
        return _filled(common, size, fill_value)
    beyond = jnp.asarray(b.shape[0], int)
    in_b = jnp.where(common[:, None] == b, jnp.arange(b.shape[0]), beyond).min(axis=1, initial=beyond)
    return _filled(common, size, fill_value), fitted(in_a[is_common], size, a.shape[0]), fitted(in_b, size, beyond)
