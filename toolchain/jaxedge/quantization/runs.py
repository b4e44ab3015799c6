"""Runs variants of a model on a sample, and compares them with the float model's run."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from jaxedge.base.errors import RunError
from jaxedge.base.signature import Signature
from jaxedge.graph.interpreter import Interpreter
from jaxedge.graph.nodes import Block, Node, Value
from jaxedge.quantization.calibration import Arrays
from jaxedge.quantization.difference import Difference
from jaxedge.quantization.products import LAYER_OPS
from jaxedge.quantization.selected_rows import paired_results

Change = Callable[[Value, np.ndarray], np.ndarray]

# Rounding may keep a loop from ever meeting its condition.
_LONGEST_LOOP_FACTOR, _SPARE_STEPS = 10, 100
_MOST_KEPT_BYTES = 2**27


@dataclass(frozen=True)
class Run:
    inputs: Arrays
    outputs: Arrays | None
    """Real numbers. None if a check failed or a loop did not end."""
    seen: dict[Value, list[np.ndarray]]
    """What each watched value held. In a loop, that is an array for each step, as far as memory allows."""
    steps: int
    failure: RunError | None = None


def _unchanged(_: Value, array: np.ndarray) -> np.ndarray:
    return array


class _Variant(Interpreter):
    change_for_layers: Change

    def operands(self, node: Node) -> list[np.ndarray]:
        arrays = super().operands(node)
        return list(map(self.change_for_layers, node.operands, arrays)) if node.op in LAYER_OPS else arrays


def run(
    block: Block,
    signature: Signature,
    inputs: Arrays,
    watched: Collection[Value] = (),
    like: Run | None = None,
    change: Change = _unchanged,
    change_for_layers: Change = _unchanged,
) -> Run:
    """`change` replaces an array for all that read it. For a variant, `like` is the float model's run."""
    seen: dict[Value, list[np.ndarray]] = {value: [] for value in watched}
    kept_bytes = 0

    def observe(value: Value, array: np.ndarray) -> None:
        nonlocal kept_bytes
        interpreter.arrays[value] = array = change(value, array)
        if value in seen and kept_bytes < _MOST_KEPT_BYTES:
            seen[value].append(array)
            kept_bytes += array.nbytes

    most_steps = _LONGEST_LOOP_FACTOR * like.steps + _SPARE_STEPS if like else math.inf
    interpreter = _Variant(signature.variables_for(inputs), observe, most_steps)
    interpreter.change_for_layers = change_for_layers
    try:
        results = interpreter.run(block, signature.stored_inputs(inputs))
    except RunError as error:
        if not like:
            raise
        return Run(inputs, None, seen, interpreter.steps, error)
    return Run(inputs, signature.real_outputs(results), seen, interpreter.steps)


def add_steps(difference: Difference, actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> None:
    """Quantization may change how often a loop runs, so the steps that both made are compared."""
    if count := min(len(actual), len(expected)):
        difference.add(np.stack(actual[:count]), np.stack(expected[:count]))


class OutputDifferences:
    """A state is also judged by its change, which may be all that a call computes."""

    def __init__(self, signature: Signature) -> None:
        # A delay line in integers computes no change, and only moves what it was given.
        self._state = {at: output for at, output in signature.state.items() if signature.inputs[at].scale is None}
        self._signature = signature
        self.values = [Difference() for _ in signature.outputs]
        self.failure: RunError | None = None
        self.changes = {output: Difference() for output in self._state.values()}

    def add(self, actual: Run, expected: Run) -> None:
        if actual.outputs is None or expected.outputs is None:
            self.failure = actual.failure
            for difference in self.values:
                difference.is_lost = True
            return
        for position, pair in enumerate(paired_results(self._signature, actual.outputs, expected.outputs)):
            self.values[position].add(*pair)
        for source, output in self._state.items():
            if (before := expected.inputs[source]).dtype.kind == "f":
                before = before.astype(np.float64)
                self.changes[output].add(actual.outputs[output] - before, expected.outputs[output] - before)

    @property
    def errors(self) -> list[float | None]:
        errors = [difference.relative for difference in self.values]
        for output, change in self.changes.items():
            errors[output] = max(errors[output] or 0, change.relative or 0)
        return errors

    @property
    def largest(self) -> float:
        return max((error or 0 for error in self.errors), default=0)
