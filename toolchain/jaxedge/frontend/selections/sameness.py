"""Tells whether two traced values are computed in the same way, as the masks of `x[x > 0] * y[x > 0]` are."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from jaxedge.frontend.jax_internals import Origin, origin_of


def are_same(these: Sequence[Any], those: Sequence[Any]) -> bool:
    """False where that cannot be told."""
    if len(these) != len(those):
        return False
    pending, seen = list(zip(these, those, strict=True)), dict[tuple[int, int], Any]()
    while pending:
        pair = pending.pop()
        if pair[0] is pair[1] or (key := (id(pair[0]), id(pair[1]))) in seen:
            continue
        seen[key] = pair
        a, b = map(origin_of, pair)
        if isinstance(a, Origin) and isinstance(b, Origin):
            if a.position != b.position or (a.equation is not b.equation and not _same_step(a.equation, b.equation)):
                return False
            pending += zip(a.operands, b.operands, strict=True) if a.equation is not b.equation else ()
        elif not _equal(a, b):
            return False
    return True


def _same_step(a: Any, b: Any) -> bool:
    return (
        a.primitive is b.primitive
        and not a.effects
        and len(a.invars) == len(b.invars)
        and a.params.keys() == b.params.keys()
        # Rules for derivatives are new objects each time, and change no value.
        and all(_equal(a.params[name], b.params[name]) for name in a.params if name not in _DERIVATIVE_RULES)
    )


_DERIVATIVE_RULES = ("jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees")


def _equal(a: Any, b: Any) -> bool:
    """For constants, and the parameters of equations."""
    if a is b:
        return True
    if isinstance(a, jax.core.Tracer | Origin) or isinstance(b, jax.core.Tracer | Origin):
        return False
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(_equal, a, b))
    if hasattr(a, "eqns") and hasattr(b, "eqns"):
        constants = [getattr(each, "consts", ()) for each in (a, b)]
        return _equal(*constants) and _same_program(getattr(a, "jaxpr", a), getattr(b, "jaxpr", b))
    if all(isinstance(each, np.ndarray | np.generic | jax.Array | int | float | complex) for each in (a, b)):
        if any(jnp.issubdtype(getattr(each, "dtype", int), jax.dtypes.extended) for each in (a, b)):
            return False
        left, right = np.asarray(a), np.asarray(b)
        return (left.shape, left.dtype) == (right.shape, right.dtype) and left.tobytes() == right.tobytes()
    return type(a) is type(b) and (a == b) is True


def _same_program(a: Any, b: Any) -> bool:
    def defined(jaxpr: Any) -> list[Any]:
        return [*jaxpr.constvars, *jaxpr.invars, *(each for step in jaxpr.eqns for each in step.outvars)]

    def read(jaxpr: Any) -> list[Any]:
        numbers = {variable: str(number) for number, variable in enumerate(defined(jaxpr))}
        atoms = [*(each for step in jaxpr.eqns for each in step.invars), *jaxpr.outvars]
        return [atom.val if isinstance(atom, Literal) else numbers[atom] for atom in atoms]

    return (
        len(a.eqns) == len(b.eqns)
        and all(map(_same_step, a.eqns, b.eqns))
        and [each.aval for each in defined(a)] == [each.aval for each in defined(b)]
        and _equal(read(a), read(b))
    )
