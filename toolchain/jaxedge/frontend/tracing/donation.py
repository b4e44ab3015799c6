"""Chooses the result that overwrites each donated array."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.tree_util import KeyPath, keystr

from jaxedge.base.errors import InputError
from jaxedge.base.signature import describe_type
from jaxedge.frontend.failures import definition_line
from jaxedge.frontend.tracing.arguments import Arguments

Types = Sequence[jax.ShapeDtypeStruct]


def pair_donations(
    source: Callable[..., Any],
    arguments: Arguments,
    donated: frozenset[int],
    input_types: Types,
    output_paths: Sequence[KeyPath[Any]],
    output_types: Types,
) -> dict[int, int]:
    """The position of an output for that of each donated input."""
    inputs = [index for index, position in enumerate(arguments.positions) if position in donated]
    state = _pair_pytrees(arguments, inputs, input_types, output_paths, output_types)
    taken = set(state.values())
    free: dict[tuple[Any, Any], list[int]] = {}
    for index, output in enumerate(output_types):
        if index not in taken:
            free.setdefault((output.shape, output.dtype), []).append(index)
    for index in inputs:
        given = input_types[index]
        if index in state:
            continue
        if not free.get((given.shape, given.dtype)):
            raise InputError(
                f"argument {arguments.labels[index]} is donated, "
                f"but no result of type {describe_type(given.shape, given.dtype)} is left to overwrite it",
                where=definition_line(source),
                hint="return its new value with the same shape and dtype, or take it out of donate_argnums",
            )
        state[index] = free[given.shape, given.dtype].pop(0)
    return dict(sorted(state.items()))


def _pair_pytrees(
    arguments: Arguments,
    inputs: Sequence[int],
    input_types: Types,
    output_paths: Sequence[KeyPath[Any]],
    output_types: Types,
) -> dict[int, int]:
    """Pairs whole containers. By type alone, `y, (h, c) = cell((h, c), x)` would write `y` over `h`."""

    def layout(
        indices: Sequence[int], paths: Sequence[KeyPath[Any]], depth: int, types: Types
    ) -> list[tuple[Any, ...]]:
        return [(keystr(paths[index][depth:]), types[index].shape, types[index].dtype) for index in indices]

    donated: dict[int | None, list[int]] = {}
    for index in inputs:
        if arguments.paths[index]:
            donated.setdefault(arguments.positions[index], []).append(index)
    containers: dict[tuple[int, str], list[int]] = {}
    for index, path in enumerate(output_paths):
        for depth in range(len(path)):
            containers.setdefault((depth, keystr(path[:depth])), []).append(index)

    state: dict[int, int] = {}
    # The largest choose first: an optimizer's state holds containers that look like the parameters.
    for leaves in sorted(donated.values(), key=len, reverse=True):
        wanted, taken = layout(leaves, arguments.paths, 0, input_types), set(state.values())
        for (depth, _), outputs in containers.items():
            if taken.isdisjoint(outputs) and layout(outputs, output_paths, depth, output_types) == wanted:
                state.update(zip(leaves, outputs, strict=True))
                break
    return state
