"""JAX passes the dimensions to a composite's function, but not to the op that names it. So the op is left out."""

from typing import Any

from jax.extend.core import jaxpr_as_fun
from jax.interpreters import mlir

from jaxedge.frontend.jax_internals import composite_p


def _lower(context: mlir.LoweringRuleContext, *operands: Any, jaxpr: Any, **_: Any) -> Any:
    return mlir.lower_fun(jaxpr_as_fun(jaxpr))(context, *operands)


COMPOSITE_RULE = (composite_p, _lower)
