"""A size of the inputs that is too small is refused before the call. A selection can only be checked as it runs."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import checkify

from jaxedge.base.errors import InputError
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.symbolic_sizes import proves


def require_length(length: Any, least: Any, user: str) -> None:
    """`user` is what needs that many elements."""
    if proves(lambda: length >= least):
        return
    message = f"{user} needs at least {least} selected element{'' if least == 1 else 's'}"
    if proves(lambda: length < least):
        raise InputError(f"{message}, and there are never that many", where=calling_line())
    checkify.check(jnp.asarray(length) >= jnp.asarray(least), message)


def lengthened(array: Array, axis: int, least: Any) -> Array:
    """With zeros up to that length, so that JAX knows it to be long enough."""
    padding = [(0, 0, 0)] * array.ndim
    padding[axis] = (0, jax.core.max_dim(array.shape[axis], least) - array.shape[axis], 0)
    return lax.pad(array, jnp.zeros((), array.dtype), padding)
