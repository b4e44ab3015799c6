"""A scheduled program: kernels that read and write buffers, in order, inside loops and branches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from jaxedge.base.errors import SourceLine
from jaxedge.base.sizes import Size, Variable
from jaxedge.ir.expression import Buffer, Expression, runtime_values, walk


@dataclass(frozen=True)
class Store:
    """A vector fills consecutive elements."""

    buffer: Buffer
    address: Size
    value: Expression


@dataclass(frozen=True)
class Write:
    stores: Sequence[Store]
    together: int = 1
    """The stores come in runs of this many, one run for each point. A run makes all its loads first."""


@dataclass(frozen=True)
class Assign:
    """Gives all the registers their new values at once."""

    registers: Sequence[Expression]
    values: Sequence[Expression]


@dataclass(frozen=True)
class Loop:
    counter: Variable
    start: Size
    stop: Size
    body: Sequence[Statement]
    independent: bool = False
    """Whether the trips may run in any order or at once, and so on different workers.

    No trip reads or writes an element that another writes, and no register passes from a trip to the next or to the
    code after the loop. Trips may read the registers and buffers that earlier statements filled. The loop may be
    anywhere in a kernel. That an output may come to lie over an input is the memory stage's concern.
    """
    private: Sequence[Buffer] = ()
    """The exception: scratch memory, of which each worker gets a copy. A trip reads only what it wrote there itself."""
    pieces: Size = 1
    """How many runs of trips it is cut into for the workers. Only `ir/splitting.py` sets this."""


@dataclass(frozen=True)
class Guard:
    condition: Expression
    body: Sequence[Statement]


@dataclass(frozen=True)
class Prefetch:
    """Asks the cache for the line of an element. It changes nothing, so the address may lie outside the buffer."""

    buffer: Buffer
    """One that the kernel also loads from."""
    address: Size


Statement = Write | Assign | Loop | Guard | Prefetch


def all_statements(statements: Iterable[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, Loop | Guard):
            yield from all_statements(statement.body)


def assigned_registers(statements: Iterable[Statement]) -> set[Expression]:
    return {register for each in all_statements(statements) if isinstance(each, Assign) for register in each.registers}


def expressions_in(statement: Statement) -> list[Expression]:
    """Those that the statement itself evaluates, without its body's."""
    match statement:
        case Write(stores):
            return [value for store in stores for value in (store.value, *runtime_values(store.address))]
        case Assign(_, values):
            return list(values)
        case Loop(_, start, stop):
            return runtime_values(start) + runtime_values(stop) + runtime_values(statement.pieces)
        case Guard(condition):
            return [condition]
        case Prefetch(_, address):
            return runtime_values(address)


@dataclass(eq=False)
class Kernel:
    kind: str
    where: SourceLine | None
    body: Sequence[Statement]
    updates: Sequence[Buffer] = ()
    """The buffers of which it changes only a part."""
    in_place: set[tuple[Buffer, Buffer]] = field(default_factory=set)
    """Pairs of a buffer that it writes and one that it reads, which may be the same memory."""
    multiply_adds: int = 0

    @cached_property
    def loads(self) -> list[Expression]:
        roots = [value for statement in all_statements(self.body) for value in expressions_in(statement)]
        return [expression for expression in walk(roots) if expression.op == "load"]

    @cached_property
    def stores(self) -> list[Store]:
        return [store for write in all_statements(self.body) if isinstance(write, Write) for store in write.stores]

    @cached_property
    def reads(self) -> list[Buffer]:
        return list(dict.fromkeys(load.buffer for load in self.loads))

    @cached_property
    def writes(self) -> list[Buffer]:
        return list(dict.fromkeys(store.buffer for store in self.stores))

    @cached_property
    def has_loops(self) -> bool:
        return any(isinstance(statement, Loop) for statement in all_statements(self.body))

    @cached_property
    def split_loops(self) -> list[Loop]:
        return [each for each in all_statements(self.body) if isinstance(each, Loop) and each.pieces != 1]


@dataclass(eq=False)
class Copy:
    """The memory stage drops it if the two buffers can be one."""

    source: Buffer
    destination: Buffer
    where: SourceLine | None


@dataclass(eq=False)
class While:
    test: list[Step]
    predicate: Buffer
    body: list[Step]
    where: SourceLine | None
    fixed_trips: int | None = None
    """If it is known. Only reports read it."""


@dataclass(eq=False)
class Case:
    """An index out of range takes the last branch."""

    index: Buffer
    branches: list[list[Step]]
    where: SourceLine | None
    length: Variable | None = None
    """A size that depends on the data. In the only branch, it has the value of the index."""


@dataclass(eq=False)
class Check:
    """Ends the call with a status if `failed` is true."""

    failed: Buffer
    message: str
    state: Sequence[Buffer]
    """The donated inputs, which a failed call leaves as they were."""
    where: SourceLine | None
    always_fails: bool = False


@dataclass(eq=False)
class Call:
    """Of a C function, which gets a pointer to each argument and result."""

    symbol: str
    arguments: Sequence[Buffer]
    by_value: Sequence[int]
    """The positions of the scalars that it gets in place of a pointer."""
    results: Sequence[Buffer]
    where: SourceLine | None

    @property
    def pointed_at(self) -> list[Buffer]:
        return [buffer for i, buffer in enumerate([*self.arguments, *self.results]) if i not in self.by_value]


Step = Kernel | Copy | While | Case | Check | Call


def nested_steps(step: Step) -> list[list[Step]]:
    return [step.test, step.body] if isinstance(step, While) else step.branches if isinstance(step, Case) else []


def buffers_needed(step: Step) -> Sequence[Buffer]:
    """Those whose earlier contents the step itself needs, without the steps nested in it."""
    match step:
        case Kernel():
            written = set(step.writes)
            return [*(buffer for buffer in step.reads if buffer not in written), *step.updates]
        case Copy():
            return [step.source]
        case Check():
            return [step.failed, *step.state]
        case Call():
            return step.arguments
        case While():
            return [step.predicate]
        case Case():
            return [step.index]


def buffers_written(step: Step) -> Sequence[Buffer]:
    match step:
        case Kernel():
            return step.writes
        case Copy():
            return [step.destination]
        case Call():
            return step.results
    return []


def all_steps(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for nested in nested_steps(step):
            yield from all_steps(nested)


@dataclass(frozen=True)
class ConstantPool:
    """One block of read-only bytes, and each constant buffer's offset in it."""

    pieces: Sequence[bytes | memoryview]
    offsets: Mapping[Buffer, int]

    @cached_property
    def data(self) -> bytes:
        return b"".join(self.pieces)


@dataclass
class LoopProgram:
    dimensions: Sequence[Variable]
    inputs: list[Buffer]
    outputs: list[Buffer]
    """An output that overwrites a donated input is that input's buffer."""
    steps: list[Step]
    constants: ConstantPool = ConstantPool((), {})
    """Empty while the program has `Copy` steps, which may yet become kernels that read constants."""
    workers: int = 1
