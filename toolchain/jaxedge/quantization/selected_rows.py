"""Pairs the rows of two selections, so that a row which only one of them has does not displace all that follow."""

from collections.abc import Sequence

import numpy as np

from jaxedge.base.signature import Signature

_MOST_PAIRS = 2**22


def paired_results(
    signature: Signature, actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The function's own results. A row without a partner meets zeros, as it would under `jnp.where`."""
    count = signature.result_count
    pairs = list(zip(actual[:count], expected[:count], strict=True))
    for cut in signature.cut_axes:
        one, other = (np.moveaxis(array, cut.axis, 0) for array in pairs[cut.output])
        one, other = one[: int(actual[cut.length])], other[: int(expected[cut.length])]
        if len(one) * len(other) <= _MOST_PAIRS:
            first, second = _partners(_gains(one, other))
            pairs[cut.output] = (
                np.moveaxis(_rows(one, first), 0, cut.axis),
                np.moveaxis(_rows(other, second), 0, cut.axis),
            )
    return pairs


def _rows(array: np.ndarray, numbers: Sequence[int]) -> np.ndarray:
    with_zeros = np.concatenate([array, np.zeros((1, *array.shape[1:]), array.dtype)])
    return np.asarray(with_zeros[np.array(numbers, int)])


def _gains(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """How much less error each two rows have as a pair than apart."""
    one, other = (array.reshape(len(array), int(np.prod(array.shape[1:]))) for array in (one, other))
    if one.dtype.kind in "biu":
        equal = (np.equal.outer(*columns) for columns in zip(one.T, other.T, strict=True))
        return sum(equal, np.zeros((len(one), len(other))))
    one, other = (np.where(np.isfinite(array), array, 0).astype(np.complex128) for array in (one, other))
    return np.asarray((one @ other.conj().T).real)


def _partners(gains: np.ndarray) -> tuple[list[int], list[int]]:
    """The pairs, in the order of both sides, that gain the most together. -1 stands for no row."""
    row, column = gains.shape
    best = np.zeros((row + 1, column + 1))
    for number, gain in enumerate(gains):
        best[number + 1, 1:] = np.maximum.accumulate(np.maximum(best[number, 1:], best[number, :-1] + gain))
    first, second = [], []
    while row or column:
        is_pair = row and column and best[row, column] == best[row - 1, column - 1] + gains[row - 1, column - 1]
        takes_row = bool(is_pair or (row and best[row, column] == best[row - 1, column]))
        takes_column = bool(is_pair or not takes_row)
        row, column = row - takes_row, column - takes_column
        first.append(row if takes_row else -1)
        second.append(column if takes_column else -1)
    return first[::-1], second[::-1]
