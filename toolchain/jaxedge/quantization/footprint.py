"""Refuses a model that NumPy could not run in a bounded amount of memory, before anything is allocated."""

import math
from collections.abc import Sequence

import numpy as np

from jaxedge.base.errors import UnsupportedError
from jaxedge.base.signature import Signature, describe_type
from jaxedge.graph.interpreter import last_reads
from jaxedge.graph.nodes import CONTROL_FLOW, Block, Node, Value
from jaxedge.ir.evaluation import Evaluation

MAX_CALIBRATION_BYTES = 3 * 2**30
# NumPy works on float64 copies and int64 positions, and so does the measuring of errors.
_BYTES_PER_RESULT_ELEMENT = 64
_BYTES_PER_OPERAND_ELEMENT = 24


def check_footprint(block: Block, signature: Signature, samples: Sequence[Sequence[np.ndarray]]) -> None:
    lengths = {length: length.high for node in block.walk() if (length := node.attributes.get("length"))}
    for dimensions in {frozenset(signature.variables_for(arrays).items()) for arrays in samples}:
        _Footprint(Evaluation(lengths | dict(dimensions)), block).check(block, 0)


class _Footprint:
    def __init__(self, sizes: Evaluation, block: Block) -> None:
        self.sizes = sizes
        self.outputs = block.results

    def check(self, block: Block, held: int) -> None:
        """`held` is the bytes of the arrays that the blocks around it still need."""
        finished = last_reads(block)
        for node in block.nodes:
            if node.op in CONTROL_FLOW:
                for region in node.regions:
                    self.check(region, held + self._bytes(region.parameters))
            held += self._bytes(node.results)
            if (needed := held + self._temporaries(node)) > MAX_CALIBRATION_BYTES:
                raise self._refusal(node, needed)
            held -= self._bytes(finished.get(node, ()))

    def _shape(self, value: Value) -> tuple[int, ...]:
        return tuple(int(self.sizes.size(extent)) for extent in value.shape)

    def _elements(self, value: Value) -> int:
        return math.prod(self._shape(value))

    def _bytes(self, values: Sequence[Value]) -> int:
        stored = [value for value in values if not value.made_by("constant", "broadcast")]
        return sum(self._elements(value) * value.dtype.itemsize for value in stored)

    def _temporaries(self, node: Node) -> int:
        if node.op in ("constant", "broadcast") and node.result not in self.outputs:
            return 0
        results = sum(map(self._elements, node.results))
        operands = max(map(self._elements, node.operands), default=0)
        # Each part of a concatenation, and each step of a combiner, is evaluated at every position of the result.
        parts = len(node.operands) if node.op == "concatenate" else 0
        steps = 0 if node.op in CONTROL_FLOW else sum(len(region.nodes) for region in node.regions)
        per_result = _BYTES_PER_RESULT_ELEMENT + (parts + steps) * _BYTES_PER_OPERAND_ELEMENT
        return results * per_result + operands * _BYTES_PER_OPERAND_ELEMENT

    def _refusal(self, node: Node, needed: int) -> UnsupportedError:
        largest = max([*node.results, *node.operands], key=self._elements)
        return UnsupportedError(
            f"calibration would need about {needed:,} bytes at an array of "
            f"{describe_type(self._shape(largest), largest.dtype)}, and the limit is {MAX_CALIBRATION_BYTES:,}",
            where=node.where,
            hint="calibration stores every array, even one that the binary never does: "
            "use a smaller batch, work through the array in a loop, or compile without quantizing",
        )
