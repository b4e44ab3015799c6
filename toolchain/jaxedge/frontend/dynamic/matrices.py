"""Linear algebra where JAX's Python asks whether a matrix is tall, wide or empty, and only the run can tell."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jax import Array, core, lax

from jaxedge.frontend.dynamic.fourier import as_inexact, as_real, with_length
from jaxedge.frontend.dynamic.replacing import original, replaces
from jaxedge.frontend.jax_internals import triangular_solve_tangent
from jaxedge.frontend.linalg.arrays import at_least, is_wide, made_tall, nonzero, precision, resized
from jaxedge.frontend.symbolic_sizes import is_dynamic, proves, require_at_least


def _is_dynamic_matrix(a: Any, *_: Any, **__: Any) -> bool:
    return jnp.ndim(a) >= 2 and is_dynamic(jnp.shape(a)[-2:])


def _adjoint(x: Array) -> Array:
    return x.mT.conj()


def _rounding(a: Array) -> Array:
    """JAX's cutoff for singular values, relative to the largest."""
    return precision(a)[0] * as_real(core.max_dim(*a.shape[-2:]), a)


@replaces(lax.linalg.qr, when=lambda x, **_: _is_dynamic_matrix(x))
def _qr(x: Array, *, pivoting: bool = False, full_matrices: bool = True, **options: Any) -> Any:
    """The columns up to the number of rows are never wide, and they determine `q`."""
    rows, columns = x.shape[-2:]
    if proves(lambda: rows >= columns) or proves(lambda: rows < columns):
        return NotImplemented
    factor, orders = partial(original(lax.linalg.qr), **options), []
    if pivoting:
        orders.append(factor(made_tall(lax.stop_gradient(x)), pivoting=True, full_matrices=False)[2])
        x = jnp.take_along_axis(x, orders[0][..., None, :], -1, mode="clip")
    count = core.min_dim(rows, columns)
    q, r = factor(with_length(x, -1, count), full_matrices=full_matrices)
    r = resized(r, (*x.shape[:-2], q.shape[-1], columns))
    return q, jnp.where(lax.broadcasted_iota("int32", r.shape, r.ndim - 1) < count, r, _adjoint(q) @ x), *orders


@replaces(lax.linalg.svd, when=lambda x, **_: _is_dynamic_matrix(x))
def _svd(x: Array, *, full_matrices: bool = True, compute_uv: bool = True, **options: Any) -> Any:
    if full_matrices or not compute_uv or options.get("subset_by_index") or x.shape[-2] == x.shape[-1]:
        return NotImplemented
    return _thin_svd(x)


@jax.custom_jvp
def _thin_svd(a: Array) -> tuple[Array, ...]:
    return tuple(original(lax.linalg.svd)(a, full_matrices=False))


@_thin_svd.defjvp
def _thin_svd_tangents(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    """Each side's vectors turn among themselves. Those of the longer side also leave the space that they span."""
    (a,), (change,) = primals, tangents
    left, values, right = results = _thin_svd(a)
    right, count = _adjoint(right), values.shape[-1]
    inner = _adjoint(left) @ change @ right
    own = lax.broadcasted_iota("int32", inner.shape, inner.ndim - 1)
    is_diagonal = own == own.mT
    by_column, by_row = values[..., None, :].astype(a.dtype), values[..., None].astype(a.dtype)
    gaps = jnp.where(is_diagonal, 0, 1 / jnp.where(is_diagonal, 1, (by_column - by_row) * (by_column + by_row)))
    phases = jnp.where(is_diagonal & (by_column != 0), (inner - _adjoint(inner)) / (2 * nonzero(by_column)), 0)

    def moved(vectors: Array, turn: Array, image: Array) -> Array:
        inverses = jnp.where(jnp.asarray(vectors.shape[-2]) > count, 1 / by_column, 0)
        return vectors @ turn + (image - vectors @ (_adjoint(vectors) @ image)) * inverses

    left_turn = gaps * (inner * by_column + by_row * _adjoint(inner)) + phases
    right_turn = gaps * (by_row * inner + _adjoint(inner) * by_column)
    return results, (
        moved(left, left_turn, change @ right),
        jnp.where(is_diagonal, inner.real, 0).sum(-1),
        _adjoint(moved(right, right_turn, _adjoint(change) @ left)),
    )


@replaces(jnp.linalg.lstsq, when=_is_dynamic_matrix)
def _lstsq(a: Any, b: Any, rcond: Any = None, *, numpy_resid: bool = False) -> Any:
    if numpy_resid or a.ndim != 2 or jnp.ndim(b) not in (1, 2) or jnp.shape(b)[0] != a.shape[0]:
        return NotImplemented
    a, b = as_inexact(a, b), as_inexact(b, a)
    x, residuals, rank, values = original(jnp.linalg.lstsq)(
        at_least(a, 1, [0, 1]), at_least(b, 1, [0]), _rounding(a) if rcond is None else rcond
    )
    return with_length(x, 0, a.shape[1]), residuals, rank, with_length(values, 0, core.min_dim(*a.shape))


@replaces(jnp.linalg.pinv, when=_is_dynamic_matrix)
def _pinv(a: Array, *args: Any, **kwargs: Any) -> Array:
    """Rows of zeros add columns of zeros to the result."""
    tall = made_tall(at_least(a.mT if is_wide(a) else a, 1, [-2, -1]))
    inverse = original(jnp.linalg.pinv)(tall, *args, **kwargs)
    return resized(inverse.mT if is_wide(a) else inverse, a.mT.shape)


@replaces(jnp.linalg.matrix_rank, when=lambda M, *_, **__: _is_dynamic_matrix(M))
def _matrix_rank(M: Array, rtol: Any = None, *, hermitian: bool = False, tol: Any = None) -> Any:
    if rtol is not None or tol is not None:
        return NotImplemented
    values = jnp.linalg.svd(as_inexact(M), full_matrices=False, compute_uv=False, hermitian=hermitian)
    return (values > values.max(-1, keepdims=True, initial=0) * _rounding(as_inexact(M))).sum(-1)


@replaces(jnp.linalg.det, when=_is_dynamic_matrix)
def _det(a: Array) -> Any:
    """JAX's derivative is wrong for a symbolic size that turns out to be 1. Ones on the diagonal make it 2."""
    size = a.shape[-1]
    if a.shape[-2] != size or proves(lambda: size >= 2):
        return NotImplemented
    larger = at_least(as_inexact(a), 2, [-2, -1])
    row = lax.broadcasted_iota("int32", larger.shape, a.ndim - 2)
    return original(jnp.linalg.det)(jnp.where((row == row.mT) & (row >= size), 1, larger))


@replaces(jax.scipy.linalg.lu, when=_is_dynamic_matrix)
def _lu(a: Array, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    rows, columns = a.shape[-2:]
    if rows == columns:
        return NotImplemented
    factors, _, order = lax.linalg.lu(as_inexact(a))
    count, index = core.min_dim(rows, columns), lax.broadcasted_iota("int32", (*order.shape, rows), order.ndim - 1)
    permutation = (order[..., None, :] == index).astype(factors.real.dtype)
    lower = with_length(jnp.tril(factors, -1), -1, count)
    lower += jnp.broadcast_to(jnp.eye(rows, count, dtype=lower.dtype), lower.shape)
    upper = with_length(jnp.triu(factors), -2, count)
    return (permutation.astype(lower.dtype) @ lower, upper) if permute_l else (permutation, lower, upper)


@replaces(jnp.polyfit)
def _polyfit(
    x: Any, y: Any, deg: int, rcond: float | None = None, full: bool = False, w: Any = None, cov: bool | str = False
) -> Any:
    shape = jnp.shape(x)
    fits = len(shape) == 1 and jnp.shape(y)[:1] == shape and jnp.ndim(y) <= 2 and (w is None or jnp.shape(w) == shape)
    if not fits or deg < 0 or not is_dynamic(shape):
        return NotImplemented
    x, targets = as_inexact(x), y if y.ndim == 2 else y[:, None]
    powers = jnp.stack([x**power for power in range(int(deg), -1, -1)], 1)
    if w is not None:
        powers, targets = powers * w[:, None], targets * w[:, None]
    # Columns of equal length keep the problem well conditioned.
    lengths = jnp.sqrt((powers * powers).sum(0))
    powers /= lengths[None]
    cutoff: Any = precision(x)[0] * as_real(shape[0], x) if rcond is None else jnp.asarray(rcond)
    scaled, residuals, rank, values = jnp.linalg.lstsq(powers, targets, cutoff)
    coefficients = (scaled / lengths[:, None]).reshape(len(lengths), *y.shape[1:])
    if full:
        return coefficients, residuals, rank, values, cutoff
    if not cov:
        return coefficients
    covariance = jnp.linalg.inv(powers.T @ powers) / jnp.outer(lengths, lengths)
    if cov == "unscaled":
        return coefficients, covariance if y.ndim == 1 else covariance[..., None]
    require_at_least(shape[0], len(lengths) + 1)
    covariance = covariance[..., None] * (residuals / as_real(shape[0] - len(lengths), residuals))[None, None]
    return coefficients, covariance[..., 0] if y.ndim == 1 else covariance


@replaces(triangular_solve_tangent)
def _triangular_solve_tangent(change: Array, x: Array, a: Array, b: Array, **flags: bool) -> Any:
    """JAX picks the cheaper order of the products by comparing two sizes."""
    rows, columns = b.shape[-2:]
    if proves(lambda: rows > columns) or proves(lambda: rows < columns) or rows == columns:
        return NotImplemented
    skipped = int(flags["unit_diagonal"])
    change = -(jnp.tril(change, -skipped) if flags["lower"] else jnp.triu(change, skipped))
    change = change.mT if flags["transpose_a"] else change
    change = change.conj() if flags["conjugate_a"] else change
    return lax.linalg.triangular_solve(a, change @ x if flags["left_side"] else x @ change, **flags)
