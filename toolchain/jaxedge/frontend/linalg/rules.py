"""Tells JAX to lower its linear algebra with our functions."""

from collections.abc import Callable
from functools import partial
from typing import Any

from jax.interpreters import mlir

from jaxedge.base.errors import UnsupportedError
from jaxedge.frontend.jax_internals import linalg, register_lowering
from jaxedge.frontend.linalg import eigenvectors, elimination, householder, schur, symmetric, triangular
from jaxedge.frontend.linalg.batching import apply_to_each
from jaxedge.frontend.linalg.routines import has_routine

PLATFORM = "jaxedge"

_IRRELEVANT = {
    "algorithm",
    "implementation",
    "use_magma",
    "sort_eigenvalues",
    "enable_eigvec_derivs",
    "select_callable",
}
"""Parameters that choose among other platforms' routines, or that only allow something."""


def _register(primitive: Any, function: Callable[..., Any], rank: int = 2, least: int = 1) -> None:
    def rule(context: Any, *operands: Any, sort_eig_vals: bool = False, **parameters: Any) -> Any:
        if sort_eig_vals:
            raise UnsupportedError("a Schur form cannot be sorted", hint="leave out sort_eig_vals")
        bound = partial(function, **{name: value for name, value in parameters.items() if name not in _IRRELEVANT})
        if has_routine(primitive.name, *context.avals_in):  # It takes a batch as it is.
            return mlir.lower_fun(bound, multiple_results=primitive.multiple_results)(context, *operands)
        each = mlir.lower_fun(lambda *arrays: apply_to_each(bound, rank, arrays, context.avals_out, least))
        return each(context, *operands)

    register_lowering(primitive, rule, PLATFORM)


def register_rules() -> None:
    """JAX itself builds `qr` from these."""
    _register(linalg.cholesky_p, elimination.cholesky)
    _register(linalg.cholesky_update_p, elimination.cholesky_update)
    _register(linalg.eig_p, eigenvectors.eig, least=2)
    _register(linalg.eigh_p, symmetric.eigh)
    _register(linalg.geqp3_p, householder.factor_pivoted_qr)
    _register(linalg.geqrf_p, householder.factor_qr)
    _register(linalg.hessenberg_p, householder.hessenberg)
    _register(linalg.householder_product_p, householder.product)
    _register(linalg.lu_p, elimination.lu)
    _register(linalg.lu_pivots_to_permutation_p, elimination.pivots_to_permutation, rank=1)
    _register(linalg.ormqr_p, householder.multiply)
    _register(linalg.schur_p, schur.schur, least=2)
    _register(linalg.svd_p, symmetric.svd)
    _register(linalg.triangular_solve_p, triangular.triangular_solve)
    _register(linalg.tridiagonal_p, householder.tridiagonal)
    _register(linalg.tridiagonal_solve_p, triangular.tridiagonal_solve, rank=1)
