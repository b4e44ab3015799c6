"""Python's logical operators, comparisons and built-in functions, for values that may be traced."""

import functools
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from jaxedge.base.errors import JaxEdgeError
from jaxedge.frontend.autograph.access.comparisons import compared, varies
from jaxedge.frontend.autograph.access.filters import extreme
from jaxedge.frontend.autograph.arrays.operations import applied, is_data_free, lowered, possible, truth
from jaxedge.frontend.autograph.arrays.sequences import dynamic_range
from jaxedge.frontend.autograph.control.branches import Block, branch
from jaxedge.frontend.autograph.control.choices import negated, tested
from jaxedge.frontend.autograph.numbers import unsigned
from jaxedge.frontend.autograph.numbers.booleans import is_pythons, python_bool
from jaxedge.frontend.autograph.tracking.session import NeedsPythonError, session, side_effect
from jaxedge.frontend.autograph.tracking.static import Static, is_solved
from jaxedge.frontend.autograph.tracking.values import is_dynamic, is_numeric, is_traced, is_unsigned, like_python

_CHECK_HINT = "use jax.experimental.checkify.check, which makes the model return a status"
_ELEMENTWISE = ("eq", "ne", "lt", "le", "gt", "ge")


def both(left: Any, right: Block, reaches: tuple[Any, ...] = ()) -> Any:
    return branch(left, right, lambda: left, reaches=(*reaches, (left,)), is_expression=True)


def either(left: Any, right: Block) -> Any:
    return branch(left, lambda: left, right, reaches=[(left,)], is_expression=True)


def compare(names: tuple[str, ...], left: Any, right: Any, *later: Block) -> Any:
    result = compared(names[0], left, right)
    if result is not left and result is not right:
        python_bool(result, (left, right) if names[0] in _ELEMENTWISE else ())
    if not later:
        return result
    return both(result, lambda: compare(names[1:], right, later[0](), *later[1:]), (*later, (right,)))


def asserted(test: Any) -> bool:
    if isinstance(test, Static):
        outcomes = possible(test)
        test = not is_solved(test) or (lowered(test) if outcomes is None else all(outcomes))
    if is_traced(test):
        error = side_effect("", _CHECK_HINT)
        raise type(error)("an assert depends on a run-time value", where=error.where, hint=error.hint)
    if not test and session.regions:
        raise side_effect("an assert fails", _CHECK_HINT)
    return bool(test)


def raising() -> None:
    if session.regions:
        raise side_effect("an exception is raised", _CHECK_HINT)


def trying() -> None:
    session.catches = True


def handling() -> None:
    """Keeps the user's handlers from catching what plain Python would never have raised."""
    error = sys.exception()
    if isinstance(error, JaxEdgeError | NeedsPythonError | jax.errors.JAXTypeError | jax.errors.JAXIndexError):
        raise error
    if session.attempts:
        raise NeedsPythonError


def iterated(items: Any) -> Any:
    if isinstance(items, Iterator) and session.predates_region(items):
        raise side_effect("an iterator is advanced")
    return items


def _extreme(builtin: Callable[..., Any], name: str, *args: Any, **kwargs: Any) -> Any:
    if not args or set(kwargs) - {"key", "default"} or (len(args) > 1 and "default" in kwargs):
        return builtin(*args, **kwargs)
    items = list(args[0] if len(args) == 1 else args)
    if not items:
        return builtin(items, **kwargs)
    if kwargs.get("key") or (varies(items) and not all(map(is_numeric, items))):
        return extreme(name, [(True, item) for item in items], kwargs.get("key"))
    if is_data_free(items):
        return applied(builtin, *items) if len(items) > 1 else builtin(items)
    items = lowered(items) if all(map(is_numeric, items)) else items
    if not any(map(is_dynamic, items)):
        return builtin(items)
    if not any(map(is_traced, items)):
        return functools.reduce(jax.core.min_dim if builtin is min else jax.core.max_dim, items)
    if any(map(is_unsigned, items)) and all(map(unsigned.is_integer, items)):
        return functools.reduce(functools.partial(unsigned.extreme, getattr(operator, name)), items)
    # As in Python, the earlier item wins a tie or a comparison with NaN.
    return functools.reduce(lambda best, item: jnp.where(truth(compared(name, item, best)), item, best), items)


def _quantifier(decisive: bool, items: Any) -> Any:
    if is_traced(items) and items.ndim == 1:
        return python_bool(jnp.any(items) if decisive else jnp.all(items))
    result = not decisive
    for test in map(truth, items):
        if test is decisive:
            return decisive
        result = result | test if decisive else result & test
    return python_bool(result)


def _as_bool(test: Any) -> Any:
    # A copy, because the value itself may be NumPy's.
    return negated(negated(test)) if is_traced(test) and not is_pythons(test) else test


def _number(kind: type, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 1 or not is_dynamic(args[0]) or jnp.ndim(args[0]):
        return kind(*args, **kwargs)
    return args[0] if kind is int and not is_traced(args[0]) else like_python(args[0], kind)


def _length(value: Any) -> Any:
    return value.shape[0] if is_traced(value) and value.ndim else len(value)


BUILTINS: dict[int, Callable[..., Any]] = {
    id(range): dynamic_range,
    id(len): _length,
    id(bool): lambda value=False: _as_bool(tested(value)),
    id(int): functools.partial(_number, int),
    id(float): functools.partial(_number, float),
    id(min): functools.partial(_extreme, min, "lt"),
    id(max): functools.partial(_extreme, max, "gt"),
    id(any): functools.partial(_quantifier, True),
    id(all): functools.partial(_quantifier, False),
}
