"""Ops on complex numbers. `complex_splitting.py` turns their nodes into real ones."""

from collections.abc import Sequence

from jaxlib.mlir.dialects import stablehlo

from jaxedge.base.errors import UnsupportedError
from jaxedge.base.sizes import largest
from jaxedge.graph.nodes import Value
from jaxedge.graph.reader import elementwise  # noqa: F401 (its rules are extended below)
from jaxedge.graph.reader.core import RULES, Reader, Rule, Source, rule
from jaxedge.graph.reader.types import parse_numbers


def _extend(name: str, on_complex_numbers: Rule) -> None:
    on_real_numbers = RULES[name]

    def choose(graph: Reader, source: Source) -> Value | Sequence[Value]:
        is_complex = any(dtype.kind == "c" for dtype in (source.dtype, *(value.dtype for value in source.operands)))
        return (on_complex_numbers if is_complex else on_real_numbers)(graph, source)

    RULES[name] = choose


@rule("complex")
def _node(graph: Reader, source: Source) -> Value:
    op = source.operation.name.removeprefix("stablehlo.")
    return graph.one(op, source.operands, source.operands[0].shape, source.dtype)


@rule("real")
def _real(graph: Reader, source: Source) -> Value:
    return source.operands[0]


@rule("imag")
def _imag(graph: Reader, source: Source) -> Value:
    return graph.full(source.operands[0].shape, 0, source.dtype)


@rule("fft")
def _fft(graph: Reader, source: Source) -> Value:
    (value,), rank = source.operands, len(source.integers("fft_length"))
    kind = stablehlo.FftTypeAttr(source.attribute("fft_type")).value
    return graph.one(
        "fft",
        [value],
        (*value.shape[:-rank], *source.operation.results[0].type.shape[-rank:]),
        source.dtype,
        kind=kind,
        rank=rank,
    )


@rule("@jaxedge_fft")
def _dynamic_fft(graph: Reader, source: Source) -> Value:
    """StableHLO's own op takes only fixed lengths."""
    value, last = source.operands
    kind, rank = source.attribute("kind").value, source.integer("rank")
    shape = (*value.shape[:-1], *graph.sizes.known(last)) if "R" in kind else value.shape
    return graph.one("fft", [value], shape, source.dtype, kind=kind, rank=rank)


def _constant(graph: Reader, source: Source) -> Value:
    """The bindings cannot hand over the attribute, so it is taken from the op's text."""
    text = str(source.operation.get_asm(use_local_scope=True, assume_verified=True))
    numbers = parse_numbers(text[text.index("dense<") :], source.dtype)
    if numbers.size == 1:
        return graph.full(source.shape, numbers[0], source.dtype)
    return graph.constant(numbers.reshape([largest(extent) for extent in source.shape]))


def _bitcast(graph: Reader, source: Source) -> Value:
    if source.operands[0].dtype != source.dtype:
        raise UnsupportedError(
            "the bits of a complex number cannot be read as another type",
            hint="cast the real and the imaginary part separately",
        )
    return source.operands[0]


for _name in ("abs", "sign", "real", "imag"):
    _extend(_name, _node)
_extend("constant", _constant)
_extend("bitcast_convert", _bitcast)
