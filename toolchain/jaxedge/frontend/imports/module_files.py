"""Reads StableHLO text, StableHLO bytecode and serialized exports, telling them apart by content."""

import re
from pathlib import Path

import jax
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from jaxedge.base.errors import InputError, SourceLine
from jaxedge.base.user_code import summarize
from jaxedge.frontend.imports.quantized_types import load_quantized_types, without_quantized_types
from jaxedge.frontend.imports.stand_ins import deserialize

_BYTECODE_START = b"ML\xefR"
_KINDS = "give StableHLO text or bytecode, or the bytes of jax.export.Exported.serialize()"

_QUOTED = r'"(?:[^"\\\n]|\\.)*"|//.*'
_LOCATION_TOKENS = re.compile(rf"{_QUOTED}|(?P<start>(?:#[\w.$-]+\s*=\s*)?(?<![\w.$@%#!])loc\()|[()]")


def read_file(path: Path) -> "jax.export.Exported | bytes":
    """An export, or the bytecode of a module."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", hint=_KINDS) from None
    with mlir.make_ir_context():
        load_quantized_types()
        if content.startswith(_BYTECODE_START):
            module = parse_bytecode(content, str(path))
        elif b"\0" in content:
            return _deserialize(content, path)
        else:
            module = _parse_text(content.decode("utf-8-sig", errors="replace"), path)
        return to_bytecode(without_quantized_types(module, path))


def to_bytecode(module: ir.Module) -> bytes:
    return mlir.module_to_bytecode(module)


def parse_bytecode(content: bytes, origin: str) -> ir.Module:
    """Plain, or a versioned portable artifact."""
    context, reasons = ir.Context.current, []
    try:
        module = ir.Module.parse(content)
        if not any(view.operation.name.startswith("vhlo.") for view in module.body.operations):
            return module
    except ir.MLIRError as error:
        reasons += [diagnostic.message for diagnostic in error.error_diagnostics]

    def keep(diagnostic: ir.Diagnostic) -> bool:
        reasons.append(diagnostic.message)
        return True

    handler = context.attach_diagnostic_handler(keep)
    try:
        return stablehlo.deserialize_portable_artifact(context, content)
    except (ValueError, ir.MLIRError) as error:
        raise InputError(
            f"{origin} is not StableHLO bytecode that this JAX can read: {reasons[-1] if reasons else error}",
            hint=f"check that it is complete, and written for StableHLO {stablehlo.get_current_version()} or older",
        ) from None
    finally:
        handler.detach()


def _deserialize(content: bytes, path: Path) -> "jax.export.Exported":
    try:
        return deserialize(content)
    except Exception as error:
        raise InputError(
            f"{path} is neither StableHLO nor a complete export ({summarize(error)})", hint=_KINDS
        ) from None


def _parse_text(text: str, path: Path) -> ir.Module:
    """The ops get their lines in the file, whatever locations it gives them. Arguments keep their names."""
    file, plain = str(path.resolve()), _without_locations(text)
    try:
        module = ir.Operation.parse(_as_module(plain), source_name=file)
        if plain != text:
            for function, named in zip(module.regions[0].blocks[0], ir.Module.parse(text).body, strict=True):
                for block, named_block in zip(_entry(function), _entry(named), strict=True):
                    for argument, named_argument in zip(block.arguments, named_block.arguments, strict=True):
                        argument.set_location(named_argument.location)
    except ir.MLIRError as error:
        first = error.error_diagnostics[0]
        line = re.search(r":(\d+):\d+\)", str(first.location))
        raise InputError(
            f"{path} is not valid StableHLO: {first.message}",
            where=SourceLine(file, int(line[1])) if line else None,
            hint=_KINDS,
        ) from None
    return ir.Module.parse(mlir.module_to_bytecode(module))


def _entry(operation: ir.OpView) -> list[ir.Block]:
    return [block for region in operation.regions for block in region.blocks][:1]


def _as_module(text: str) -> str:
    """Wraps bare functions. Comments and aliases that come first stay outside."""
    start = re.search(r"(?m)^[ \t]*(?=[^\s#!/])", text)
    head, rest = (text[: start.end()], text[start.end() :]) if start else ("", text)
    return text if re.match(r'"?(builtin\.)?module\b', rest) else f"{head}module {{ {rest}\n}}"


def _without_locations(text: str) -> str:
    """Every line keeps its number."""
    pieces, position, depth = [], 0, 0
    for token in _LOCATION_TOKENS.finditer(text):
        if token["start"] and not depth:
            pieces.append(text[position : token.start()])
            position, depth = token.start(), 1
        elif depth and (token["start"] or token[0] in "()"):
            depth += -1 if token[0] == ")" else 1
            if not depth:
                pieces.append("\n" * text.count("\n", position, token.end()))
                position = token.end()
    return "".join([*pieces, text[position:]])
