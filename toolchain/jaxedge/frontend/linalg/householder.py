"""Reductions by reflectors `I - tau v v*`, stored as LAPACK stores them: each `v` below the element that it keeps."""

import jax.numpy as jnp
import numpy as np
from jax import Array, core

from jaxedge.frontend.linalg.arrays import (
    Position,
    adjoint,
    diagonal,
    divide,
    largest_position,
    nonzero,
    norm,
    positions,
    put,
    reorder,
    repeat,
    sorting_order,
    swap,
    take,
    with_sign,
)


def reflector(x: Array, k: Position) -> tuple[Array, Array]:
    """The stored form and `tau` of the reflector whose adjoint clears `x` after `k`, and makes `x[k]` real."""
    index, head = positions(x.shape[0]), take(x, k)
    needed = ((index > k) & (x != 0)).any() | (head.imag != 0)
    kept = -with_sign(norm(jnp.where(index >= k, x, 0)), head.real)
    stored = jnp.where(index > k, x / nonzero(head - kept), jnp.where(index == k, kept, x))
    return jnp.where(needed, stored, x), jnp.where(needed, divide(kept - head, kept), 0)


def direction(stored: Array, k: Position) -> Array:
    index = positions(stored.shape[0])
    return jnp.where(index > k, stored, (index == k).astype(stored.dtype))


def _clear_column(a: Array, column: Array, row: Array) -> tuple[Array, Array, Array]:
    """Clears the column below `row`, and reflects the columns after it."""
    stored, tau = reflector(take(a, column, 1), row)
    v = direction(stored, row)
    weights = jnp.where(positions(a.shape[1]) > column, tau.conj() * (v.conj() @ a), 0)
    return put(a - v[:, None] * weights, column, stored, 1), v, tau


def factor_qr(a: Array) -> tuple[Array, Array]:
    def step(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        a, _, tau = _clear_column(state[0], k, k)
        return a, put(state[1], k, tau)

    steps = core.min_dim(*a.shape)
    return repeat(0, steps, step, (a, jnp.zeros(steps, a.dtype)))


def factor_pivoted_qr(a: Array, fixed: Array) -> tuple[Array, Array, Array]:
    """Columns where `fixed` is not zero come first. The order that it returns counts from one."""
    rows, columns = a.shape
    order, fixed_count = sorting_order((fixed == 0).astype(np.int32)), (fixed != 0).sum(dtype=np.int32)

    def step(k: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        a, order, taus = state
        lengths = norm(jnp.where(positions(rows)[:, None] >= k, a, 0))
        pivot = jnp.where(k < fixed_count, k, largest_position(jnp.where(positions(columns) >= k, lengths, -1)))
        a, _, tau = _clear_column(swap(a, k, pivot, 1), k, k)
        return a, swap(order, k, pivot), put(taus, k, tau)

    steps = core.min_dim(rows, columns)
    return repeat(0, steps, step, (reorder(a, order, 1), (order + 1).astype(fixed.dtype), jnp.zeros(steps, a.dtype)))


def multiply(
    reflectors: Array, taus: Array, c: Array, *, left: bool = True, transpose: bool = False, below: int = 0
) -> Array:
    """Multiplies `c` by the product of the reflectors, which start `below` rows under the diagonal."""
    count = taus.shape[0]

    def step(done: Array, c: Array) -> Array:
        k = done if left == transpose else count - 1 - done
        v, tau = direction(take(reflectors, k, 1), k + below), take(taus, k)
        if transpose:
            tau = tau.conj()
        return c - v[:, None] * (tau * (v.conj() @ c)) if left else c - (tau * (c @ v))[:, None] * v.conj()

    return repeat(0, count, step, c)


def product(reflectors: Array, taus: Array, below: int = 0) -> Array:
    return multiply(
        reflectors, taus, jnp.eye(reflectors.shape[0], reflectors.shape[1], dtype=reflectors.dtype), below=below
    )


def hessenberg(a: Array) -> tuple[Array, Array]:
    def step(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        a, v, tau = _clear_column(state[0], k, k + 1)
        return a - (tau * (a @ v))[:, None] * v.conj(), put(state[1], k, tau)

    steps = a.shape[0] - 1
    return repeat(0, steps, step, (a, jnp.zeros(steps, a.dtype)))


def hermitian(a: Array) -> Array:
    """The matrix that the lower triangle stands for."""
    row, column = positions(a.shape[0])[:, None], positions(a.shape[0])
    return jnp.where(row > column, a, jnp.where(row == column, a.real, adjoint(a)))


def tridiagonal(a: Array, *, lower: bool) -> tuple[Array, Array, Array, Array]:
    """The reflectors beside the triangle that is not read, the diagonal, the one next to it, and each `tau`."""
    if not lower:
        stored, middle, beside, taus = map(jnp.flip, tridiagonal(jnp.flip(a), lower=True))
        return stored, middle, beside, taus
    reduced, taus = hessenberg(hermitian(a))
    stored = jnp.where(jnp.tri(a.shape[0], dtype=bool), hermitian(reduced), a)
    return stored, diagonal(reduced).real, diagonal(reduced, 1).real, taus
