"""Completes a lowered module with the functions of the header and with its data, in MLIR's LLVM dialect."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, groupby

import numpy as np
from mlir import ir

from jaxedge.base import sizes
from jaxedge.base.errors import InputError
from jaxedge.base.interface import ALIGNMENT, BAD_ARGUMENT, BAD_SIZE, EntryInterface, Field, Interface
from jaxedge.base.lowered import entry_symbol
from jaxedge.base.sizes import Atom, Operation, Size
from jaxedge.codegen.builder import create, effect, integer_attribute
from jaxedge.codegen.llvm_dialect import (
    ExportedFunction,
    address_of,
    compare,
    declare_data,
    element_at,
    hide,
    integer,
    integer_type,
    load_at,
    pointer_type,
)

_RUNTIME_WRITE = "jaxedge_write"


class ApiBuilder:
    """Needs an active context."""

    def __init__(self, module: ir.Module, pointer_bits: int) -> None:
        self.module, self.pointer_bits = module, pointer_bits
        self.files: dict[str, bytes] = {}
        self._assembly: list[str] = []

    def add_data(self, symbol: str, content: bytes, alignment: int = ALIGNMENT) -> None:
        self.files[f"{symbol}.bin"] = content
        self._assembly += [
            f'.pushsection .rodata.{symbol},"a",%progbits',
            f".balign {alignment}",
            f".globl {symbol}",
            f".type {symbol},%object",
            f"{symbol}:",
            f'.incbin "{symbol}.bin"',
            f".size {symbol},.-{symbol}",
            ".popsection",
        ]
        lines: list[ir.Attribute] = [ir.StringAttr.get(line) for line in self._assembly]
        self.module.operation.attributes["llvm.module_asm"] = ir.ArrayAttr.get(lines)
        symbols = ir.SymbolTable(self.module.operation)
        # Hidden, so that position-independent code reaches it without a table of addresses.
        hide(symbols[symbol].operation if symbol in symbols else declare_data(self.module, symbol, len(content)))

    def add_run(self, interface: EntryInterface, passes_structs: bool) -> None:
        """Checks the arguments, and calls the entry."""
        has_state, has_dims = bool(interface.state), bool(interface.signature.dimensions)
        has_block = bool(interface.signature.parameters)
        parameters = [pointer_type()] * (3 + has_state + has_block + has_dims)
        run = ExportedFunction(self.module, interface.function, parameters, integer_type(32))
        work, *optional, inputs, outputs = run.arguments
        refusals = {status: run.new_block() for status in (BAD_ARGUMENT, BAD_SIZE)}
        for status, block in refusals.items():
            with ir.InsertionPoint(block):
                effect("llvm.return", integer(status))
        checks = _Checks(run, refusals[BAD_ARGUMENT], refusals[BAD_SIZE])
        with run:
            if interface.workspace_bytes:
                checks.aligned(work)
            if has_state:
                checks.not_null(optional[0])
            if passes_structs:
                checks.struct(inputs, interface.inputs)
                checks.struct(outputs, interface.outputs)
                arrays = [optional[0] if has_state else work, inputs, outputs]
            else:
                by_position = {
                    position: element_at(optional[0], integer_type(8), integer(offset, self.pointer_bits))
                    for position, offset in interface.state_offsets.items()
                } | checks.pointers(inputs, interface.inputs)
                arrays = [by_position[position] for position in sorted(by_position)]
                arrays += checks.pointers(outputs, interface.outputs).values()
            if has_block:
                checks.aligned(optional[has_state])
                arrays.insert(0, optional[has_state])
            dimensions = checks.dimensions(optional[-1], interface) if has_dims else []
            result = _call(entry_symbol(interface.prefix), [integer_type(32)], work, *dimensions, *arrays)
            effect("llvm.return", *result)

    def add_write(self, hook: str) -> None:
        """The hook's default, which discards the text and which a program's own definition replaces, and its caller."""
        parameters = [pointer_type(), integer_type(self.pointer_bits)]
        with ExportedFunction(self.module, hook, parameters, is_weak=True):
            effect("llvm.return")
        if hook != _RUNTIME_WRITE:
            with ExportedFunction(self.module, _RUNTIME_WRITE, parameters) as write:
                _call(hook, [], *write.arguments)
                effect("llvm.return")

    def add_messages(self, symbol: str, fixed: Sequence[str], messages: Sequence[str]) -> None:
        """Its table has an offset for each status from the lowest up and one for all others, then the strings.

        Offsets need no relocation, where pointers would make the table writable in a position-independent program.
        """
        texts = [*fixed, *messages, "unknown status"]
        strings = [text.replace("\0", "\\0").encode(errors="replace") + b"\0" for text in texts]
        offsets = accumulate(map(len, strings[:-1]), initial=4 * len(strings))
        self.add_data(f"{symbol}s", struct.pack(f"<{len(strings)}I", *offsets) + b"".join(strings))
        word = integer_type(32)
        with ExportedFunction(self.module, symbol, [word], pointer_type()) as function:
            position = create("llvm.sub", word, *function.arguments, integer(1 - len(fixed)))
            row, table = create("llvm.intr.umin", word, position, integer(len(texts) - 1)), address_of(f"{symbol}s")
            effect("llvm.return", element_at(table, integer_type(8), load_at(table, word, row)))

    def add_init(self, interface: Interface, values: Sequence[np.ndarray]) -> None:
        """It copies from an image of the state. Arrays of zeros take no room in that."""
        symbol, image = f"{interface.name}_initial_state", bytearray()
        byte, size = integer_type(8), partial(integer, bits=self.pointer_bits)
        with ExportedFunction(self.module, f"{interface.name}_init", [pointer_type()]) as init:
            for field, value in zip(interface.state, values, strict=True):
                if value.shape != field.leaf.largest_shape or value.dtype != field.leaf.dtype:
                    raise InputError(f"the initial value of {field.leaf.name} is not {field.leaf.type_name}")
                data = value.tobytes()
                destination = element_at(init.arguments[0], byte, size(interface.state_offsets[field.position]))
                if data.count(0) == len(data):
                    _fill("llvm.intr.memset", field.alignment, destination, integer(0, 8), size(len(data)))
                    continue
                image += bytes(-len(image) % field.alignment)
                source = element_at(address_of(symbol), byte, size(len(image)))
                _fill("llvm.intr.memcpy", field.alignment, destination, source, size(len(data)))
                image += data
            effect("llvm.return")
        self.add_data(symbol, bytes(image))


class _Checks:
    """Of the arguments of one function, which leaves for one of two blocks as soon as a check fails."""

    def __init__(self, function: ExportedFunction, bad_argument: ir.Block, bad_size: ir.Block) -> None:
        self.function, self.bad_argument, self.bad_size = function, bad_argument, bad_size

    def not_null(self, pointer: ir.Value) -> None:
        self.function.leave_if(compare("eq", pointer, create("llvm.mlir.zero", pointer.type)), self.bad_argument)

    def aligned(self, pointer: ir.Value) -> None:
        word = integer_type(32)
        excess = create("llvm.and", word, create("llvm.ptrtoint", word, pointer), integer(ALIGNMENT - 1))
        self.not_null(pointer)
        self.function.leave_if(compare("ne", excess, integer(0)), self.bad_argument)

    def pointers(self, struct: ir.Value, fields: Sequence[Field]) -> dict[int, ir.Value]:
        """By position. Empty arrays are never touched, so they and a struct of nothing else may be null."""
        if not any(field.size for field in fields):
            return {field.position: struct for field in fields}
        self.not_null(struct)
        loaded = {field.position: load_at(struct, struct.type, integer(index)) for index, field in enumerate(fields)}
        for field in fields:
            if field.size:
                self.not_null(loaded[field.position])
        return loaded

    def struct(self, struct: ir.Value, fields: Sequence[Field]) -> None:
        """Checks the same as `pointers`, in a loop for each run of arrays that are not empty."""
        if any(field.size for field in fields):
            self.not_null(struct)
        for is_needed, run in groupby(range(len(fields)), lambda index: bool(fields[index].size)):
            if is_needed:
                with self._each(list(run)) as index:
                    self.not_null(load_at(struct, struct.type, index))

    @contextmanager
    def _each(self, numbers: Sequence[int]) -> Iterator[ir.Value]:
        body = self.function.new_block(integer_type(32))
        ir.Operation.create("llvm.br", [], [integer(numbers[0])], successors=[body])
        self.function.continue_in(body)
        number = body.arguments[0]
        yield number
        following = create("llvm.add", number.type, number, integer(1))
        self.function.leave_if(compare("ne", number, integer(numbers[-1])), body, following)

    def dimensions(self, dims: ir.Value, interface: EntryInterface) -> list[ir.Value]:
        self.not_null(dims)
        values = {}
        for index, each in enumerate(interface.signature.dimensions):
            value = values[each.name] = load_at(dims, integer_type(32), integer(index))
            self.function.leave_if(compare("slt", value, integer(each.low)), self.bad_size)
            self.function.leave_if(compare("sgt", value, integer(each.high)), self.bad_size)
        for size in interface.signature.constraints:
            self.function.leave_if(compare("slt", _wide_size(size, values), integer(0, 64)), self.bad_size)
        return list(values.values())


def _wide_size(size: Size, dimensions: dict[str, ir.Value]) -> ir.Value:
    """In 64 bits, since a constraint is not bounded by the size of an array."""
    wide = integer_type(64)

    def value(atom: Atom) -> ir.Value:
        if not isinstance(atom, Operation):
            return create("llvm.zext", wide, dimensions[str(atom)])
        if atom.name in ("min", "max"):
            sides = [_wide_size(side, dimensions) for side in (atom.left, atom.right)]
            return create(f"llvm.intr.s{atom.name}", wide, *sides)
        dividend, divisor, excess = sizes.without_signs(atom)
        sides = [_wide_size(side, dimensions) for side in (dividend, divisor)]
        if atom.name == "mod":
            return create("llvm.urem", wide, *sides)
        return create("llvm.sub", wide, create("llvm.udiv", wide, *sides), integer(excess, 64))

    total = integer(sizes.constant_term(size), 64)
    for monomial, factor in () if isinstance(size, int) else size.terms.items():
        term = integer(factor, 64)
        for atom in monomial:
            term = create("llvm.mul", wide, value(atom), term)
        total = create("llvm.add", wide, term, total)
    return total


def _call(callee: str, results: Sequence[ir.Type], *arguments: ir.Value) -> list[ir.Value]:
    attributes = {
        "callee": ir.FlatSymbolRefAttr.get(callee),
        "op_bundle_sizes": ir.DenseI32ArrayAttr.get([]),
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([len(arguments), 0]),
    }
    return list(ir.Operation.create("llvm.call", results, arguments, attributes).results)


def _fill(intrinsic: str, alignment: int, *arguments: ir.Value) -> None:
    aligned = {"llvm.align": integer_attribute(alignment)}
    marks: list[ir.Attribute] = [ir.DictAttr.get(aligned if each.type == pointer_type() else {}) for each in arguments]
    effect(intrinsic, *arguments, isVolatile=ir.BoolAttr.get(False), arg_attrs=ir.ArrayAttr.get(marks))
