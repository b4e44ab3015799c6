"""Ops that work on each element alone."""

import math
from functools import partial

import ml_dtypes
import numpy as np
from jaxlib.mlir.dialects import stablehlo

from jaxedge.base.errors import UnsupportedError
from jaxedge.frontend import HELD_ARRAY
from jaxedge.graph.builder import GraphBuilder
from jaxedge.graph.folding import FREE_ELEMENTS
from jaxedge.graph.nodes import Value
from jaxedge.graph.reader.core import Reader, Rule, Source, rule
from jaxedge.graph.reader.nibbles import packed_constant
from jaxedge.graph.reader.types import array_of, dtype_of, has_four_bits
from jaxedge.ir.dtypes import BOOL, FLOAT32, FLOAT64, HALVES, is_float, signed_like, unsigned_like

_SAME_NAME = ("abs", "and", "atan2", "cbrt", "ceil", "floor", "log", "not", "or", "rsqrt", "select", "shift_left")
_RENAMED = {
    **{name: name for name in (*_SAME_NAME, "add", "count_leading_zeros", "sqrt", "tan", "tanh", "xor")},
    "@mhlo.erf": "erf",
    "@mhlo.tan": "tan",
    "cosine": "cos",
    "divide": "div",
    "exponential": "exp",
    "exponential_minus_one": "expm1",
    "log_plus_one": "log1p",
    "maximum": "max",
    "minimum": "min",
    "multiply": "mul",
    "negate": "neg",
    "popcnt": "count_ones",
    "remainder": "rem",
    "round_nearest_afz": "round",
    "round_nearest_even": "round_even",
    "shift_right_arithmetic": "shift_right_signed",
    "shift_right_logical": "shift_right",
    "sine": "sin",
    "subtract": "sub",
}
_ON_BOOLEANS = {"add": "or", "max": "or", "mul": "and", "min": "and"}


def _plain(op: str) -> Rule:
    return lambda graph, source: graph.apply(_ON_BOOLEANS.get(op, op) if source.dtype == BOOL else op, *source.operands)


for _name, _op in _RENAMED.items():
    rule(_name)(_plain(_op))


@rule("constant")
def _constant(graph: Reader, source: Source) -> Value:
    attribute = source.attribute("value")
    if attribute.is_splat and source.dtype.kind in "iuf" and source.shape:
        return graph.full(source.shape, attribute.get_splat_value().value, source.dtype)
    array = array_of(attribute)
    if has_four_bits(attribute.type) and array.size > FREE_ELEMENTS:
        return packed_constant(graph, array)
    return graph.full(source.shape, array.flat[0], source.dtype) if attribute.is_splat else graph.constant(array)


@rule(f"@{HELD_ARRAY}")
def _held_array(graph: Reader, source: Source) -> Value:
    return graph.constant(graph.held_arrays[int(source.attribute("backend_config").value)], source.dtype)


@rule("convert")
def _convert(graph: Reader, source: Source) -> Value:
    return graph.convert(source.operands[0], source.dtype)


@rule("bitcast_convert")
def _bitcast(graph: Reader, source: Source) -> Value:
    """Between widths, the narrow type has an extra last axis, with the lowest bits first."""
    (value,), dtype = source.operands, source.dtype
    tensors = (*source.operation.operands, *source.operation.results)
    old, new = (4 if has_four_bits(each.type) else 8 * dtype_of(each.type).itemsize for each in tensors)
    if old == new:
        return graph.bitcast(value, dtype)
    bits, wide = graph.bitcast(value, unsigned_like(value.dtype)), np.dtype(f"uint{max(old, new)}")
    if old > new:
        pieces = [graph.apply("shift_right", bits, start) for start in range(0, old, new)]
        return graph.bitcast(graph.convert(graph.stack(pieces), unsigned_like(dtype)), dtype)
    bits = graph.apply("and", bits, 15) if old == 4 else bits
    whole = graph.convert(graph.take(bits, 0), wide)
    for position in range(1, new // old):
        piece = graph.convert(graph.take(bits, position), wide)
        whole = graph.apply("or", whole, graph.apply("shift_left", piece, old * position))
    return graph.bitcast(whole, dtype)


def in_total_order(graph: GraphBuilder, value: Value) -> Value:
    """Integers that order as -NaN < -inf < ... < -0 < +0 < ... < inf < NaN."""
    bits = graph.bitcast(value, signed_like(value.dtype))
    sign = graph.apply("shift_right_signed", bits, 8 * value.dtype.itemsize - 1)
    return graph.apply("xor", bits, graph.apply("shift_right", sign, 1))


@rule("compare")
def _compare(graph: Reader, source: Source) -> Value:
    a, b = source.operands
    kind = source.attribute("compare_type")
    if kind is not None and stablehlo.ComparisonTypeAttr(kind).value == "TOTALORDER" and is_float(a.dtype):
        a, b = in_total_order(graph, a), in_total_order(graph, b)
    direction = stablehlo.ComparisonDirectionAttr(source.attribute("comparison_direction")).value.lower()
    return graph.apply(direction.replace("g", "l"), b, a) if "g" in direction else graph.apply(direction, a, b)


@rule("clamp")
def _clamp(graph: Reader, source: Source) -> Value:
    low, value, high = source.operands
    larger, smaller = ("or", "and") if value.dtype == BOOL else ("max", "min")
    return graph.apply(smaller, graph.apply(larger, value, low), high)


@rule("is_finite")
def _is_finite(graph: Reader, source: Source) -> Value:
    return graph.apply("lt", graph.apply("abs", source.operands[0]), np.inf)


@rule("sign")
def _sign(graph: Reader, source: Source) -> Value:
    (value,) = source.operands
    result = graph.apply("select", graph.apply("lt", 0, value), 1, value)
    return result if value.dtype.kind == "u" else graph.apply("select", graph.apply("lt", value, 0), -1, result)


@rule("logistic")
def _logistic(graph: Reader, source: Source) -> Value:
    value = graph.convert(source.operands[0], FLOAT32 if source.dtype in HALVES else source.dtype)
    result = graph.apply("div", 1, graph.apply("add", graph.apply("exp", graph.apply("neg", value)), 1))
    return graph.convert(result, source.dtype)


@rule("log2")
def _log2(graph: Reader, source: Source) -> Value:
    """A power of two gives a whole number."""
    value = graph.convert(source.operands[0], FLOAT32 if source.dtype in HALVES else source.dtype)
    estimate = graph.apply("mul", graph.apply("log", value), 1 / math.log(2))
    if value.dtype.kind == "c":
        return estimate
    fraction = graph.apply(
        "and", graph.bitcast(value, unsigned_like(value.dtype)), (1 << np.finfo(value.dtype).nmant) - 1
    )
    exact = graph.apply("select", graph.apply("eq", fraction, 0), graph.apply("round_even", estimate), estimate)
    return graph.convert(exact, source.dtype)


@rule("exp2")
def _exp2(graph: Reader, source: Source) -> Value:
    return graph.apply("pow", 2, source.operands[0])


@rule("fma")
def _fma(graph: Reader, source: Source) -> Value:
    """The product is exact in float64. A sum that is rounded to an odd last bit there can be rounded again."""
    if source.dtype != FLOAT32:
        raise UnsupportedError(f"an exact fma of {source.dtype} cannot be compiled", hint="use jax.lax.fmuladd")
    add, subtract = partial(graph.apply, "add"), partial(graph.apply, "sub")
    a, b, addend = (graph.convert(each, FLOAT64) for each in source.operands)
    product = graph.apply("mul", a, b)
    total = add(product, addend)
    taken = subtract(total, product)
    lost = add(subtract(product, subtract(total, taken)), subtract(addend, taken))
    bits = graph.bitcast(total, signed_like(FLOAT64))
    is_too_large = graph.apply("lt", graph.apply("xor", bits, graph.bitcast(lost, bits.dtype)), 0)
    odd = graph.apply("or", subtract(bits, graph.convert(is_too_large, bits.dtype)), 1)
    # What is lost is NaN where the sum is not finite.
    is_inexact = graph.apply("lt", 0, graph.apply("abs", lost))
    return graph.convert(graph.apply("select", is_inexact, graph.bitcast(odd, FLOAT64), total), FLOAT32)


@rule("reduce_precision")
def _reduce_precision(graph: Reader, source: Source) -> Value:
    """Round to the nearest, ties to even. What the shorter exponent cannot hold becomes infinite or zero."""
    (value,), layout = source.operands, ml_dtypes.finfo(source.dtype)
    bits = graph.bitcast(value, unsigned_like(value.dtype))
    sign, every_bit = 1 << (layout.bits - 1), (1 << layout.bits) - 1
    infinity = ((1 << layout.nexp) - 1) << layout.nmant
    if (dropped := layout.nmant - source.integer("mantissa_bits")) > 0:
        odd = graph.apply("and", graph.apply("shift_right", bits, dropped), 1)
        rounded = graph.apply("add", graph.apply("add", bits, (1 << (dropped - 1)) - 1), odd)
        bits = graph.apply("and", rounded, every_bit >> dropped << dropped)
    if source.integer("exponent_bits") < layout.nexp:
        bias, reach = layout.maxexp - 1, (1 << (source.integer("exponent_bits") - 1)) - 1
        exponent, zero = graph.apply("and", bits, infinity), graph.apply("and", bits, sign)
        overflows = graph.apply("lt", (bias + reach) << layout.nmant, exponent)
        bits = graph.apply("select", overflows, graph.apply("or", zero, infinity), bits)
        bits = graph.apply("select", graph.apply("le", exponent, (bias - reach) << layout.nmant), zero, bits)
    return graph.apply("select", graph.apply("ne", value, value), value, graph.bitcast(bits, value.dtype))


@rule("power")
def _power(graph: Reader, source: Source) -> Value:
    base, exponent = source.operands
    if base.dtype.kind not in "iu":
        return graph.apply("pow", base, exponent)
    result, square = graph.full(base.shape, 1, base.dtype), base
    for bit in range(8 * base.dtype.itemsize):
        is_set = graph.apply("ne", graph.apply("and", graph.apply("shift_right", exponent, bit), 1), 0)
        result = graph.apply("select", is_set, graph.apply("mul", result, square), result)
        square = graph.apply("mul", square, square)
    # Only 1 and -1 have a negative power that is not cut off to zero.
    vanishes = graph.apply("and", graph.apply("lt", exponent, 0), graph.apply("ne", graph.apply("abs", base), 1))
    return graph.apply("select", vanishes, 0, result)
