"""Transforms of a dynamic length. A power of two takes Stockham's passes, and any other length Bluestein's method.

The padding follows the actual length and not its bound, and so does the work.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from jaxedge.base.sizes import Shape, Size, largest, maximum, minimum, smallest, total
from jaxedge.graph.formulas import Complex, Term
from jaxedge.graph.fourier.fixed import stockham_pass
from jaxedge.graph.fourier.moves import each_part, joined, padded, reshaped, shape_of, sliced, swapped
from jaxedge.graph.nodes import Value
from jaxedge.ir.dtypes import INT32

_FIRST_RADIX = 8
"""After it, the transforms that a pass combines are long enough to fill vectors."""


def forward(z: Complex, scalar: bool) -> Complex:
    return _transform(z, shape_of(z)[1], shape_of(z)[1], scalar)


def inverse(z: Complex, scalar: bool) -> Complex:
    length = shape_of(z)[1]
    return swapped(forward(swapped(z), scalar)).scaled(1 / _number(z.real, length))


def real_forward(signal: Term, scalar: bool) -> Complex:
    """The imaginary parts at frequency zero and at the Nyquist frequency are exactly zero."""
    length = signal.value.shape[1]
    z = _transform(Complex(signal, signal.filled(0)), length, length // 2 + 1, scalar)
    return Complex(z.real, z.imag.unless(_is_own_mirror(z.real, length), 0))


def real_inverse(z: Complex, length: Size, scalar: bool) -> Term:
    """Each frequency also stands for its mirror image, whose term is the conjugate of its own."""
    z = sliced(z, 0, length // 2 + 1)
    z = z.scaled(2).unless(_is_own_mirror(z.real, length), z.real, 0)
    return _transform(swapped(z), length, length, scalar).imag * (1 / _number(z.real, length))


def _number(like: Term, size: Size) -> Term:
    return Term(like.graph, like.graph.ramp((), size, (), like.value.dtype))


def _is_own_mirror(spectrum: Term, length: Size) -> Term:
    graph = spectrum.graph
    doubled = Term(graph, graph.ramp(spectrum.value.shape, 0, (0, 2, 0), INT32))
    return doubled.equals(0) | doubled.equals(Term(graph, graph.ramp((), length, (), INT32)))


def _exceeds(size: Size, limit: int) -> Size:
    """1 if it does, and otherwise 0."""
    return minimum(maximum(size - limit, 0), 1)


def _power_of_two(size: Size) -> Size:
    """The smallest that holds `size`, and has room for the first pass."""
    powers = [1 << bits for bits in range(_FIRST_RADIX.bit_length(), (largest(size) - 1).bit_length() + 1)]
    needed: list[Size] = [power * _exceeds(size, power // 2) for power in powers]
    return reduce(maximum, [_FIRST_RADIX, *needed])


def _chirp(like: Term, count: Size, length: Size) -> Complex:
    """exp(-pi i k^2 / length) for `count` values of k. Whole turns come off in integers, where that is exact."""
    graph, length = like.graph, maximum(length, 1)
    wide = INT32 if largest(count) ** 2 + largest(length) < 2**31 else np.dtype(np.int64)
    k, half_turn = Term(graph, graph.iota((1, count, 1), 1, wide)), Term(graph, graph.ramp((), length, (), wide))
    rest = half_turn - (k * k + half_turn).apply("rem", half_turn + half_turn)
    angle = Term(graph, graph.convert(graph.convert(rest.value, INT32), like.value.dtype))
    angle = angle / _number(like, length) * math.pi
    return Complex(angle.apply("cos"), angle.apply("sin"))


def _times_row(z: Complex, row: Complex) -> Complex:
    return z * each_part(row, lambda graph, part: graph.broadcast(part, shape_of(z), (0, 1, 2)))


def _transform(z: Complex, length: Size, outputs: Size, scalar: bool) -> Complex:
    """The first `outputs` frequencies of a signal of `length` points, which are zero after those in `z`."""
    (outer, inputs, inner), room = shape_of(z), _power_of_two(length)

    def directly() -> Complex:
        return sliced(_passes(padded(z, 0, room - inputs), scalar), 0, outputs)

    by_chirp = partial(_bluestein, z, length, outputs, scalar)
    if largest(length) < smallest(room):
        return by_chirp()
    return _choice(z.real, (outer, outputs, inner), _exceeds(room - length, 0), [directly, by_chirp])


def _bluestein(z: Complex, length: Size, outputs: Size, scalar: bool) -> Complex:
    """The transform as a convolution with a chirp."""
    inputs = shape_of(z)[1]
    before = maximum(inputs - 1, 0)
    room = _power_of_two(maximum(before + outputs, inputs))
    chirp = _chirp(z.real, maximum(inputs, outputs), length)
    taps = joined([padded(sliced(chirp, 0, outputs), 0, room - outputs - before), sliced(chirp, before, before, -1)])
    response = _passes(Complex(taps.real, -taps.imag), scalar).scaled(1 / _number(z.real, room))
    spectrum = _passes(padded(_times_row(z, sliced(chirp, 0, inputs)), 0, room - inputs), scalar)
    filtered = swapped(_passes(swapped(_times_row(spectrum, response)), scalar))
    return _times_row(sliced(filtered, 0, outputs), sliced(chirp, 0, outputs))


def _passes(z: Complex, scalar: bool) -> Complex:
    """The transform of a length that `_power_of_two` gave.

    A pass's twiddles depend only on the passes before it. So all lengths share them, and differ in where they stop.
    """
    outer, length, inner = shape_of(z)

    def combined(z: Complex, done: int, radix: int, left: Size) -> Complex:
        z = reshaped(sliced(z, 0, radix * left * done), (outer, radix, left, done, inner))
        z = stockham_pass(each_part(z, lambda graph, part: graph.transpose(part, (0, 2, 1, 3, 4))), 2, scalar, 1)
        return reshaped(z, (outer, left * radix * done, inner))

    def last(z: Complex, done: int) -> Complex:
        return combined(z, done, 2, 1)

    def remaining(z: Complex, done: int, radix: int) -> Complex:
        z, done = combined(z, done, radix, length // (done * radix)), done * radix
        ways: dict[int, Callable[[], Complex]] = {
            done: lambda: z,
            2 * done: partial(last, z, done),
            4 * done: partial(remaining, z, done, 4),
        }
        fewest = min(smallest(length), 4 * done)
        possible = {points: way for points, way in ways.items() if fewest <= points <= largest(length)}
        index = total(_exceeds(length, points) for points in [*possible][:-1])
        return _choice(z.real, (outer, length, inner), index, [*possible.values()])

    return remaining(z, 1, _FIRST_RADIX)


def _choice(like: Term, shape: Shape, index: Size, ways: Sequence[Callable[[], Complex]]) -> Complex:
    """The one that is taken gives an array of `shape`, though it may spell the length in another way."""
    graph = like.graph

    def parts(way: Callable[[], Complex]) -> list[Value]:
        z = way()
        return [z.real.value, z.imag.value]

    branches = [graph.block([], partial(parts, way)) for way in ways]
    results = graph.add("case", [graph.ramp((), index, (), INT32)], [(shape, like.value.dtype)] * 2, branches)
    return Complex(*(Term(graph, part) for part in results))
