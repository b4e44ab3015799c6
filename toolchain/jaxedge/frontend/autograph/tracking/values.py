"""The values that cross a staged branch or loop, and the types that they take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from jaxedge.base.errors import InputError, JaxEdgeError
from jaxedge.base.signature import describe_type
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.autograph.tracking.static import Static
from jaxedge.frontend.effects.checks_on_use import check
from jaxedge.frontend.jax_internals import convert_element_type

UNSET: Any = type("Unset", (), {})()
"""Stands for the value of a variable, key or attribute that has none."""


@dataclass(frozen=True)
class Unusable:
    """Fills a variable that has no single value after a branch or loop. Only reading it is an error."""

    error: JaxEdgeError


class Varying:
    """A Python object that the program chooses at run time. See `choices`."""

    __array_ufunc__ = None
    run_time_truth: Callable[[], Any]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Sealed:
    """What a slot holds between the trips of a loop that carries objects. See `loop_objects`."""

    tree: Any


class MismatchError(Exception):
    """Two values have no common type. The message completes "the variable x ..."."""


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def is_dynamic(value: Any) -> bool:
    return is_traced(value) or jax.export.is_symbolic_dim(value)


def is_run_time_number(value: Any) -> bool:
    return is_dynamic(value) or isinstance(value, Static)


def is_array(value: Any) -> bool:
    return isinstance(value, jax.Array | np.ndarray)


def is_python_number(value: Any) -> bool:
    return type(value) in (bool, int, float, complex)


def is_numeric(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind not in "OSUMm"
    return is_python_number(value) or isinstance(value, jax.Array | Static) or is_dynamic(value)


def is_unsigned(value: Any) -> bool:
    """Whether this stands for a Python integer that may need all 32 bits. See `unsigned`."""
    if type(value) is int:
        return not fits(value) and fits(value, np.uint32)
    return isinstance(value, jax.Array | jax.ShapeDtypeStruct) and value.dtype == np.uint32 and value.weak_type


def is_missing(value: Any) -> bool:
    return value is UNSET or isinstance(value, Unusable)


def same(first: Any, second: Any) -> bool:
    simple = is_python_number(first) or isinstance(first, str | bytes | range | np.generic)
    if type(first) is int and type(second) is int:
        return first == second
    # Unlike ==, repr tells the two zeros apart.
    return first is second or (simple and type(first) is type(second) and repr(first) == repr(second))


def truth(value: Any) -> Any:
    """A Python bool, or a traced one."""
    if isinstance(value, Varying):
        return value.run_time_truth()
    if not is_dynamic(value):
        return bool(value)
    if is_traced(value) and not value.shape and value.dtype == bool and not value.weak_type:
        return value
    value = jnp.asarray(value)
    if value.size != 1:
        raise InputError(
            f"the truth of an array of type {describe(value)} is ambiguous",
            where=calling_line(),
            hint="use .any() or .all(), or jnp.where to choose element by element",
        )
    return value.reshape(()).astype(bool)


def describe(value: Any) -> str:
    if isinstance(value, Static):
        return "a number"
    if is_numeric(value):
        kind = type_of(value)
        return describe_type(kind.shape, kind.dtype)
    if isinstance(value, Varying):
        return "an object that is chosen at run time"
    return "None" if value is None else f"a {type(value).__name__}"


def type_of(value: Any) -> jax.ShapeDtypeStruct:
    if isinstance(value, jax.ShapeDtypeStruct):
        return value
    kind = jax.typeof(0 if jax.export.is_symbolic_dim(value) or type(value) is int else value)
    return jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type)


def common_type(first: Any, second: Any) -> jax.ShapeDtypeStruct:
    """Holds both values without loss. A Python number also takes the shape of an array."""
    one, other = type_of(first), type_of(second)
    mismatch = MismatchError(f"is {describe_type(one.shape, one.dtype)} or {describe_type(other.shape, other.dtype)}")
    if one.shape == other.shape or (other.weak_type and not other.shape):
        shape = one.shape
    elif one.weak_type and not one.shape:
        shape = other.shape
    else:
        raise mismatch
    are_whole = all(kind.weak_type and kind.dtype in (np.int32, np.uint32) for kind in (one, other))
    if are_whole and (is_unsigned(first) or is_unsigned(second)):
        is_negative = any(type(each) is int and each < 0 for each in (first, second))
        dtype, weak = np.dtype(np.int32 if is_negative else np.uint32), True
    elif one.dtype == other.dtype:
        dtype, weak = one.dtype, one.weak_type and other.weak_type
    elif any(jnp.issubdtype(kind.dtype, jax.dtypes.extended) for kind in (one, other)):
        raise mismatch
    else:
        dtype, weak = jax.dtypes.result_type(one, other, return_weak_type_flag=True)
    for value in (first, second):
        if type(value) is int and jnp.issubdtype(dtype, jnp.integer) and not fits(value, dtype):
            raise MismatchError(f"may be {value}, which is beyond {np.dtype(dtype).name}")
    return jax.ShapeDtypeStruct(shape, dtype, weak_type=weak)


def fits(number: Any, dtype: Any = int) -> bool:
    limits = jnp.iinfo(jax.dtypes.canonicalize_dtype(dtype))
    return bool(limits.min <= number <= limits.max)


def cast(value: Any, kind: jax.ShapeDtypeStruct) -> Any:
    if value is UNSET:
        value = jnp.zeros(kind.shape, kind.dtype)
    value = jnp.asarray(value, kind.dtype) if is_python_number(value) else jnp.asarray(value)
    if value.weak_type and kind.weak_type and {value.dtype.name, kind.dtype.name} == {"int32", "uint32"}:
        message = f"a Python integer at {calling_line()} can be negative and also 2**31 or more: give it a NumPy type"
        check((value.astype(np.int32) >= 0).all(), message)
    if (value.dtype, type_of(value).weak_type) != (kind.dtype, kind.weak_type):
        value = convert_element_type(value, kind.dtype, weak_type=kind.weak_type)
    return value if value.shape == kind.shape else jax.lax.broadcast(value, kind.shape)


def like_python(value: Any, python_type: type = int) -> Any:
    """`value` with a weak type, so that it adapts to arrays as a Python number does."""
    return cast(value, type_of(python_type()))


def leaves(value: Any) -> list[Any]:
    return jax.tree.leaves(value)


def check_structures(first: Any, second: Any) -> None:
    structures: list[Any] = [jax.tree.structure(first), jax.tree.structure(second)]
    if structures[0] != structures[1]:
        if type(first) is type(second):
            raise MismatchError(f"is {describe(first)} whose length, keys or contents differ")
        raise MismatchError(f"is {describe(first)} or {describe(second)}")


def paired_leaves(first: Any, second: Any) -> list[tuple[Any, Any]]:
    check_structures(first, second)
    pairs = list(zip(leaves(first), leaves(second), strict=True))
    for one, other in pairs:
        if not same(one, other) and not (is_numeric(one) and is_numeric(other)):
            raise MismatchError(f"is {describe(one)} or {describe(other)}, and only numbers and arrays can vary")
    return pairs


def rebuild(example: Any, new_leaves: Sequence[Any]) -> Any:
    return _in_order(example, jax.tree.unflatten(jax.tree.structure(example), new_leaves))


def _in_order(example: Any, value: Any) -> Any:
    """JAX sorts the keys of a dictionary, and Python's loops would show it."""
    if type(value) is dict:
        return {key: _in_order(example[key], value[key]) for key in example}
    if type(value) in (list, tuple):
        return type(value)(map(_in_order, example, value))
    return value


class Recording:
    """Runs Python code once and keeps its JAX operations, to replay them where its results' types are settled."""

    def __init__(self, function: Callable[..., Any], types: Sequence[jax.ShapeDtypeStruct] = ()) -> None:
        self._tracers: list[Any] = []

        def traced(*arguments: Any) -> list[Any]:
            self.result = function(*arguments)
            self._tracers = [leaf for leaf in leaves(self.result) if is_traced(leaf)]
            return self._tracers

        self.jaxpr = jax.make_jaxpr(traced)(*types)

    def replay(self, *arguments: Any) -> Callable[[Any], Any]:
        """Returns what maps a leaf of the result to its value in this replay."""
        values = dict(zip(map(id, self._tracers), jaxpr_as_fun(self.jaxpr)(*arguments), strict=True))
        return lambda leaf: values.get(id(leaf), leaf)
