"""Fold constants, apply exact algebra, share repeated nodes and trim loops."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxedge.graph.builder import Type, type_of
from jaxedge.graph.folding import fold
from jaxedge.graph.loops import first_twins
from jaxedge.graph.nodes import CONTROL_FLOW, EFFECTS, Block, Node, Value, uniform_value
from jaxedge.graph.rewrite import Rewrite, remove_dead_nodes
from jaxedge.graph.verifier import graph_pass
from jaxedge.graph.weight_folding import fold_weights
from jaxedge.ir.arithmetic import ELEMENTWISE, compute
from jaxedge.ir.expression import apply, constant, has_plain_reciprocal, register

_MAX_SHARED_CONSTANT = 1024
_CORNER = 8
_MAX_STORED_RAMP = 16


@graph_pass
def simplify(block: Block) -> Block:
    block = remove_dead_nodes(_Simplify().run(remove_dead_nodes(block)))
    folded = fold_weights(block)
    return block if folded is block else remove_dead_nodes(_Simplify().run(remove_dead_nodes(folded)))


class _Simplify(Rewrite):
    def __init__(self) -> None:
        super().__init__()
        self.seen: dict[Any, tuple[Value, ...]] = {}

    def block(self, types: Sequence[Type], body: Callable[..., Sequence[Value]]) -> Block:
        outer_count = len(self.seen)
        block = super().block(types, body)
        while len(self.seen) > outer_count:
            self.seen.popitem()
        return block

    def visit(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.op == "while":
            return self._while(node, operands)
        if node.op == "case" and not node.attributes and (index := uniform_value(operands[0])) is not None:
            return self.inline(node.regions[int(index) if 0 <= index < len(node.regions) else -1], [])
        return super().visit(node, operands)

    def _while(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        """Values that a loop hands on unchanged are read from outside it, where constants are seen as such."""
        body = node.regions[1]
        twins = first_twins(node)
        carried = [i for i, result in enumerate(body.results) if result is not body.parameters[i] and twins[i] == i]
        types = [type_of(operands[i]) for i in carried]

        def merged(values: Sequence[Value]) -> list[Value]:
            changing = dict(zip(carried, values, strict=True))
            return [changing.get(twins[i], operand) for i, operand in enumerate(operands)]

        def step(*values: Value) -> list[Value]:
            results = self.inline(body, merged(values))
            return [results[i] for i in carried]

        regions = [
            self.block(types, lambda *values: self.inline(node.regions[0], merged(values))),
            self.block(types, step),
        ]
        return merged(self.add("while", [operands[i] for i in carried], types, regions))

    def add(
        self,
        op: str,
        operands: Sequence[Value],
        types: Sequence[Type],
        regions: Sequence[Block] = (),
        **attributes: Any,
    ) -> tuple[Value, ...]:
        if op == "constant":
            return self._constant(attributes["data"])
        if op == "check" and uniform_value(operands[0]) == np.False_:
            return ()
        if op in EFFECTS:
            return super().add(op, operands, types, regions, **attributes)
        if types and all(0 in shape for shape, _ in types) and op not in CONTROL_FLOW:
            return tuple(
                super(_Simplify, self).add("iota", [], [type], start=0, steps=(0,) * len(type[0]))[0] for type in types
            )
        if len(types) == 1 and (simpler := self._algebra(op, operands, types[0], attributes)):
            return (simpler,)
        key = None if regions else (op, tuple(operands), tuple(types), tuple(attributes.items()))
        if key in self.seen:
            return self.seen[key]
        results = super().add(op, operands, types, regions, **attributes)
        if (arrays := fold(self.nodes[-1])) is not None:
            results = tuple(self.constant(array) for array in arrays)
        if key:
            self.seen[key] = results
        return results

    def _constant(self, data: np.ndarray) -> tuple[Value, ...]:
        if data.ndim and data.size and _is_uniform(data):
            return (self.full(data.shape, data.flat[0], data.dtype),)
        if data.size > _MAX_STORED_RAMP and (steps := _ramp_steps(data)):
            return (self.ramp(data.shape, int(data.flat[0]), steps, data.dtype),)
        key = (data.shape, data.dtype, data.tobytes() if data.size <= _MAX_SHARED_CONSTANT else id(data))
        if key not in self.seen:
            self.seen[key] = super().add("constant", [], [(data.shape, data.dtype)], data=data)
        return self.seen[key]

    def _algebra(self, op: str, operands: Sequence[Value], type: Type, attributes: dict[str, Any]) -> Value | None:
        shape, dtype = type
        if op == "reshape" and (inner := operands[0].made_by("reshape")):
            return self.reshape(inner.operands[0], shape)
        if op == "broadcast" and (inner := operands[0].made_by("broadcast")):
            return self.broadcast(inner.operands[0], shape, [attributes["axes"][axis] for axis in inner["axes"]])
        if (
            op == "broadcast"
            and operands[0].size == Value(*type).size
            and [*attributes["axes"]] == sorted(attributes["axes"])
        ):
            return self.reshape(operands[0], shape)
        if op not in ELEMENTWISE:
            return None
        numbers = [uniform_value(operand) for operand in operands]
        if all(number is not None for number in numbers):
            return self.full(shape, compute(op, dtype, *numbers), dtype)
        if op == "div" and numbers[1] is not None and _has_exact_reciprocal(numbers[1]):
            return self.apply("mul", operands[0], self.constant(1 / numbers[1], dtype))
        # The scalar rules know which ops hand an operand on unchanged.
        stand_ins = {
            operand: register(operand.dtype) if number is None else constant(number, operand.dtype)
            for operand, number in zip(operands, numbers, strict=True)
        }
        result = apply(op, *(stand_ins[operand] for operand in operands), dtype=dtype)
        return next((operand for operand in operands if stand_ins[operand] is result), None)


def _is_uniform(data: np.ndarray) -> bool:
    first = data.flat[:1].tobytes()
    return data.flat[-1:].tobytes() == first and data.tobytes() == first * data.size


def _begins_evenly(data: np.ndarray) -> bool:
    """Tells most weights from a ramp without reading them all."""
    corner = data[(slice(_CORNER),) * data.ndim].astype(np.int64)
    return not any(np.diff(corner, 2, axis).any() for axis in range(data.ndim))


def _ramp_steps(data: np.ndarray) -> list[int] | None:
    """The step along each axis, if that is all there is to an array of integers, such as one of frame positions."""
    if data.dtype.kind not in "iu" or not _begins_evenly(data) or max(-int(data.min()), int(data.max())) >= 2**24:
        return None
    differences: list[Any] = [np.diff(data.astype(np.int32), axis=axis) for axis in range(data.ndim)]
    steps = [int(difference.item(0)) if difference.size else 0 for difference in differences]
    return (
        steps if all((difference == step).all() for difference, step in zip(differences, steps, strict=True)) else None
    )


def _has_exact_reciprocal(number: np.ndarray) -> bool:
    return has_plain_reciprocal(number) and abs(np.frexp(number)[0]) == 0.5
