"""Indexing under `jax.vmap`, over a batch that may be empty. `jnp.linalg.solve` on `x[1:]` needs it."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxedge.frontend.dynamic.replacing import replaces


@replaces(lax.gather)
def _gather(
    operand: Any, start_indices: Any, dimension_numbers: Any, slice_sizes: Sequence[Any], **options: Any
) -> Any:
    """JAX takes one element along each axis of the batch, and must be sure that there is one."""
    fitting = [
        jax.core.min_dim(size, extent) if axis in dimension_numbers.operand_batching_dims else size
        for axis, (size, extent) in enumerate(zip(slice_sizes, jnp.shape(operand), strict=False))
    ]
    if fitting == list(slice_sizes)[: len(fitting)]:
        return NotImplemented
    return lax.gather(operand, start_indices, dimension_numbers, fitting, **options)
