"""What can be known about one of JAX's symbolic sizes while a function is traced."""

import re
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import jax

from jaxedge.base.errors import UnsupportedError
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.jax_internals import add_constraint

LARGEST_SIZE = 2**31 - 1
RUN_TIME_LENGTH = re.compile(r"\b_length\d+_")
"""The symbols of the sizes that depend on the data."""


class ShortSelectionError(UnsupportedError):
    """No constraint on the inputs can make a size that depends on the data large enough."""

    def __init__(self, size: Any, least: Any) -> None:
        hint = "give the array a fixed length, with jnp.compress(mask, x, size=...)"
        super().__init__("the selection may be too short for this function", where=calling_line(), hint=hint)
        self.size, self.least = size, least


def proves(comparison: Callable[[], Any]) -> bool:
    try:
        return bool(comparison())
    except jax.errors.InconclusiveDimensionOperation:
        return False


def is_dynamic(*values: Any) -> bool:
    """Whether any of these pytrees holds a symbolic size, or an array that has one."""
    leaves = jax.tree.leaves(values)
    shapes = (leaf.shape for leaf in leaves if isinstance(leaf, jax.core.Tracer))
    return any(jax.export.is_symbolic_dim(size) for sizes in (leaves, *shapes) for size in sizes)


def has_run_time_length(size: Any) -> bool:
    return jax.export.is_symbolic_dim(size) and bool(RUN_TIME_LENGTH.search(str(size)))


def upper_bound(size: Any) -> int:
    """A number that `size` never exceeds. It is `LARGEST_SIZE` where JAX knows none."""
    if not jax.export.is_symbolic_dim(size):
        return int(size)
    return bisect_left(range(LARGEST_SIZE), True, key=lambda number: proves(lambda: size <= number))


def require_at_least(size: Any, least: Any) -> None:
    """Makes the model refuse the sizes at which this does not hold, and lets JAX rely on it from here on.

    It is for sizes at which JAX itself would raise an error. If no size is left, it changes nothing.
    """
    spare = size - least
    if not proves(lambda: spare >= 0) and not proves(lambda: spare < 0):
        if has_run_time_length(spare):
            raise ShortSelectionError(size, least)
        add_constraint(spare.scope, f"{spare} >= 0")


def any_len(value: Any, /) -> Any:
    """Python's own `len` gives nothing but an `int`."""
    return value.shape[0] if isinstance(value, jax.core.Tracer) and value.ndim else len(value)
