"""Attributes, items, operators and assignments of values that may be run-time choices. `places` has those of arrays."""

import copy
import enum
import inspect
import operator
import types
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from jaxedge.base.errors import InputError
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.autograph.access import places
from jaxedge.frontend.autograph.access.comparisons import compared, varies
from jaxedge.frontend.autograph.access.lookups import SEQUENCES, entries, is_run_time_key
from jaxedge.frontend.autograph.access.members import (
    BIT_OPERATORS,
    combinations,
    combined_flags,
    inverted_flags,
    is_flag,
)
from jaxedge.frontend.autograph.access.methods import user_getter, user_method
from jaxedge.frontend.autograph.access.places import Place
from jaxedge.frontend.autograph.access.selecting import as_number, each_option, mapped, selected
from jaxedge.frontend.autograph.arrays.updates import Indexer
from jaxedge.frontend.autograph.control.branches import each
from jaxedge.frontend.autograph.control.choices import Cases, Choice, FlagBits, cases_of, narrowed, tested
from jaxedge.frontend.autograph.numbers.booleans import counted, is_pythons, python_bool
from jaxedge.frontend.autograph.tracking.static import Static
from jaxedge.frontend.autograph.tracking.values import Unusable, Varying, is_array, is_numeric, is_run_time_number

_ARITHMETIC = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", *BIT_OPERATORS)


def load(value: Any) -> Any:
    value = narrowed(value)
    if type(value) is Choice:
        for option in cases_of(value).outcomes.values():
            if type(option) is Unusable:
                raise option.error
    return places.load(value)


def attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, FlagBits):
        return _flags_attribute(owner, name)
    if not isinstance(owner, Choice):
        getter = user_getter(owner, name)
        return load(getter(owner) if getter else places.attribute(owner, name))
    cases = cases_of(owner)
    if any(isinstance(option, Varying) or user_getter(option, name) for option in cases.outcomes.values()):
        return each_option(owner, lambda option: attribute(option, name))
    if not any(hasattr(option, name) for option in cases.outcomes.values()) and is_numeric(number := as_number(owner)):
        return places.attribute(number, name)
    return selected(mapped(cases, lambda option: attribute(load(option), name)))


def _flags_attribute(flags: FlagBits, name: str) -> Any:
    if name in ("value", "_value_"):
        return flags.flag_bits
    if getter := user_getter(flags.flag_kind(0), name):
        return getter(flags)
    if isinstance(method := inspect.getattr_static(flags.flag_kind, name, None), types.FunctionType):
        return types.MethodType(method, flags)
    if name in flags.flag_kind.__members__:
        return flags.flag_kind[name]
    return selected(combinations(flags, operator.attrgetter(name)))


def _is_looked_up(owner: Any, index: Any) -> bool:
    return isinstance(owner, (Mapping, *SEQUENCES)) and is_run_time_key(index)


def _numbers_in(index: Any) -> Any:
    if isinstance(index, slice):
        return slice(*_numbers_in((index.start, index.stop, index.step)))
    return tuple(map(_numbers_in, index)) if type(index) is tuple else as_number(index)


def item(owner: Any, index: Any) -> Any:
    if isinstance(owner, Choice):
        if varies(index) or any(user_method(each, "getitem") for each in cases_of(owner).outcomes.values()):
            return each_option(owner, lambda option: _entry(option, index), index)
        return selected(mapped(cases_of(owner), lambda option: item(option, index)))
    if isinstance(owner, enum.EnumType) and isinstance(index, Choice):
        owner = owner.__members__
    if _is_looked_up(owner, index):
        items = owner.values() if isinstance(owner, Mapping) else owner
        is_numbers = all(map(is_numeric, items)) and not isinstance(index, Varying | tuple)
        if not is_numbers or not (isinstance(owner, list | tuple) or isinstance(index, Static)):
            return _entry(owner, index)
    if method := user_method(owner, "getitem"):
        return load(method(owner, index))
    is_indexed_by_numbers = is_array(owner) or isinstance(owner, Static | bytes | range | Indexer)
    value = places.item(owner, _numbers_in(index) if is_indexed_by_numbers else index)
    return load(value) if isinstance(value, Choice) else value


def _entry(owner: Any, index: Any) -> Any:
    if not _is_looked_up(owner, index):
        return item(owner, index)
    return selected(mapped(entries(owner, index), lambda key: load(owner[key])))


def binary(name: str, left: Any, right: Any) -> Any:
    if is_numeric(left) and is_numeric(right):
        if name in BIT_OPERATORS:
            return python_bool(places.binary(name, left, right), (left, right))
        if is_pythons(left) and is_pythons(right):
            left, right = counted(left), counted(right)
        return places.binary(name, left, right)
    left, right = narrowed(left), narrowed(right)
    if isinstance(left, Choice) or isinstance(right, Choice):
        choice = left if isinstance(left, Choice) else right

        def with_option(option: Any) -> Any:
            return binary(name, option, right) if choice is left else binary(name, left, option)

        options = cases_of(choice).outcomes.values()
        is_special = any(is_flag(each) or user_method(each, name) for each in options)
        if not is_special and is_numeric(number := as_number(choice)):
            return with_option(number)
        return each_option(choice, with_option, left, right)
    if isinstance(left, FlagBits) or isinstance(right, FlagBits):
        if name in BIT_OPERATORS:
            return combined_flags(name, left, right)
        left, right = as_number(left), as_number(right)
        if isinstance(left, FlagBits) or isinstance(right, FlagBits):
            raise TypeError(f"a Flag has no operator {name}")
    if is_run_time_number(left) or is_run_time_number(right):
        left, right = as_number(left), as_number(right)
    if (method := user_method(left, name)) and not _overrides(right, left):
        result = method(left, right)
        if result is not NotImplemented:
            return result
    elif is_numeric(left) and (method := user_method(right, f"r{name}")) and not is_array(left):
        return method(right, left)
    return places.binary(name, left, right)


def _overrides(value: Any, other: Any) -> bool:
    return type(value) is not type(other) and isinstance(value, type(other))


def unary(name: str, operand: Any) -> Any:
    method = user_method(operand, name)
    return method(operand) if method else places.unary(name, counted(operand))


def _unary(function: Callable[[Any], Any], value: Varying) -> Any:
    if isinstance(value, FlagBits) and function is operator.invert:
        return inverted_flags(value)
    if isinstance(value, Choice):
        return each_option(value, function)
    if isinstance(number := as_number(value), FlagBits):
        raise TypeError(f"a Flag has no operator {function.__name__}")
    return function(number)


class _ArrayPlace(Place):
    """Part of an array, in which the member of an `IntEnum` is its number."""

    def __init__(self, part: Place) -> None:
        super().__init__(lambda: part.value, lambda new: setattr(part, "value", _numbers_in(new)), in_array=True)
        self._part, self.is_copy = part, part.is_copy

    def updater(self, name: str) -> Callable[[Any], None]:
        update = self._part.updater(name)
        return lambda operand: update(as_number(operand))


class _ChosenPlace(Place):
    """One of several places. Only the chosen one is written."""

    def __init__(self, cases: Cases, place: Callable[[Any], Place], read: Callable[[], Any], *reaches: Any) -> None:
        super().__init__(read, lambda value: self._change(lambda each: setattr(each, "value", value), value))
        self._cases, self._place, self._reaches = cases, place, reaches

    def _change(self, change: Callable[[Place], None], operand: Any) -> None:
        each(self._cases, lambda outcome: change(self._place(outcome)), operand, *self._reaches)

    def inside(self, step: Callable[[Place], Place], read: Callable[[Any], Any]) -> Place:
        return _ChosenPlace(self._cases, lambda each: step(self._place(each)), lambda: read(self.value), *self._reaches)

    def updater(self, name: str) -> Callable[[Any], None]:
        current = self.value
        if is_array(current) and current.ndim:
            return lambda operand: self._change(lambda place: updater(place, name)(operand), operand)
        return lambda operand: setattr(self, "value", binary(name, current, operand))


def _part(place: Place, plain: Callable[[Place, Any], Place], read: Callable[[Any], Any]) -> Place:
    """A part of what is in `place`. `plain` gives it for a place whose value is no choice."""
    if isinstance(place, _ChosenPlace):
        return place.inside(lambda each: _part(each, plain, read), read)
    found = place.value
    owner = load(found)
    if not isinstance(owner, Choice):
        return plain(place if is_array(found) else _holding(place, owner), owner)
    cases = mapped(cases_of(owner), _not_none)
    return _ChosenPlace(cases, lambda option: _part(_holding(place, option), plain, read), lambda: read(owner))


def _not_none(option: Any) -> Any:
    if option is None:
        raise TypeError("None has no part to assign to")
    return option


def _holding(place: Place, value: Any) -> Place:
    """`place`, which is not read again."""
    return Place(lambda: value, lambda new: setattr(place, "value", new), in_array=place.in_array)


def attribute_place(place: Place, name: str) -> Place:
    def plain(place: Place, owner: Any) -> Place:
        setter = user_getter(owner, name, "fset")
        write = partial(setter, owner) if setter else partial(setattr, place.attribute(name), "value")
        return Place(lambda: attribute(owner, name), write)

    return _part(place, plain, partial(attribute, name=name))


def item_place(place: Place, index: Any) -> Place:
    def plain(place: Place, owner: Any) -> Place:
        if _is_looked_up(owner, index):
            return _ChosenPlace(entries(owner, index), place.item, lambda: _entry(owner, index), owner)
        if method := user_method(owner, "setitem"):
            return Place(lambda: item(owner, index), partial(method, owner, index))
        if is_array(owner) or isinstance(owner, Static):
            return _ArrayPlace(place.item(_numbers_in(index)))
        return place.item(index)

    return _part(place, plain, partial(item, index=index))


def updater(place: Place, name: str) -> Callable[[Any], None]:
    if isinstance(place, _ChosenPlace | _ArrayPlace):
        return place.updater(name)
    current = load(place.value)
    update = _holding(place, current).updater(name)

    def assign(operand: Any) -> None:
        method = user_method(current, f"i{name}")
        result = method(current, operand) if method else NotImplemented
        is_object = isinstance(current, Varying | enum.Enum) or user_method(current, name)
        if result is not NotImplemented:
            place.value = result
        elif isinstance(current, Choice):
            place.value = each_option(current, lambda option: _updated(option, name, operand), operand)
        elif is_object or (is_numeric(current) and is_pythons(current)):
            place.value = binary(name, current, operand)
        else:
            update(as_number(operand) if is_run_time_number(current) or isinstance(operand, Varying) else operand)

    return assign


def _updated(value: Any, name: str, operand: Any) -> Any:
    box = [value]
    updater(Place(lambda: box[0], partial(box.__setitem__, 0)), name)(operand)
    return box[0]


def _truth(value: Varying) -> Any:
    if isinstance(value, FlagBits):
        return tested(compared("ne", value.flag_bits, 0))
    assert isinstance(value, Choice)
    return selected(mapped(cases_of(value), tested))


def _needs_python(value: Varying, *_: Any) -> Any:
    raise InputError(
        "Python needs an object that is chosen only at run time",
        where=calling_line(),
        hint="test it with if or match and use a constant in each branch, or print it with jax.debug.print",
    )


def _items(value: Varying) -> Any:
    items = each_option(value, tuple) if isinstance(value, Choice) else value
    return iter(items) if isinstance(items, tuple) else _needs_python(value)


def _define_operators() -> None:
    """Code that is not converted reaches this module through them."""

    def define(name: str, method: Callable[..., Any]) -> None:
        setattr(Varying, f"__{name.rstrip('_')}__", method)

    Varying.run_time_truth = _truth  # type: ignore[assignment]
    for name in _ARITHMETIC:
        define(name, lambda self, other, name=name: binary(name, self, other))
        define(f"r{name}", lambda self, other, name=name: binary(name, other, self))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        define(name, lambda self, other, name=name: compared(name, self, other))
    for function in (operator.neg, operator.pos, operator.invert, abs):
        define(function.__name__, lambda self, function=function: _unary(function, self))
    for name in ("bool", "hash", "index", "int", "float", "len", "str", "repr", "format"):
        define(name, _needs_python)
    define("iter", _items)
    define("deepcopy", lambda self, _: each_option(self, copy.deepcopy) if isinstance(self, Choice) else self)
    define("getitem", item)


_define_operators()
