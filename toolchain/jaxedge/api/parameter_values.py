"""Checks new values for a program's parameters, and writes them to a parameter file."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxedge.api.calls import marked_like, outline
from jaxedge.base.errors import InputError
from jaxedge.base.signature import describe_type
from jaxedge.frontend import Traced
from jaxedge.frontend.shared_state import TracedEntry, arguments_of
from jaxedge.frontend.tracing.values import to_array
from jaxedge.link import Build
from jaxedge.link.build_folder.replacing import replace_all, staging_folder
from jaxedge.parameters import ParameterSource
from jaxedge.quantization import Samples


def source_of(build: Build) -> ParameterSource:
    if not build.parameters:
        raise InputError(
            f"{build.name} has no parameters", hint="name them with parameter_argnums or --parameter-argnums"
        )
    return build.parameters


def named_arrays(entries: Iterable[Traced], values: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """From a pytree for each of some arguments, to an array for each of their leaves."""
    known = {
        argument.name: argument
        for traced in entries
        for argument in arguments_of(TracedEntry(None, traced))
        if argument.name in traced.signature.parameters.values()
    }
    if not isinstance(values, Mapping):
        example = f'{{"{next(iter(known))}": value}}'
        raise InputError(f"the values must be a dictionary, not a {type(values).__name__}", hint=f"write {example}")
    arrays = {}
    for name, value in values.items():
        if not (argument := known.get(name)):
            raise InputError(f"there is no parameter {name!r}", hint=f"the parameters are {', '.join(known)}")
        leaves, tree = jax.tree.flatten(marked_like(argument, value))
        if tree != argument.tree:
            expected = outline(argument.tree)
            raise InputError(f"parameter {name} is {outline(tree)}, but the model was compiled for {expected}")
        traced = argument.entry.traced
        for position, leaf, label in zip(argument.positions, leaves, argument.labels, strict=True):
            if isinstance(leaf, jax.ShapeDtypeStruct):
                found = describe_type(leaf.shape, leaf.dtype)
                raise InputError(f"parameter {label} is the type {found}, with no values", hint="pass an array")
            arrays[traced.signature.inputs[position].name] = to_array(leaf, traced.input_types[position], label)
    return arrays


def write_parameter_file(
    build: Build,
    path: Path,
    arrays: Mapping[str, np.ndarray],
    samples: Mapping[str | None, Samples],
    progress: Callable[[str], None] = lambda _: None,
) -> int:
    """`samples` replace the calibration data of some entries. A failure leaves `path` as it was. Returns its bytes."""
    source = source_of(build)
    for entry in samples.keys() - source.recipe.plans.keys():
        whose = f"the entry {entry}" if entry else build.name
        raise InputError(f"no int8 scale of {whose} depends on a parameter", hint="leave the calibration data out")
    content = replace(source, samples={**source.samples, **samples}).file_for(arrays, bool(samples), progress)
    if path.is_dir():
        raise InputError(f"{path} is a folder", hint="name the parameter file to write")
    with staging_folder(path.parent) as staging:
        (staging / path.name).write_bytes(content)
        replace_all([path.name], staging, path.parent)
    return len(content)
