"""Makes the choices that a decomposition leaves open as the binary makes them, so that what follows compares too."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxedge.frontend.linalg import eigenvectors, schur
from jaxedge.frontend.linalg.arrays import leading_phases
from jaxedge.verify import structure
from jaxedge.verify.noise import Bind, uniform

NAMES = {"eigh", "svd", "eig", "schur"}

_RESIDUAL_ROUNDINGS = 16


def with_our_choices(equation: Any, bind: Bind, seed: Any, matrix: Any) -> Sequence[Any]:
    """LAPACK's results for a batch of matrices, with the signs and the order that docs/libraries.md describes."""
    results = bind(matrix)
    if not matrix.size:
        return results
    rules: dict[str, Any] = {"eigh": _eigh, "svd": _svd, "eig": _eig, "schur": _schur}
    choose: Any = partial(rules[equation.primitive.name], equation, seed)
    for _ in matrix.shape[:-2]:
        choose = jax.vmap(choose)
    return list(choose(matrix, *results))


def _phases(values: Any) -> Any:
    return jnp.where(values == 0, 1, values / abs(values))


def _eigh(equation: Any, seed: Any, matrix: Any, vectors: Any, values: Any) -> Sequence[Any]:
    return vectors / _phases(leading_phases(vectors)), values


def _svd(equation: Any, seed: Any, matrix: Any, values: Any, *factors: Any) -> Sequence[Any]:
    if not factors:
        return [values]
    left, right, count = factors[0], factors[1].conj().T, len(values)
    phases = _phases(leading_phases((left if matrix.shape[0] < matrix.shape[1] else right)[:, :count]))
    left, right = (jnp.hstack([each[:, :count] / phases, _any_basis(each[:, count:], seed)]) for each in (left, right))
    return values, left, right.conj().T


def _any_basis(vectors: Any, seed: Any) -> Any:
    """Another orthonormal basis of the same space in each run: the vectors that complete a full SVD may be any."""
    count = vectors.shape[1]
    if not count:
        return vectors
    places = jnp.arange(count * count, dtype=np.float64).reshape(count, count)
    mixing = uniform(places, seed) + (1j * uniform(places, ~seed) if vectors.dtype.kind == "c" else 0)
    rotation, triangle = jnp.linalg.qr(mixing)
    return vectors @ (rotation * _phases(jnp.diagonal(triangle)))


def _eig(equation: Any, seed: Any, matrix: Any, values: Any, *vectors: Any) -> Sequence[Any]:
    """The order follows from the iteration. Ours gives only that and the phases, and every value stays LAPACK's."""
    wanted = {name: equation.params[name] for name in ("compute_left_eigenvectors", "compute_right_eigenvectors")}
    our_values, *our_vectors = eigenvectors.eig(matrix.astype(equation.invars[0].aval.dtype), **wanted)

    def take_nearest(taken: Any, ours: Any) -> tuple[Any, Any]:
        nearest = jnp.where(taken, np.inf, jnp.nan_to_num(abs(values - ours))).argmin()
        return taken.at[nearest].set(True), nearest

    _, order = jax.lax.scan(take_nearest, jnp.zeros(len(values), bool), our_values)
    ordered = [each[:, order] for each in vectors]
    turns = [_phases((each.conj() * ours).sum(axis=0)) for each, ours in zip(ordered, our_vectors, strict=True)]
    return [values[order], *(each * jnp.nan_to_num(turn, nan=1) for each, turn in zip(ordered, turns, strict=True))]


def _schur(equation: Any, seed: Any, matrix: Any, *lapack: Any) -> Sequence[Any]:
    """Each order has a Schur form of its own. Ours takes the place of LAPACK's only if it meets the definition."""
    dtype = equation.invars[0].aval.dtype
    form, basis = (each.astype(matrix.dtype) for each in schur.schur(matrix.astype(dtype), compute_schur_vectors=True))
    limit = _RESIDUAL_ROUNDINGS * len(matrix) * float(jnp.finfo(dtype).eps)
    coupled = jnp.diagonal(form, -1) != 0
    holds = (
        (abs(basis @ form @ basis.conj().T - matrix).max() <= limit * abs(matrix).max())
        & (abs(basis.conj().T @ basis - jnp.eye(len(matrix))).max() <= limit)
        & ~jnp.tril(form, -1 if matrix.dtype.kind == "c" else -2).any()
        & ~(coupled[1:] & coupled[:-1]).any()
    )
    return [jnp.where(holds, ours, theirs) for ours, theirs in zip((form, basis), lapack, strict=False)]


def has_choices(jaxpr: Any) -> bool:
    """Whether a decomposition in it leaves signs or an order open."""
    return any(each.primitive.name in NAMES for each in structure.equations(jaxpr))
