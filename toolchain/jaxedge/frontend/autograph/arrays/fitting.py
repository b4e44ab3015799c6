"""Lets arrays meet whose lengths agree only at run time, as in `ring[head:] @ taps[: len(ring) - head]`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp

from jaxedge.base.user_code import calling_line
from jaxedge.frontend.autograph.arrays.clipping import is_elementwise
from jaxedge.frontend.autograph.tracking.values import is_array
from jaxedge.frontend.effects.checks_on_use import check
from jaxedge.frontend.symbolic_sizes import has_run_time_length


def fitted(function: Callable[..., Any], operands: Sequence[Any]) -> Sequence[Any]:
    """The operands, with one size on the axes that `function` pairs up. The model stops if their lengths differ."""
    arrays = [i for i, each in enumerate(operands) if is_array(each) and each.ndim]
    if len(arrays) < 2 or not any(has_run_time_length(size) for i in arrays for size in operands[i].shape):
        return operands
    if getattr(function, "__name__", "") in ("dot", "matmul", "inner", "vdot") and arrays == [0, 1]:
        is_product = function.__name__ in ("dot", "matmul") and operands[1].ndim > 1
        groups = [[(0, -1), (1, -2 if is_product else -1)]]
    elif is_elementwise(function):
        axes = range(-max(operands[i].ndim for i in arrays), 0)
        groups = [[(i, axis) for i in arrays if operands[i].ndim >= -axis] for axis in axes]
    else:
        return operands
    operands = list(operands)
    for group in groups:
        sizes = [size for i, axis in group if str(size := operands[i].shape[axis]) != "1"]
        wanted = min(sizes, key=has_run_time_length, default=1)
        for i, axis in group:
            if has_run_time_length(size := operands[i].shape[axis]) and str(size) != str(wanted):
                check(jnp.asarray(size) == wanted, f"the arrays at {calling_line()} have different lengths")
                operands[i] = taken(operands[i], jnp.arange(wanted), axis)
    return operands


def taken(array: Any, positions: Any, axis: int) -> Any:
    """For an axis that may be empty. A position beyond it gives any value."""
    if type(array.shape[axis]) is not int or not array.shape[axis]:
        array = jnp.pad(array, [(0, int(i == axis % array.ndim)) for i in range(array.ndim)])
    return jnp.take(array, positions, axis, mode="clip")
