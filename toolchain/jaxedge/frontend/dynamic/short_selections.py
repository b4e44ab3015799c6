"""A size of the inputs that is too small is refused before the call. A selection can only be checked as it runs."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import checkify

from jaxedge.base.errors import InputError
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.symbolic_sizes import ShortSelectionError, has_run_time_length, proves


def require_length(length: Any, least: Any, user: str) -> None:
    """`user` is what needs that many elements."""
    if proves(lambda: length >= least):
        return
    message = f"{user} needs at least {least} selected element{'' if least == 1 else 's'}"
    if proves(lambda: length < least):
        raise InputError(f"{message}, and there are never that many", where=calling_line())
    checkify.check(jnp.asarray(length) >= jnp.asarray(least), message)


def call_when_long_enough(
    short: ShortSelectionError, function: Callable[..., Any], name: str, args: Any, kwargs: Any
) -> Any:
    """Checks the length, and calls `function` with arrays whose shapes tell JAX that the check has passed."""
    enough = jax.core.max_dim(short.size, short.least)
    shapes = [leaf.shape for leaf in jax.tree.leaves((args, kwargs)) if isinstance(leaf, jax.core.Tracer)]
    is_an_axis = has_run_time_length(short.size) and any(short.size in shape for shape in shapes)
    if not is_an_axis or not proves(lambda: enough >= short.least):
        raise short

    def resized(tree: Any, old: Any, new: Any) -> Any:
        def resize(leaf: Any) -> Any:
            if not isinstance(leaf, jax.core.Tracer) or old not in leaf.shape:
                return leaf
            padding = [(0, new - old if extent == old else 0, 0) for extent in leaf.shape]
            return lax.pad(leaf, jnp.zeros((), leaf.dtype), padding)

        return jax.tree.map(resize, tree)

    require_length(short.size, short.least, name.strip("_"))
    args, kwargs = resized((args, kwargs), short.size, enough)
    return resized(function(*args, **kwargs), enough, short.size)


def lengthened(array: Array, axis: int, least: Any) -> Array:
    """With zeros up to that length, so that JAX knows it to be long enough."""
    padding = [(0, 0, 0)] * array.ndim
    padding[axis] = (0, jax.core.max_dim(array.shape[axis], least) - array.shape[axis], 0)
    return lax.pad(array, jnp.zeros((), array.dtype), padding)
