"""Makes a function of single matrices take any batch, and any floating type."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxedge.frontend.linalg.arrays import at_least, resized
from jaxedge.frontend.symbolic_sizes import is_dynamic


def apply_to_each(
    function: Callable[..., Any], rank: int, operands: Sequence[Array], results: Sequence[Any], least: int = 1
) -> list[Array]:
    """`rank` is that of the first operand without its batch, and `results` has the shapes and types to give.

    The batch is a loop: each matrix takes only the iterations that it needs, and all share one workspace.
    Zeros fill a dynamic axis up to `least`, and what they add to the results is cut off.
    """
    if all(0 in result.shape for result in results):
        return [jnp.zeros(result.shape, result.dtype) for result in results]
    batch = operands[0].shape[: operands[0].ndim - rank]

    def apply(matrices: Sequence[Array]) -> list[Array]:
        outputs = jax.tree.leaves(function(*(at_least(_widened(x), least, range(x.ndim)) for x in matrices)))
        return [
            (resized(output, result.shape[len(batch) :]) if is_dynamic(matrices) else output).astype(result.dtype)
            for output, result in zip(outputs, results, strict=True)
        ]

    # The user's settings for these must not reach our code.
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        count = math.prod(batch)
        if count == 1:
            outputs = apply([operand.reshape(operand.shape[len(batch) :]) for operand in operands])
        else:
            outputs = lax.map(apply, [operand.reshape(count, *operand.shape[len(batch) :]) for operand in operands])
    return [output.reshape(result.shape) for output, result in zip(outputs, results, strict=True)]


def _widened(x: Array) -> Array:
    return x.astype(np.float32) if jnp.issubdtype(x.dtype, np.floating) and x.dtype.itemsize < 4 else x
