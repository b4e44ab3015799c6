"""Traces any kind of source: a function, an export, or a file of StableHLO."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import jax

from jaxedge.base.errors import InputError
from jaxedge.base.garbage import collecting_rarely
from jaxedge.base.signature import describe_type
from jaxedge.frontend.imports.imported import ImportedModel, import_model
from jaxedge.frontend.imports.other_frameworks import naming_other_frameworks
from jaxedge.frontend.imports.stand_ins import as_stand_ins
from jaxedge.frontend.tracing.arguments import ArgumentNumbers
from jaxedge.frontend.tracing.function import Traced, trace

Source: TypeAlias = Callable[..., Any] | jax.export.Exported | Path


@collecting_rarely()
def trace_source(
    source: Source,
    example_args: Sequence[Any],
    static_argnums: ArgumentNumbers = (),
    donate_argnums: ArgumentNumbers = (),
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    max_dims: Mapping[str, int] | None = None,
    autograph: bool = False,
    parameter_argnums: ArgumentNumbers = (),
) -> Traced:
    if isinstance(source, jax.export.Exported | Path):
        if static_argnums != ():
            raise InputError(
                "static_argnums cannot change a model that is already StableHLO",
                hint="fix the argument when you export the model",
            )
        return _trace_imported(import_model(source), example_args, donate_argnums, parameter_argnums, max_dims)
    if not callable(source):
        with naming_other_frameworks(Path(source)) if isinstance(source, str) else nullcontext():
            raise InputError(
                f"the model must be a function, a jax.export.Exported or a Path, not a {type(source).__name__}",
                hint="for a file, pass pathlib.Path(name)" if isinstance(source, str | bytes | bytearray) else None,
            )
    return trace(
        source,
        example_args,
        static_argnums,
        donate_argnums,
        example_kwargs,
        max_dims=max_dims,
        autograph=autograph,
        parameter_argnums=parameter_argnums,
    )


def _trace_imported(
    model: ImportedModel,
    examples: Sequence[Any],
    donate_argnums: ArgumentNumbers,
    parameter_argnums: ArgumentNumbers,
    max_dims: Mapping[str, int] | None,
) -> Traced:
    """The model has its own types. Examples only give donated arguments and parameters their first values."""
    args, kwargs = model.input_tree.unflatten(model.input_types)
    with jax.enable_x64(True):
        traced = trace(model, args, (), donate_argnums, kwargs, max_dims=max_dims, parameter_argnums=parameter_argnums)
    if not examples:
        return traced
    examples = as_stand_ins(tuple(examples), jax.tree.structure(args))
    structures = {jax.tree.structure(each) for each in (examples, args)}
    if len(structures) > 1:
        raise InputError(
            f"the example arguments do not have the structure of the model's: ({', '.join(model.argument_names)})",
            hint="leave them out: the model holds its own types",
        )
    given = traced.parameters.flatten(examples, kwargs)
    for leaf, expected, label in zip(given.leaves, traced.input_types, given.labels, strict=True):
        # As text, since a deserialized export has a scope of its own.
        wanted = describe_type(expected.shape, expected.dtype)
        if isinstance(leaf, jax.ShapeDtypeStruct) and (found := describe_type(leaf.shape, leaf.dtype)) != wanted:
            raise InputError(f"argument {label} is {found}, but the model was exported for {wanted}")
    arrays = {position: array for position, array in enumerate(traced.to_arrays(given)) if array is not None}
    state, defaults = (
        {position: arrays.get(position, zeros) for position, zeros in values.items()}
        for values in (traced.initial_state, traced.default_parameters)
    )
    return replace(traced, initial_state=state, default_parameters=defaults)
