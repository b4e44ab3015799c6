"""Turns a `Static` into a traced value, where it meets an array or leaves converted code."""

import dataclasses
import operator
from typing import Any

import jax
import numpy as np
from jax.experimental import checkify

from jaxedge.base.errors import InputError, UnsupportedError
from jaxedge.base.user_code import calling_line, summarize
from jaxedge.frontend.autograph.numbers.forms import (
    Form,
    Numbers,
    Planner,
    affine_fits,
    emit_affine,
    position_of,
    type_for,
)
from jaxedge.frontend.autograph.numbers.tables import MOST_POINTS, Failed, Grid, sample
from jaxedge.frontend.autograph.tracking import values
from jaxedge.frontend.autograph.tracking.aliases import parts
from jaxedge.frontend.autograph.tracking.session import TooBigError, session
from jaxedge.frontend.autograph.tracking.static import Static, TooLargeError, choices_in, is_solved

_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, operator.matmul)
_USE_JAX = "compute it with jax.numpy, in a type of your choice"


def lowered(value: Any) -> Any:
    """`value`, with a traced value in place of each `Static` in it. Parts that hold none stay the same objects."""
    if isinstance(value, Static):
        return stand_in(value)
    if isinstance(value, slice):
        return slice(*lowered((value.start, value.stop, value.step)))
    if not any(isinstance(part, Static | slice) for part in parts(value)):
        return value
    if type(value) is dict:
        return {key: lowered(part) for key, part in value.items()}
    children, structure = jax.tree.flatten(value, is_leaf=lambda part: part is not value)
    return jax.tree.unflatten(structure, map(lowered, children))


def stand_in(value: Static, dtype: Any = None, *, may_stop: bool = True) -> Any:
    """`dtype` is what integers become if they are too large for JAX's own.

    `may_stop` allows a check that stops an endless loop where Python's values run out.
    """
    if not is_solved(value):
        return values.cast(values.UNSET, static_type(value))
    if value.affine is not None and affine_fits(value.affine):
        return values.like_python(emit_affine(value.affine))
    if value.read:
        return session.aliases.stand_in(value.read(), value)
    if value.function in _ARITHMETIC and getattr(sample(value), "dtype", None) == np.float32 and _is_all_float32(value):
        return value.function(*map(lowered, value.operands))
    grid = Grid(value.axes)
    reached = grid.reached(session.guard)
    check_failures(value, grid.table(value)[reached], look_ahead=grid.endless)
    planner = Planner(grid, reached)
    numbers = planner.numbers(value)
    if numbers and numbers.beyond.any() and dtype is not None:
        numbers = planner.numbers(value, dtype)
    if numbers is None:
        raise InputError("this value is not a number or an array of one shape on every path", where=calling_line())
    form = planner.best(value, numbers)
    if form is None and grid.endless and not grid.sampled:
        form = _as_far_as_known(value, grid, planner, numbers, may_stop=may_stop)
    if form is None:
        raise _refusal(grid, numbers)
    kind = numbers.values.dtype
    result = values.cast(form.emit(), _type(numbers.values.shape[len(grid.axes) :], kind, numbers.weak))
    return session.aliases.stand_in(result, value)


def static_type(value: Static) -> jax.ShapeDtypeStruct:
    """The type of its stand-in."""
    examples = [sample(value)]
    if is_solved(value) and value.affine is None and not value.read:
        table = Grid(value.axes).table(value)
        examples = list({type(each): each for each in table.flat if type(each) is not Failed}.values()) or examples
    kind, weak = type_for(examples) or (np.dtype(np.int32), True)
    return _type(np.shape(examples[0]), kind, weak)


def _type(shape: tuple[int, ...], dtype: np.dtype[Any], weak: bool) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype, weak_type=weak)


def _is_all_float32(value: Static) -> bool:
    """Then NumPy's arithmetic is JAX's, and arrays need no table."""
    examples = map(sample, value.operands)
    return np.ndim(sample(value)) > 0 and all(getattr(each, "dtype", np.float32) == np.float32 for each in examples)


def check_failures(value: Static, results: Any, *, look_ahead: bool = False) -> None:
    """Raises for an exception of Python's, unless the data may keep the program from the place."""
    may_not_run = (session.data_guards or choices_in(value)) and not session.catches
    for result in results:
        if type(result) is Failed and result.error:
            is_ours = isinstance(result.error, TooLargeError)
            is_numeric = isinstance(result.error, ArithmeticError | LookupError | ValueError)
            if not (look_ahead if is_ours else may_not_run and is_numeric):
                raise InputError(summarize(result.error), where=calling_line())


def _refusal(grid: Grid, numbers: Numbers) -> UnsupportedError:
    if numbers.beyond.any():
        message = f"this Python integer grows beyond {numbers.values.dtype.name}, and meets a run-time value"
        return UnsupportedError(message, where=calling_line(), hint="reduce it with % or &, or convert it with float()")
    message = f"this Python number needs a table of more than {MOST_POINTS:,} values"
    return (UnsupportedError if grid.endless else TooBigError)(message, where=calling_line(), hint=_USE_JAX)


def _as_far_as_known(value: Static, grid: Grid, planner: Planner, numbers: Numbers, *, may_stop: bool) -> Form | None:
    """A table for the first trips of a loop whose count depends on the data."""
    endless = [i for i, axis in enumerate(grid.axes) if axis.endless]
    if len(endless) > 1:
        return None
    [i] = endless
    table = grid.table(value)
    too_large = [type(each) is Failed and isinstance(each.error, TooLargeError) for each in table.flat]
    unknown = np.moveaxis(numbers.beyond | np.reshape(too_large, table.shape), i, 0).reshape(table.shape[i], -1)
    trips = int(np.argmax(unknown.any(axis=1))) if unknown.any() else len(unknown)
    if not trips:
        return None
    known = np.arange(trips)
    numbers = dataclasses.replace(numbers, values=numbers.values.take(known, i), needed=numbers.needed.take(known, i))
    tail = numbers.values.take(known[trips // 2 :], i)
    # A number that has underflowed or overflowed stays so.
    is_constant = len(grid.axes) == 1 and tail.dtype.kind == "f" and (tail == tail[0]).all()
    if not (is_constant and ((tail == 0) | np.isinf(tail)).all() and not _ends_at_zero(table, trips)):
        if not may_stop:
            return None
        message = f"a Python number at {calling_line()} is known for only {trips} trips of its loop: {_USE_JAX}"
        checkify.check(position_of(grid.axes[i]) < trips, message.replace("{", "{{").replace("}", "}}"))
    return planner.table(numbers)


def _ends_at_zero(table: Any, trips: int) -> bool:
    """Whether Python's own number is zero with no underflow before it, as in a schedule that starts late."""
    tiny = np.finfo(np.float32).tiny
    found = [each for each in table[:trips] if type(each) is float or type(each) is np.float64]
    return bool(found) and found[-1] == 0 and not any(0 < abs(each) < tiny for each in found)
