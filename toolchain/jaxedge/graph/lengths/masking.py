"""Computes `x[mask].sum()` as `where(mask, x, 0).sum()`, if all that needs the length is of that kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxedge.base.sizes import Shape, Size, Variable, product, variables_of
from jaxedge.graph.builder import type_of
from jaxedge.graph.lengths.mentions import in_shapes, mentioned, variables_in
from jaxedge.graph.nodes import CONTROL_FLOW, Block, Node, Value, combining_op
from jaxedge.graph.rewrite import Replacements, Rewrite
from jaxedge.ir.arithmetic import ELEMENTWISE
from jaxedge.ir.dtypes import BOOL, INT32, DType, is_float


class _NeedsTheLengthError(Exception):
    pass


def mask_reductions(block: Block) -> Block:
    """The last selection goes first, since it may be all that needs an earlier one."""
    for node in block.nodes:
        for region in node.regions:
            mask_reductions(region)
    for position in reversed(range(len(block.nodes))):
        if (binding := block.nodes[position]).op == "length" and binding.results:
            masking = _Masking(binding)
            try:
                results = masking.inline(Block((), block.nodes[position + 1 :], block.results), ())
            except _NeedsTheLengthError:
                continue
            block.nodes[position:], block.results = masking.nodes, tuple(results)
    return block


def _neutral(op: str | None, dtype: DType) -> Any:
    if op in ("add", "or", "xor", "mul"):
        return int(op == "mul")
    if op == "and":
        return ~np.zeros((), dtype)
    if op in ("max", "min") and dtype.kind != "c":
        if dtype == BOOL:
            return op == "min"
        ends = (-np.inf, np.inf) if is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return ends[op == "min"]
    raise _NeedsTheLengthError


class _Masking(Rewrite):
    """Gives each array all the rows of the mask. That is right while no op mixes rows, apart from reductions."""

    def __init__(self, binding: Node) -> None:
        super().__init__()
        self.new, self.where = Replacements(), binding.where
        self.variable: Variable = binding["length"]
        self.positions, self.mask = binding.result, binding.operands[1]
        self.length = self.positions.shape[0]
        ones = self.convert(self.mask, INT32)
        (self.count,) = self.reduce([ones], [self.constant(0, INT32)], [0], self.combiner("add", INT32))

    def inline(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        if self.variable in in_shapes(block.results):
            raise _NeedsTheLengthError
        return super().inline(block, arguments)

    def visit(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.attributes.get("length") is self.variable:
            raise _NeedsTheLengthError
        if self.variable not in mentioned(node):
            return super().visit(node, operands)
        if node.op in CONTROL_FLOW and self.variable not in in_shapes(node.operands):
            return super().visit(node, operands)
        if (
            node.op == "iota"
            and not node.result.rank
            and isinstance(more := node["start"] - self.variable.as_size(), int)
        ):
            return [self.convert(self.apply("add", self.count, more), node.result.dtype)]
        if node.op == "gather" and node.operands[1] is self.positions and type_of(operands[0]) == self._whole(node):
            return operands[:1]
        if self.positions in node.operands or self.variable in variables_in(tuple(node.attributes.values())):
            raise _NeedsTheLengthError
        if node.op == "reduce" and len(node.results) == 1:
            operands = [self._masked(node, operands[0]), operands[1]]
        elif not self._keeps_rows(node):
            raise _NeedsTheLengthError
        regions = [self.run(region) for region in node.regions]
        return self.add(node.op, operands, [self._whole(node)], regions, **node.attributes)

    def _axis(self, shape: Shape) -> int | None:
        """The one that is selected along."""
        axes = [axis for axis, extent in enumerate(shape) if self.variable in variables_of(extent)]
        if [shape[axis] for axis in axes] not in ([], [self.length]):
            raise _NeedsTheLengthError
        return axes[0] if axes else None

    def _whole(self, node: Node) -> tuple[Shape, DType]:
        shape, selected = node.result.shape, self._axis(node.result.shape)
        return tuple(self.mask.shape[0] if axis == selected else n for axis, n in enumerate(shape)), node.result.dtype

    def _masked(self, reduction: Node, whole: Value) -> Value:
        axis = self._axis(reduction.operands[0].shape)
        if axis is None:
            raise _NeedsTheLengthError
        if axis not in reduction["axes"]:
            return whole
        neutral = _neutral(combining_op(reduction.regions[0]), whole.dtype)
        return self.apply("select", self.broadcast(self.mask, whole.shape, [axis]), whole, neutral)

    def _keeps_rows(self, node: Node) -> bool:
        if len(node.results) != 1 or (axis := self._axis(node.result.shape)) is None:
            return False
        sources = [self._axis(operand.shape) for operand in node.operands]
        match node.op:
            case "broadcast":
                return sources[0] is None or node["axes"][sources[0]] == axis
            case "reshape":
                return sources[0] is not None and _before(node.operands[0], sources[0]) == _before(node.result, axis)
            case "slice":
                return sources == [axis] and (node["starts"][axis], node["steps"][axis]) == (0, 1)
            case "concatenate":
                return node["axis"] != axis and set(sources) == {axis}
        return node.op in ELEMENTWISE and set(sources) == {axis}


def _before(value: Value, axis: int) -> Size:
    return product(value.shape[:axis])
