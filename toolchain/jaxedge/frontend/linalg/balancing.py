"""Exact similarity transforms that make eigenvalues easier to find."""

import jax.numpy as jnp
from jax import Array, lax

from jaxedge.frontend.linalg.arrays import as_index, norm, positions, precision, put, repeat, scale_of, swap, take

_BALANCING_SWEEPS = 50

_Arrays = tuple[Array, ...]


def isolate_eigenvalues(a: Array) -> _Arrays:
    """Permutes towards a triangle. Gives the matrix, the order, and the first and last row that are still coupled."""
    size = a.shape[0]
    index = positions(size)

    def step(state: _Arrays) -> _Arrays:
        a, order, first, last, _, steps = state
        inside = (index >= first) & (index <= last)
        coupled = (a != 0) & (index[:, None] != index) & inside[:, None] & inside
        row = jnp.where(inside & ~coupled.any(1), index, -1).max()
        column = jnp.where(inside & ~coupled.any(0), index, size).min()
        sinks, rises = row >= 0, (row < 0) & (column < size)
        source, place = jnp.where(sinks, row, jnp.where(rises, column, first)), jnp.where(sinks, last, first)
        a = swap(swap(a, source, place), source, place, 1)
        first, last = first + rises, last - sinks.astype(last.dtype)
        return a, swap(order, source, place), first, last, sinks | rises, steps + 1

    start: _Arrays = (a, index, jnp.int32(0), as_index(size - 1), jnp.asarray(True), jnp.int32(0))
    # Each step takes a row away, so the count never ends the loop. It shows the limit to the worst case.
    return lax.while_loop(lambda state: state[4] & (state[2] < state[3]) & (state[5] < size), step, start)[:4]


def balance(a: Array, first: Array, last: Array) -> _Arrays:
    """Evens out each coupled row with its column. Gives `a * scales / scales[:, None]` and the scales."""
    epsilon, tiny = precision(a)
    inside = (positions(a.shape[0]) >= first) & (positions(a.shape[0]) <= last)

    def even_out(i: Array, state: _Arrays) -> _Arrays:
        a, scales, changed = state
        column, row = norm(jnp.where(inside, take(a, i, 1), 0)), norm(jnp.where(inside, take(a, i), 0))
        factor = scale_of(lax.sqrt(2 * row) / lax.sqrt(column))
        scale = take(scales, i) * factor
        helps = (column > 0) & (row > 0) & (column * factor + row / factor < 0.95 * (column + row))
        helps &= (scale > tiny / epsilon) & (scale < epsilon / tiny)
        factor = jnp.where(helps, factor, 1)
        a = put(a, i, take(a, i) * (1 / factor))
        return put(a, i, take(a, i, 1) * factor, 1), put(scales, i, take(scales, i) * factor), changed | helps

    def sweep(state: _Arrays) -> _Arrays:
        return *repeat(first, last + 1, even_out, (*state[:2], jnp.asarray(False))), state[3] + 1

    start: _Arrays = (a, jnp.ones(a.shape[0], a.real.dtype), jnp.asarray(True), jnp.int32(0))
    return lax.while_loop(lambda state: state[2] & (state[3] < _BALANCING_SWEEPS), sweep, start)[:2]
