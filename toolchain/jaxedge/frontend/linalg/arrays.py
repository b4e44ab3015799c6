"""The steps that the algorithms share. All of them work on one matrix, and count in 32 bits."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, core, lax

from jaxedge.frontend.symbolic_sizes import proves, upper_bound

State = TypeVar("State")
Position = Array | int

_LARGEST_UNROLLED = 8
_LARGEST_UNROLLED_COMPLEX = 4


def is_complex(x: Array) -> bool:
    return bool(jnp.issubdtype(x.dtype, np.complexfloating))


def is_tiny(matrix: Array) -> bool:
    """Whether to unroll, so that the elements stay in registers."""
    limit = _LARGEST_UNROLLED_COMPLEX if is_complex(matrix) else _LARGEST_UNROLLED
    return all(isinstance(size, int) and 0 < size <= limit for size in matrix.shape)


def as_index(position: Position) -> Array:
    return jnp.asarray(position, np.int32)


def positions(count: int) -> Array:
    return lax.iota(np.int32, count)


def repeat(start: Position, stop: Position, step: Callable[[Array, State], State], state: State) -> State:
    if isinstance(start, int) and isinstance(stop, int) and start >= stop:
        return state
    end = as_index(stop)
    return lax.while_loop(
        lambda carry: carry[0] < end, lambda carry: (carry[0] + 1, step(*carry)), (as_index(start), state)
    )[1]


def when(condition: Array, step: Callable[[State], State], state: State) -> State:
    """A loop of at most one trip. Unlike a branch, it has no second path on which to copy the state."""
    return lax.while_loop(
        lambda carry: carry[0], lambda carry: (jnp.asarray(False), step(carry[1])), (condition, state)
    )[1]


def resized(x: Array, shape: Sequence[Any]) -> Array:
    """Cut short, or filled up with zeros."""
    changes = [(0, new - old, 0) for old, new in zip(x.shape, shape, strict=True)]
    return x if tuple(shape) == x.shape else lax.pad(x, jnp.zeros((), x.dtype), changes)


def at_least(x: Array, least: Any, axes: Iterable[int]) -> Array:
    """Filled up with zeros along those of `axes` that are dynamic, so that JAX can tell that they are long enough."""
    shape = list(x.shape)
    for axis in axes:
        if not isinstance(shape[axis], int):
            shape[axis] = core.max_dim(shape[axis], least)
    return resized(x, shape)


def is_wide(matrix: Array) -> bool:
    """Where only the run can tell, the bounds decide."""
    rows, columns = matrix.shape[-2:]
    if proves(lambda: rows >= columns) or proves(lambda: rows <= columns):
        return not proves(lambda: rows >= columns)
    return upper_bound(rows) < upper_bound(columns)


def made_tall(matrix: Array) -> Array:
    """With rows of zeros, at the sizes where it has fewer rows than columns."""
    return resized(matrix, (*matrix.shape[:-2], core.max_dim(*matrix.shape[-2:]), matrix.shape[-1]))


def span(x: Array, start: Position, count: int, axis: int = 0) -> Array:
    """An axis may be too short for it at the sizes where the loop around it has no trip."""
    return lax.dynamic_slice_in_dim(
        at_least(x, count, [axis]), as_index(start), count, axis, allow_negative_indices=False
    )


def put_span(x: Array, start: Position, values: Array, axis: int = 0) -> Array:
    roomy = at_least(x, values.shape[axis], [axis])
    updated = lax.dynamic_update_slice_in_dim(roomy, values, as_index(start), axis, allow_negative_indices=False)
    return resized(updated, x.shape)


def take(x: Array, position: Position, axis: int = 0) -> Array:
    return lax.squeeze(span(x, position, 1, axis), (axis,))


def put(x: Array, position: Position, value: Array | float, axis: int = 0) -> Array:
    return put_span(x, position, lax.expand_dims(jnp.asarray(value, x.dtype), (axis,)), axis)


def block(matrix: Array, row: Position, column: Position, shape: tuple[int, int]) -> Array:
    return lax.dynamic_slice(matrix, (as_index(row), as_index(column)), shape, allow_negative_indices=False)


def put_block(matrix: Array, row: Position, column: Position, values: Array) -> Array:
    return lax.dynamic_update_slice(matrix, values, (as_index(row), as_index(column)), allow_negative_indices=False)


def entry(matrix: Array, row: Position, column: Position) -> Array:
    return block(matrix, row, column, (1, 1)).reshape(())


def swap(x: Array, first: Position, second: Position, axis: int = 0) -> Array:
    # One read of both ends before the first write, so that `x` needs no copy.
    one, other = lax.split(reorder(x, jnp.stack([as_index(first), as_index(second)]), axis), (1, 1), axis)
    return put_span(put_span(x, first, other, axis), second, one, axis)


def reorder(x: Array, order: Array, axis: int = 0) -> Array:
    return jnp.take(x, order, axis, mode="clip")


def sorting_order(keys: Array) -> Array:
    return lax.sort_key_val(keys, positions(keys.shape[0]))[1]


def diagonal(matrix: Array, below: int = 0) -> Array:
    rows, columns = matrix.shape
    count = core.min_dim(rows - below, columns)
    if not isinstance(columns, int) or not isinstance(count, int):  # A slice's step cannot be dynamic.
        return reorder(matrix.reshape(-1), (positions(count) + below) * columns + positions(count))
    return matrix.reshape(-1)[below * columns :: columns + 1][:count]


def largest_position(x: Array) -> Array:
    return lax.argmax(x, 0, np.int32)


def adjoint(matrix: Array) -> Array:
    return matrix.T.conj()


def magnitude(x: Array) -> Array:
    """What LAPACK compares pivots by. It needs no square root."""
    return abs(x.real) + abs(x.imag) if is_complex(x) else abs(x)


def squared(x: Array) -> Array:
    return x.real * x.real + x.imag * x.imag if is_complex(x) else x * x


def divide(x: Array, real: Array) -> Array:
    return lax.complex(x.real / real, x.imag / real) if is_complex(x) else x / real


def nonzero(x: Array) -> Array:
    """A divisor that leaves the dividend as it is where `x` is zero."""
    return lax.select(x == 0, lax.full_like(x, 1), x)


def phase(x: Array) -> Array:
    return divide(nonzero(x), abs(nonzero(x)))


def with_sign(size: Array, sign: Array) -> Array:
    return jnp.where(jnp.signbit(sign), -size, size)


def precision(x: Array) -> tuple[float, float]:
    """The spacing of numbers at one, and the smallest normal number."""
    limits: Any = jnp.finfo(x.dtype)
    return float(limits.eps), float(limits.tiny)


def scale_of(x: Array, axis: int | None = None) -> Array:
    """A power of two near the largest element. Dividing by it is exact, and keeps squares in range."""
    parts = jnp.maximum(abs(x.real), abs(x.imag)) if is_complex(x) else abs(x)
    _, tiny = precision(x)
    largest = jnp.minimum(parts.max(axis, initial=tiny), 1 / tiny)
    bits = np.dtype(f"int{8 * largest.dtype.itemsize}")
    exponent = np.array(np.inf, largest.dtype).view(bits)
    return lax.bitcast_convert_type(lax.bitcast_convert_type(largest, bits) & exponent, largest.dtype)


def norm(x: Array) -> Array:
    """Of a vector, or of each column of a matrix."""
    scale = scale_of(x, 0)
    return scale * lax.sqrt(squared(divide(x, scale)).sum(0))


def normalized(matrix: Array) -> tuple[Array, Array, Array]:
    """The matrix over its scale, the scale, and whether it is finite. If not it is zero, so that iterations end."""
    finite, scale = jnp.isfinite(matrix).all(), scale_of(matrix)
    return jnp.where(finite, divide(matrix, scale), 0), scale, finite


def or_nan(valid: Array, x: Array) -> Array:
    return lax.select(valid, x, lax.full_like(x, complex(np.nan, np.nan) if is_complex(x) else np.nan))


def leading_phases(vectors: Array) -> Array:
    """For each column, the phase of the first element that is nearly its largest. Rounding then breaks no ties."""
    sizes = squared(vectors)
    leaders = lax.argmax((sizes >= 0.99 * sizes.max(0)).astype(np.int32), 0, np.int32)
    return phase(jnp.where(positions(vectors.shape[0])[:, None] == leaders, vectors, 0).sum(0))


def givens(x: Array, y: Array) -> tuple[Array, Array, Array]:
    """The cosine and sine that turn `(x, y)` into `(length, 0)`, and that length."""
    scale = nonzero(jnp.maximum(magnitude(x), magnitude(y)))
    x, y = divide(x, scale), divide(y, scale)
    length = lax.sqrt(squared(x) + squared(y))
    return jnp.where(length == 0, 1, divide(x, length)), divide(y, nonzero(length)), length * scale


def rotate(matrix: Array, first: Position, second: Position, cosine: Array, sine: Array, axis: int = 0) -> Array:
    """With `G = [[c, -s*], [s, c*]]`, multiplies two rows by the adjoint of `G`, or two columns by `G`."""
    if axis == 0:
        cosine, sine = cosine.conj(), sine.conj()
    one, other = take(matrix, first, axis), take(matrix, second, axis)
    matrix = put(matrix, first, cosine * one + sine * other, axis)
    return put(matrix, second, cosine.conj() * other - sine.conj() * one, axis)
