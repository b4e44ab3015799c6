"""LU and Cholesky factors."""

import itertools
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, core, lax

from jaxedge.frontend.linalg.arrays import (
    at_least,
    block,
    divide,
    entry,
    givens,
    is_tiny,
    largest_position,
    magnitude,
    nonzero,
    or_nan,
    positions,
    put,
    put_block,
    repeat,
    swap,
    take,
)
from jaxedge.frontend.linalg.routines import call_routine, has_routine

_CHOLESKY_PANELS = 3


def lu(a: Array) -> tuple[Array, Array, Array]:
    """Both factors in one matrix, the row that each step exchanged, and the resulting order of the rows."""
    if has_routine("lu", a):
        factors, pivots, order = call_routine("lu", a)
        return factors, pivots, order
    if is_tiny(a):
        return _lu_unrolled(a)
    rows, columns = a.shape
    steps = core.min_dim(rows, columns)

    def eliminate(k: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        a, pivots, order = state
        pivot = largest_position(jnp.where(positions(rows) >= k, magnitude(take(a, k, 1)), -1))
        a = swap(a, k, pivot)
        lead = nonzero(entry(a, k, k))
        pivot_row = jnp.where(positions(columns) > k, take(a, k), 0)

        def reduce_row(i: Array, a: Array) -> Array:
            factor = entry(a, i, k) / lead
            return put_block(put(a, i, take(a, i) - factor * pivot_row), i, k, factor.reshape(1, 1))

        return repeat(k + 1, rows, reduce_row, a), put(pivots, k, pivot), swap(order, k, pivot)

    return repeat(0, steps, eliminate, (a, jnp.zeros(steps, np.int32), positions(rows)))


def _lu_unrolled(a: Array) -> tuple[Array, Array, Array]:
    height, width = a.shape
    rows = [lax.index_in_dim(a, i, keepdims=False) for i in range(height)]
    order = [jnp.int32(i) for i in range(height)]
    pivots = []
    for k in range(min(height, width)):
        sizes = {i: magnitude(lax.index_in_dim(rows[i], k, keepdims=False)) for i in range(k, height)}
        pivot, largest = jnp.int32(k), sizes[k]
        for i in range(k + 1, height):
            larger = sizes[i] > largest
            pivot, largest = lax.select(larger, jnp.int32(i), pivot), lax.select(larger, sizes[i], largest)
        pivots.append(pivot)
        for i, items in itertools.product(range(k + 1, height), (rows, order)):
            chosen = pivot == i
            items[k], items[i] = lax.select(chosen, items[i], items[k]), lax.select(chosen, items[k], items[i])
        _, lead, pivot_row = lax.split(rows[k], (k, 1, width - k - 1))
        lead = nonzero(lead)
        for i in range(k + 1, height):
            done, first, rest = lax.split(rows[i], (k, 1, width - k - 1))
            factor = first / lead
            rows[i] = lax.concatenate([done, factor, rest - factor * pivot_row], 0)
    return jnp.stack(rows), jnp.stack(pivots), jnp.stack(order)


def pivots_to_permutation(pivots: Array, *, permutation_size: int) -> Array:
    start = at_least(positions(permutation_size), 1, [0])
    return repeat(0, pivots.shape[0], lambda k, order: swap(order, k, take(pivots, k)), start)


def cholesky(a: Array) -> Array:
    """Reads the lower triangle. The factor is NaN unless the matrix is positive definite."""
    if has_routine("cholesky", a):
        return call_routine("cholesky", a)[0]
    if is_tiny(a):
        return _cholesky_unrolled(a)
    size = a.shape[0]

    def add_column(start: int, stop: int, k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        factor, positive = state
        column = block(a, start, k, (size - start, 1))[:, 0] - factor[start:, :stop] @ take(factor, k)[:stop].conj()
        pivot = take(column, k - start).real
        root, row = lax.sqrt(pivot), start + positions(size - start)
        column = jnp.where(row > k, divide(column, root), jnp.where(row == k, root, 0))
        return put_block(factor, start, k, column[:, None]), positive & (pivot > 0)

    # A fixed number of panels skips most of the zeros, with code that does not grow.
    panels = _CHOLESKY_PANELS if isinstance(size, int) else 1
    state = jnp.zeros_like(a), jnp.asarray(True)
    for start, stop in itertools.pairwise(size * panel // panels for panel in range(panels + 1)):
        state = repeat(start, stop, partial(add_column, start, stop), state)
    return or_nan(state[1], state[0])


def _cholesky_unrolled(a: Array) -> Array:
    size = len(a)
    columns: list[Array] = []
    positive = jnp.asarray(True)
    for k in range(size):
        column = a[k:, k]
        for earlier in columns:
            column -= lax.slice_in_dim(earlier, k, size) * lax.slice_in_dim(earlier, k, k + 1).conj()
        pivot = column[:1].real
        positive &= pivot[0] > 0
        root = lax.sqrt(pivot)
        columns.append(lax.concatenate([jnp.zeros(k, a.dtype), root.astype(a.dtype), divide(column[1:], root)], 0))
    return jnp.stack([or_nan(positive, column) for column in columns], 1)


def cholesky_update(upper: Array, vector: Array) -> Array:
    def absorb(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        upper, vector = state
        row, element = take(upper, k), take(vector, k)
        cosine, sine, _ = givens(take(row, k), element)
        cosine = jnp.where(element == 0, 1, cosine)
        return put(upper, k, cosine * row + sine * vector), cosine * vector - sine * row

    return repeat(0, vector.shape[0], absorb, (upper, vector))[0]
