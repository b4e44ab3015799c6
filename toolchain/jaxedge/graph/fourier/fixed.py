"""Transforms of a fixed length."""

import math
from collections.abc import Sequence
from operator import mul

import numpy as np

from jaxedge.base.sizes import largest
from jaxedge.graph.formulas import Complex, Term
from jaxedge.graph.fourier.butterflies import butterfly, roots_of_unity
from jaxedge.graph.fourier.moves import each_part, joined, padded, reshaped, shape_of, sliced, swapped, transposed

_MAX_BUTTERFLY = 8
# Up to here, a product with the transform's matrix costs less than Bluestein's two padded transforms.
MAX_RADIX = 61
_VECTOR_LENGTH = 8


def _constant(like: Complex, numbers: np.ndarray) -> Complex:
    graph, dtype = like.real.graph, like.real.value.dtype
    return Complex(*(Term(graph, graph.constant(part.astype(dtype))) for part in (numbers.real, numbers.imag)))


def _times(z: Complex, numbers: np.ndarray, axes: Sequence[int] = (1,)) -> Complex:
    return z * each_part(_constant(z, numbers), lambda graph, part: graph.broadcast(part, shape_of(z), axes))


def _factors(like: Complex, rows: np.ndarray, axis: int, scalar: bool) -> list[Complex]:
    """Each row along `axis`, from one table, which takes one pointer. What is loaded together lies together."""
    graph, (count, length) = like.real.graph, rows.shape
    parts = np.stack([rows.real, rows.imag], axis=1).reshape(2 * count, length).astype(like.real.value.dtype)
    table = graph.constant(np.ascontiguousarray(parts.T)) if scalar else graph.transpose(graph.constant(parts), (1, 0))
    terms = [Term(graph, graph.broadcast(graph.take(table, i), shape_of(like), (axis,))) for i in range(2 * count)]
    return list(map(Complex, terms[::2], terms[1::2]))


def radices_of(length: int, scalar: bool = False) -> list[int]:
    """The first pass has no twiddles to keep in registers, so it is the one that takes a radix of 8.

    Scalar registers just hold a second such pass, and the two replace three.
    """
    twos = (length & -length).bit_length() - 1
    first = [2] if twos == 1 else [8] if twos % 2 else [8, 8] if scalar and twos >= 6 else []
    radices = first + [4] * ((twos - sum(radix.bit_length() - 1 for radix in first)) // 2)
    rest = length >> twos
    for factor in range(3, math.isqrt(rest) + 1, 2):
        while rest % factor == 0:
            radices.append(factor)
            rest //= factor
    return radices + [rest] * (rest > 1)


def forward(z: Complex, scalar: bool, scale: float = 1) -> Complex:
    """Stockham's passes. Between two of them, `z` holds transforms of `done` points for `left` interleaved signals."""
    outer, length, inner = shape_of(z)
    radices = radices_of(largest(length), scalar)
    if max(radices, default=1) > MAX_RADIX:
        return _bluestein(z, scalar, scale)
    done, left, frequencies_inside = 1, largest(length), False
    z = reshaped(z, (outer, done, left, inner))
    for radix in radices:
        left //= radix
        # Vectors need a long innermost axis. `left` shrinks as `done` grows, so they change places once.
        if not frequencies_inside and left * largest(inner) < min(done, _VECTOR_LENGTH * 4):
            z, frequencies_inside = transposed(z, (0, 2, 1, 3)), True
        if frequencies_inside:
            z = transposed(reshaped(z, (outer, radix, left, done, inner)), (0, 2, 1, 3, 4))
            z = reshaped(stockham_pass(z, 2, scalar, scale), (outer, left, radix * done, inner))
        else:
            z = transposed(reshaped(z, (outer, done, radix, left, inner)), (0, 2, 1, 3, 4))
            z = reshaped(stockham_pass(z, 1, scalar, scale), (outer, radix * done, left, inner))
        done, scale = done * radix, 1
    return reshaped(z if scale == 1 else z.scaled(scale), (outer, length, inner))


def stockham_pass(z: Complex, axis: int, scalar: bool, scale: float) -> Complex:
    """Combine the transforms that lie along `axis`, whose frequencies lie along the next, into a longer one."""
    radix, done = map(largest, shape_of(z)[axis : axis + 2])
    twiddles = roots_of_unity(np.outer(np.arange(radix), np.arange(done)), radix * done)
    if radix > _MAX_BUTTERFLY:
        return _by_matrix(_times(z, twiddles, (axis, axis + 1)) if done > 1 else z, axis, scale)
    points = [sliced(z, number, 1, axis=axis) for number in range(radix)]
    if scale != 1:
        points = [point.scaled(scale) for point in points]
    if done > 1:
        points[1:] = map(mul, points[1:], _factors(points[0], twiddles[1:], axis + 1, scalar))
    return joined(butterfly(points), axis)


def _by_matrix(z: Complex, axis: int, scale: float) -> Complex:
    graph, radix = z.real.graph, largest(shape_of(z)[axis])
    matrix = _constant(z, roots_of_unity(np.outer(np.arange(radix), np.arange(radix)), radix) * scale)

    def dot(a: Term, b: Term) -> Term:
        return Term(graph, graph.dot(a.value, b.value, [(1, axis)]))

    real = dot(matrix.real, z.real) - dot(matrix.imag, z.imag)
    imag = dot(matrix.real, z.imag) + dot(matrix.imag, z.real)
    return transposed(Complex(real, imag), [*range(1, axis + 1), 0, *range(axis + 1, len(shape_of(z)))])


def inverse(z: Complex, scalar: bool) -> Complex:
    return swapped(forward(swapped(z), scalar, 1 / largest(shape_of(z)[1])))


def _bluestein(z: Complex, scalar: bool, scale: float) -> Complex:
    """The transform as a convolution with a chirp, done by transforms of a convenient length."""
    length = largest(shape_of(z)[1])
    room = min(odd << ((2 * length - 2) // odd).bit_length() for odd in (1, 3, 5))
    chirp = roots_of_unity(np.arange(length) ** 2, 2 * length)
    response = np.concatenate([chirp, np.zeros(room - 2 * length + 1), chirp[:0:-1]]).conj()
    spectrum = forward(padded(_times(z, chirp), 0, room - length), scalar)
    filtered = _times(spectrum, np.fft.fft(response) * (scale / room))
    return _times(sliced(swapped(forward(swapped(filtered), scalar)), 0, length), chirp)


def _untangle(ahead: Complex, behind: Complex, weights: np.ndarray, scalar: bool) -> Complex:
    """Between the spectrum of a real signal and that of its even samples plus i times its odd ones.

    `behind` holds the mirrored frequency for each one in `ahead`.
    """
    if scalar:
        (weight,) = _factors(ahead, weights[None], 1, scalar)
    else:  # The rows of one table would lie too far apart for one pointer.
        weight = each_part(_constant(ahead, weights), lambda graph, part: graph.broadcast(part, shape_of(ahead), (1,)))
    real, imag = ahead.real - behind.real, ahead.imag + behind.imag
    return Complex(
        behind.real + weight.real * real - weight.imag * imag, weight.real * imag - behind.imag + weight.imag * real
    )


def _weights(count: int, length: int) -> np.ndarray:
    return np.asarray((1 - 1j * roots_of_unity(np.arange(count), length)) / 2)


def real_forward(signal: Term, scalar: bool) -> Complex:
    length = largest(signal.value.shape[1])
    half, z = length // 2, Complex(signal, signal.filled(0))
    if length % 2:
        spectrum = sliced(forward(z, scalar), 0, half + 1)
        return Complex(spectrum.real, padded(sliced(spectrum, 1, half), 1, 0).imag)
    z = forward(Complex(sliced(z, 0, half, 2).real, sliced(z, 1, half, 2).real), scalar)
    first = sliced(z, 0, 1)
    ahead, behind = joined([z, first]), joined([first, sliced(z, half - 1, half, -1)])
    return _untangle(ahead, behind, _weights(half + 1, length), scalar)


def real_inverse(z: Complex, length: int, scalar: bool) -> Term:
    """The imaginary parts at frequency zero and at the Nyquist frequency are ignored."""
    graph, half, between = z.real.graph, length // 2, (length - 1) // 2
    rising, falling = sliced(z, 1, between), sliced(z, between, between, -1)
    ahead = Complex(sliced(z, 0, between + 1).real, padded(rising, 1, 0).imag)
    if length % 2:
        return inverse(joined([ahead, Complex(falling.real, -falling.imag)]), scalar).real
    behind = Complex(sliced(z, half, half, -1).real, padded(falling, 1, 0).imag)
    z = inverse(_untangle(ahead, behind, _weights(half, length).conj(), scalar), scalar)
    pairs = graph.concatenate(
        [graph.reshape(x.value, (*shape_of(z)[:2], 1, shape_of(z)[2])) for x in (z.real, z.imag)], 2
    )
    return Term(graph, graph.reshape(pairs, (shape_of(z)[0], length, shape_of(z)[2])))
