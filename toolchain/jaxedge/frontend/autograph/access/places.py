"""Reads and assigns items and attributes. Assigning to part of a traced array binds its name to a new array."""

import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxedge.base.errors import UnsupportedError
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.autograph.arrays import clipping, operations, updates
from jaxedge.frontend.autograph.arrays.operations import (
    apart_from,
    applied,
    as_array,
    beside,
    is_data_free,
    lowered,
    operate,
)
from jaxedge.frontend.autograph.arrays.sequences import LONGEST_UNROLLED_LIST
from jaxedge.frontend.autograph.arrays.standard_library import METHODS
from jaxedge.frontend.autograph.control.heap import Slot
from jaxedge.frontend.autograph.numbers.tables import sample, size_of
from jaxedge.frontend.autograph.tracking.session import NeedsPythonError, session
from jaxedge.frontend.autograph.tracking.static import Static, has_static, is_solved, parts_of
from jaxedge.frontend.autograph.tracking.values import (
    Unusable,
    cast,
    common_type,
    is_array,
    is_dynamic,
    is_numeric,
    is_python_number,
    is_traced,
    is_unsigned,
    like_python,
)

_LARGEST_FOLLOWED_ARRAY = 2048
"""Python keeps a copy of a NumPy array for each trip that assigns to it."""


def load(value: Any) -> Any:
    if type(value) is Unusable:
        raise value.error
    value = session.aliases.current(value)
    session.aliases.check(value)
    return value


def mutated(value: Any) -> Any:
    session.aliases.changed(value, in_place=True)
    return value


def attribute(owner: Any, name: str) -> Any:
    if name == "at" and (isinstance(owner, jax.Array) or (isinstance(owner, Static) and is_array(sample(owner)))):
        return updates.Indexer(lowered(owner))
    if name == "fill" and is_array(sample(owner)):
        return functools.partial(overwrite, owner)
    if is_traced(owner) and name not in METHODS and callable(getattr(np.ndarray, name, None)) and hasattr(owner, name):
        return types.MethodType(_named_method(name), owner)
    if is_traced(owner) and name not in ("dtype", "ndim"):
        clipping.require_whole(owner)
        if name in METHODS:
            return types.MethodType(METHODS[name], owner)
    value = load(getattr(owner, name))
    if name in ("T", "mT") and is_array(sample(owner)):
        session.aliases.view(value, owner)
    return value


@functools.cache
def _named_method(name: str) -> Callable[..., Any]:
    """A tracer's own methods all have one name, which would hide that `reshape` gives a view or that `sum` reduces."""

    def method(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, name)(*args, **kwargs)

    method.__name__, method.__qualname__, method.__module__ = name, name, "jax"
    return method


def _has_traced(value: Any) -> bool:
    return any(is_dynamic(part) or isinstance(part, Static) for part in parts_of(value))


def _is_basic(index: Any) -> bool:
    """Whether NumPy answers this index with a view."""
    items = index if isinstance(index, tuple) else (index,)
    return not any(isinstance(each, list) or getattr(sample(each), "ndim", 0) for each in items)


def item(owner: Any, index: Any) -> Any:
    owner = load(owner)
    if isinstance(index, Static) and isinstance(owner, list | tuple | dict | str | bytes | range):
        if session.attempts and is_solved(index) and size_of(index.axes) <= LONGEST_UNROLLED_LIST:
            raise NeedsPythonError
        if is_data_free(owner) and not any(isinstance(each, list | dict) for each in _items(owner)):
            return applied(operator.getitem, owner, index)
        index = lowered(index)
    if isinstance(owner, list | tuple | bytes | bytearray | range) and (table := _as_table(owner, index)) is not None:
        value = operations.item(table, index)
        if isinstance(index, slice):
            clipping.require_whole(value)
            return list(value) if isinstance(owner, list) else tuple(value)
        if all(map(is_python_number, owner)) and not is_unsigned(value) and value.dtype != bool:
            value = like_python(value, float if value.dtype.kind == "f" else int)
        return session.aliases.origins.note(value, operator.getitem, (owner, index))
    if isinstance(owner, updates.Indexer):
        return owner[index]
    if not is_array(owner) and not isinstance(owner, Static):
        return load(owner[lowered(index) if type(owner).__module__.startswith("jax") else index])
    value = operations.item(owner, index) if _has_traced(index) or is_traced(owner) else owner[index]
    if np.ndim(sample(value)) and _is_basic(index):
        session.aliases.view(value, owner)
    return value


def _as_table(items: Any, index: Any) -> Any:
    """An array of the items, if one type holds them and the data decides the index."""
    if not items or not any(map(is_traced, parts_of(index))) or isinstance(index, tuple | list):
        return None
    if session.attempts and session.attempted_trips <= LONGEST_UNROLLED_LIST:
        raise NeedsPythonError
    kinds = {type(each) if is_python_number(each) else is_array(each) and (each.shape, each.dtype) for each in items}
    if kinds == {int}:
        return as_array(np.array(list(items), np.int64))
    if kinds <= {int, float} or (len(kinds) == 1 and all(kinds)):
        return jnp.asarray(items)
    if not all(is_numeric(each) and not getattr(sample(each), "ndim", 0) for each in items):
        return None
    # A buffer that began as Python's zeros, and has had run-time values assigned to some of its items.
    numbers = lowered(list(items))
    kind = functools.reduce(common_type, numbers, numbers[0])
    table = jnp.stack([cast(each, kind) for each in numbers])
    return cast(table, jax.ShapeDtypeStruct(table.shape, kind.dtype, weak_type=kind.weak_type))


def _items(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


def binary(name: str, left: Any, right: Any, *, in_place: bool = False) -> Any:
    left = load(left)
    if name == "mod" and isinstance(left, str):
        inspected(right)
    if is_numeric(left) and is_numeric(right) and not (in_place and isinstance(left, np.ndarray)):
        return operate(getattr(operator, name), left, right)
    return getattr(operator, f"i{name.rstrip('_')}" if in_place else name)(left, right)


def unary(name: str, operand: Any) -> Any:
    return operate(getattr(operator, name), operand)


def reciprocal_power(base: Any, exponent: Any) -> Any:
    """`base ** -count` is a fraction in Python, also where the data decides the count."""
    is_count = is_traced(exponent) and exponent.weak_type and jnp.issubdtype(exponent.dtype, jnp.integer)
    return binary("pow", base, like_python(exponent, float) if is_count else exponent)


def inspected(value: Any) -> Any:
    """For a value whose type or text matters: a traced stand-in for a Python number would give another answer."""
    if session.attempts and has_static(value):
        raise NeedsPythonError
    return lowered(value)


def _needs_new_array(array: Any, *operands: Any) -> bool:
    if not isinstance(array, np.ndarray):
        return isinstance(array, jax.Array | Static)
    shared = session.predates_region(array) or (array.base is not None and session.predates_region(array.base))
    return shared or _has_traced(operands) or any(isinstance(each, jax.Array) for each in operands[1:])


def _stays_in_numpy(array: Any, *operands: Any) -> bool:
    """Whether a change to this array is one that Python makes with more precision than JAX would."""
    if not is_data_free((array, operands)) or session.data_guards:
        return False
    example = sample(array)
    if example.dtype == jax.dtypes.canonicalize_dtype(example.dtype):
        return False
    return bool(example.size <= _LARGEST_FOLLOWED_ARRAY)


def _with_item(array: Any, index: Any, value: Any) -> Any:
    array = array.copy()
    array[index] = value
    return array


def _retire(array: Any) -> None:
    if id(array) in session.outside:
        raise UnsupportedError(
            "the function assigns to an array from outside it, and a model has no mutable globals",
            where=calling_line(),
            hint="assign to a .copy(), or take the array as an argument and return its new value",
        )
    session.aliases.changed(array, in_place=False)


class Place:
    """The target of an assignment."""

    def __init__(self, read: Callable[[], Any], write: Callable[[Any], None], *, in_array: bool = False) -> None:
        self._read, self._write, self.in_array = read, write, in_array
        self._update: Callable[[str, Any], None] | None = None
        """Set where an update can do without reading the place."""
        self.is_copy = False
        """Whether reading gives a copy, so that `x[mask][0] = 1` leaves `x` alone."""

    @property
    def value(self) -> Any:
        return self._read()

    @value.setter
    def value(self, value: Any) -> None:
        self._write(value)

    def attribute(self, name: str) -> "Place":
        owner = self.value

        def write(value: Any) -> None:
            if is_array(owner) and name == "T":
                self._replace(owner, value.T)
            else:
                setattr(mutated(owner), name, value)

        return Place(lambda: attribute(owner, name), write)

    def item(self, index: Any) -> "Place":
        read_owner = self.value

        def write(value: Any) -> None:
            # The index or the operand may have changed the array since.
            owner = load(read_owner)
            if _needs_new_array(owner, index, value) and _stays_in_numpy(owner, index, value):
                self._replace(owner, applied(_with_item, owner, index, value))
            elif _needs_new_array(owner, index, value):
                array = as_array(owner)
                value = clipping.call(jnp.astype, as_array(beside(load(value), array.dtype)), array.dtype)
                self._replace(owner, apart_from((array, value), updates.updated(array, index, value)))
            else:
                mutated(owner)[index] = value

        def update_selected(name: str, operand: Any) -> None:
            owner = load(read_owner)
            array, function = as_array(owner), getattr(operator, name)
            operand = beside(load(operand), array.dtype)
            self._replace(owner, updates.masked(array, index, operand, functools.partial(operate, function)))

        place = Place(lambda: item(read_owner, index), write, in_array=is_array(sample(read_owner)))
        place.is_copy = place.in_array and not _is_basic(index)
        if place.in_array and updates.is_plain_mask(index):
            place._update = update_selected
        return place

    def _replace(self, old: Any, new: Any) -> None:
        if not self.is_copy:
            self._write(new)
        _retire(old)
        session.aliases.succeeded(old, new)

    def updater(self, name: str) -> Callable[[Any], None]:
        """For `place += operand` and the like, which read the place before the operand."""
        if self._update:
            return functools.partial(self._update, name)
        current = self.value

        def update(operand: Any) -> None:
            example = sample(current)
            if isinstance(example, np.ndarray) and (self.in_array or _needs_new_array(current, None, operand)):
                if not self.in_array and _stays_in_numpy(current, operand):
                    change = getattr(operator, f"i{name.rstrip('_')}")
                    self._replace(current, applied(lambda array, other: change(array.copy(), other), current, operand))
                    return
                staged = not is_data_free(operand) or not self.in_array
                result = binary(name, as_array(current) if staged else current, operand)
                if self.in_array:
                    self._write(result)
                elif not np.can_cast(result.dtype, example.dtype, "same_kind") or result.shape != example.shape:
                    raise TypeError(f"the result does not fit in the {example.dtype} array of shape {example.shape}")
                else:
                    self._replace(current, result.astype(jax.dtypes.canonicalize_dtype(example.dtype)))
            else:
                in_place = isinstance(current, list | dict)
                self._write(binary(name, mutated(current) if in_place else current, operand, in_place=True))

        return update


def variable(reader: Callable[[], Any]) -> Place:
    return Place(lambda: load(reader()), Slot.read_by(reader).set)


def temporary(value: Any) -> Place:
    return Place(lambda: value, lambda new: None)


def overwrite(array: Any, value: Any) -> None:
    """`array[...] = value`, where the name of the array is not at hand."""
    if session.attempts and _needs_new_array(array, ..., value) and _stays_in_numpy(array, value):
        raise NeedsPythonError
    temporary(array).item(...).value = value


def sorter(owner: Any) -> Callable[..., Any]:
    """For the statement `owner.sort()`. JAX's own method would return a sorted copy."""

    def sort(*args: Any, **kwargs: Any) -> None:
        if isinstance(owner, list):
            mutated(owner)[:] = session.callee(sorted)(owner, *args, **kwargs)
        else:
            overwrite(owner, session.callee(np.sort)(owner, *args, **kwargs))

    is_ours = isinstance(owner, list | jax.Array | Static) or (is_array(owner) and _needs_new_array(owner))
    return sort if is_ours else session.callee(owner.sort)


def bind(reader: Callable[[], Any], value: Any) -> Any:
    Slot.read_by(reader).set(value)
    return value
