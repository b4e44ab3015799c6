"""A scheduled program as text, for `--emit` and for finding identical kernels."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from jaxedge.base.sizes import Atom, Operation, Size, Variable, format_size
from jaxedge.ir.dtypes import short_name
from jaxedge.ir.expression import Buffer, Expression, Runtime, operands_of, walk
from jaxedge.ir.program import (
    Assign,
    Call,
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
    expressions_in,
)


def _numbered(prefix: str) -> dict[object, str]:
    names: dict[object, str] = defaultdict(lambda: f"{prefix}{len(names)}")
    return names


class _KernelPrinter:
    def __init__(self, name_buffer: Callable[[Buffer], str]) -> None:
        self.name_buffer = name_buffer
        self.counters, self.registers = _numbered("i"), _numbered("r")
        self.text: dict[Expression, str] = {}

    def size(self, size: Size) -> str:
        return format_size(size, self._atom)

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Operation):
            return f"{atom.name}({self.size(atom.left)}, {self.size(atom.right)})"
        if isinstance(atom, Runtime):
            return self.text[atom.value]
        assert isinstance(atom, Variable)
        return self.counters.get(atom, f"${atom.name}")

    def _access(self, buffer: Buffer, address: Size, lanes: int) -> str:
        return f"{self.name_buffer(buffer)}[{self.size(address)}{f' :+{lanes}' if lanes > 1 else ''}]"

    def _expression(self, expression: Expression) -> str:
        op, type_name = expression.op, short_name(expression.dtype)
        if op == "constant":
            number = expression.detail
            return f"{type_name}({number if number == number else '0x' + number.tobytes()[::-1].hex()})"
        if op == "register":
            return self.registers[expression]
        if op == "load":
            return self._access(expression.buffer, expression.position, expression.lanes)
        arguments = [self.text[argument] for argument in expression.arguments]
        if expression.detail is not None:
            arguments.append(self.size(expression.position) if op in ("index", "inside") else str(expression.detail))
        suffix = (
            f".{type_name}"
            if op in ("convert", "bitcast", "index")
            else f".{expression.lanes}"
            if op == "splat"
            else ""
        )
        return f"{op}{suffix}({', '.join(arguments)})"

    def _pieces(self, loop: Loop) -> str:
        private = "".join(f", private {self.name_buffer(buffer)}" for buffer in loop.private)
        return "" if loop.pieces == 1 else f", in {self.size(loop.pieces)} pieces{private}"

    def lines(self, statements: Sequence[Statement], indent: str) -> Iterator[str]:
        for statement in statements:
            expressions = list(walk(expressions_in(statement)))
            uses = Counter(operand for expression in expressions for operand in operands_of(expression))
            for number, expression in enumerate(expressions):
                text = self.text[expression] = self._expression(expression)
                if len(text) > 80 or (uses[expression] > 1 and expression.op not in ("constant", "register")):
                    self.text[expression] = f"t{number}"
                    yield f"{indent}t{number} = {text}"
            match statement:
                case Write(stores):
                    for store in stores:
                        place = self._access(store.buffer, store.address, store.value.lanes)
                        yield f"{indent}{place} = {self.text[store.value]}"
                case Assign(registers, values):
                    for register, value in zip(registers, values, strict=True):
                        yield f"{indent}{self.registers[register]} = {self.text[value]}"
                case Loop(counter, start, stop, body):
                    trips = f"{self.counters[counter]} in {self.size(start)}..{self.size(stop)}"
                    yield f"{indent}for {trips}{self._pieces(statement)}:"
                    yield from self.lines(body, indent + "  ")
                case Prefetch(buffer, address):
                    yield f"{indent}prefetch {self._access(buffer, address, 1)}"
                case Guard(condition, body):
                    yield f"{indent}if {self.text[condition]}:"
                    yield from self.lines(body, indent + "  ")


def format_kernel(kernel: Kernel, name_buffer: Callable[[Buffer], str], indent: str = "") -> str:
    return "\n".join(_KernelPrinter(name_buffer).lines(kernel.body, indent))


def format_program(
    program: LoopProgram, resolve: Callable[[Buffer], Buffer] = lambda buffer: buffer
) -> tuple[str, dict[Buffer, str]]:
    """The text, and the name that it gives each buffer."""
    names = {buffer: f"output{i}" for i, buffer in enumerate(program.outputs)}
    names |= {buffer: f"input{i}" for i, buffer in enumerate(program.inputs) if not buffer.source}

    def name(buffer: Buffer) -> str:
        buffer = resolve(buffer)
        kind = "parameter" if buffer.source else "buffer" if buffer.data is None else "constant"
        return names.setdefault(buffer, f"{kind}{len(names)}")

    def lines(steps: Sequence[Step], indent: str) -> Iterator[str]:
        for step in steps:
            comment = f"  # {step.where}" if step.where else ""
            match step:
                case Kernel():
                    yield f"{indent}{step.kind}:{comment}"
                    yield format_kernel(step, name, indent + "  ")
                case Copy():
                    yield f"{indent}{name(step.destination)} = {name(step.source)}{comment}"
                case Check():
                    yield f"{indent}fail if {name(step.failed)}: {step.message!r}{comment}"
                case Call():
                    yield f"{indent}{step.symbol}({', '.join(map(name, [*step.arguments, *step.results]))}){comment}"
                case While():
                    yield f"{indent}loop:{comment}"
                    yield from lines(step.test, indent + "  ")
                    yield f"{indent}  stop unless {name(step.predicate)}"
                    yield from lines(step.body, indent + "  ")
                case Case(length=Variable() as length):
                    yield f"{indent}with ${length} = {name(step.index)}:{comment}"
                    yield from lines(step.branches[0], indent + "  ")
                case Case():
                    for number, branch in enumerate(step.branches):
                        yield f"{indent}case {name(step.index)} is {number}:{comment}"
                        yield from lines(branch, indent + "  ")

    return "\n".join(lines(program.steps, "")) + "\n", names
