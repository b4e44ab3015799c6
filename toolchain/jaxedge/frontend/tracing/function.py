"""Traces a function with JAX and lowers it for a platform of our own, so that XLA takes no part."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir
from jax.tree_util import PyTreeDef
from jaxlib.mlir import ir
from numpy.typing import NDArray

from jaxedge.base.errors import InputError, JaxEdgeError, UnsupportedError
from jaxedge.base.signature import DimensionValues, Leaf, Signature
from jaxedge.base.sizes import Variable
from jaxedge.frontend import jax_internals
from jaxedge.frontend.dynamic.composites import COMPOSITE_RULE
from jaxedge.frontend.dynamic.fourier import FFT_RULE
from jaxedge.frontend.dynamic.retracing import until_sizes_agree
from jaxedge.frontend.effects.checks import LOWERING_RULES, discharge_checks, flatten_checks
from jaxedge.frontend.enums import CodedType
from jaxedge.frontend.failures import (
    FailedCall,
    definition_line,
    dynamic_size_error,
    failed_call,
    lowering_error,
    tracing_error,
)
from jaxedge.frontend.linalg.rules import PLATFORM
from jaxedge.frontend.refusals import refuse_impossible
from jaxedge.frontend.selections.lengths import with_lengths
from jaxedge.frontend.tracing.arguments import (
    ArgumentNumbers,
    Arguments,
    Parameters,
    mark_settings,
    positions,
    unflatten,
)
from jaxedge.frontend.tracing.cleanup import clean_up
from jaxedge.frontend.tracing.dimensions import (
    bound_dimensions,
    constraints_of,
    dynamic_sizes,
    required_sizes,
    sample_sizes,
    scope_of,
)
from jaxedge.frontend.tracing.donation import check_settings, pair_donations
from jaxedge.frontend.tracing.empty_axes import EMPTY_AXIS_RULES
from jaxedge.frontend.tracing.held_arrays import HeldArrays
from jaxedge.frontend.tracing.module_scopes import module_scopes
from jaxedge.frontend.tracing.names import field_names, joined_keys
from jaxedge.frontend.tracing.padded_results import length_names, pad_results
from jaxedge.frontend.tracing.values import refuse_tokens, stored_leaf, stored_shape, to_array, type_at, type_of

_TRACEBACK_FRAMES = 64
"""JAX keeps ten, and libraries such as Diffrax put more than that below the user's line."""
_MULTIPLY_ADD_RULES = [
    (primitive, mlir.lower_fun(lambda a, b, c: a * b + c, multiple_results=False))
    for primitive in jax_internals.MULTIPLY_ADDS
]
"""JAX would make an exact `fma` of them, which costs far more."""


@dataclass(frozen=True)
class Traced:
    module: ir.Module
    """`@main`, which returns every output of the signature, then the functions that its custom calls name."""
    held_arrays: tuple[NDArray[Any], ...]
    """The large constants, which the module has only by their numbers."""
    signature: Signature
    used_inputs: tuple[int, ...]
    """For each argument of `@main`, its position in `signature.inputs`."""
    initial_state: dict[int, NDArray[Any]]
    """The example value of each donated input, by position. Zeros where the example is only a type."""
    default_parameters: dict[int, NDArray[Any]]
    """The same for each input that is a parameter."""
    jaxpr: Any
    """The closed jaxpr from input leaves to output leaves. JAX runs it to check our results."""
    parameters: Parameters
    input_tree: PyTreeDef
    """Of `(args, kwargs)`, with the values of static arguments in the structure."""
    output_tree: PyTreeDef
    input_types: tuple[jax.ShapeDtypeStruct, ...]
    """As JAX sees them. They differ from the signature's for PRNG keys."""
    output_types: tuple[jax.ShapeDtypeStruct, ...]
    wide_types: bool
    """Whether `jax_enable_x64` was on. The jaxpr runs only with the same setting."""
    stage: Callable[[Sequence[jax.ShapeDtypeStruct]], Any]
    """Traces the function again, to a closed jaxpr for inputs of these types. JAX has its own functions in it."""
    unconverted: Callable[..., Any] | None = None
    """Under autograph or with `lengths`, the function as its author wrote it. Python runs it to check our results."""
    lengths: tuple[Variable, ...] = ()
    """The sizes that depend on the data. JAX cannot run a jaxpr with any. `@main` ends with an argument for each."""

    def input_types_at(self, values: DimensionValues) -> tuple[jax.ShapeDtypeStruct, ...]:
        return tuple(type_at(*pair, values) for pair in zip(self.input_types, self.signature.inputs, strict=True))

    def to_arrays(self, arguments: Arguments) -> list[NDArray[Any] | None]:
        """The leaves as the model takes them, checked against its types. None for one that is only a type."""
        inputs, labels = self.signature.inputs, arguments.labels
        given = {i: leaf for i, leaf in enumerate(arguments.leaves) if not isinstance(leaf, jax.ShapeDtypeStruct)}
        shapes = {i: stored_shape(leaf, self.input_types[i], inputs[i]) for i, leaf in given.items()}
        types = self.input_types_at(self.signature.solve(shapes, [f"argument {label}" for label in labels]))
        return [to_array(given[i], types[i], labels[i]) if i in given else None for i in range(len(inputs))]


def trace(
    source: Callable[..., Any],
    example_args: Sequence[Any],
    static_argnums: ArgumentNumbers = (),
    donate_argnums: ArgumentNumbers = (),
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    max_dims: Mapping[str, int] | None = None,
    autograph: bool = False,
    parameter_argnums: ArgumentNumbers = (),
) -> Traced:
    if not callable(source):
        raise InputError(f"the model must be a function, not a {type(source).__name__}")
    parameters = Parameters.of(source, len(example_args), static_argnums)
    donated = positions(donate_argnums, len(example_args), "donate_argnums")
    replaceable = positions(parameter_argnums, len(example_args), "parameter_argnums")
    roles = {"static": parameters.static_positions, "donated": donated, "a parameter": replaceable}
    for first, second in itertools.combinations(roles, 2):
        if both := roles[first] & roles[second]:
            raise InputError(f"argument {parameters.names[min(both)]} cannot be both {first} and {second}")
    arguments = parameters.flatten(example_args, example_kwargs or {})
    input_types = tuple(map(partial(type_of, autograph=autograph), arguments.leaves, arguments.labels))
    dimensions = bound_dimensions(input_types, max_dims or {})
    input_names = field_names(arguments.labels, arguments.joined_labels, "input")

    def input_leaves() -> tuple[Leaf, ...]:
        return tuple(
            replace(stored_leaf(name, value_type, dimensions), label=label)
            for name, label, value_type in zip(input_names, arguments.joined_labels, input_types, strict=True)
        )

    _check_solvable(Signature(input_leaves(), (), {}, dimensions))
    in_block = {i: parameters.names[at] for i, at in enumerate(arguments.positions) if at in replaceable}
    for position in in_block:
        if any(map(jax.export.is_symbolic_dim, shape := input_types[position].shape)):
            raise InputError(
                f"argument {arguments.labels[position]} is a parameter, which cannot have the dynamic shape {shape}",
                hint="give it a fixed shape, or take it out of parameter_argnums",
            )

    function, tree = with_autograph(source) if autograph else source, arguments.tree
    held = HeldArrays()
    fixed_types = [
        [type_at(*pair, values) for pair in zip(input_types, input_leaves(), strict=True)]
        for values in sample_sizes(dimensions)
    ]

    stage, scope = partial(_stage, source, function, tree, input_types, fixed_types), scope_of(input_types)
    with dynamic_sizes(input_types, dimensions):
        (staged, coded), lengths = until_sizes_agree(partial(with_lengths, stage, scope, is_converted=autograph), scope)
        _check_pure(source, staged.jaxpr, arguments)
        padded = pad_results(staged, input_types, lengths, dimensions)
        is_dynamic = bool(dimensions or lengths)
        lowered = _lower(
            padded.staged, LOWERING_RULES + ((*EMPTY_AXIS_RULES, COMPOSITE_RULE, FFT_RULE) if is_dynamic else ()), held
        )
        # The function may have required more of its sizes.
        dimensions = bound_dimensions(input_types, max_dims or {})
        required = required_sizes(input_types, dimensions)
    inputs = input_leaves()
    results, output_tree = jax.tree_util.tree_flatten_with_path(staged.out_info)
    output_types = tuple(jax.ShapeDtypeStruct(each.shape, each.dtype) for each in jax.tree.leaves(lowered.out_info))
    output_types = tuple(coded.get(position, each) for position, each in enumerate(output_types))
    paths = [path for path, _ in results]
    output_names = field_names(list(map(jax.tree_util.keystr, paths)), list(map(joined_keys, paths)), "result")
    output_names += length_names(output_names, padded.cut_axes)
    outputs = tuple(stored_leaf(*pair, dimensions) for pair in zip(output_names, output_types, strict=True))
    result_types = [coded.get(position, result) for position, (_, result) in enumerate(results)]
    state = pair_donations(source, arguments, donated, input_types, paths, result_types)
    check_settings(source, arguments, donated, output_tree)

    module = lowered.compiler_ir()
    if is_dynamic:
        jax_internals.read_dimensions_from_arrays(module, lowered)
    try:
        clean_up(module)
    finally:
        # Where the clean-up fails on such an op, this error is the clearer one.
        refuse_impossible(module)
    flatten_checks(module)
    kept = jax_internals.kept_inputs(lowered)
    main = ir.FunctionType(module.body.operations[0].attributes["function_type"].value)
    if (len(main.inputs), len(main.results)) != (len(kept), len(outputs)):
        raise UnsupportedError("the function has effects outside its results", where=definition_line(source))
    return Traced(
        module=module,
        held_arrays=held.arrays(),
        signature=Signature(
            inputs,
            outputs,
            state,
            dimensions,
            constraints_of(inputs + outputs, required),
            parameters=in_block,
            cut_axes=padded.cut_axes,
        ),
        used_inputs=tuple(position for position in kept if position < len(inputs)),
        initial_state={i: _initial_value(arguments, i, input_types[i], inputs[i]) for i in state},
        default_parameters={i: _initial_value(arguments, i, input_types[i], inputs[i]) for i in in_block},
        jaxpr=staged.jaxpr,
        parameters=parameters,
        input_tree=arguments.tree,
        output_tree=output_tree,
        input_types=input_types,
        output_types=output_types,
        wide_types=bool(jax.enable_x64.value),
        stage=lambda types: _stage(source, function, tree, types)[0].jaxpr,
        unconverted=source if autograph or lengths else None,
        lengths=padded.lengths,
    )


def with_autograph(source: Callable[..., Any]) -> Callable[..., Any]:
    # Only the models that ask for it pay for the import.
    from jaxedge.frontend.autograph import convert

    return convert(source)


def _check_solvable(signature: Signature) -> None:
    solved = {equation.dimension for equation in signature.equations()}
    for dimension in signature.dimensions:
        if dimension not in solved and dimension.low < dimension.high:
            raise InputError(
                f"the shapes of the arguments do not tell the dimension {dimension}",
                hint=f"give one axis a size such as {dimension}, 2*{dimension} or {dimension} + 1",
            )


def _stage(
    source: Callable[..., Any],
    function: Callable[..., Any],
    tree: PyTreeDef,
    input_types: Sequence[jax.ShapeDtypeStruct],
    fixed_types: Sequence[Sequence[jax.ShapeDtypeStruct]] = (),
) -> tuple[Any, dict[int, CodedType]]:
    """`function` is `source`, or what autograph made of it. `fixed_types` tell whether dynamic sizes cause an error.

    It also returns, by position, the types of the results that are codes.
    """
    call: FailedCall | None = None
    coded: dict[int, CodedType] = {}

    def run(leaves: Sequence[Any]) -> Any:
        args, kwargs = unflatten(tree, leaves)
        return mark_settings(function(*args, **kwargs))

    # JAX caches by function. A new one each time sees changed weights, and its module is ours to rewrite.
    def model(*leaves: Any) -> Any:
        nonlocal call, coded
        try:
            with module_scopes():
                if function is source:
                    return run(leaves)
                from jaxedge.frontend.autograph.boundary import call_model

                results, coded = call_model(function, run, leaves, input_types)
                return results
        except RecursionError as error:
            # Further out, JAX has removed the frames that tell how deep its loops were.
            raise tracing_error(error, source) from None
        except Exception as error:
            call = failed_call(error)
            raise

    try:
        return jax.jit(discharge_checks(model)).trace(*input_types), coded
    except JaxEdgeError:
        raise
    except Exception as error:
        at_fixed_sizes = [partial(_stage, source, function, tree, types) for types in fixed_types]
        raise dynamic_size_error(error, call, at_fixed_sizes) or tracing_error(error, source) from error


def _check_pure(source: Callable[..., Any], jaxpr: Any, arguments: Arguments) -> None:
    if any(isinstance(value, jax.Ref) for value in (*jaxpr.consts, *arguments.leaves)):
        raise UnsupportedError(
            "the function uses a jax.Ref from outside it, and a model has no mutable globals",
            where=definition_line(source),
            hint="take the state as an array, return its new value, and name it in donate_argnums",
        )
    refuse_tokens(jaxpr.out_avals, "the function returns", definition_line(source))


def _lower(staged: Any, rules: Any, held: HeldArrays) -> Any:
    try:
        with _long_tracebacks():
            return jax_internals.lower(staged, PLATFORM, (*rules, *_MULTIPLY_ADD_RULES), held.stand_in)
    except JaxEdgeError:
        raise
    except Exception as error:
        raise lowering_error(error, staged.jaxpr) from error


@contextmanager
def _long_tracebacks() -> Iterator[None]:
    settings = {"jax_traceback_in_locations_limit": _TRACEBACK_FRAMES, "jax_traceback_filtering": "off"}
    before = {name: getattr(jax.config, name) for name in settings}
    try:
        for name, value in settings.items():
            jax.config.update(name, value)
        yield
    finally:
        for name, value in before.items():
            jax.config.update(name, value)


def _initial_value(arguments: Arguments, index: int, value_type: jax.ShapeDtypeStruct, leaf: Leaf) -> NDArray[Any]:
    example = arguments.leaves[index]
    if isinstance(example, jax.ShapeDtypeStruct):
        return np.zeros(leaf.largest_shape, leaf.dtype)
    return to_array(example, value_type, arguments.labels[index])
