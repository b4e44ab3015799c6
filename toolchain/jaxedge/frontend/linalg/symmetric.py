"""Eigenvalues of Hermitian matrices, and singular values.

The sign of each vector is ours to choose: its largest element is real and positive.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxedge.frontend.linalg import householder
from jaxedge.frontend.linalg.arrays import (
    adjoint,
    diagonal,
    givens,
    is_wide,
    leading_phases,
    made_tall,
    norm,
    normalized,
    or_nan,
    phase,
    positions,
    precision,
    put,
    reorder,
    repeat,
    rotate,
    sorting_order,
    squared,
    take,
    when,
    with_sign,
)

_SWEEPS_PER_EIGENVALUE = 30
_JACOBI_SWEEPS = 40

_Subset = tuple[int, int] | None
_Arrays = tuple[Array, ...]


def eigh(a: Array, *, lower: bool, subset_by_index: _Subset = None) -> tuple[Array, Array]:
    """The vectors, and the values in rising order."""
    a, scale, finite = normalized(householder.hermitian(a if lower else adjoint(a)))
    reduced, taus = householder.hessenberg(a)
    basis = householder.product(reduced, taus, below=1)
    values, rows, converged = _diagonalize(diagonal(reduced).real, diagonal(reduced, 1).real, basis.T)
    order = sorting_order(values)[slice(*subset_by_index or (None,))]
    vectors, valid = reorder(rows, order).T, finite & converged
    return or_nan(valid, vectors * leading_phases(vectors).conj()), or_nan(valid, reorder(values, order) * scale)


def _diagonalize(middle: Array, beside: Array, rows: Array) -> _Arrays:
    """Implicit QL steps on a tridiagonal matrix of about unit size. `rows` takes the same rotations."""
    size = middle.shape[0]
    if size == 1:
        return middle, rows, jnp.asarray(True)
    epsilon, _ = precision(middle)

    def unfinished_block(middle: Array, beside: Array) -> _Arrays:
        """Its first and last position. The first is `size` if there is none."""
        neighbours = abs(middle) + jnp.append(abs(middle[1:]), np.zeros(1, middle.dtype))
        coupled, index = abs(beside) > epsilon / 2 * neighbours + epsilon**2, positions(size)
        first = jnp.where(coupled, index, size).min()
        return first, jnp.where(~coupled & (index > first), index, size).min()

    def sweep(state: _Arrays) -> _Arrays:
        middle, beside, rows, first, last, sweeps = state
        top, coupling = take(middle, first), take(beside, first)
        ratio = (take(middle, first + 1) - top) / (2 * coupling)
        shift = top - coupling / (ratio + with_sign(lax.sqrt(ratio * ratio + 1), ratio))

        def chase(done: Array, state: _Arrays) -> _Arrays:
            middle, beside, rows, cosine, sine, lead, moved = state
            i = last - 1 - done
            bulge, kept = sine * take(beside, i), cosine * take(beside, i)
            cosine, sine, length = givens(lead, bulge)
            below = take(middle, i + 1) - moved
            mixed = (take(middle, i) - below) * sine + 2 * cosine * kept
            middle, beside = put(middle, i + 1, below + sine * mixed), put(beside, i + 1, length)
            return (
                middle,
                beside,
                rotate(rows, i + 1, i, cosine, sine),
                cosine,
                sine,
                cosine * mixed - kept,
                sine * mixed,
            )

        one = jnp.ones_like(top)
        start: _Arrays = (middle, beside, rows, one, one, take(middle, last) - shift, jnp.zeros_like(top))
        middle, beside, rows, _, _, lead, moved = repeat(0, last - first, chase, start)
        middle, beside = put(middle, first, take(middle, first) - moved), put(put(beside, first, lead), last, 0)
        return middle, beside, rows, *unfinished_block(middle, beside), sweeps + 1

    beside = jnp.append(beside, np.zeros(1, beside.dtype))
    middle, _, rows, first, _, _ = lax.while_loop(
        lambda state: (state[3] < size) & (state[5] < _SWEEPS_PER_EIGENVALUE * size),
        sweep,
        (middle, beside, rows, *unfinished_block(middle, beside), jnp.int32(0)),
    )
    return middle, rows, first == size


def svd(a: Array, *, full_matrices: bool, compute_uv: bool, subset_by_index: _Subset = None) -> _Arrays:
    """The values in falling order. With `compute_uv`, also the left vectors and the adjoint of the right ones."""
    rows, columns = a.shape
    if rows == 0 or columns == 0:
        values = jnp.zeros(0, a.real.dtype)
        left, right = (jnp.eye(size, size if full_matrices else 0, dtype=a.dtype) for size in a.shape)
    elif is_wide(a):
        values, right, left = _tall_svd(made_tall(adjoint(a)), full_matrices)
    else:
        values, left, right = _tall_svd(made_tall(a), full_matrices)
    if subset_by_index not in (None, (0, values.shape[0])):
        subset = slice(*subset_by_index or ())
        values, left, right = values[subset], left[:, subset], right[:, subset]
    return (values, left, adjoint(right)) if compute_uv else (values,)


def _tall_svd(a: Array, full_matrices: bool) -> _Arrays:
    """Jacobi rotations on the triangle of a pivoted QR, which makes them converge in a few sweeps.

    No step mixes rows of zeros at the bottom with the others, so the vectors of the rows above come first.
    """
    rows, columns = a.shape
    a, scale, finite = normalized(a)
    reflectors, pivots, taus = householder.factor_pivoted_qr(a, jnp.zeros(columns, np.int32))
    orthogonal, rotations = _orthogonalize_rows(jnp.triu(reflectors[:columns]))
    lengths = norm(orthogonal.T)
    order = sorting_order(-lengths)
    # Dividing rows by their lengths would leave no direction where the rank falls short.
    directions, direction_taus = householder.factor_qr(adjoint(reorder(orthogonal, order)))
    right = householder.product(directions, direction_taus) * phase(diagonal(directions))
    right = reorder(right, sorting_order(pivots))
    signs = leading_phases(right).conj()
    left = jnp.eye(rows, rows if full_matrices else columns, dtype=a.dtype)
    left = lax.dynamic_update_slice(left, adjoint(reorder(rotations, order)) * signs, (0, 0))
    results = reorder(lengths, order) * scale, householder.multiply(reflectors, taus, left), right * signs
    return tuple(or_nan(finite, result) for result in results)


def _orthogonalize_rows(a: Array) -> _Arrays:
    """`rotations @ a`, whose rows are orthogonal, and `rotations`."""
    size = a.shape[0]
    epsilon, tiny = precision(a)
    tolerance = epsilon * (size**0.5 if isinstance(size, int) else lax.sqrt(jnp.asarray(size, a.real.dtype)))

    def treat_pair(i: Array, j: Array, state: _Arrays) -> _Arrays:
        one, other = take(state[0], i), take(state[0], j)
        first, second, overlap = squared(one).sum(), squared(other).sum(), (one.conj() * other).sum()

        def turn(state: _Arrays) -> _Arrays:
            gap = (first - second) / 2
            _, _, radius = givens(gap, abs(overlap))
            tangent = abs(overlap) / (gap + with_sign(radius, gap))
            cosine = 1 / lax.sqrt(1 + tangent * tangent)
            sine = cosine * tangent * phase(overlap)
            return rotate(state[0], i, j, cosine, sine), rotate(state[1], i, j, cosine, sine), jnp.asarray(True)

        return when(abs(overlap) > tolerance * lax.sqrt(first) * lax.sqrt(second) + tiny, turn, state)

    def treat_row(i: Array, state: _Arrays) -> _Arrays:
        return repeat(i + 1, size, lambda j, state: treat_pair(i, j, state), state)

    def sweep(state: _Arrays) -> _Arrays:
        return *repeat(0, size - 1, treat_row, (*state[:2], jnp.asarray(False))), state[3] + 1

    start: _Arrays = (a, jnp.eye(size, dtype=a.dtype), jnp.asarray(True), jnp.int32(0))
    return lax.while_loop(lambda state: state[2] & (state[3] < _JACOBI_SWEEPS), sweep, start)[:2]
