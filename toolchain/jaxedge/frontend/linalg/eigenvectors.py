"""Eigenvalues and eigenvectors of general matrices, from the Schur form."""

import jax.numpy as jnp
from jax import Array, lax

from jaxedge.frontend.linalg.arrays import (
    adjoint,
    diagonal,
    divide,
    entry,
    givens,
    is_complex,
    leading_phases,
    magnitude,
    norm,
    normalized,
    or_nan,
    positions,
    precision,
    put,
    reorder,
    repeat,
    rotate,
    sorting_order,
    take,
    when,
)
from jaxedge.frontend.linalg.balancing import balance, isolate_eigenvalues
from jaxedge.frontend.linalg.schur import triangularize

_Arrays = tuple[Array, ...]


def eig(a: Array, *, compute_left_eigenvectors: bool, compute_right_eigenvectors: bool) -> _Arrays:
    """Vectors have unit length, and the largest element of a complex one is real and positive."""
    a, scale, finite = normalized(a)
    a, order, first, last = isolate_eigenvalues(a)
    a, scales = balance(a, first, last)
    form, basis, converged = triangularize(a)
    values = eigenvalues(form)
    if not is_complex(a):
        form, basis = _split_pairs(form, basis, values)

    def finish(vectors: Array) -> Array:
        vectors = reorder(vectors, sorting_order(order))
        turned = vectors if is_complex(a) else jnp.where(values.imag == 0, vectors.real, vectors)
        vectors = divide(turned, norm(turned))
        turned = vectors * leading_phases(vectors).conj()
        if is_complex(a):
            return turned
        return jnp.where(values.imag == 0, vectors, jnp.where(values.imag > 0, turned, jnp.roll(turned, 1, 1).conj()))

    results = [values * scale]
    if compute_left_eigenvectors:
        vectors = jnp.flip(_triangle_vectors(jnp.flip(adjoint(form)), jnp.flip(values.conj())))
        results.append(finish(divide(basis @ vectors, scales[:, None])))
    if compute_right_eigenvectors:
        results.append(finish(basis @ _triangle_vectors(form, values) * scales[:, None]))
    return tuple(or_nan(finite & converged, result) for result in results)


def eigenvalues(form: Array) -> Array:
    """Of a Schur form. In a conjugate pair, the positive imaginary part comes first."""
    if is_complex(form):
        return diagonal(form)
    imaginary = lax.sqrt(abs(diagonal(form, 1))) * lax.sqrt(abs(diagonal(form.T, 1)))
    return lax.complex(diagonal(form), jnp.pad(imaginary, (0, 1)) - jnp.pad(imaginary, (1, 0)))


def _split_pairs(form: Array, basis: Array, values: Array) -> _Arrays:
    """Turns a real Schur form into a complex, triangular one."""

    def step(k: Array, state: _Arrays) -> _Arrays:
        imaginary = take(values, k).imag

        def split(state: _Arrays) -> _Arrays:
            form, basis = state
            cosine, sine, _ = givens(entry(form, k, k + 1), imaginary * 1j)
            form = rotate(rotate(form, k, k + 1, cosine, sine), k, k + 1, cosine, sine, 1)
            return form, rotate(basis, k, k + 1, cosine, sine, 1)

        return when(imaginary > 0, split, state)

    start: _Arrays = (form.astype(values.dtype), basis.astype(values.dtype))
    return repeat(0, form.shape[0] - 1, step, start)


def _triangle_vectors(upper: Array, values: Array) -> Array:
    """Back substitution for all the vectors at once. `values` stands for the diagonal."""
    size = upper.shape[0]
    epsilon, tiny = precision(upper)
    floors = jnp.maximum(epsilon * magnitude(values), tiny / epsilon)

    def solve_row(done: Array, vectors: Array) -> Array:
        i = size - 2 - done
        later = positions(size) > i
        gaps = values - take(values, i)
        gaps = jnp.where(magnitude(gaps) < floors, -floors, gaps)
        row = jnp.where(later, jnp.where(later, take(upper, i), 0) @ vectors / gaps, take(vectors, i))
        # Repeated eigenvalues make the elements grow by a large factor in each row.
        return put(vectors, i, row) * (1 / jnp.maximum(magnitude(row), 1))

    return repeat(0, size - 1, solve_row, jnp.eye(size, dtype=upper.dtype))
