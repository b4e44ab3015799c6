"""Splits a call's arguments into what is fixed at compile time and the arrays that are not."""

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
from jax.tree_util import PyTreeDef

from jaxedge.base.errors import InputError
from jaxedge.frontend.jax_internals import static_arguments
from jaxedge.frontend.records import Record, RecordLayout, fields_of, has_sortable_keys, is_record
from jaxedge.frontend.tracing.names import joined_keys, parameter_names

ArgumentNumbers = int | Iterable[int]


@jax.tree_util.register_static
@dataclass(frozen=True)
class StaticArgument:
    """A pytree with no leaves, so that its value is part of the structure."""

    value: Any
    kind: type = field(repr=False)
    """Tells apart `1`, `1.0` and `True`, which are equal."""


@dataclass(frozen=True)
class Parameters:
    """The positional parameters of a function, and which of its parameters are static."""

    names: tuple[str, ...]
    static_positions: frozenset[int]
    static_keywords: frozenset[str]

    @staticmethod
    def of(function: Callable[..., Any], count: int, static_argnums: ArgumentNumbers) -> "Parameters":
        # A static parameter may also be passed by keyword, or left at its default.
        declared = parameter_names(function)
        static = positions(static_argnums, count, "static_argnums", len(declared))
        # A function under jax.jit cannot take traced values for its own static arguments.
        jit_numbers, jit_names = static_arguments(function)
        inherited = {number % count for number in jit_numbers if -count <= number < count}
        keywords = {*jit_names, *(declared[i] for i in static if i >= count)}
        passed = frozenset(i for i in static | inherited if i < count)
        return Parameters(tuple(parameter_names(function, count)), passed, frozenset(keywords))

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Arguments":
        marked = (
            tuple(mark_argument(value, i in self.static_positions, self.names[i]) for i, value in enumerate(args)),
            {name: mark_argument(value, name in self.static_keywords, name) for name, value in kwargs.items()},
        )
        try:
            entries, tree = jax.tree_util.tree_flatten_with_path(marked)
        except (TypeError, ValueError) as error:
            raise InputError(f"the arguments are not a valid pytree: {error}") from error
        labels, joined, owners, paths = [], [], [], []
        for (_, argument, *path), _ in entries:
            position = getattr(argument, "idx", None)
            name = argument.key if position is None else self.names[position]
            labels.append(name + jax.tree_util.keystr((*path,)))
            joined.append(joined_keys((*path,), name))
            owners.append(position)
            paths.append((*path,))
        leaves = tuple(value for _, value in entries)
        return Arguments(tree, leaves, tuple(labels), tuple(joined), tuple(owners), tuple(paths))


@dataclass(frozen=True)
class Arguments:
    tree: PyTreeDef
    """Of `(args, kwargs)`. It holds the static values."""
    leaves: tuple[Any, ...]
    labels: tuple[str, ...]
    """Each leaf as Python would spell it, such as `state['position']`."""
    joined_labels: tuple[str, ...]
    """Each leaf as a file of inputs would spell it, such as `state_position`."""
    positions: tuple[int | None, ...]
    """The positional argument that each leaf belongs to."""
    paths: tuple[jax.tree_util.KeyPath[Any], ...]
    """Where each leaf lies inside its argument."""


def unflatten(tree: PyTreeDef, leaves: Iterable[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The `args` and `kwargs` of a call with these leaves, static values included."""
    args, kwargs = restore(tree, leaves)
    return args, kwargs


def restore(tree: PyTreeDef, leaves: Iterable[Any]) -> Any:
    """The pytree with these leaves, and with its static values back in their places."""
    return _unmarked(tree.unflatten(leaves))


def _unmarked(tree: Any) -> Any:
    def unmark(value: Any) -> Any:
        if isinstance(value, Record):
            return value.layout.build(map(_unmarked, value.values))
        return value.value if isinstance(value, StaticArgument) else value

    return jax.tree.map(unmark, tree, is_leaf=lambda value: isinstance(value, StaticArgument | Record))


def as_pytree(tree: Any, outer: tuple[int, ...] = ()) -> Any:
    """With a `Record` for each object that JAX does not know, in which strings and functions are static."""

    def is_foreign(node: Any) -> bool:
        return type(node) is dict and not has_sortable_keys(node)

    def mark(node: Any) -> Any:
        if outer and (callable(node) or (isinstance(node, str | bytes) and not isinstance(node, enum.Enum))):
            return StaticArgument(node, type(node))
        if not is_foreign(node) and (callable(node) or not is_record(node) or hasattr(node, "__jax_array__")):
            return node
        if id(node) in outer:
            raise InputError(f"a {type(node).__name__} refers to itself", hint="let the function close over it")
        fields = fields_of(node)
        return Record(
            RecordLayout(type(node), tuple(fields)),
            tuple(as_pytree(each, (*outer, id(node))) for each in fields.values()),
        )

    return jax.tree.map(
        lambda node: node if _is_module(node) else mark(node),
        tree,
        is_leaf=lambda node: is_foreign(node) or _is_module(node),
    )


def mark_settings(tree: Any) -> Any:
    """Makes static all in an Equinox module that is not an array, as `equinox.filter_jit` does.

    It also makes pytrees of dataclasses and plain objects.
    """
    tree = as_pytree(tree)

    def mark(leaf: Any) -> Any:
        return leaf if hasattr(leaf, "shape") and not isinstance(leaf, type) else StaticArgument(leaf, type(leaf))

    return jax.tree.map(lambda node: jax.tree.map(mark, node) if _is_module(node) else node, tree, is_leaf=_is_module)


def _is_module(value: Any) -> bool:
    return any(base.__name__ == "Module" and base.__module__.startswith("equinox") for base in type(value).__mro__)


def positions(numbers: ArgumentNumbers, count: int, option: str, declared: int = 0) -> frozenset[int]:
    """Negative numbers count back from the last of `count` arguments. Others may reach `declared` parameters."""
    listed = list(numbers) if isinstance(numbers, Iterable) else [numbers]
    for number in listed:
        if not isinstance(number, int) or not -count <= number < max(count, declared):
            raise InputError(f"{option} has {number!r}, which is not the position of one of the {count} arguments")
    return frozenset(number + count if number < 0 else number for number in listed)


def mark_argument(argument: Any, static: bool, name: str) -> Any:
    if not static:
        return jax.tree.map(
            lambda leaf: StaticArgument(leaf, type(leaf)) if callable(leaf) else leaf, mark_settings(argument)
        )
    try:
        hash(argument)
    except TypeError as error:
        raise InputError(
            f"static argument {name} is a {type(argument).__name__}, which is not hashable",
            hint="use a number, a string or a tuple, or let the function close over the value",
        ) from error
    return StaticArgument(argument, type(argument))
