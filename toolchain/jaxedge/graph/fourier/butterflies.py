"""Fourier transforms of a few points, each point being a whole array."""

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np

from jaxedge.graph.formulas import Complex


def roots_of_unity(powers: np.ndarray, order: int) -> np.ndarray:
    """exp(-2 pi i powers / order). Whole quarter turns are taken out first, which makes them exact."""
    quarters = (4 * (powers % order) + order // 2) // order
    rest = (4 * (powers % order) - quarters * order) / order
    return np.asarray(np.exp(-0.5j * np.pi * rest) * np.array([1, -1j, -1, 1j])[quarters % 4])


def butterfly(points: Sequence[Complex]) -> list[Complex]:
    """For an odd number of points, or 2, 4 or 8."""
    count = len(points)
    if count % 2:
        return _odd_butterfly(points)
    even, odd = butterfly(points[::2]), butterfly(points[1::2])
    odd = [_turned(point, 8 * number // count) for number, point in enumerate(odd)]
    pairs = list(zip(even, odd, strict=True))
    return [a + b for a, b in pairs] + [a - b for a, b in pairs]


def _turned(z: Complex, eighths: int) -> Complex:
    """Clockwise, by less than half a turn."""
    if eighths % 2:
        z = Complex(z.real + z.imag, z.imag - z.real).scaled(0.5**0.5)
    return z.over_i() if eighths >= 2 else z


def _odd_butterfly(points: Sequence[Complex]) -> list[Complex]:
    """Mirrored points share their cosine, and mirrored results share all their products."""
    count = len(points)
    numbers = np.arange(1, count // 2 + 1)
    sums = [points[number] + points[-number] for number in numbers.tolist()]
    differences = [points[number] - points[-number] for number in numbers.tolist()]
    rising, falling = [], []
    for roots in roots_of_unity(np.outer(numbers, numbers), count).tolist():
        cosines = reduce(add, (z.scaled(root.real) for z, root in zip(sums, roots, strict=True)), points[0])
        sines = reduce(add, (z.scaled(root.imag) for z, root in zip(differences, roots, strict=True))).times_i()
        rising.append(cosines + sines)
        falling.append(cosines - sines)
    return [reduce(add, sums, points[0]), *rising, *falling[::-1]]
