"""Checks that guard one value, and that go away with it if nothing reads it."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import checkify
from jax.extend.core import Literal


def check(holds: Any, message: str) -> None:
    """`checkify.check`, for a message that is no format string."""
    if holds is not True:
        checkify.check(jnp.asarray(holds), message.replace("{", "{{").replace("}", "}}"))


def checked_on_use(position: Any, holds: Any, message: str) -> Any:
    """The integer `position`, which the model may use only where `holds`."""

    def jaxedge_checked_on_use(position: Any, holds: Any) -> Any:
        check(holds, message)
        # JAX would pass an unchanged operand around the call.
        return jnp.where(holds, position, 0)

    return jax.jit(jaxedge_checked_on_use)(position, holds)


def without_unused_checks(jaxpr: Any) -> list[Any]:
    """Its equations, less these checks and all else that leads to no result or effect."""
    if not any(map(_is_checked_on_use, jaxpr.eqns)):
        return list(jaxpr.eqns)
    needed, kept = {each for each in jaxpr.outvars if not isinstance(each, Literal)}, []
    for equation in reversed(jaxpr.eqns):
        if needed.intersection(equation.outvars) or (equation.effects and not _is_checked_on_use(equation)):
            needed.update(each for each in equation.invars if not isinstance(each, Literal))
            kept.append(equation)
    return kept[::-1]


def _is_checked_on_use(equation: Any) -> bool:
    return bool(equation.params.get("name") == "jaxedge_checked_on_use")
