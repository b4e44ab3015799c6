"""The Schur form, by shifted QR steps. The shifts are LAPACK's, so that eigenvalues tend to come in its order."""

import jax.numpy as jnp
from jax import Array, core, lax

from jaxedge.frontend.linalg import householder
from jaxedge.frontend.linalg.arrays import (
    as_index,
    block,
    diagonal,
    divide,
    entry,
    givens,
    is_complex,
    magnitude,
    nonzero,
    normalized,
    or_nan,
    positions,
    precision,
    put_block,
    put_span,
    reorder,
    repeat,
    rotate,
    scale_of,
    sorting_order,
    span,
    when,
    with_sign,
)
from jaxedge.frontend.linalg.balancing import isolate_eigenvalues

_SWEEPS_PER_EIGENVALUE = 30
_EXCEPTIONAL_PERIOD = 10

_Arrays = tuple[Array, ...]


def schur(a: Array, *, compute_schur_vectors: bool) -> _Arrays:
    a, scale, finite = normalized(a)
    a, order, _, _ = isolate_eigenvalues(a)
    form, vectors, converged = triangularize(a)
    results = (form * scale, reorder(vectors, sorting_order(order)))[: 1 + compute_schur_vectors]
    return tuple(or_nan(finite & converged, result) for result in results)


def triangularize(a: Array) -> _Arrays:
    """The form, the vectors and whether they converged. A real form keeps a 2x2 block for each conjugate pair."""
    size = a.shape[0]
    if size == 1:
        return a, jnp.ones_like(a), jnp.asarray(True)
    reduced, taus = householder.hessenberg(a)
    largest_block = 1 if is_complex(a) else 2
    limit = _SWEEPS_PER_EIGENVALUE * core.max_dim(size, 10)

    def step(state: _Arrays) -> _Arrays:
        form, vectors, last, sweeps, steps = state
        first = _block_start(form[:size, :size], last)
        form = put_block(form, first, jnp.where(first > 0, first - 1, size), jnp.zeros((1, 1), a.dtype))
        finished = last - first < largest_block
        pair: _Arrays = when(~finished, lambda pair: _sweep(pair[0], pair[1], first, last, sweeps + 1), (form, vectors))
        if not is_complex(a):
            pair = when(last - first == 1, lambda pair: _standardize(pair[0], pair[1], first), pair)
        return *pair, jnp.where(finished, first - 1, last), jnp.where(finished, 0, sweeps + 1), steps + 1

    # A border of zeros lets the last reflector of a sweep be as wide as the others.
    form = jnp.pad(jnp.triu(reduced, -1), (0, 1))
    vectors = jnp.pad(householder.product(reduced, taus, below=1), ((0, 0), (0, 1)))
    start: _Arrays = (form, vectors, as_index(size - 1), jnp.int32(0), jnp.int32(0))
    # The count of all steps never ends the loop. It shows the limit to the worst case.
    form, vectors, last, _, _ = lax.while_loop(
        lambda state: (state[2] > 0) & (state[3] < limit) & (state[4] < size * limit), step, start
    )
    return form[:size, :size], vectors[:, :size], last <= 0


def _block_start(form: Array, last: Array) -> Array:
    """The row nearest to `last` whose element left of the diagonal is negligible."""
    epsilon, tiny = precision(form)
    middle, below, above = diagonal(form), magnitude(diagonal(form, 1)), magnitude(diagonal(form.T, 1))
    neighbours, bordered = magnitude(middle[:-1]) + magnitude(middle[1:]), jnp.pad(below, 1)
    small = below <= epsilon * jnp.where(neighbours == 0, bordered[:-2] + bordered[2:], neighbours)
    # The test of Ahues and Tisseur, which keeps small eigenvalues accurate.
    gap, corner = magnitude(middle[:-1] - middle[1:]), magnitude(middle[1:])
    total = nonzero(jnp.maximum(below, above) + jnp.maximum(gap, corner))
    floor = tiny / epsilon
    harmless = below * (above / total) <= jnp.maximum(floor, epsilon * corner * (gap / total))
    row = positions(below.shape[0]) + 1
    return jnp.where(((below <= floor) | (small & harmless)) & (row <= last), row, 0).max()


def _shift(form: Array, last: Array, sweeps: Array) -> _Arrays:
    """The eigenvalue of the last 2x2 block that is nearer to its corner. For a real matrix, in two parts."""
    corner = block(form, last - 1, last - 1, (2, 2))
    scale = scale_of(corner)
    a, b, c, d = divide(corner, scale).reshape(4)
    half_gap = (a - d) / 2
    discriminant = half_gap * half_gap + b * c
    # Now and then an unrelated shift breaks a cycle.
    exceptional = sweeps % _EXCEPTIONAL_PERIOD == 0
    kick = magnitude(corner[1, 0])
    if not is_complex(form):
        kick += abs(entry(form, last - 1, last - 2))
    root = lax.sqrt(discriminant if is_complex(form) else abs(discriminant))
    shift = d - b * c / nonzero(half_gap + jnp.where((half_gap.conj() * root).real < 0, -root, root))
    if is_complex(form):
        return (jnp.where(exceptional, corner[1, 1] + 0.75 * kick, shift * scale),)
    real = jnp.where(discriminant < 0, d + half_gap, shift) * scale
    imaginary = jnp.where(discriminant < 0, root, 0) * scale
    return jnp.where(exceptional, corner[1, 1] + 0.75 * kick, real), jnp.where(exceptional, 0.66 * kick, imaginary)


def _first_column(form: Array, first: Array, shift: _Arrays) -> Array:
    """Of the shifted block. A real block takes a shift and its conjugate at once, and so stays real."""
    a, b, c, d = block(form, first, first, (2, 2)).reshape(4)
    offset = a - shift[0]
    if is_complex(form):
        return jnp.stack([offset, c])
    scale = abs(offset) + shift[1] + abs(c)
    c /= scale
    top = c * b + offset * (offset / scale) + shift[1] * (shift[1] / scale)
    return jnp.stack([top, c * (offset + (d - shift[0])), c * entry(form, first + 2, first + 1)])


def _sweep(form: Array, vectors: Array, first: Array, last: Array, sweeps: Array) -> _Arrays:
    start = _first_column(form, first, _shift(form, last, sweeps))
    width = len(start)

    def chase(k: Array, state: _Arrays) -> _Arrays:
        form, vectors = state
        bulge = jnp.where(k == first, start, block(form, k, k - 1, (width, 1))[:, 0])
        stored, tau = householder.reflector(bulge, 0)
        v = householder.direction(stored, 0)

        def reflect(matrix: Array, axis: int, v: Array, tau: Array) -> Array:
            lines = lax.split(span(matrix, k, width, axis), (1,) * width, axis)
            weights = tau * sum((v[i].conj() * lines[i] for i in range(1, width)), lines[0])
            return put_span(matrix, k, lax.concatenate([lines[i] - v[i] * weights for i in range(width)], axis), axis)

        form = reflect(reflect(form, 0, v, tau.conj()), 1, v.conj(), tau)
        # What rounding leaves of the bulge must go. The first step has none, and clears the border instead.
        form = put_block(
            form, k + 1, jnp.where(k == first, vectors.shape[0], k - 1), jnp.zeros((width - 1, 1), form.dtype)
        )
        return form, reflect(vectors, 1, v.conj(), tau)

    state: _Arrays = (form, vectors)
    return repeat(first, last, chase, state)


def _standardize(form: Array, vectors: Array, k: Array) -> _Arrays:
    """Makes a real 2x2 block triangular, or its diagonal equal if its eigenvalues are complex."""
    corner = block(form, k, k, (2, 2))
    scale = scale_of(corner)
    a, b, c, d = (corner / scale).reshape(4)

    half_gap, total = (a - d) / 2, b + c
    equalize = (half_gap * half_gap + b * c < 0) & (half_gap != 0)
    double_cosine, double_sine, radius = givens(abs(total), -with_sign(jnp.ones_like(a), total) * (a - d))
    cosine = jnp.where(equalize, lax.sqrt((1 + double_cosine) / 2), 1)
    sine = jnp.where(equalize, double_sine / (2 * cosine), 0)
    # A rotation keeps the trace and the antisymmetric part.
    mean, total = d + half_gap, with_sign(radius, total)
    a, b, c, d = jnp.where(
        equalize, jnp.stack([mean, (total + (b - c)) / 2, (total - (b - c)) / 2, mean]), jnp.stack([a, b, c, d])
    )

    half_gap = (a - d) / 2
    discriminant = half_gap * half_gap + b * c
    split = (discriminant >= 0) & (c != 0)
    offset = jnp.where(b == 0, 0, half_gap + with_sign(lax.sqrt(abs(discriminant)), half_gap))
    next_cosine, next_sine, _ = givens(jnp.where(split, offset, 1), jnp.where(split, jnp.where(b == 0, 1, c), 0))
    triangle = jnp.stack([d + offset, b - c, jnp.zeros_like(c), jnp.where(b == 0, a, d - b / nonzero(offset) * c)])
    corner = jnp.where(split, triangle, jnp.stack([a, b, c, d])).reshape(2, 2) * scale

    cosine, sine = cosine * next_cosine - sine * next_sine, sine * next_cosine + cosine * next_sine
    form = rotate(rotate(form, k, k + 1, cosine, sine), k, k + 1, cosine, sine, 1)
    return put_block(form, k, k, corner), rotate(vectors, k, k + 1, cosine, sine, 1)
