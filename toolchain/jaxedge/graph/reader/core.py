"""Walk the module, handing each op to its rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from jaxedge.base.errors import JaxEdgeError, UnsupportedError
from jaxedge.base.limits import MAX_ELEMENTS, MAX_NESTING
from jaxedge.base.sizes import Shape, largest
from jaxedge.frontend import LayerNames
from jaxedge.graph.builder import GraphBuilder, Type
from jaxedge.graph.nodes import Block, Value
from jaxedge.graph.reader.nibbles import with_four_bits
from jaxedge.graph.reader.types import array_of, dtype_of, has_four_bits
from jaxedge.graph.size_values import SizeValues
from jaxedge.graph.verifier import graph_pass
from jaxedge.ir.dtypes import DType


class Source:
    """One StableHLO op, as its rule sees it."""

    def __init__(self, operation: ir.Operation, operands: Sequence[Value]) -> None:
        self.operation, self.operands = operation, operands

    @property
    def dtype(self) -> DType:
        return dtype_of(self.operation.results[0].type)

    @property
    def shape(self) -> Shape:
        result = self.operation.results[0].type
        if not result.has_static_shape:
            raise UnsupportedError(
                f"the operation {self.operation.name} cannot be compiled with a symbolic size",
                hint="give it a fixed size",
            )
        return tuple(result.shape)

    def attribute(self, name: str) -> Any:
        attributes = self.operation.attributes
        return attributes[name] if name in attributes else None  # noqa: SIM401 (older bindings have no `get`)

    def integer(self, name: str, default: int = 0) -> int:
        attribute = self.attribute(name)
        return default if attribute is None else int(attribute.value)

    def integers(self, name: str, default: Sequence[int] = ()) -> tuple[int, ...]:
        attribute = self.attribute(name)
        if isinstance(attribute, ir.DenseElementsAttr):
            return tuple(array_of(attribute).reshape(-1).tolist())
        return tuple(default if attribute is None else map(int, attribute))


Rule = Callable[["Reader", Source], Value | Sequence[Value]]
RULES: dict[str, Rule] = {}
"""By op name, or by `@target` for a custom call."""


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


class Reader(GraphBuilder):
    def __init__(self, functions: dict[str, ir.Region], names: LayerNames, held_arrays: Sequence[np.ndarray]) -> None:
        super().__init__()
        self.held_arrays = held_arrays
        self.functions, self.names, self.sizes, self.depth = functions, names, SizeValues(), 0
        self.values: dict[ir.Value, Value] = {}
        self.has_lengths = False
        """Whether a size that depends on the data has been read."""

    def fixed(self, value: Value) -> list[int]:
        """Strides or dilations that are given as an array."""
        sizes = self.sizes.of(value)
        if not all(isinstance(size, int) for size in sizes):
            raise UnsupportedError("a stride or dilation cannot be a symbolic size", hint="give it a fixed value")
        return [largest(size) for size in sizes]

    def region(self, region: ir.Region, types: Sequence[Type] | None = None) -> Block:
        """Without `types`, the parameters are scalars."""
        if types is None:
            types = [((), dtype_of(argument.type)) for argument in region.blocks[0].arguments]
        if self.depth > MAX_NESTING:
            hint = "flatten the conditions, for example with jax.lax.switch or jnp.select"
            raise UnsupportedError(f"loops and branches are nested more than {MAX_NESTING} deep", hint=hint)
        self.depth += 1
        block = self.block(types, lambda *parameters: self.inline(region, parameters))
        self.depth -= 1
        return block

    def inline(self, region: ir.Region, arguments: Sequence[Value]) -> list[Value]:
        self.values.update(zip(region.blocks[0].arguments, arguments, strict=True))
        *operations, terminator = region.blocks[0].operations
        for operation in operations:
            self._read(operation.operation)
        return [self.values[operand] for operand in terminator.operands]

    def _read(self, operation: ir.Operation) -> None:
        where = self.where = self.names.place(operation)
        source = Source(operation, [self.values[operand] for operand in operation.operands])
        name = operation.name.removeprefix("stablehlo.")
        if name == "custom_call":
            name = "@" + source.attribute("call_target_name").value
        try:
            if name not in RULES:
                raise UnsupportedError(
                    f"the operation {name.removeprefix('@')} cannot be compiled",
                    hint="write this step with other JAX functions",
                )
            results = self._results(name, source)
            if self.has_lengths:
                results = list(map(self._with_fixed_sizes, results, operation.results))
            for value in (*source.operands, *results):
                _check_size(value)
        except JaxEdgeError as error:
            error.where = error.where or where
            raise
        self.values.update(zip(operation.results, results, strict=True))

    def _with_fixed_sizes(self, value: Value, result: ir.Value) -> Value:
        """JAX may have seen a length cancel where we do not, as in padding a selection to its bound."""
        if value.is_static:
            return value
        sizes = zip(value.shape, result.type.shape, strict=True)
        return self.reshape(value, tuple(ours if theirs < 0 else theirs for ours, theirs in sizes))

    def _results(self, name: str, source: Source) -> Sequence[Value]:
        def by_rule(operands: Sequence[Value]) -> Sequence[Value]:
            results = RULES[name](self, Source(source.operation, operands))
            return [results] if isinstance(results, Value) else results

        if any(are_nibbles := [has_four_bits(result.type) for result in source.operation.results]):
            return with_four_bits(self, name, source.operands, are_nibbles, by_rule)
        return by_rule(source.operands)


def _check_size(value: Value) -> None:
    if value.capacity > MAX_ELEMENTS:
        raise UnsupportedError(
            f"an array of {value.capacity:,} elements is too large: the limit is {MAX_ELEMENTS:,}",
            hint="work on it in pieces, with jax.lax.scan or jax.lax.map",
        )


@graph_pass
def read_module(module: ir.Module, types: Sequence[Type], held_arrays: Sequence[np.ndarray] = ()) -> Block:
    """The graph of `@main`, whose arguments have these types."""
    with module.context:
        functions = {function.attributes["sym_name"].value: function.regions[0] for function in module.body.operations}
        return Reader(functions, LayerNames(module), held_arrays).region(module.body.operations[0].regions[0], types)
