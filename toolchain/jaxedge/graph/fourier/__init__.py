"""Fourier transforms of any length, as real graph ops.

Every transform here works along the middle axis of an array of shape (outer, length, inner).
`scalar` asks for the form that suits a core without vectors.
"""

from collections.abc import Sequence
from types import ModuleType

from jaxedge.base.errors import UnsupportedError
from jaxedge.base.limits import MAX_FFT_POINTS, MAX_MEMORY_BYTES
from jaxedge.base.sizes import Shape, Size, largest, product
from jaxedge.graph.builder import GraphBuilder
from jaxedge.graph.formulas import Complex, Term
from jaxedge.graph.fourier import dynamic, fixed
from jaxedge.graph.fourier.moves import reshaped, shape_of
from jaxedge.graph.nodes import Block, Node, Value


def check_transforms(block: Block) -> None:
    """Refuses those whose tables would be too large, before any is made."""
    table_bytes = 0
    for node in (node for node in block.walk() if node.op == "fft"):
        signal, spectrum = (node.result, *node.operands) if node["kind"] == "IRFFT" else (*node.operands, node.result)
        for extent in signal.shape[-node["rank"] :] if signal.capacity else ():
            length, is_fixed = largest(extent), isinstance(extent, int)
            # Bluestein's method does two transforms of more than twice the length.
            growth = 1 if is_fixed and max(fixed.radices_of(length), default=1) <= fixed.MAX_RADIX else 4
            table_bytes += growth * length * spectrum.dtype.itemsize
            if growth * length > MAX_FFT_POINTS:
                kind = f"a length with a prime factor above {fixed.MAX_RADIX}" if is_fixed else "a dynamic length"
                which = f" for {kind}" if growth > 1 else ""
                cause = f"the limit{which} is {MAX_FFT_POINTS // growth:,}"
            elif table_bytes > MAX_MEMORY_BYTES:
                cause = f"its tables and those of the transforms before it take over {MAX_MEMORY_BYTES:,} bytes"
            else:
                continue
            raise UnsupportedError(
                f"a Fourier transform of {length:,} points is too long: {cause}",
                where=node.where,
                hint="transform the signal in shorter frames, with jax.lax.map",
            )


def expand_fft(graph: GraphBuilder, node: Node, parts: Sequence[Value], scalar: bool) -> list[Value]:
    """The real parts of the result of an `fft` node, given those of its operand."""
    kind, shape, dtype = node["kind"], node.result.shape, parts[0].dtype
    if node.result.size == 0 or parts[0].size == 0:
        return [graph.full(shape, 0, dtype)] * (1 if kind == "IRFFT" else 2)
    last = len(shape) - 1
    axes = range(len(shape) - node["rank"], last)
    rows = [Term(graph, graph.reshape(part, (product(shape[:-1]), part.shape[-1], 1))) for part in parts]

    def transform(z: Complex) -> Complex:
        method = _method(shape_of(z)[1])
        transformed: Complex = (method.inverse if kind.startswith("I") else method.forward)(z, scalar)
        return transformed

    def along_other_axes(z: Complex, shape: Shape) -> Complex:
        for axis in axes:
            z = transform(reshaped(z, (product(shape[:axis]), shape[axis], product(shape[axis + 1 :]))))
        return z

    if kind == "IRFFT":
        spectrum = reshaped(along_other_axes(Complex(*rows), parts[0].shape), rows[0].value.shape)
        return [graph.reshape(_method(shape[-1]).real_inverse(spectrum, shape[-1], scalar).value, shape)]
    z = _method(parts[0].shape[-1]).real_forward(rows[0], scalar) if kind == "RFFT" else transform(Complex(*rows))
    z = along_other_axes(z, shape)
    return [graph.reshape(part.value, shape) for part in (z.real, z.imag)]


def _method(length: Size) -> ModuleType:
    return fixed if isinstance(length, int) else dynamic
