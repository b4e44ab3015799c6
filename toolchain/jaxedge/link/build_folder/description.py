"""NAME.json, from which a folder of built files is opened again. docs/c-api.md has its format."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from jaxedge.base.errors import InputError
from jaxedge.base.signature import Leaf, Signature, parse_size
from jaxedge.base.sizes import Size, Variable
from jaxedge.hardware import Board, Target
from jaxedge.hardware.board import parse_board
from jaxedge.hardware.folders import data_folder
from jaxedge.link.build_folder import schema
from jaxedge.link.build_folder.record import Build, BuiltEntry

FORMAT = "jaxedge-build"
FORMAT_VERSION = 3
"""A build is written in the earliest version that can describe it."""


def write_description(build: Build) -> None:
    build.description.write_text(json.dumps(_to_json(build), indent=2) + "\n", encoding="utf-8")


def load_build(folder: str | Path, name: str | None = None) -> Build:
    """Reopens a build, from its folder or its JSON file. `name` chooses among several in one folder."""
    path = Path(folder).absolute()
    if not path.is_file():
        path = _find_description(path, name)
    try:
        stored = json.loads(path.read_text(encoding="utf-8-sig"))
        if stored["format"] != FORMAT:
            raise ValueError("it has another format")
        if stored["version"] not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"{path} has version {stored['version']!r}, and this jaxedge reads up to version {FORMAT_VERSION}",
                hint="upgrade jaxedge, or compile the model again",
            )
        build = _from_json(stored, path.parent)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} does not describe a build: {reason}", hint="compile the model again") from None
    for needed in (build.executable, *([build.firmware.elf] if build.firmware else [])):
        if not needed.is_file():
            raise InputError(f"{needed} is missing", hint="compile the model again")
    if any(entry.signature.parameters for entry in build.entries):
        # It imports JAX, which other builds run without.
        from jaxedge.parameters import ParameterSource, Recipe

        recipe = Recipe.read(build.recipe)
        if recipe.block.layout_hash != stored.get("parameter_layout"):
            raise InputError(f"{build.recipe} belongs to another build than {path}", hint="compile the model again")
        return replace(build, parameters=ParameterSource(recipe))
    return build


def _find_description(folder: Path, name: str | None) -> Path:
    found = [path for path in sorted(folder.glob(f"{name or '*'}.json")) if path.with_suffix(".elf").exists()]
    if not found:
        stem = name or "NAME"
        raise InputError(f"{folder} holds no {stem}.json and {stem}.elf", hint="`jaxedge compile -o DIR` writes them")
    if len(found) > 1:
        raise InputError(
            f"{folder} holds several models: {', '.join(path.stem for path in found)}", hint=f"name one: {found[0]}"
        )
    return found[0]


def _sizes_to_json(sizes: Sequence[Size]) -> list[int | str]:
    return [size if isinstance(size, int) else str(size) for size in sizes]


def _leaves_to_json(leaves: Sequence[Leaf]) -> list[dict[str, Any]]:
    return [
        {"name": leaf.name, "shape": _sizes_to_json(leaf.shape), "dtype": leaf.dtype.name}
        | ({} if leaf.scale is None else {"scale": leaf.scale, "zero_point": leaf.zero_point})
        for leaf in leaves
    ]


def _signature_to_json(signature: Signature) -> dict[str, Any]:
    return {
        "dimensions": schema.DIMENSIONS.write(signature.dimensions),
        "constraints": _sizes_to_json(signature.constraints),
        "inputs": _leaves_to_json(signature.inputs),
        "input_labels": [leaf.label for leaf in signature.inputs],
        "outputs": _leaves_to_json(signature.outputs),
        "state": [{"input": input, "output": output} for input, output in sorted(signature.state.items())],
    }


def _entry_to_json(entry: BuiltEntry) -> dict[str, Any]:
    return {
        "name": entry.name,
        "options": schema.OPTIONS.write(entry.options),
        **_signature_to_json(entry.signature),
        "state_arrays": [{"input": input, "name": name} for input, name in entry.state.items()],
        "parameters": [{"input": input, "argument": name} for input, name in entry.signature.parameters.items()],
        **({"cut_axes": schema.CUT_AXES.write(entry.signature.cut_axes)} if entry.signature.cut_axes else {}),
        "reads": entry.reads,
        "writes": entry.writes,
        "workspace": entry.workspace,
        "stack": entry.stack,
        "outline": schema.OUTLINE.write(entry.outline),
    }


def _version_for(build: Build) -> int:
    if any(entry.signature.cut_axes for entry in build.entries):
        return 3
    if build.entry_names or build.parameters:
        return 3 if any(leaf.is_dynamic for leaf in build.state) else 2
    return 1


def _to_json(build: Build) -> dict[str, Any]:
    if (version := _version_for(build)) > 1:
        last = {"entries": list(map(_entry_to_json, build.entries))}
        layout = build.parameters and build.parameters.recipe.block.layout_hash
        arrays = {"state": _leaves_to_json(build.state), "parameter_layout": layout}
    else:
        last = {"outline": schema.OUTLINE.write(build.outline)}
        arrays = _signature_to_json(build.signature)
    return {
        "format": FORMAT,
        "version": version,
        "options": schema.OPTIONS.write(build.options),
        **arrays,
        "sizes": schema.SIZES.write(build.sizes),
        "messages": build.messages,
        "prints": build.prints,
        "target": schema.TARGET.write(build.target),
        "board": build.board and _board_to_json(build.board),
        "image": schema.IMAGE.write(build.image),
        **last,
    }


def _board_to_json(board: Board) -> dict[str, Any]:
    return {"name": board.name, "folder": None if board.is_built_in else str(board.folder), "file": board.text}


def _board_from_json(stored: dict[str, Any], target: Target) -> Board:
    return parse_board(Path(stored["folder"] or data_folder("boards") / stored["name"]), stored["file"], target)


def _sizes_from_json(sizes: Sequence[int | str], dimensions: Sequence[Variable]) -> tuple[Size, ...]:
    return tuple(size if isinstance(size, int) else parse_size(size, dimensions) for size in sizes)


def _leaves_from_json(items: list[dict[str, Any]], dimensions: Sequence[Variable] = ()) -> tuple[Leaf, ...]:
    return tuple(
        Leaf(
            item["name"],
            _sizes_from_json(item["shape"], dimensions),
            np.dtype(getattr(ml_dtypes, item["dtype"], item["dtype"])),
            item.get("scale"),
            item.get("zero_point", 0),
        )
        for item in items
    )


def _signature_from_json(stored: dict[str, Any]) -> Signature:
    dimensions = schema.DIMENSIONS.read(stored["dimensions"])
    inputs, outputs = (_leaves_from_json(stored[key], dimensions) for key in ("inputs", "outputs"))
    if labels := stored.get("input_labels"):
        inputs = tuple(replace(leaf, label=label) for leaf, label in zip(inputs, labels, strict=True))
    state = {pair["input"]: pair["output"] for pair in stored["state"]}
    constraints, cuts = (
        _sizes_from_json(stored["constraints"], dimensions),
        schema.CUT_AXES.read(stored.get("cut_axes", ())),
    )
    for cut in cuts:
        if not (0 <= cut.output < cut.length < len(outputs) and 0 <= cut.axis < len(outputs[cut.output].shape)):
            raise ValueError("cut_axes names an output or an axis that does not exist")
    return Signature(inputs, outputs, state, dimensions, constraints, cut_axes=cuts)


def _entry_from_json(stored: dict[str, Any]) -> BuiltEntry:
    signature, state = _signature_from_json(stored), {pair["input"]: pair["name"] for pair in stored["state_arrays"]}
    parameters = {pair["input"]: pair["argument"] for pair in stored.get("parameters", ())}
    return BuiltEntry(
        None if stored["name"] is None else schema.TEXT.read(stored["name"]),
        replace(signature, read_state=frozenset(state).difference(signature.state), parameters=parameters),
        schema.OPTIONS.read(stored["options"]),
        schema.NUMBER.read(stored["workspace"]),
        schema.NUMBER.read(stored["stack"]),
        schema.OUTLINE.read(stored["outline"]),
        state,
        schema.NAMES.read(stored["reads"]),
        schema.NAMES.read(stored["writes"]),
    )


def _state_from_json(item: dict[str, Any], entries: Sequence[BuiltEntry]) -> Leaf:
    """Its dimensions are those of any entry that has it."""
    owners = (entry.signature.dimensions for entry in entries if item["name"] in entry.state.values())
    return _leaves_from_json([item], next(owners, ()))[0]


def _from_json(stored: dict[str, Any], folder: Path) -> Build:
    options, sizes = schema.OPTIONS.read(stored["options"]), schema.SIZES.read(stored["sizes"])
    if stored["version"] == 1:
        signature, outline = _signature_from_json(stored), schema.OUTLINE.read(stored["outline"])
        names = {position: leaf.name for position, leaf in enumerate(signature.inputs) if position in signature.state}
        entries = [BuiltEntry(None, signature, options, sizes.workspace, sizes.stack, outline, names)]
        state = tuple(signature.inputs[position] for position in names)
    else:
        entries = list(map(_entry_from_json, stored["entries"]))
        state = tuple(_state_from_json(item, entries) for item in stored["state"])
    if not entries:
        raise ValueError("it has no entries")
    target = schema.TARGET.read(stored["target"])
    return Build(
        folder,
        tuple(entries),
        target,
        options,
        sizes,
        schema.MESSAGES.read(stored["messages"]),
        schema.SWITCH.read(stored["prints"]),
        _board_from_json(stored["board"], target) if stored["board"] else None,
        schema.IMAGE.read(stored["image"]),
        state,
    )
