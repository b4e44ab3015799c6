"""The MLIR module, with what all entries share: the constants, the statuses and a function for each loop nest."""

from collections.abc import Callable, Mapping, Sequence

from mlir import ir

from jaxedge.base.interface import ALIGNMENT, Interface
from jaxedge.base.lowered import constants_symbol
from jaxedge.base.sizes import Variable
from jaxedge.codegen.builder import (
    Promises,
    buffer_type,
    create,
    effect,
    integer_attribute,
    location,
    with_regions,
)
from jaxedge.codegen.calls import ExternalFunctions
from jaxedge.codegen.expressions import Scope
from jaxedge.codegen.llvm_dialect import linkage
from jaxedge.codegen.pieces import PieceEmitter, declare_hook
from jaxedge.codegen.row_pairs import with_row_pairs
from jaxedge.codegen.statements import emit_statements
from jaxedge.hardware.target import Target
from jaxedge.ir.dtypes import UINT8, is_float
from jaxedge.ir.expression import Buffer
from jaxedge.ir.printer import format_kernel
from jaxedge.ir.program import Assign, ConstantPool, Kernel, all_statements
from jaxedge.memory import MemoryPlan


class ModuleBuilder:
    """Needs an active context."""

    def __init__(
        self, pool: ConstantPool, target: Target, interface: Interface, parameter_offsets: Mapping[Buffer, int]
    ) -> None:
        self.target, self.interface, self.name = target, interface, interface.name
        self.module = ir.Module.create()
        layout = f"#dlti.dl_spec<index = {target.pointer_bits} : i64>"
        self.module.operation.attributes["dlti.dl_spec"] = ir.Attribute.parse(layout)
        self.constants, self.constant_offsets = pool.data, pool.offsets
        self.parameter_offsets = parameter_offsets
        self.parameter_block = Buffer(UINT8, interface.parameters.bytes if interface.parameters else 0)
        self.external = ExternalFunctions(self.module)
        self.statuses: dict[str, int] = {}
        self.callees: dict[str, set[str]] = {}
        """Each function, with those in the module that it calls."""
        self._kernels: dict[object, str] = {}
        self.constant_block = Buffer(UINT8, len(self.constants))
        if interface.threads > 1:
            declare_hook(self.module, interface.pieces_function)
        if self.constants:
            with ir.InsertionPoint(self.module.body):
                effect(
                    "memref.global",
                    sym_name=ir.StringAttr.get(constants_symbol(self.name)),
                    type=ir.TypeAttr.get(buffer_type(self.constant_block)),
                    constant=ir.UnitAttr.get(),
                    alignment=integer_attribute(ALIGNMENT),
                )

    def constants_memref(self) -> ir.Value:
        symbol = ir.FlatSymbolRefAttr.get(constants_symbol(self.name))
        return create("memref.get_global", buffer_type(self.constant_block), name=symbol)

    def define(
        self,
        name: str,
        parameters: Sequence[tuple[ir.Type, Promises]],
        results: Sequence[ir.Type],
        body: Callable[..., None],
        is_entry: bool = False,
        may_inline: bool = False,
    ) -> None:
        """Kept apart from its caller, a function compiles quickly, can be shared and shows in profiles."""
        self.callees[name] = set()
        types = [each for each, _ in parameters]
        attributes = {
            "sym_name": ir.StringAttr.get(name),
            "function_type": ir.TypeAttr.get(ir.FunctionType.get(types, results)),
            "arg_attrs": ir.ArrayAttr.get([promises.attributes() for _, promises in parameters]),
            "llvm.linkage": linkage("internal"),
        }
        # An entry gets its caller only after the user's passes, which would otherwise find it unused.
        if not is_entry:
            attributes["sym_visibility"] = ir.StringAttr.get("private")
        if not may_inline:
            attributes["passthrough"] = ir.ArrayAttr.get([ir.StringAttr.get("noinline")])
        with ir.InsertionPoint(self.module.body):
            with_regions("func.func", [], [], [(types, body)], **attributes)

    def kernel_function(
        self, kernel: Kernel, plan: MemoryPlan, dimensions: Sequence[Variable]
    ) -> tuple[str, list[Buffer]]:
        """The function, which equal kernels share, and the buffers that it takes before the dimensions."""
        resolve = plan.resolve
        parameters = list(dict.fromkeys(map(resolve, [*kernel.writes, *kernel.reads])))
        positions = {buffer: position for position, buffer in enumerate(parameters)}
        if any(isinstance(statement, Assign) for statement in all_statements(kernel.body)):
            # A reduction gains nothing by promises, and without them equal layers share one function wherever they lie.
            aliased, in_place = set(parameters), True
        else:
            aliased, in_place = _overlapping(parameters, plan), overwrites_input(kernel, plan)
        # Unlike constants, parameters would be loaded again after the empty assembly between integer steps.
        aliased -= {buffer for buffer in parameters if buffer.source and not is_float(buffer.dtype)}
        promises = [Promises(buffer not in aliased, self._is_word_aligned(buffer, plan)) for buffer in parameters]
        text = format_kernel(kernel, lambda buffer: str(positions[resolve(buffer)]))
        ranges = [(each.name, each.low, each.high) for each in dimensions]
        key = (text, in_place, *ranges, *promises, *((buffer.dtype, buffer.capacity) for buffer in parameters))

        def body(*arguments: ir.Value) -> None:
            promised = dict(zip(parameters, promises, strict=True))
            pieces = PieceEmitter(self, self._kernels[key], self.interface.pieces_function, promised, resolve, in_place)
            scope = Scope(self.target, lambda buffer: arguments[positions[resolve(buffer)]], hand_over=pieces.emit)
            sizes: dict[object, ir.Value] = dict(zip(dimensions, arguments[len(parameters) :], strict=True))
            emit_statements(with_row_pairs(kernel.body, self.target), scope.nested(sizes), in_place)
            effect("func.return")

        if key not in self._kernels:
            name = f"{self.name}_{kernel.kind}_{len(self._kernels)}"
            while name in self.interface.exported:  # An entry may be called `map_0`.
                name += "_"
            self._kernels[key] = name
            arrays = list(zip(map(buffer_type, parameters), promises, strict=True))
            with location(kernel.where):
                self.define(name, [*arrays, *[(ir.IndexType.get(), Promises())] * len(dimensions)], [], body)
        return self._kernels[key], parameters

    def _is_word_aligned(self, buffer: Buffer, plan: MemoryPlan) -> bool:
        offset = plan.offsets.get(buffer, self.constant_offsets.get(buffer, self.parameter_offsets.get(buffer)))
        return buffer.dtype.alignment >= 4 or (offset is not None and offset % 4 == 0)


def overwrites_input(kernel: Kernel, plan: MemoryPlan) -> bool:
    read = [plan.resolve(buffer) for buffer in kernel.reads]
    return any(plan.overlap(new, old) for new in map(plan.resolve, kernel.writes) for old in read)


def _overlapping(buffers: Sequence[Buffer], plan: MemoryPlan) -> set[Buffer]:
    """Those that share memory with another."""
    found: set[Buffer] = set()
    reaching: list[Buffer] = []
    for buffer in sorted((each for each in buffers if each in plan.offsets), key=plan.offsets.__getitem__):
        reaching = [other for other in reaching if plan.end_of(other) > plan.offsets[buffer]]
        if shared := [other for other in reaching if plan.overlap(buffer, other)]:
            found.update([buffer, *shared])
        reaching.append(buffer)
    return found
