"""The function that runs a program: its control flow, its straight-line code, and a call for each loop nest."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

from mlir import ir

from jaxedge.base.interface import EntryInterface
from jaxedge.base.lowered import entry_symbol
from jaxedge.base.sizes import Variable
from jaxedge.codegen.arithmetic import compare_integers, number
from jaxedge.codegen.builder import (
    Promises,
    buffer_type,
    create,
    effect,
    if_else,
    index_constant,
    location,
    value_type,
    with_regions,
)
from jaxedge.codegen.expressions import Scope
from jaxedge.codegen.line_tables import LineTable, clear_declarations
from jaxedge.codegen.llvm_dialect import as_memref, integer, load_at, pointer_type
from jaxedge.codegen.module import ModuleBuilder, overwrites_input
from jaxedge.codegen.row_pairs import with_row_pairs
from jaxedge.codegen.statements import emit_statements
from jaxedge.ir.dtypes import BOOL, INT32, UINT8
from jaxedge.ir.expression import Buffer, load
from jaxedge.ir.lengths import PART_OPERATIONS, cut, is_long, length
from jaxedge.ir.program import Call, Case, Check, Kernel, Step, While, all_steps, nested_steps
from jaxedge.memory import MemoryPlan


class EntryPoint:
    """Adds the function to a module. Needs an active context.

    That of a long program only calls parts, and each part finds an array in the header's structs when it needs it.
    """

    def __init__(self, library: ModuleBuilder, plan: MemoryPlan, interface: EntryInterface, debug: bool) -> None:
        self.library, self.plan, self.debug = library, plan, debug
        self.name, self.is_long = entry_symbol(interface.prefix), is_long(plan.program)
        self.kernels: dict[Kernel, str] = {}
        """The function of each kernel that has one."""
        self.parts: dict[str, Sequence[Step]] = {}
        self.workspace, self.status = Buffer(UINT8, plan.workspace_bytes), Buffer(INT32, 1)
        self.state = Buffer(UINT8, library.interface.state_bytes)
        program = plan.program
        self.state_offsets = {program.inputs[at]: offset for at, offset in interface.state_offsets.items()}
        structs = [("in", program.inputs, interface.inputs), ("out", program.outputs, interface.outputs)]
        self.members = {
            buffers[field.position]: (struct, index)
            for struct, buffers, fields in structs
            for index, field in enumerate(fields)
        }
        passed = [buffer for buffer in (*program.inputs, *program.outputs) if not buffer.source]
        arrays: list[_Parameter] = [library.parameter_block] if interface.signature.parameters else []
        arrays += [self.state, "in", "out"] if self.is_long else passed
        self.parameters = list(dict.fromkeys([self.workspace, *program.dimensions, *arrays]))
        _Body(self, self.name, program.steps).define_entry()
        if debug:
            clear_declarations(library.module)


_Parameter = Buffer | Variable | str
"""An array, a dimension, or the name of a struct of pointers."""


def _declaration(parameter: _Parameter) -> tuple[ir.Type, Promises]:
    if isinstance(parameter, Buffer):
        return buffer_type(parameter), Promises(unaliased=True)
    return pointer_type() if isinstance(parameter, str) else value_type(INT32), Promises()


class _Body:
    """Of the entry, or of one of its parts."""

    def __init__(self, entry: EntryPoint, name: str, steps: Sequence[Step], lengths: Sequence[Variable] = ()) -> None:
        self.entry, self.library, self.plan, self.name, self.steps = entry, entry.library, entry.plan, name, steps
        self.calls_parts = entry.is_long and name == entry.name
        lines = [step.where for step in all_steps(steps) if step.where]
        self.line_table = LineTable(name, lines) if entry.debug and lines else None
        self.values: dict[_Parameter, ir.Value] = {}
        self.dimensions: dict[object, ir.Value] = {}
        self.lengths = list(lengths)
        """The sizes that depend on the data and have a value here."""

    def define_entry(self) -> None:
        def body() -> None:
            for buffer in (self.entry.status, *self.plan.locals):
                segments = ir.DenseI32ArrayAttr.get([0, 0])
                self.values[buffer] = create("memref.alloca", buffer_type(buffer), operandSegmentSizes=segments)
            self._set_status(0)
            with location(None):
                self._steps(self.steps)
                effect("func.return", self._first_element(self.entry.status))

        self._define(self.entry.parameters, [value_type(INT32)], body)

    def define_part(self) -> None:
        def body() -> None:
            with location(None):
                self._steps(self.steps)
                effect("func.return")

        self._define([*self.entry.parameters, self.entry.status, *self.lengths], [], body)

    def _define(self, parameters: Sequence[_Parameter], results: Sequence[ir.Type], body: Callable[[], None]) -> None:
        def start(*arguments: ir.Value) -> None:
            self.values.update(zip(parameters, arguments, strict=True))
            for dimension in (*self.plan.program.dimensions, *self.lengths):
                self.dimensions[dimension] = create("arith.index_cast", ir.IndexType.get(), self.values[dimension])
            if self.library.constants:
                self.values[self.library.constant_block] = self.library.constants_memref()
            body()

        is_entry = self.name == self.entry.name
        # Inlined into a caller that has no line table, the entry would lose its own.
        may_inline = is_entry and not self.line_table
        with self.line_table.function if self.line_table else location(None):
            self.library.define(self.name, list(map(_declaration, parameters)), results, start, is_entry, may_inline)

    def _memory(self, buffer: Buffer) -> ir.Value:
        buffer, entry = self.plan.resolve(buffer), self.entry
        if buffer in self.values:
            return self.values[buffer]
        if buffer in entry.members:
            struct, index = entry.members[buffer]
            pointer = self.values[struct]
            if buffer.capacity:  # A struct of empty arrays may be null.
                pointer = load_at(pointer, pointer.type, integer(index))
            return as_memref(pointer, buffer_type(buffer), self.library.target.pointer_bits)
        if buffer in entry.state_offsets:
            block, offset = entry.state, entry.state_offsets[buffer]
        elif buffer.source:
            block, offset = self.library.parameter_block, self.library.parameter_offsets[buffer]
        elif buffer.data is None:
            block, offset = entry.workspace, self.plan.offsets[buffer]
        else:
            block, offset = self.library.constant_block, self.library.constant_offsets[buffer]
        return create("memref.view", buffer_type(buffer), self.values[block], index_constant(offset))

    def _scope(self, buffers: Sequence[Buffer]) -> Scope:
        memrefs = {buffer: self._memory(buffer) for buffer in buffers}
        return Scope(self.library.target, memrefs.__getitem__).nested(self.dimensions)

    def _first_element(self, buffer: Buffer) -> ir.Value:
        return self._scope([buffer]).value(load(buffer, 0))

    def _steps(self, steps: Sequence[Step]) -> None:
        """`scf` has no early return, so what follows a check runs only while the status is zero."""
        runs: Sequence[Sequence[Step]]
        if self.calls_parts:
            runs, emit = cut(steps, lambda step: length([step]), PART_OPERATIONS), self._part
        else:
            ends = [position + 1 for position, step in enumerate(steps) if _can_fail([step])]
            runs, emit = [steps[start:stop] for start, stop in pairwise([0, *ends, len(steps)])], self._run
        may_have_failed = False
        for run in filter(None, runs):
            if may_have_failed:
                if_else(self._has_not_failed(), [], partial(emit, run))
            else:
                emit(run)
            may_have_failed = may_have_failed or _can_fail(run)

    def _part(self, steps: Sequence[Step]) -> None:
        if nested_steps(steps[0]) and length(steps) > PART_OPERATIONS:
            self._run(steps)  # The loop or branch stays here, and what it holds goes into parts.
            return
        name = f"{self.name}_part_{len(self.entry.parts)}"
        self.entry.parts[name] = steps
        _Body(self.entry, name, steps, self.lengths).define_part()
        with self.line_table.no_line if self.line_table else location(None):
            self._call(name, [self.values[each] for each in (*self.entry.parameters, self.entry.status, *self.lengths)])

    def _call(self, function: str, arguments: Sequence[ir.Value]) -> None:
        self.library.callees[self.name].add(function)
        effect("func.call", *arguments, callee=ir.FlatSymbolRefAttr.get(function))

    def _has_not_failed(self) -> ir.Value:
        return compare_integers("eq", self._first_element(self.entry.status), number(0, INT32))

    def _set_status(self, status: int) -> None:
        effect("memref.store", number(status, INT32), self.values[self.entry.status], index_constant(0))

    def _run(self, steps: Sequence[Step]) -> None:
        for step in steps:
            with self.line_table.location(step.where) if self.line_table and step.where else location(step.where):
                match step:
                    case While():
                        self._while(step)
                    case Case(length=Variable() as length):
                        self._with_length(length, self._first_element(step.index), step.branches[0])
                    case Case():
                        self._case(self._first_element(step.index), step.branches, 0)
                    case Check():
                        status = self.library.statuses.setdefault(step.message, len(self.library.statuses) + 1)
                        if_else(self._first_element(step.failed), [], partial(self._set_status, status))
                    case Call():
                        scalars = [buffer for buffer in step.arguments if buffer.data is None]
                        self.library.external.call(step, self._scope([*scalars, *step.pointed_at]))
                    case Kernel():
                        self._kernel(step)

    def _while(self, loop: While) -> None:
        def goes_on(steps: Sequence[Step], then: Callable[[], list[ir.Value]]) -> list[ir.Value]:
            if not _can_fail(steps):
                return then()
            return if_else(self._has_not_failed(), [value_type(BOOL)], then, lambda: [number(False, BOOL)])

        def predicate() -> list[ir.Value]:
            self._steps(loop.test)
            return goes_on(loop.test, lambda: [self._first_element(loop.predicate)])

        def test() -> None:
            effect("scf.condition", *goes_on(loop.body, predicate))

        def body() -> None:
            self._steps(loop.body)
            effect("scf.yield")

        with_regions("scf.while", [], [], [([], test), ([], body)])

    def _with_length(self, length: Variable, count: ir.Value, steps: Sequence[Step]) -> None:
        # The count is within its bound anyway, but only this shows it to the search for the worst case.
        self.values[length] = create("arith.minui", count.type, count, number(length.high, INT32))
        self.dimensions[length] = create("arith.index_cast", ir.IndexType.get(), self.values[length])
        self.lengths.append(length)
        self._steps(steps)
        del self.dimensions[self.lengths.pop()]

    def _case(self, index: ir.Value, branches: Sequence[Sequence[Step]], first: int) -> None:
        """A binary search. Unsigned, so that a negative index ends at the last branch."""
        if len(branches) == 1:
            self._steps(branches[0])
            return
        half = len(branches) // 2
        if_else(
            compare_integers("ult", index, number(first + half, INT32)),
            [],
            lambda: self._case(index, branches[:half], first),
            lambda: self._case(index, branches[half:], first + half),
        )

    def _kernel(self, kernel: Kernel) -> None:
        # LLVM mixes the instructions of neighbouring lines, but keeps calls in order.
        if kernel.has_loops or self.entry.debug:
            dimensions = [*self.plan.program.dimensions, *self.lengths]
            function, buffers = self.library.kernel_function(kernel, self.plan, dimensions)
            self.entry.kernels[kernel] = function
            self._call(function, [*map(self._memory, buffers), *self.dimensions.values()])
        else:
            scope = self._scope([*kernel.writes, *kernel.reads])
            emit_statements(with_row_pairs(kernel.body, scope.target), scope, overwrites_input(kernel, self.plan))


def _can_fail(steps: Sequence[Step]) -> bool:
    return any(isinstance(step, Check) for step in all_steps(steps))
