"""Checks the arguments of a call against those that a program was compiled for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
from numpy.typing import NDArray

from jaxedge.base.errors import InputError
from jaxedge.base.signature import Signature
from jaxedge.frontend import Traced
from jaxedge.frontend.imports.stand_ins import as_stand_ins
from jaxedge.frontend.shared_state import Argument
from jaxedge.frontend.tracing.arguments import Arguments, StaticArgument, mark_argument, restore, unflatten
from jaxedge.frontend.tracing.values import from_array, to_python


def input_arrays(traced: Traced, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[NDArray[Any]]:
    """The leaves of a call, in the signature's order. The static arguments and the parameters may be left out."""
    return arrays_of(traced, checked_arguments(traced, args, kwargs))


def checked_arguments(traced: Traced, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
    parameters = traced.parameters
    example_args, example_kwargs = traced.input_tree.children()
    count, static = len(parameters.names), parameters.static_positions
    names = set(traced.signature.parameters.values())
    replaceable = {position for position, name in enumerate(parameters.names) if name in names}
    for left_out in (static, replaceable, static | replaceable):
        if left_out and len(args) == count - len(left_out):
            given, examples = iter(args), _examples(traced)
            args = [examples[position] if position in left_out else next(given) for position in range(count)]
    if len(args) != count:
        raise InputError(f"the model takes the arguments ({', '.join(parameters.names)}), but was given {len(args)}")
    arguments = parameters.flatten(args, kwargs)
    if arguments.tree != traced.input_tree:
        arguments = parameters.flatten(*as_stand_ins((tuple(args), dict(kwargs)), traced.input_tree))
    if arguments.tree != traced.input_tree:
        given_args, given_kwargs = arguments.tree.children()
        labels = (*(f"argument {name}" for name in parameters.names), "the set of keyword arguments")
        pairs = zip((*given_args.children(), given_kwargs), (*example_args.children(), example_kwargs), strict=True)
        for label, (found, expected) in zip(labels, pairs, strict=True):
            if found != expected:
                raise InputError(f"{label} is {outline(found)}, but the model was compiled for {outline(expected)}")
    return arguments


def marked_like(argument: Argument, value: Any) -> Any:
    """A new value for one argument, ready to be flattened."""
    return as_stand_ins(mark_argument(value, False, argument.name), argument.tree)


def _examples(traced: Traced) -> Sequence[Any]:
    """Of the arguments that are static or parameters."""
    defaults, types = traced.default_parameters, traced.input_types
    leaves = [from_array(defaults[i], each) if i in defaults else each for i, each in enumerate(types)]
    return unflatten(traced.input_tree, leaves)[0]


def arrays_of(traced: Traced, arguments: Arguments) -> list[NDArray[Any]]:
    arrays = []
    for array, label in zip(traced.to_arrays(arguments), arguments.labels, strict=True):
        if array is None:
            raise InputError(f"argument {label} is a type with no values", hint="pass an array")
        arrays.append(array)
    return arrays


def as_built(traced: Traced, signature: Signature) -> Traced:
    """With the types that the binary takes, which `int8_io` changes. State keeps the types of the function."""
    types = tuple(
        traced_type
        if leaf.scale is None or position in signature.state
        else jax.ShapeDtypeStruct(traced_type.shape, leaf.dtype)
        for position, (traced_type, leaf) in enumerate(zip(traced.input_types, signature.inputs, strict=True))
    )
    return replace(traced, signature=signature, input_types=types)


def results(traced: Traced, outputs: Sequence[NDArray[Any]]) -> Any:
    return restore(traced.output_tree, map(to_python, traced.signature.results(outputs), traced.output_types))


def outline(tree: jax.tree_util.PyTreeDef) -> str:
    node = tree.node_data()
    if node is None:
        return "an array"
    if node[0] is StaticArgument:
        return f"the static value {tree.unflatten(()).value!r}"
    return f"the pytree {str(tree).removeprefix('PyTreeDef(').removesuffix(')')}"
