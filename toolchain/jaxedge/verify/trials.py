"""The inputs that a binary is tried on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxedge.base.signature import DimensionValues
from jaxedge.frontend import Traced
from jaxedge.quantization import spread
from jaxedge.verify.samples import input_within, random_input, sample_dimensions
from jaxedge.verify.tolerance import Arrays, is_inexact

_SAFE_RANGES = ((0.1, 0.9), (1.1, 3.0))
"""Nearly every function is defined on one of these."""


@dataclass(frozen=True)
class Trial:
    label: str
    inputs: Arrays
    """Real numbers, even where the binary takes int8."""


@dataclass(frozen=True)
class Examples:
    traced: Traced
    values: Sequence[NDArray[Any] | None]
    """For each input. None where only its type is known."""

    @property
    def missing(self) -> list[str]:
        inputs = zip(self.traced.signature.inputs, self.values, strict=True)
        return [leaf.name for leaf, value in inputs if value is None]

    def given_dimensions(self) -> dict[str, int]:
        """Those of the given values. The others are as large as they can be."""
        signature = self.traced.signature
        shapes = {position: value.shape for position, value in enumerate(self.values) if value is not None}
        if any(signature.inputs[position].is_dynamic for position in shapes):
            return signature.solve(shapes)
        return sample_dimensions(signature, "largest", np.random.default_rng(0))

    def random_inputs(self, generator: np.random.Generator, dimensions: DimensionValues) -> list[NDArray[Any]]:
        inputs = zip(self.values, self.traced.signature.inputs, self.traced.input_types, strict=True)
        return [random_input(value, leaf.at(dimensions), value_type, generator) for value, leaf, value_type in inputs]

    def given_inputs(self, generator: np.random.Generator) -> list[NDArray[Any]]:
        """The given values, and random ones for the inputs that have none."""
        pairs = zip(self.values, self.random_inputs(generator, self.given_dimensions()), strict=True)
        return [random if value is None else value for value, random in pairs]


def _sized(label: str, dimensions: DimensionValues) -> str:
    return ", ".join([label, *(f"{name}={value}" for name, value in dimensions.items())])


def planned_trials(
    examples: Examples, calibration: Sequence[Arrays], count: int, generator: np.random.Generator
) -> Iterator[Trial]:
    signature = examples.traced.signature
    missing = f" (random for {', '.join(examples.missing)})" if examples.missing else ""
    yield Trial(_sized(f"given inputs{missing}", examples.given_dimensions()), examples.given_inputs(generator))
    for number, sample in enumerate(spread(calibration, count), 1):
        # From here on, random inputs resemble the calibration data: an example is often only zeros.
        examples = replace(examples, values=sample)
        yield Trial(_sized(f"calibration inputs {number}", examples.given_dimensions()), sample)
    for kind in ("smallest", "largest") if signature.dimensions else ():
        dimensions = sample_dimensions(signature, kind, generator)
        yield Trial(_sized(f"{kind} sizes", dimensions), examples.random_inputs(generator, dimensions))
    for number in range(1, count + 1):
        yield random_trial(examples, f"random inputs {number}", generator, {})


def random_trial(examples: Examples, label: str, generator: np.random.Generator, wanted: DimensionValues) -> Trial:
    """With the `wanted` values of some dimensions, if the constraints allow them beside the others."""
    signature = examples.traced.signature
    dimensions = sample_dimensions(signature, "random", generator)
    if signature.accepts({**dimensions, **wanted}):
        dimensions |= wanted
    return Trial(_sized(label, dimensions), examples.random_inputs(generator, dimensions))


def spare_trials(examples: Examples, generator: np.random.Generator) -> Iterator[Trial]:
    """For an output that the planned trials leave without a finite value."""
    dimensions = examples.given_dimensions()
    for low, high in _SAFE_RANGES:
        inputs = examples.random_inputs(generator, dimensions)
        inputs = [input_within(each, low, high, generator) if is_inexact(each) else each for each in inputs]
        yield Trial(_sized(f"inputs from {low:g} to {high:g}", dimensions), inputs)
