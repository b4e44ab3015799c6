"""What a model takes and returns."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxedge.base import sizes
from jaxedge.base.errors import InputError
from jaxedge.base.sizes import Shape, Size, Variable

DimensionValues = Mapping[str, int]
"""The value of each dimension in one call, by name."""

SYMBOL = re.compile(r"\b[^\W\d]\w*\b(?!\s*\()")
"""The name of a dimension, in the text of a size."""


def describe_type(shape: tuple[Any, ...], dtype: Any) -> str:
    """Such as `float32[2,3]`."""
    return f"{dtype}[{','.join(map(str, shape))}]"


def evaluate(size: Size, values: DimensionValues) -> int:
    def value(atom: sizes.Atom) -> Size:
        if not isinstance(atom, sizes.Operation):
            return values[str(atom)]
        left, right = evaluate(atom.left, values), evaluate(atom.right, values)
        return sizes.OPERATIONS[atom.name](left, right if atom.name in ("min", "max") else max(right, 1))

    return sizes.constant_term(sizes.replace_atoms(size, value))


def parse_size(text: str, dimensions: Sequence[Variable]) -> Size:
    """Reads a size as we print it, and as JAX does. Raises ValueError or KeyError for other text."""
    known = {f"_{dimension.name}": dimension.as_size() for dimension in dimensions}
    arithmetic: dict[type, Callable[[Any, Any], Size]] = {
        ast.Add: operator.add,
        ast.Sub: operator.sub,
        ast.Mult: operator.mul,
        ast.Pow: lambda base, exponent: sizes.product([base] * exponent),
    }

    def read(node: ast.expr) -> Size:
        match node:
            case ast.Constant(value=int(number)):
                return number
            case ast.Name(id=name):
                return known[name]
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -read(operand)
            case ast.BinOp(left=left, op=op, right=right):
                return arithmetic[type(op)](read(left), read(right))
            case ast.Call(func=ast.Name(id=name), args=[left, right]):
                first, second = read(left), read(right)
                if name in ("floordiv", "mod") and sizes.largest(second) < 0:
                    return sizes.OPERATIONS[name](-first, -second) * (-1 if name == "mod" else 1)
                return sizes.OPERATIONS[name](first, second)
        raise ValueError(f"{text!r} is not a size")

    try:
        # With a prefix, a dimension may be called `in` or `lambda`.
        return read(ast.parse(SYMBOL.sub(r"_\g<0>", text).replace("^", "**").strip(), mode="eval").body)
    except (SyntaxError, ZeroDivisionError):
        raise ValueError(f"{text!r} is not a size") from None


def nearest_stored(real: Any, scale: float, zero_point: int, dtype: np.dtype[Any]) -> np.ndarray:
    """The integers that stand for these real numbers. They saturate, and NaN counts as zero."""
    limits = np.iinfo(dtype)
    steps = np.nan_to_num(np.rint(np.asarray(real, np.float64) / scale)) + zero_point
    return np.asarray(np.clip(steps, limits.min, limits.max)).astype(dtype)


@dataclass(frozen=True)
class Leaf:
    """One array of the arguments or results, dense and in row-major order."""

    name: str
    """A C identifier made from the pytree path, unique among the inputs or among the outputs."""
    shape: Shape
    dtype: np.dtype[Any]
    scale: float | None = None
    """Set where int8 stands for real numbers: real = scale * (stored - zero_point)."""
    zero_point: int = 0
    label: str | None = field(default=None, compare=False)
    """Of an input: its argument and keys as the user wrote them, joined by `_`. Older build folders lack it."""
    initial_shape: tuple[int, ...] | None = field(default=None, compare=False)
    """Of an array of a library's state: that of its example. Build folders lack it."""

    def quantize(self, real: Any) -> np.ndarray:
        """What the model takes for these real numbers. Without a scale, that is the numbers themselves."""
        if self.scale is None:
            return np.asarray(real)
        return nearest_stored(real, self.scale, self.zero_point, self.dtype)

    def dequantize(self, stored: Any) -> np.ndarray:
        if self.scale is None:
            return np.asarray(stored)
        return np.asarray((np.asarray(stored, np.float32) - self.zero_point) * np.float32(self.scale))

    @property
    def type_name(self) -> str:
        return describe_type(self.shape, self.dtype)

    @property
    def is_dynamic(self) -> bool:
        return not all(isinstance(size, int) for size in self.shape)

    @property
    def largest_shape(self) -> tuple[int, ...]:
        return tuple(max(sizes.largest(size), 0) for size in self.shape)

    @property
    def alignment(self) -> int:
        """What C demands of its address."""
        return self.dtype.itemsize // (2 if self.dtype.kind == "c" else 1)

    @property
    def largest_bytes(self) -> int:
        return math.prod(self.largest_shape) * self.dtype.itemsize

    def shape_at(self, values: DimensionValues) -> tuple[int, ...]:
        return tuple(evaluate(size, values) for size in self.shape)

    def at(self, values: DimensionValues) -> "Leaf":
        return replace(self, shape=self.shape_at(values))


@dataclass(frozen=True)
class Equation:
    """The size of one axis of one input is `factor * dimension + rest`."""

    dimension: Variable
    position: int
    axis: int
    factor: int
    rest: Size


@dataclass(frozen=True)
class CutAxis:
    """An axis of an output whose length depends on the data. The leaf has its bound, and zeros fill the rest."""

    output: int
    axis: int
    length: int
    """The position of the int32 scalar output that tells the length. Those come after the function's own results."""


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Leaf, ...]
    """Every leaf of the arguments that are not static, in pytree order, used or not."""
    outputs: tuple[Leaf, ...]
    state: dict[int, int] = field(default_factory=dict)
    """For each donated input, the position of the output that overwrites it."""
    dimensions: tuple[Variable, ...] = ()
    """The symbols of the dynamic sizes, in alphabetical order. Where `low == high`, shapes hold the number."""
    constraints: tuple[Size, ...] = ()
    """Sizes that must not be negative, beyond what the ranges of the dimensions ensure."""
    read_state: frozenset[int] = frozenset()
    """The inputs that lie in the state because another entry donates them. This one only reads them."""
    parameters: dict[int, str] = field(default_factory=dict)
    """For each input that lies in the block of parameters, the name of its argument. Their shapes are fixed."""
    cut_axes: tuple[CutAxis, ...] = ()

    def is_state(self, position: int) -> bool:
        return position in self.state or position in self.read_state

    @property
    def result_count(self) -> int:
        """How many of the outputs are the function's own results, and not their lengths."""
        return min((cut.length for cut in self.cut_axes), default=len(self.outputs))

    def results(self, outputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The function's own results, each at its true length."""
        results = list(outputs[: self.result_count])
        for cut in self.cut_axes:
            results[cut.output] = results[cut.output][(slice(None),) * cut.axis + (slice(int(outputs[cut.length])),)]
        return results

    def padded(self, results: Sequence[np.ndarray], values: DimensionValues) -> list[np.ndarray]:
        """The inverse of `results`. A length on which two results disagree is -1."""
        outputs, lengths = list(results), dict[int, int]()
        for cut in self.cut_axes:
            array = outputs[cut.output]
            length = array.shape[cut.axis] if cut.axis < array.ndim else -1
            lengths[cut.length] = length if lengths.get(cut.length, length) == length else -1
            missing = max(self.outputs[cut.output].shape_at(values)[cut.axis] - length, 0)
            if length >= 0:
                outputs[cut.output] = np.pad(array, [(0, missing * (axis == cut.axis)) for axis in range(array.ndim)])
        return outputs + [np.asarray(lengths[position], np.int32) for position in sorted(lengths)]

    def accepts(self, values: DimensionValues) -> bool:
        return all(evaluate(size, values) >= 0 for size in self.constraints)

    def stored_inputs(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Real numbers as the binary takes them."""
        return [leaf.quantize(array) for leaf, array in zip(self.inputs, arrays, strict=True)]

    def real_outputs(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [leaf.dequantize(array) for leaf, array in zip(self.outputs, arrays, strict=True)]

    def stored_state(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The state as the binary takes it, and the other inputs as they are."""
        return [self.inputs[i].quantize(array) if i in self.state else array for i, array in enumerate(inputs)]

    def real_state(self, outputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The state as real numbers, and the other outputs as they are."""
        state = set(self.state.values())
        return [self.outputs[i].dequantize(array) if i in state else array for i, array in enumerate(outputs)]

    def dimensions_for(self, arrays: Sequence[np.ndarray]) -> dict[str, int]:
        """Those of a call with these inputs."""
        return self.solve({position: np.shape(array) for position, array in enumerate(arrays)})

    def variables_for(self, arrays: Sequence[np.ndarray]) -> dict[Variable, int]:
        values = self.dimensions_for(arrays)
        return {dimension: values[dimension.name] for dimension in self.dimensions}

    def equations(self) -> list[Equation]:
        """One for each dimension that varies. Each `rest` depends only on the dimensions before it.

        The state tells only those that the other inputs leave open.
        """
        found: list[Equation] = []
        axes = [(i, axis, size) for i, leaf in enumerate(self.inputs) for axis, size in enumerate(leaf.shape)]
        passed = [each for each in axes if not self.is_state(each[0])]
        for candidates in [passed] * len(self.dimensions) + [axes] * len(self.dimensions):
            for position, axis, size in candidates:
                unknown = list(sizes.variables_of(size) - {equation.dimension for equation in found})
                if len(unknown) == 1 and isinstance(factor := sizes.stride_of(size, unknown[0]), int) and factor:
                    found.append(Equation(unknown[0], position, axis, factor, size - unknown[0].as_size() * factor))
        return found

    def solve(
        self, shapes: Mapping[int, Sequence[int]], labels: Sequence[str] = (), *, keeps_state: bool = False
    ) -> dict[str, int]:
        """The dimensions that give the inputs these shapes, by position. Those left open take their bound.

        State that is kept between calls may have had other sizes before.
        """
        values = {dimension.name: dimension.high for dimension in self.dimensions}
        labels = labels or [f"input {leaf.name}" for leaf in self.inputs]

        def mismatch(position: int, detail: str = "", hint: str | None = None) -> InputError:
            return InputError(
                f"{labels[position]} has the shape {list(shapes[position])}, "
                f"but the model was compiled for {self.inputs[position].type_name}{detail}",
                hint=hint,
            )

        dynamic = [position for position in shapes if self.inputs[position].is_dynamic]
        for position in dynamic:
            if len(shapes[position]) != len(self.inputs[position].shape):
                raise mismatch(position)
        given = tuple(leaf if i in shapes else replace(leaf, shape=()) for i, leaf in enumerate(self.inputs))
        for equation in replace(self, inputs=given).equations():
            dimension, position = equation.dimension, equation.position
            multiple = shapes[position][equation.axis] - evaluate(equation.rest, values)
            values[dimension.name], remainder = divmod(multiple, equation.factor)
            if remainder:
                raise mismatch(position, f", which no whole {dimension} fits")
            if not dimension.low <= values[dimension.name] <= dimension.high:
                hint = f"raise the bound of {dimension}" if values[dimension.name] > dimension.high else None
                raise mismatch(position, f" with {dimension.low} <= {dimension} <= {dimension.high}", hint)
        for position in dynamic:
            leaf = self.inputs[position]
            if leaf.shape_at(values) != tuple(shapes[position]) and not (keeps_state and self.is_state(position)):
                used = sorted({variable.name for size in leaf.shape for variable in sizes.variables_of(size)})
                raise mismatch(position, f", and here {', '.join(f'{name} = {values[name]}' for name in used)}")
        if len(shapes) == len(self.inputs) and not self.accepts(values):
            broken = next(size for size in self.constraints if evaluate(size, values) < 0)
            found = ", ".join(f"{name} = {value}" for name, value in values.items())
            raise InputError(f"the inputs have {found}, but the model was compiled for {broken} >= 0")
        return values
