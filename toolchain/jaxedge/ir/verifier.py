"""The rules that every loop program obeys."""

from collections.abc import Callable, Mapping, Sequence
from weakref import WeakSet

from jaxedge.base.sizes import Size, Variable, variables_of
from jaxedge.ir.dtypes import BOOL, INT32
from jaxedge.ir.expression import Buffer, Expression, operands_of, walk
from jaxedge.ir.program import (
    Assign,
    Case,
    Check,
    Copy,
    Guard,
    Kernel,
    Loop,
    LoopProgram,
    Prefetch,
    Statement,
    Step,
    While,
    Write,
    assigned_registers,
    buffers_needed,
    buffers_written,
    expressions_in,
    nested_steps,
)
from jaxedge.ir.rules import BrokenRule, require
from jaxedge.ir.types import is_well_typed

_verified_kernels: WeakSet[Kernel] = WeakSet()
"""Passes hand most kernels on as they are."""

Ranges = Mapping[Variable, range | None]
"""The variables that have a value, and exactly which values each takes, where that is known."""


def verify_program(program: LoopProgram, resolve: Callable[[Buffer], Buffer] = lambda buffer: buffer) -> None:
    """`resolve` tells which buffers have been merged."""
    read_only = set(program.inputs).difference(program.outputs)
    filled = set(program.inputs)

    def has_contents(buffer: Buffer) -> bool:
        return buffer.is_stored or not buffer.capacity or resolve(buffer) in filled

    def visit(steps: Sequence[Step], dimensions: Sequence[Variable]) -> None:
        for step in steps:
            if isinstance(step, While):
                visit(step.test, dimensions)
            try:
                _verify_step(step, dimensions)
                require(all(map(has_contents, buffers_needed(step))), "a buffer is read before anything writes it")
                for buffer in map(resolve, buffers_written(step)):
                    require(not buffer.is_stored, "a constant is written")
                    require(buffer not in read_only, "an input is written")
                    filled.add(buffer)
            except BrokenRule as broken:
                broken.add_note(f"in a step of kind {getattr(step, 'kind', type(step).__name__)}, from {step.where}")
                raise
            for nested in [step.body] if isinstance(step, While) else nested_steps(step):
                visit(nested, [*dimensions, step.length] if isinstance(step, Case) and step.length else dimensions)

    visit(program.steps, program.dimensions)
    require(all(map(has_contents, program.outputs)), "an output is never written")


def _verify_step(step: Step, dimensions: Sequence[Variable]) -> None:
    match step:
        case Kernel() if step not in _verified_kernels:
            _KernelVerifier(step).verify(dimensions)
            _verified_kernels.add(step)
        case Copy(source=source, destination=destination):
            is_alike = source.dtype == destination.dtype and may_be_equal(source.size, destination.size)
            require(is_alike, "the ends of a copy differ in type or size")
        case While(predicate=flag) | Check(failed=flag):
            require((flag.dtype, flag.size) == (BOOL, 1), "a condition is not one boolean")
        case Case(index=index):
            require((index.dtype, index.size) == (INT32, 1), "the index of a case is not one int32")
            require(step.branches, "a case has no branch")


def may_be_equal(a: Size, b: Size) -> bool:
    """Symbolic sizes can be equal by a constraint that only JAX knows."""
    return a == b or not (isinstance(a, int) and isinstance(b, int))


class _KernelVerifier:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.registers: dict[Expression, frozenset[Expression]] = {}
        """Those that each expression uses."""
        self.written: set[Buffer] = set()

    def verify(self, dimensions: Sequence[Variable]) -> None:
        kernel = self.kernel
        self._statements(kernel.body, dict.fromkeys(dimensions), set(), is_certain=True)
        read = {expression.buffer for expression in self.registers if expression.op == "load"}
        require(read == set(kernel.reads), "the list of what the kernel reads is untrue")
        require(self.written == set(kernel.writes), "the list of what the kernel writes is untrue")
        require(not kernel.body or self.written.issuperset(kernel.updates), "a buffer that it updates is not written")

    def _statements(
        self, statements: Sequence[Statement], ranges: Ranges, assigned: set[Expression], is_certain: bool
    ) -> None:
        """`is_certain` says that they run for all the values in `ranges`. What they assign is added to `assigned`."""
        self._expressions([root for each in statements for root in expressions_in(each)], ranges, is_certain)
        for statement in statements:
            for root in expressions_in(statement):
                require(ranges.keys() >= root.variables, "a variable is used outside its loop")
                require(self.registers[root] <= assigned, "a register is used before it is assigned")
            match statement:
                case Write():
                    self._write(statement, ranges, is_certain)
                case Assign(registers, values):
                    require(all(each.op == "register" for each in registers), "what is assigned is not a register")
                    types = [[(each.dtype, each.lanes) for each in side] for side in (registers, values)]
                    require(types[0] == types[1], "a register gets a value of another type")
                    assigned.update(registers)
                case Prefetch(buffer, address):
                    require(ranges.keys() >= variables_of(address), "a variable is used outside its loop")
                    require(buffer in self.kernel.reads, "a buffer is prefetched that the kernel does not read")
                case Guard(condition, body):
                    require((condition.dtype, condition.lanes) == (BOOL, 1), "a condition is not one boolean")
                    self._statements(body, ranges, set(assigned), is_certain=False)
                case Loop(counter, _, _, body):
                    values_taken = _range_of(statement, ranges)
                    inner = {**ranges, counter: values_taken}
                    if statement.independent:  # No register passes between its trips, or out of it.
                        assigned -= assigned_registers(body)
                    self._statements(body, inner, set(assigned), is_certain and bool(values_taken))

    def _write(self, write: Write, ranges: Ranges, is_certain: bool) -> None:
        require(not write.stores or len(write.stores) % write.together == 0, "stores do not come in whole runs")
        for store in write.stores:
            self.written.add(store.buffer)
            require(store.value.dtype == store.buffer.dtype, "a buffer gets a value of another type")
            require(ranges.keys() >= variables_of(store.address), "a variable is used outside its loop")
            if is_certain:
                _verify_access(store.buffer, store.address, store.value.lanes, ranges)

    def _expressions(self, roots: Sequence[Expression], ranges: Ranges, is_certain: bool) -> None:
        has_branches = False
        loads = []
        for expression in walk(roots):
            if expression not in self.registers:
                if not is_well_typed(expression):
                    raise BrokenRule(f"the types of a {expression.op} do not fit")
                used = [self.registers[operand] for operand in operands_of(expression)]
                own = frozenset([expression] if expression.op == "register" else ())
                self.registers[expression] = own.union(*used)
            has_branches |= expression.op == "when"
            if expression.op == "load":
                loads.append(expression)
        if has_branches:
            loads = [expression for expression in walk(roots, _always_evaluated) if expression.op == "load"]
        for load in loads if is_certain else ():
            _verify_access(load.buffer, load.position, load.lanes, ranges)


def _always_evaluated(expression: Expression) -> Sequence[Expression]:
    return expression.arguments[:1] if expression.op == "when" else operands_of(expression)


def _range_of(loop: Loop, ranges: Ranges) -> range | None:
    counter, start, stop = loop.counter, loop.start, loop.stop
    require(counter not in ranges, "a loop counts with a variable that is in use")
    require(ranges.keys() >= variables_of(start) | variables_of(stop), "a variable is used outside its loop")
    if not (isinstance(start, int) and isinstance(stop, int)):
        return None
    require(start >= stop or counter.low <= start <= stop - 1 <= counter.high, "a loop leaves its counter's bounds")
    return range(start, stop)


def _verify_access(buffer: Buffer, address: Size, lanes: int, ranges: Ranges) -> None:
    """Decidable where the address is a sum of multiples of counters whose values are known."""
    lowest = highest = address if isinstance(address, int) else address.constant
    for (atom, *others), factor in () if isinstance(address, int) else address.terms.items():
        values = ranges.get(atom) if isinstance(atom, Variable) and not others else None
        if not values:
            return
        ends = factor * values[0], factor * values[-1]
        lowest, highest = lowest + min(ends), highest + max(ends)
    if lowest < 0 or highest + lanes > buffer.capacity:
        raise BrokenRule(f"elements {lowest} to {highest + lanes - 1} are out of bounds in {buffer.capacity}")
