"""Split every complex value into two real ones, so that no later pass meets complex numbers."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxedge.base.errors import UnsupportedError
from jaxedge.graph.builder import GraphBuilder, Type, type_of
from jaxedge.graph.complex_functions import FUNCTIONS, WITH_REAL, over_real
from jaxedge.graph.folding import fold, known_array
from jaxedge.graph.formulas import Complex, Term
from jaxedge.graph.fourier import check_transforms, expand_fft
from jaxedge.graph.nodes import MOVES, VIEWS, Block, Node, Value, combining_op, uniform_value
from jaxedge.graph.verifier import graph_pass
from jaxedge.ir.dtypes import HALVES, DType

Parts = tuple[Value, ...]
"""A real value alone, or the real and the imaginary part of a complex one."""


def is_complex(value: Value) -> bool:
    return value.dtype.kind == "c"


def part_dtype(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


@graph_pass
def split_complex(block: Block, assume_finite: bool = False, scalar: bool = False) -> Block:
    """Complex parameters and results become real arrays with a last axis of 2, which have the same bytes.

    `scalar` shapes Fourier transforms for a core without vectors.
    """
    values = [*block.parameters, *(result for node in block.walk() for result in node.results)]
    if not any(map(is_complex, values)):
        return block
    check_transforms(block)
    graph = _Split(assume_finite, scalar)

    def body(*arrays: Value) -> list[Value]:
        return list(map(graph.joined, graph.inline(block, list(map(graph.separated, arrays, block.parameters)))))

    return graph.block(list(map(_joined_type, block.parameters)), body)


def _joined_type(value: Value) -> Type:
    return ((*value.shape, 2), part_dtype(value.dtype)) if is_complex(value) else type_of(value)


def _part_types(values: Iterable[Value]) -> list[Type]:
    return [(value.shape, part_dtype(value.dtype)) for value in values for _ in range(1 + is_complex(value))]


def _flat(groups: Iterable[Parts]) -> list[Value]:
    return [part for parts in groups for part in parts]


def _grouped(parts: Iterable[Value], values: Iterable[Value]) -> list[Parts]:
    remaining = iter(parts)
    return [tuple(next(remaining) for _ in range(1 + is_complex(value))) for value in values]


def _is_zero(part: Value) -> bool:
    """Minus zero does not count."""
    return (number := uniform_value(part)) is not None and bool(number == 0) and not np.signbit(number)


def _is_known_finite(part: Value) -> bool:
    return (array := known_array(part)) is not None and bool(np.isfinite(array).all())


class _Split(GraphBuilder):
    def __init__(self, assume_finite: bool, scalar: bool) -> None:
        super().__init__()
        self.assume_finite, self.scalar = assume_finite, scalar
        self.parts: dict[Value, Parts] = {}
        self.spectra: set[Value] = set()
        """What comes of a Fourier transform. Its zeros' signs, and which parts are not finite, vary with the method."""

    def add(
        self,
        op: str,
        operands: Sequence[Value],
        types: Sequence[Type],
        regions: Sequence[Block] = (),
        **attributes: Any,
    ) -> tuple[Value, ...]:
        """Single numbers are folded, which shows that a factor such as 1 / sqrt(n) is real."""
        results = super().add(op, operands, types, regions, **attributes)
        is_number = all(each.size == 1 and each.dtype not in HALVES for each in results)
        arrays = fold(self.nodes[-1]) if is_number else None
        return results if arrays is None else tuple(map(self.constant, arrays))

    def inline(self, block: Block, arguments: Sequence[Parts]) -> list[Parts]:
        self.parts.update(zip(block.parameters, arguments, strict=True))
        for node in block.nodes:
            self.where = node.where
            results = self._visit(node, [self.parts[operand] for operand in node.operands])
            if node.op == "fft" or self._keeps_spectrum(node):
                self.spectra.update(filter(is_complex, node.results))
            self.parts.update(zip(node.results, _grouped(results, node.results), strict=True))
        return [self.parts[result] for result in block.results]

    def joined(self, parts: Parts) -> Value:
        return self.stack(parts) if len(parts) == 2 else parts[0]

    def separated(self, array: Value, like: Value) -> Parts:
        return (self.take(array, 0), self.take(array, 1)) if is_complex(like) else (array,)

    def _region(self, region: Block) -> Block:
        return self.block(
            _part_types(region.parameters),
            lambda *parts: _flat(self.inline(region, _grouped(parts, region.parameters))),
        )

    def _comparator(self, region: Block) -> Block:
        """Its parameters come in pairs, one pair for each array."""
        split = self._region(region)
        groups = _grouped(split.parameters, region.parameters)
        split.parameters = tuple(_flat(zip(_flat(groups[::2]), _flat(groups[1::2]), strict=True)))
        return split

    def _visit(self, node: Node, operands: Sequence[Parts]) -> Sequence[Value]:
        has_complex = any(map(is_complex, (*node.operands, *node.results)))
        if has_complex and len(node.regions) == 1 and combining_op(node.regions[0]) == "add":
            return self._part_by_part(node, operands)
        if node.regions or not has_complex:
            regions = [(self._comparator if node.op == "argsort" else self._region)(region) for region in node.regions]
            return self.add(node.op, _flat(operands), _part_types(node.results), regions, **node.attributes)
        if node.op == "call":
            arrays = self.add(
                "call", list(map(self.joined, operands)), list(map(_joined_type, node.results)), **node.attributes
            )
            return _flat(map(self.separated, arrays, node.results))
        if node.op in MOVES:
            return self._part_by_part(node, operands)
        if node.op in FUNCTIONS:
            result = self._with_real(node, operands) or FUNCTIONS[node.op](*map(self._formula, operands))
            return [result.value] if isinstance(result, Term) else [result.real.value, result.imag.value]
        return self._other(node, operands)

    def _with_real(self, node: Node, operands: Sequence[Parts]) -> Complex | None:
        """JAX makes a real operand complex. Arithmetic on its imaginary part is left out where that cannot show."""
        for side in (1, 0):
            if (node.op, side) in WITH_REAL and uniform_value(operands[side][1]) == 0:
                z, x = Complex(*(Term(self, part) for part in operands[1 - side])), Term(self, operands[side][0])
                if self._is_loose(node.operands[1 - side]):
                    return WITH_REAL[node.op, side](z, x)
                if node.op == "div" and _is_zero(operands[side][1]):
                    return over_real(z, x)
        return None

    def _keeps_spectrum(self, node: Node) -> bool:
        """Only a transform can bring an infinity into its result."""
        if node.op not in (*VIEWS, "add", "sub", "neg", "mul", "div") or self.spectra.isdisjoint(node.operands):
            return False
        return all(each in self.spectra or all(map(_is_known_finite, self.parts[each])) for each in node.operands)

    def _is_loose(self, value: Value) -> bool:
        return self.assume_finite or value in self.spectra

    def _formula(self, parts: Parts) -> Complex | Term:
        terms = [Term(self, part) for part in parts]
        return Complex(*terms) if len(terms) == 2 else terms[0]

    def _part_by_part(self, node: Node, operands: Sequence[Parts]) -> list[Value]:
        shape, dtype = node.result.shape, part_dtype(node.result.dtype)
        return _flat(
            self.add(
                node.op,
                [parts[side] for parts in operands],
                [(shape, dtype)],
                [self.combiner("add", dtype) for _ in node.regions],
                **node.attributes,
            )
            for side in (0, -1)
        )

    def _other(self, node: Node, operands: Sequence[Parts]) -> Sequence[Value]:
        shape, dtype = node.result.shape, part_dtype(node.result.dtype)
        if node.op == "constant":
            real, imag = (np.array(part, order="C") for part in (node["data"].real, node["data"].imag))
            is_real = not (imag.any() or np.signbit(imag).any())
            return [self.constant(real), self.full(shape, 0, dtype) if is_real else self.constant(imag)]
        if node.op == "fft":
            return expand_fft(self, node, operands[0], self.scalar)
        if node.op == "iota":
            return [self.ramp(shape, node["start"], node["steps"], dtype), self.full(shape, 0, dtype)]
        if node.op == "convert":
            parts = [*(self.convert(part, dtype) for part in operands[0]), self.full(shape, 0, dtype)]
            return parts[: 1 + is_complex(node.result)]
        if node.op in ("dot", "convolution"):
            (a, b), (c, d) = operands
            for side, pairs in enumerate((((a, c), (a, d)), ((a, c), (b, c)))):
                is_safe = self._is_loose(node.operands[1 - side]) or all(map(_is_known_finite, operands[1 - side]))
                if _is_zero(operands[side][1]) and is_safe:
                    return [self.one(node.op, pair, shape, dtype, **node.attributes) for pair in pairs]
            ac, bd, ad, bc = (
                self.one(node.op, pair, shape, dtype, **node.attributes) for pair in ((a, c), (b, d), (a, d), (b, c))
            )
            return [self.apply("sub", ac, bd), self.apply("add", ad, bc)]
        raise UnsupportedError(
            f"the operation {node.op} is not defined for complex numbers",
            where=node.where,
            hint="apply it to the real and the imaginary part",
        )
