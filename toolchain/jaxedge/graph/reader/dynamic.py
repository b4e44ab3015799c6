"""Ops whose shapes are computed from symbolic sizes."""

from collections.abc import Sequence

from jaxedge.base.sizes import Shape, total, variables_of
from jaxedge.graph.nodes import Value, Window
from jaxedge.graph.reader.core import Reader, Source, rule
from jaxedge.graph.reader.elementwise import in_total_order
from jaxedge.graph.reader.indexing import gather, sorted_start
from jaxedge.graph.size_values import require_known
from jaxedge.ir.dtypes import INT32, is_float
from jaxedge.ir.expression import runtime_values

BROKEN_CONSTRAINT = "the sizes break a constraint of their symbolic shapes"


@rule("get_dimension_size")
def _dimension(graph: Reader, source: Source) -> Value:
    return graph.ramp((), source.operands[0].shape[source.integer("dimension")], (), source.dtype)


@rule("@shape_assertion")
def _assertion(graph: Reader, source: Source) -> Sequence[Value]:
    holds = source.operands[0]
    if graph.sizes.of(holds) == (1,):
        return []
    return graph.add("check", [graph.apply("not", holds)], [], message=BROKEN_CONSTRAINT)


@rule("@jaxedge_length")
def _length(graph: Reader, source: Source) -> Sequence[Value]:
    graph.has_lengths = True
    (symbol, size), (count, *selection) = graph.sizes.known(source.operands[0]), source.operands[1:]
    shapes = [(size, 1)] if selection else []
    for length in variables_of(symbol):
        return graph.add("length", [count, *selection], [(shape, INT32) for shape in shapes], length=length)
    return [graph.full(shape, 0, INT32) for shape in shapes]  # Its bound is zero.


def _result_shape(graph: Reader, source: Source) -> Shape:
    return graph.sizes.known(source.operands[-1])


@rule("dynamic_iota")
def _iota(graph: Reader, source: Source) -> Value:
    return graph.iota(_result_shape(graph, source), source.integer("iota_dimension"), source.dtype)


@rule("dynamic_broadcast_in_dim")
def _broadcast(graph: Reader, source: Source) -> Value:
    return graph.broadcast(source.operands[0], _result_shape(graph, source), source.integers("broadcast_dimensions"))


@rule("dynamic_reshape")
def _reshape(graph: Reader, source: Source) -> Value:
    return graph.reshape(source.operands[0], _result_shape(graph, source))


@rule("real_dynamic_slice")
def _slice(graph: Reader, source: Source) -> Value:
    value, first, limit, strides = source.operands
    starts, steps = graph.sizes.of(first), graph.fixed(strides)
    spans = require_known(tuple(stop - start for start, stop in zip(starts, graph.sizes.of(limit), strict=True)))
    if any(map(runtime_values, starts)):
        corner = [graph.take(first, axis) for axis in range(value.rank)]
        value, starts = graph.one("dynamic_slice", [value, *corner], spans, value.dtype), (0,) * value.rank
    return graph.slice(
        value, starts, tuple((span + step - 1) // step for span, step in zip(spans, steps, strict=True)), steps
    )


@rule("dynamic_pad")
def _pad(graph: Reader, source: Source) -> Value:
    value, filler, low, high, interior = source.operands
    steps = [gap + 1 for gap in graph.fixed(interior)]
    before, after = graph.sizes.known(low), graph.sizes.known(high)
    padded = graph.pad(value, filler, before, after, steps)
    if graph.has_lengths and set(steps) == {1}:
        # No size is negative, even where that cannot be proved. Only so does a length cancel.
        padded.shape = tuple(map(total, zip(before, value.shape, after, strict=True)))
    return padded


@rule("dynamic_gather")
def _gather(graph: Reader, source: Source) -> Value:
    return gather(graph, source, graph.sizes.known(source.operands[2]))


@rule("@stablehlo.dynamic_reduce_window")
def _reduce_window(graph: Reader, source: Source) -> Sequence[Value]:
    *arrays, sizes, strides, input_dilations, dilations, padding = source.operands
    edges, count = graph.sizes.known(padding), len(arrays) // 2
    steps = [graph.fixed(value) for value in (strides, input_dilations, dilations)]
    windows = list(map(Window, graph.sizes.known(sizes), steps[0], edges[::2], edges[1::2], steps[1], steps[2]))
    combiner = graph.region(graph.functions[source.attribute("called_computations")[0].value])
    return graph.reduce_window(arrays[:count], arrays[count:], windows, combiner)


@rule("@stablehlo.dynamic_top_k")
def _top_k(graph: Reader, source: Source) -> Sequence[Value]:
    value, count = source.operands

    def compare(a: Value, b: Value, *_: Value) -> list[Value]:
        return [graph.apply("lt", *(in_total_order(graph, x) if is_float(x.dtype) else x for x in (b, a)))]

    comparator = graph.block([((), value.dtype)] * 2 + [((), INT32)] * 2, compare)
    axis, shape = value.rank - 1, (*value.shape[:-1], *graph.sizes.known(count))
    return sorted_start(graph, [value, graph.iota(value.shape, axis)], axis, comparator, shape)
