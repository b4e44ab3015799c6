"""Scans along an axis of dynamic length."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxedge.frontend.dynamic.replacing import original, replaces
from jaxedge.frontend.dynamic.short_selections import lengthened
from jaxedge.frontend.symbolic_sizes import is_dynamic, proves, upper_bound

_LONGEST_PLAIN_RUN = 64
"""Beyond this, floats are combined in blocks, so that rounding errors grow with the root of the length."""


@replaces(lax.scan, when=lambda f, init, xs=None, length=None, *_, **__: jax.export.is_symbolic_dim(length))
def _counted_scan(f: Callable[..., Any], init: Any, xs: Any = None, length: Any = None, *args: Any, **rest: Any) -> Any:
    """JAX takes a symbolic length from the arrays, but not as an argument."""
    counted = (jnp.arange(length), xs)
    return original(lax.scan)(lambda carry, step: f(carry, step[1]), init, counted, None, *args, **rest)


@replaces(jnp.polyval, when=lambda p, *_, **__: is_dynamic(jnp.shape(p)[:1]))
def _polyval(p: Array, x: Any, **_: Any) -> Any:
    start = jnp.zeros_like(original(jnp.polyval)(jnp.zeros((2, *p.shape[1:]), p.dtype), x))
    return lax.scan(lambda total, coefficient: (total * x + coefficient, None), start, p)[0]


@replaces(lax.associative_scan)
def _associative_scan(fn: Callable[[Any, Any], Any], elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    """One loop in place of JAX's tree, whose depth would depend on the length."""
    leaves, tree = jax.tree.flatten(elems)
    axis = range(leaves[0].ndim)[axis]
    length = leaves[0].shape[axis]
    if not jax.export.is_symbolic_dim(length):
        return NotImplemented

    def combine(earlier: list[Array], later: list[Array]) -> list[Array]:
        # The function expects the axis to be there.
        pair = (jax.tree.unflatten(tree, [jnp.expand_dims(each, axis) for each in side]) for side in (earlier, later))
        return [jnp.squeeze(each, axis) for each in jax.tree.leaves(fn(*pair))]

    def extend(is_first: Array, earlier: list[Array], later: list[Array]) -> list[Array]:
        return list(map(partial(lax.select, is_first), later, combine(earlier, later)))

    rows = [jnp.moveaxis(each, axis, 0) for each in leaves]
    # No identity is known, so an element stands in until the first step has replaced it.
    stand_in = [(each if proves(lambda: length >= 1) else lengthened(each, 0, 1))[0] for each in rows]
    bound = upper_bound(length)
    has_blocks = bound > _LONGEST_PLAIN_RUN and any(jnp.issubdtype(each.dtype, jnp.inexact) for each in leaves)
    block = 1 << math.isqrt(bound).bit_length()

    def plain_step(state: Any, row: list[Array]) -> Any:
        is_first, total = state
        total = extend(is_first, total, row)
        return (False, total), total

    def blocked_step(state: Any, row: list[Array]) -> Any:
        place, before_block, in_block = state
        in_block = extend(place & (block - 1) == 0, in_block, row)
        total = extend(place < block, before_block, in_block)
        before_block = list(map(partial(lax.select, (place + 1) & (block - 1) == 0), total, before_block))
        return (place + 1, before_block, in_block), total

    step, start = (blocked_step, (0, stand_in, stand_in)) if has_blocks else (plain_step, (True, stand_in))
    _, totals = lax.scan(step, start, rows, reverse=reverse)
    return jax.tree.unflatten(tree, [jnp.moveaxis(each, 0, axis) for each in totals])
