"""Chooses the result that overwrites each donated array."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.tree_util import KeyPath, PyTreeDef, keystr

from jaxedge.base.errors import InputError
from jaxedge.base.signature import describe_type
from jaxedge.frontend.enums import CodedType
from jaxedge.frontend.failures import definition_line
from jaxedge.frontend.records import Record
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
    # A member of an enum looks for a result of that enum first, as any integer would do for its code.
    for index in (index for index in inputs if index not in state and isinstance(input_types[index], CodedType)):
        given = input_types[index]
        candidates = free.get((given.shape, given.dtype), [])
        if (found := next((each for each in candidates if given == output_types[each]), None)) is not None:
            state[index] = found
            candidates.remove(found)
        elif not issubclass(kind := given.meanings, int):  # type: ignore[attr-defined]
            raise InputError(
                f"argument {arguments.labels[index]} is donated, but no {kind.__name__} is left to overwrite it",
                where=definition_line(source),
                hint="return its new value, or take it out of donate_argnums",
            )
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


def check_settings(
    source: Callable[..., Any], arguments: Arguments, donated: frozenset[int], output_tree: PyTreeDef
) -> None:
    """State holds only numbers, so a donated object must come back with the same strings, functions and Nones."""

    def records(tree: PyTreeDef) -> list[PyTreeDef]:
        node = tree.node_data()
        return [tree] if node and node[0] is Record else [each for child in tree.children() for each in records(child)]

    returned = records(output_tree)
    for position in sorted(donated):
        for given in records(arguments.tree.children()[0].children()[position]):
            kind = given.node_data()[1].kind
            if given not in returned and any(each.node_data()[1].kind is kind for each in returned):
                raise InputError(
                    f"a donated {kind.__name__} comes back with another string, None or field, which state cannot hold",
                    where=definition_line(source),
                    hint="use an enum in place of a string, and a number with a bool in place of None",
                )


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
