"""Gives a function with run-time lengths an interface without them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxedge.base.signature import CutAxis, parse_size
from jaxedge.base.sizes import Variable, largest
from jaxedge.frontend.jaxprs import as_function
from jaxedge.frontend.selections.lengths import Length
from jaxedge.frontend.symbolic_sizes import has_run_time_length
from jaxedge.frontend.tracing.values import is_key


@dataclass(frozen=True)
class Padded:
    staged: Any
    """It returns a flat list: each result with zeros up to its bounds, and then the lengths.

    JAX takes dimensions only from the shapes of arguments. So after the inputs comes an empty array for each symbol.
    """
    lengths: tuple[Variable, ...]
    cut_axes: tuple[CutAxis, ...]


def pad_results(
    staged: Any, input_types: Sequence[Any], made: Sequence[Length], dimensions: Sequence[Variable]
) -> Padded:
    if not made:
        return Padded(staged, (), ())
    jaxpr, variables = staged.jaxpr, list[Variable]()

    def most(size: Any) -> int:
        """Our variables are the lengths themselves, and JAX's symbols one more."""
        text = str(size)
        for variable in reversed(variables):
            text = text.replace(variable.name, f"(1 + {variable.name})")
        return max(largest(parse_size(text, [*dimensions, *variables])), 0)

    def bound(size: Any) -> Any:
        if not has_run_time_length(size):
            return size
        return next((bound(each.bound) for each in made if each.size == size), None) or most(size)

    for length in made:
        variables.append(Variable(str(length.symbol), 0, most(length.bound)))
    shapes = [result.shape for result in jaxpr.out_avals]
    places = [(i, axis) for i, shape in enumerate(shapes) for axis, n in enumerate(shape) if has_run_time_length(n)]

    def model(*leaves: Any) -> list[Array]:
        results = as_function(jaxpr)(*leaves[: len(input_types)])
        padded = [_padded(result, list(map(bound, shape))) for result, shape in zip(results, shapes, strict=True)]
        return [*padded, *(jnp.asarray(shapes[i][axis], jnp.int32) for i, axis in places)]

    symbols = [jax.ShapeDtypeStruct((length.symbol, 0), bool) for length in made]
    cut_axes = tuple(CutAxis(*place, len(shapes) + number) for number, place in enumerate(places))
    return Padded(jax.jit(model).trace(*input_types, *symbols), tuple(variables), cut_axes)


def length_names(results: Sequence[str], cut_axes: Sequence[CutAxis]) -> list[str]:
    names: list[str] = []
    for cut in cut_axes:
        has_several = sum(other.output == cut.output for other in cut_axes) > 1
        name = f"{results[cut.output]}_length{f'_{cut.axis}' if has_several else ''}"
        while name in (*results, *names):
            name += "_"
        names.append(name)
    return names


def _padded(array: Array, shape: Sequence[Any]) -> Any:
    if tuple(shape) == jnp.shape(array):
        return array
    if is_key(array.dtype):
        words = jax.random.key_data(array)
        return jax.random.wrap_key_data(_padded(words, (*shape, words.shape[-1])), impl=jax.random.key_impl(array))
    padding = [(0, whole - extent, 0) for whole, extent in zip(shape, array.shape, strict=True)]
    return lax.pad(array, jnp.zeros((), array.dtype), padding)
