"""Lowers `scan`, `cumsum` and its kin along a dynamic axis that may be empty, such as that of `x[1:]`.

JAX's own rules refuse an axis that they cannot prove to have an element, so they are given one that has.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.interpreters import mlir

from jaxedge.frontend.jax_internals import lowering_rule
from jaxedge.frontend.symbolic_sizes import proves
from jaxedge.frontend.tracing.values import is_key


def _may_be_empty(extent: Any) -> bool:
    return jax.export.is_symbolic_dim(extent) and not proves(lambda: extent >= 1)


def _padded(x: Array, axis: int, before: Any, after: Any) -> Array:
    if is_key(x.dtype):
        words = _padded(jax.random.key_data(x), axis, before, after)
        return cast(Array, jax.random.wrap_key_data(words, impl=jax.random.key_impl(x)))
    padding = [(before, after, 0) if each == axis else (0, 0, 0) for each in range(x.ndim)]
    return lax.pad(x, jnp.zeros((), x.dtype), padding)


def _cumulative(primitive: Any, x: Array, *, axis: int, reverse: bool) -> list[Array]:
    """The added element comes last in the order of the sums, so it changes none of the others."""
    before = int(reverse)
    longer = primitive.bind(_padded(x, axis, before, 1 - before), axis=axis, reverse=reverse)
    return [lax.slice_in_dim(longer, before, before + x.shape[axis], axis=axis)]


def _scan(results: Sequence[Any], *operands: Array, length: Any, jaxpr: Any, **parameters: Any) -> list[Array]:
    """Skips the loop if it has no trip. What it steps through has one axis more outside the body than inside."""
    is_stepped = [outer.ndim > inner.ndim for outer, inner in zip(operands, jaxpr.in_avals, strict=True)]
    carries = sum(outer.ndim == inner.ndim for outer, inner in zip(results, jaxpr.out_avals, strict=True))
    first_stepped, trips = is_stepped.count(False), jax.core.max_dim(length, 1)

    def run() -> list[Array]:
        stepped = [_padded(x, 0, 0, trips - length) for x in operands[first_stepped:]]
        values = lax.scan_p.bind(*operands[:first_stepped], *stepped, length=trips, jaxpr=jaxpr, **parameters)
        return [*values[:carries], *(lax.slice_in_dim(stacked, 0, length) for stacked in values[carries:])]

    def skip() -> list[Array]:
        nothing = [jnp.zeros(result.shape, result.dtype) for result in results[carries:]]
        return [*operands[first_stepped - carries : first_stepped], *nothing]

    return list(lax.cond(jnp.asarray(length) > 0, run, skip))


def _lower(primitive: Any, context: Any, *operands: Any, **parameters: Any) -> Any:
    if primitive is lax.scan_p:
        extent, function = parameters["length"], partial(_scan, context.avals_out)
        if jax.export.is_symbolic_dim(extent) and (not parameters["unroll"] or extent % parameters["unroll"] != 0):
            # JAX would need to know how many trips are left over.
            parameters["unroll"] = 1
    else:
        extent, function = context.avals_in[0].shape[parameters["axis"]], partial(_cumulative, primitive)
    rule = mlir.lower_fun(function) if _may_be_empty(extent) else lowering_rule(primitive)
    return rule(context, *operands, **parameters)


EMPTY_AXIS_RULES = tuple(
    (primitive, partial(_lower, primitive))
    for primitive in (lax.scan_p, lax.cumsum_p, lax.cumprod_p, lax.cummax_p, lax.cummin_p, lax.cumlogsumexp_p)
)
