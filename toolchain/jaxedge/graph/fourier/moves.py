"""Moves the elements of a complex array, by doing the same to both of its parts."""

from collections.abc import Callable, Sequence

from jaxedge.base.sizes import Shape, Size
from jaxedge.graph.builder import GraphBuilder
from jaxedge.graph.formulas import Complex, Term
from jaxedge.graph.nodes import Value


def each_part(z: Complex, move: Callable[[GraphBuilder, Value], Value]) -> Complex:
    return Complex(*(Term(part.graph, move(part.graph, part.value)) for part in (z.real, z.imag)))


def shape_of(z: Complex) -> Shape:
    return z.real.value.shape


def reshaped(z: Complex, shape: Shape) -> Complex:
    return each_part(z, lambda graph, part: graph.reshape(part, shape))


def transposed(z: Complex, order: Sequence[int]) -> Complex:
    return each_part(z, lambda graph, part: graph.transpose(part, order))


def sliced(z: Complex, start: Size, count: Size, step: int = 1, axis: int = 1) -> Complex:
    starts: list[Size] = [0] * len(shape_of(z))
    shape, steps = [*shape_of(z)], [1] * len(starts)
    starts[axis], shape[axis], steps[axis] = start, count, step
    return each_part(z, lambda graph, part: graph.slice(part, starts, tuple(shape), steps))


def joined(pieces: Sequence[Complex], axis: int = 1) -> Complex:
    graph = pieces[0].real.graph
    sides = [piece.real.value for piece in pieces], [piece.imag.value for piece in pieces]
    return Complex(*(Term(graph, graph.concatenate(side, axis)) for side in sides))


def padded(z: Complex, low: Size, high: Size) -> Complex:
    return each_part(z, lambda graph, x: graph.pad(x, graph.constant(0, x.dtype), (0, low, 0), (0, high, 0), (1, 1, 1)))


def swapped(z: Complex) -> Complex:
    """Swapping the parts before and after a transform turns its direction."""
    return Complex(z.imag, z.real)
