"""A typed SSA graph of whole-array operations. `elements.py` says what each op computes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxedge.base.errors import SourceLine
from jaxedge.base.sizes import Shape, Size, largest, product
from jaxedge.ir.dtypes import DType, is_float

VIEWS = frozenset({"broadcast", "slice", "reshape"})
"""Ops that only change which index is read. `broadcast` also transposes, and `slice` also reverses."""
MOVES = frozenset({*VIEWS, "pad", "concatenate", "dynamic_slice", "update_slice", "gather", "select"})
"""Ops that copy elements and compute none."""
REDUCTIONS = frozenset({"reduce", "reduce_window", "dot", "banded_dot", "convolution"})
FACTORIZATIONS = frozenset({"cholesky", "lu", "triangular_solve"})
"""Ops with loop nests of their own. `factors.py` says what they compute."""
PACKED_LAYER = "packed_layer"
"""It has a loop nest of its own too, and `packed_weights.py` says what it computes."""
STORED = frozenset({"constant", "derived"})
"""Ops that only name an array which is in memory before the call."""
ROW_BLOCKS = "row_blocks"
"""A loop over blocks that only the scheduler sees. `row_blocks/` says what it computes."""
CONTROL_FLOW = frozenset({"while", "case", ROW_BLOCKS})
EFFECTS = frozenset({"check", "call", "length"})
"""Ops that run, in order, even though nothing reads a result of theirs."""


@dataclass(eq=False)
class Value:
    shape: Shape
    dtype: DType
    node: Node | None = field(default=None, repr=False)
    """None for a block's parameter."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def capacity(self) -> int:
        return largest(self.size)

    @property
    def is_static(self) -> bool:
        return all(isinstance(extent, int) for extent in self.shape)

    @property
    def data(self) -> np.ndarray | None:
        """The value of a constant."""
        return self.node.attributes["data"] if self.node and self.node.op == "constant" else None

    def made_by(self, *ops: str) -> Node | None:
        return self.node if self.node and self.node.op in ops else None


@dataclass(eq=False)
class Node:
    op: str
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    attributes: dict[str, Any]
    regions: tuple[Block, ...]
    where: SourceLine | None

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    @property
    def has_effects(self) -> bool:
        return self.op in EFFECTS or any(node.has_effects for region in self.regions for node in region.nodes)

    def is_needed(self, needed: set[Value]) -> bool:
        return not needed.isdisjoint(self.results) or self.has_effects

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]


@dataclass(eq=False)
class Block:
    """A list of nodes, which may also read the values of the blocks around it."""

    parameters: tuple[Value, ...]
    nodes: list[Node]
    results: tuple[Value, ...]

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()


def values_read(node: Node) -> list[Value]:
    """The operands, and the outside values that the regions read."""
    read = list(node.operands)
    for region in node.regions:
        defined = {*region.parameters, *(result for inner in region.nodes for result in inner.results)}
        inner_reads = [value for inner in region.nodes for value in values_read(inner)]
        read += [value for value in [*inner_reads, *region.results] if value not in defined]
    return list(dict.fromkeys(read))


def count_uses(block: Block) -> Counter[Value]:
    uses = Counter(block.results)
    for node in block.walk():
        uses.update([*node.operands, *(result for region in node.regions for result in region.results)])
    return uses


def behind_views(value: Value) -> Value:
    while view := value.made_by(*VIEWS):
        value = view.operands[0]
    return value


def uniform_value(value: Value) -> np.ndarray | None:
    """The number that fills a constant array, if it is one number."""
    data = behind_views(value).data
    return data.reshape(()) if data is not None and data.size == 1 else None


def combining_op(region: Block) -> str | None:
    """The op of a region that does nothing but apply it to its two parameters."""
    node = region.results[0].node
    is_plain = (
        len(region.parameters) == 2 and node and len(node.operands) == 2 and {*node.operands} == {*region.parameters}
    )
    return node.op if node and is_plain else None


def rounded_types(region: Block) -> set[DType]:
    """The float types that it computes in. One that only compares and chooses has none."""
    computed = [node for node in region.nodes if node.op not in (*MOVES, "constant", "max", "min", "abs", "neg")]
    return {result.dtype for node in computed for result in node.results if is_float(result.dtype)}


@dataclass(frozen=True, eq=False)
class DerivedArray:
    """What a `derived` op gives. It lies in the block of parameters and changes with them, so no pass may read it."""

    name: str
    data: np.ndarray

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Window:
    """How a convolution or pooling window moves along one axis."""

    size: Size
    stride: int = 1
    low: Size = 0
    high: Size = 0
    input_dilation: int = 1
    dilation: int = 1

    @property
    def pads(self) -> bool:
        return largest(self.low) > 0 or largest(self.high) > 0 or self.input_dilation > 1


@dataclass(frozen=True)
class Indexing:
    """How a gather or scatter turns a row of indices into a window of the operand."""

    window_axes: tuple[int, ...]
    """The axes of the gather's result, or of the scatter's updates, that lie inside a window."""
    collapsed_axes: tuple[int, ...]
    indexed_axes: tuple[int, ...]
    """The operand's axis for each entry along the last axis of the indices."""
    operand_batch_axes: tuple[int, ...] = ()
    index_batch_axes: tuple[int, ...] = ()
