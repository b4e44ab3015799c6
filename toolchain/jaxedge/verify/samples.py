"""Random inputs that resemble an example, so that indices stay in range, loops end and factorizations exist."""

import math
from typing import Any, Literal

import jax
import numpy as np
from numpy.typing import NDArray

from jaxedge.base.errors import InputError
from jaxedge.base.signature import Leaf, Signature
from jaxedge.frontend.enums import CodedType
from jaxedge.frontend.tracing.values import is_key
from jaxedge.verify import patterns
from jaxedge.verify.tolerance import is_inexact, is_mask, widened

_SPREAD = 0.25
_DRAWS = 1000


def sample_dimensions(
    signature: Signature, kind: Literal["smallest", "largest", "random"], generator: np.random.Generator
) -> dict[str, int]:
    """Values that the model accepts. Where constraints rule out the extreme, it is the nearest that a search finds."""
    dimensions = signature.dimensions
    for draw in range(_DRAWS):
        reach = 1.0 if kind == "random" else (draw / _DRAWS) ** 2
        values = {}
        for each in dimensions:
            step = int(generator.integers(0, math.ceil(reach * (each.high - each.low)), endpoint=True))
            values[each.name] = each.high - step if kind == "largest" else each.low + step
        if signature.accepts(values):
            return values
    raise InputError("found no sizes within the bounds that meet the constraints of the symbolic shapes")


def random_input(
    example: NDArray[Any] | None, leaf: Leaf, value_type: jax.ShapeDtypeStruct, generator: np.random.Generator
) -> NDArray[Any]:
    """`leaf` has a fixed shape. An input with no example values is treated like one of zeros."""
    if isinstance(value_type, CodedType):
        return np.array(value_type.random_number(generator), leaf.dtype)
    shape = leaf.largest_shape
    if example is None or example.size == 0:
        example = np.zeros(shape, leaf.dtype)
    original = example
    if example.shape != shape:
        example = example[np.ix_(*(np.arange(new) % old for new, old in zip(shape, example.shape, strict=True)))]
    if example.size == 0:
        return example
    if is_key(value_type.dtype):
        values = generator.integers(0, np.iinfo(leaf.dtype).max, shape, leaf.dtype, endpoint=True)
    elif leaf.dtype == bool:
        values = generator.integers(0, 2, shape)
    elif is_inexact(example):
        wide = widened(example)
        values = _floats(wide.real, generator) + (1j * _floats(wide.imag, generator) if wide.dtype.kind == "c" else 0)
        values = patterns.keep(original, wide, np.asarray(values), generator)
    else:
        values = _integers(example, generator)
        if patterns.is_sorted(original):
            values = np.sort(values)
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(leaf.dtype)


def input_within(like: NDArray[Any], low: float, high: float, generator: np.random.Generator) -> NDArray[Any]:
    """Floats from a range. Square matrices are positive definite, with their diagonals in the range."""
    values = np.asarray(generator.uniform(low, high, like.shape))
    if patterns.is_square(like):
        size = like.shape[-1]
        values = np.where(np.eye(size), values, (values + values.mT) / (2 * high) * low / size)
    return values.astype(like.dtype)


def _floats(example: NDArray[Any], generator: np.random.Generator) -> Any:
    masked = is_mask(example)
    finite = example[~masked]
    if not finite.any():
        return np.where(masked, example, generator.standard_normal(example.shape))
    low, high = finite.min(), finite.max()
    if low == high:
        return example * generator.uniform(1 - 2 * _SPREAD, 1 + 2 * _SPREAD, example.shape)
    # Noise around the example keeps its structure, such as the heavy diagonal of a covariance.
    largest = np.abs(finite).max()
    noise = _SPREAD * (finite / largest).std() * largest * generator.standard_normal(example.shape)
    return np.where(masked, example, np.clip(example + noise, low, high))


def _integers(example: NDArray[Any], generator: np.random.Generator) -> Any:
    low, high = int(example.min()), int(example.max())
    if low == high:
        # A count or a step keeps its sign, and does not become zero.
        low, high = sorted((low, -1 if low < 0 else 1))
    return generator.integers(low, high, example.shape, np.int64 if low < 0 else np.uint64, endpoint=True)
