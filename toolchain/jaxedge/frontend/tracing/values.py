"""Converts between the leaves of a pytree and the plain arrays that a compiled model sees."""

import enum
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import AbstractToken
from numpy.typing import NDArray

from jaxedge.base.element_types import CARRIERS
from jaxedge.base.errors import InputError, SourceLine, UnsupportedError
from jaxedge.base.signature import DimensionValues, Leaf, describe_type
from jaxedge.base.sizes import Variable
from jaxedge.frontend.enums import CodedType, all_bits
from jaxedge.frontend.tracing.dimensions import to_shape

_PYTHON_SCALARS = (bool, int, float, complex)


def is_key(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jax.dtypes.prng_key))


def carrier_of(dtype: Any) -> np.dtype[Any]:
    return np.dtype(CARRIERS.get(np.dtype(dtype).name, dtype))


def refuse_tokens(types: Sequence[Any], subject: str, where: SourceLine | None = None) -> None:
    if any(isinstance(each, AbstractToken) for each in types):
        raise UnsupportedError(
            f"{subject} a token, which has no value",
            where=where,
            hint="leave it out: a model's effects happen in order without one",
        )


def type_of(value: Any, label: str, *, autograph: bool = False) -> jax.ShapeDtypeStruct:
    """The type that JAX gives `value`. Python scalars are weakly typed."""
    if autograph and isinstance(value, enum.Enum):
        if isinstance(value, enum.Flag) and all_bits(type(value)) >> 31:
            raise InputError(f"argument {label} has flags beyond int32", hint="pass its value as a uint32")
        return CodedType(type(value))
    if isinstance(value, np.ndarray | np.generic):
        value = value.astype(value.dtype.newbyteorder("="), copy=False)
    try:
        found = jax.typeof(value)
    except (TypeError, OverflowError) as error:
        way_out = "compile with autograph=True (--autograph)" if isinstance(value, enum.Enum) else "pass an array"
        raise InputError(
            f"argument {label} is not an array or a number that JAX can hold: {value!r:.60}",
            hint=f"{way_out}, or fix the argument at compile time with static_argnums",
        ) from error
    refuse_tokens([found], f"argument {label} is")
    return jax.ShapeDtypeStruct(found.shape, found.dtype, weak_type=found.weak_type)


def stored_leaf(name: str, value_type: jax.ShapeDtypeStruct, dimensions: Sequence[Variable] = ()) -> Leaf:
    """How a value lies in memory: a PRNG key as its words, four bits as a byte, all else as it is."""
    if value_type.dtype == jax.dtypes.float0:
        raise UnsupportedError(
            f"{name} is a gradient with respect to an integer, which has no values", hint="leave it out"
        )
    stored = jax.eval_shape(jax.random.key_data, value_type) if is_key(value_type.dtype) else value_type
    return Leaf(name, to_shape(stored.shape, dimensions), carrier_of(stored.dtype))


def type_at(value_type: jax.ShapeDtypeStruct, leaf: Leaf, values: DimensionValues) -> jax.ShapeDtypeStruct:
    """The type that an input or output has in a call with these dimensions."""
    if not values or isinstance(value_type, CodedType):
        return value_type
    shape = leaf.shape_at(values)[: value_type.ndim]
    return jax.ShapeDtypeStruct(shape, value_type.dtype, weak_type=value_type.weak_type)


def stored_shape(value: Any, value_type: jax.ShapeDtypeStruct, leaf: Leaf) -> tuple[int, ...]:
    """The shape of `value` in memory, where a PRNG key has one more axis."""
    return (*getattr(value, "shape", ()), *leaf.largest_shape[value_type.ndim :])


def to_array(value: Any, expected: jax.ShapeDtypeStruct, label: str) -> NDArray[Any]:
    """`value` as a dense array of the expected type. Only the conversions that JAX itself makes are allowed."""
    if isinstance(expected, CodedType) and not isinstance(value, jax.ShapeDtypeStruct):
        return _carried(expected.encode(value, f"argument {label}"), expected, label)
    if type(value) in _PYTHON_SCALARS and expected.shape == () and not is_key(expected.dtype):
        return _carried(value, expected, label)
    if isinstance(value, jax.ShapeDtypeStruct):
        raise InputError(f"argument {label} is a type with no values", hint="pass an array")
    found = value if hasattr(value, "dtype") else type_of(value, label)
    if is_key(found.dtype) or is_key(expected.dtype):
        if (found.shape, found.dtype) == (expected.shape, expected.dtype):
            return np.asarray(jax.random.key_data(value), order="C")
    elif found.shape == expected.shape and expected.dtype in _readings(np.dtype(found.dtype)):
        return _carried(value, expected, label)
    raise InputError(
        f"argument {label} is {describe_type(found.shape, found.dtype)}, "
        f"but the model was compiled for {describe_type(expected.shape, expected.dtype)}",
        hint="convert the argument, or compile the model for this type",
    )


def _carried(value: Any, expected: jax.ShapeDtypeStruct, label: str) -> NDArray[Any]:
    array = convert(np.asarray(value), expected.dtype, f"argument {label}")
    return array.astype(carrier_of(array.dtype), copy=False)


def _readings(dtype: np.dtype[Any]) -> tuple[np.dtype[Any], ...]:
    """The types that JAX reads `dtype` as, with and without `jax_enable_x64`."""
    narrow = {"float64": "float32", "int64": "int32", "uint64": "uint32", "complex128": "complex64"}
    return dtype.newbyteorder("="), np.dtype(narrow.get(dtype.name, dtype))


def convert(array: NDArray[Any], dtype: np.dtype[Any], what: str) -> NDArray[Any]:
    """Casts `array`. Floats may round, and any other change of a value is an error."""
    if array.dtype == dtype:
        return np.asarray(array, order="C")
    if array.dtype.kind in "OSUMm" or (array.dtype.kind == "c" and dtype.kind != "c"):
        raise InputError(f"{what} holds values that {dtype} cannot represent")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, order="C")
        rounds = jnp.issubdtype(dtype, np.inexact)
        lost = np.isfinite(converted) != np.isfinite(array) if rounds else converted != array
    if lost.any():
        raise InputError(f"{what} holds {array[lost].flat[0]}, which {dtype} cannot represent")
    return converted


def to_python(array: NDArray[Any], value_type: jax.ShapeDtypeStruct) -> Any:
    """As `from_array`, with the object that a code stands for."""
    return value_type.decode(int(array)) if isinstance(value_type, CodedType) else from_array(array, value_type)


def from_array(array: NDArray[Any], value_type: jax.ShapeDtypeStruct) -> Any:
    """The inverse of `to_array`."""
    if is_key(value_type.dtype):
        return jax.random.wrap_key_data(jnp.asarray(array), dtype=value_type.dtype)
    return array.astype(value_type.dtype) if value_type.dtype.name in CARRIERS else array
