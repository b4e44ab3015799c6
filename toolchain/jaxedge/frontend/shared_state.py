"""Finds the one state of a library: an argument that any entry donates is state wherever its name occurs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, count

import numpy as np
from jax.tree_util import PyTreeDef, keystr, tree_leaves_with_path

from jaxedge.base.errors import InputError, SourceLine
from jaxedge.base.signature import Leaf, describe_type
from jaxedge.base.sizes import variables_of
from jaxedge.frontend.tracing.function import Traced


@dataclass(frozen=True)
class TracedEntry:
    name: str | None
    """None for a plain function."""
    traced: Traced
    where: SourceLine | None = None
    """The line that gives it its example arguments."""


@dataclass(frozen=True)
class Argument:
    """A positional argument of one entry."""

    entry: TracedEntry
    name: str
    tree: PyTreeDef
    positions: range
    """Of its leaves, among the inputs."""

    @property
    def is_donated(self) -> bool:
        return any(position in self.entry.traced.signature.state for position in self.positions)

    @property
    def labels(self) -> list[str]:
        return [self.name + keystr(path) for path, _ in tree_leaves_with_path(self.tree.unflatten(self.positions))]

    @property
    def types(self) -> list[str]:
        types = [self.entry.traced.input_types[position] for position in self.positions]
        return [describe_type(each.shape, each.dtype) for each in types]


@dataclass(frozen=True)
class SharedState:
    leaves: tuple[Leaf, ...]
    initial_values: tuple[np.ndarray, ...]
    """Each at its largest shape."""
    places: tuple[dict[int, int], ...]
    """For each entry, and each of its inputs that is state, the number of the leaf."""


def arguments_of(entry: TracedEntry) -> Iterator[Argument]:
    trees = entry.traced.input_tree.children()[0].children()
    starts = accumulate((tree.num_leaves for tree in trees), initial=0)
    for name, tree, start in zip(entry.traced.parameters.names, trees, starts, strict=False):
        yield Argument(entry, name, tree, range(start, start + tree.num_leaves))


def share_state(entries: Sequence[TracedEntry]) -> SharedState:
    arguments = [(number, argument) for number, entry in enumerate(entries) for argument in arguments_of(entry)]
    leaves: dict[str, Leaf] = {}
    values: list[np.ndarray] = []
    places: tuple[dict[int, int], ...] = tuple({} for _ in entries)
    for owner, first in arguments:
        if not first.is_donated or first.positions[0] in places[owner]:
            continue
        for number, argument in arguments:
            if argument is first or (argument.name == first.name and number != owner):
                check_same_type(first, argument, "state")
                _check_same_bounds(first, argument)
                _check_same_start(first, argument)
                places[number].update(zip(argument.positions, count(len(leaves))))
        for position in first.positions:
            leaf = first.entry.traced.signature.inputs[position]
            # One entry's `x_a` may meet another's `x["a"]`.
            name = next(each for tail in count() if (each := leaf.name + "_" * tail) not in leaves)
            leaves[name] = replace(leaf, name=name, initial_shape=first.entry.traced.initial_state[position].shape)
            values.append(initial_value(first.entry.traced, position))
    return SharedState(tuple(leaves.values()), tuple(values), places)


def initial_value(traced: Traced, position: int) -> np.ndarray:
    """The example of a dynamic array lies dense at the start of its room, and repeats to fill the rest."""
    example, leaf = traced.initial_state[position], traced.signature.inputs[position]
    return np.resize(example, leaf.largest_shape) if leaf.is_dynamic else example


def disagreement(message: str, first: Argument, second: Argument, hint: str) -> InputError:
    """With the lines of both entries."""
    lines = [f"  {where}   {where.text}".rstrip() for where in (first.entry.where, second.entry.where) if where]
    return InputError("\n".join([message, *lines]), hint=hint)


def check_same_type(first: Argument, second: Argument, role: str) -> None:
    """`role` says what the two arguments are that they should be one, such as "state"."""
    if first.tree != second.tree:
        differences = [(first.name, _structure(first), _structure(second))]
    else:
        differences = [each for each in zip(first.labels, first.types, second.types, strict=True) if each[1] != each[2]]
    if differences:
        label, one, other = differences[0]
        raise disagreement(
            f"the {role} {label} is {one} in {first.entry.name}, but {other} in {second.entry.name}",
            first,
            second,
            f"entries share {role} by name, so give both the same type, or rename one argument",
        )


def _structure(argument: Argument) -> str:
    if argument.tree.node_data() is None:
        return argument.types[0]
    if not argument.positions:
        return "static"
    return f"the pytree {str(argument.tree).removeprefix('PyTreeDef(').removesuffix(')')}"


def _check_same_bounds(first: Argument, second: Argument) -> None:
    for label, one, other in zip(first.labels, first.positions, second.positions, strict=True):
        leaves = first.entry.traced.signature.inputs[one], second.entry.traced.signature.inputs[other]
        ranges = [
            " and ".join(
                sorted({f"{each.low} <= {each} <= {each.high}" for size in leaf.shape for each in variables_of(size)})
            )
            or leaf.type_name
            for leaf in leaves
        ]
        if ranges[0] != ranges[1]:
            raise disagreement(
                f"the state {label} has {ranges[0]} in {first.entry.name}, but {ranges[1]} in {second.entry.name}",
                first,
                second,
                "give both the same bounds, such as with the library's max_dims",
            )


def _check_same_start(first: Argument, second: Argument) -> None:
    if second is first or not second.is_donated:
        return
    for label, one, other in zip(first.labels, first.positions, second.positions, strict=True):
        if initial_value(first.entry.traced, one).tobytes() != initial_value(second.entry.traced, other).tobytes():
            raise disagreement(
                f"the state {label} has one initial value in {first.entry.name}, and another in {second.entry.name}",
                first,
                second,
                "give both the same example; a jax.ShapeDtypeStruct stands for zeros",
            )
