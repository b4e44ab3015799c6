"""What rewritten code calls. It converts the user's functions as they are called, and leaves libraries alone."""

import copy
import dataclasses
import functools
import inspect
import io
import logging
import operator
import random
import sys
import types
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxedge.base.errors import InputError, JaxEdgeError
from jaxedge.base.user_code import is_user_file, is_user_module, raising_line
from jaxedge.frontend.autograph.access import libraries, patterns
from jaxedge.frontend.autograph.access.calls import call_chosen, library_call, with_numbers
from jaxedge.frontend.autograph.access.filters import FilteredIterator, entry, filtered_list
from jaxedge.frontend.autograph.access.methods import converted_constructors
from jaxedge.frontend.autograph.access.objects import (
    attribute,
    attribute_place,
    binary,
    item,
    item_place,
    load,
    unary,
    updater,
)
from jaxedge.frontend.autograph.access.places import (
    bind,
    inspected,
    mutated,
    reciprocal_power,
    sorter,
    temporary,
    variable,
)
from jaxedge.frontend.autograph.arrays import sequences
from jaxedge.frontend.autograph.arrays.clipping import package_of
from jaxedge.frontend.autograph.arrays.operations import applied, is_data_free, lowered
from jaxedge.frontend.autograph.control.branches import branch
from jaxedge.frontend.autograph.control.choices import Choice
from jaxedge.frontend.autograph.control.choices import negated as negate
from jaxedge.frontend.autograph.control.choices import tested as truth
from jaxedge.frontend.autograph.control.heap import Slot
from jaxedge.frontend.autograph.logic import (
    BUILTINS,
    asserted,
    both,
    compare,
    either,
    handling,
    iterated,
    raising,
    trying,
)
from jaxedge.frontend.autograph.loops import for_loop, restore, saved, while_loop
from jaxedge.frontend.autograph.numbers.tables import sample
from jaxedge.frontend.autograph.source.reading import rewritten, with_code
from jaxedge.frontend.autograph.source.syntax import RUNTIME
from jaxedge.frontend.autograph.tracking.session import Conversion, session, side_effect
from jaxedge.frontend.autograph.tracking.static import Static, has_static
from jaxedge.frontend.autograph.tracking.values import Varying, is_array
from jaxedge.frontend.failures import definition_line
from jaxedge.frontend.jax_internals import static_arguments

__all__ = [
    "FilteredIterator", "asserted", "attribute", "attribute_place", "binary", "bind", "both", "branch", "callee",
    "compare", "converted", "either", "entry", "filtered_list", "for_loop", "handling", "index", "inspected", "item",
    "item_place", "iterable", "iterated", "load", "mutated", "negate", "patterns", "raising", "reciprocal_power",
    "restore", "saved", "sorter", "temporary", "truth", "trying", "unary", "updater", "variable", "while_loop",
]  # fmt: skip

index = np.s_

_JITTED = type(jax.jit(abs))
_STATEFUL = (np.random.Generator, np.random.RandomState, random.Random, io.IOBase, logging.Logger)
_STATEFUL_MODULES = {"time", "posix", "logging", "_warnings", "_io", "io"}
_VIEWS = {"reshape", "ravel", "transpose", "squeeze", "swapaxes", "moveaxis", "expand_dims", "view", "flip"}
_MUTATORS = {
    "append",
    "extend",
    "insert",
    "pop",
    "remove",
    "clear",
    "sort",
    "reverse",
    "update",
    "setdefault",
    "popitem",
}
_PURE_BUILTINS = (abs, round, int, float, complex, pow, divmod, sum, len, isinstance, bin, hex, oct, ord, chr)
_PURE_PACKAGES = {"math", "cmath", "numpy", "_operator", "fractions", "decimal", "statistics"}
_IMPURE = {"copyto", "put", "place", "putmask", "fill_diagonal", "put_along_axis", "at", "setitem", "delitem", "fill"}
_TRANSFORMATIONS = {
    "grad", "value_and_grad", "jacfwd", "jacrev", "hessian", "jvp", "vjp", "vmap", "jit", "checkpoint", "scan", "map",
    "cond", "while_loop", "fori_loop",
}  # fmt: skip


def iterable(function: Any, *args: Any, **kwargs: Any) -> Any:
    builtin = any(function is each for each in (enumerate, zip, reversed))
    return (
        sequences.iterable(function, *map(iterated, args), **kwargs) if builtin else callee(function)(*args, **kwargs)
    )


def identity_test(name: str, left: Any, right: Any) -> Any:
    is_chosen = isinstance(left, Varying) or isinstance(right, Varying)
    return compare((name,), left, right) if is_chosen else getattr(operator, name)(left, right)


def instance_test(function: Any, value: Any, kind: Any) -> Any:
    return (callee(function) if isinstance(value, Varying) else function)(value, kind)


def callee(function: Any) -> Any:
    """What rewritten code calls in place of `function`."""
    if isinstance(function, Choice):
        return functools.partial(call_chosen, function)
    if not callable(function):
        return function
    result = inner = _converted(function)
    while isinstance(inner, functools.partial):
        inner = inner.func
    return (
        result if _is_rewritten(inner) else functools.partial(library_call, _call_library, package_of(result), result)
    )


Conversion.callee = staticmethod(callee)


def _is_rewritten(function: Any) -> bool:
    return RUNTIME in getattr(getattr(function, "__code__", None), "co_freevars", ())


def _is_users(function: Any) -> bool:
    """Whether this is the user's code, under any number of wrappers."""
    for _ in range(32):
        if isinstance(function, types.FunctionType) and is_user_file(function.__code__.co_filename):
            return True
        if isinstance(function, functools.partial):
            function = function.func
        elif isinstance(function, types.MethodType):
            function = function.__func__
        elif not callable(function) or isinstance(function, type):
            return False
        elif isinstance(function, _JITTED):
            function = inspect.unwrap(function)
        elif wrapped := inspect.getattr_static(function, "__wrapped__", None):
            function = wrapped
        elif isinstance(type(function).__call__, types.FunctionType):
            function = type(function).__call__
        else:
            return False
    return False


def converted(function: Any, *, keeps_members: bool = False) -> Any:
    """For a library to call, which knows nothing of `Static` values, and takes an `IntEnum` for its number."""
    result = inner = _converted(function)
    while isinstance(inner, functools.partial):
        inner = inner.func
    if not _is_rewritten(inner):
        return result

    @functools.wraps(result)
    def call(*args: Any, **kwargs: Any) -> Any:
        with session.aliases.scope():
            returned = result(*args, **kwargs)
            session.aliases.check_all(returned)
        try:
            return lowered(returned if keeps_members else with_numbers(returned))
        except JaxEdgeError as error:
            # None of the user's lines is running any more.
            error.where = error.where or definition_line(inner)
            raise

    return call


def _converted(function: Any) -> Any:
    if callable(inspect.getattr_static(function, "rewrap", None)):
        return function.rewrap(converted)
    if not _is_users(function):
        return function
    if isinstance(function, types.FunctionType):
        return _converted_function(function)
    if isinstance(function, types.MethodType):
        return types.MethodType(_converted(function.__func__), function.__self__)
    if isinstance(function, functools.partial):
        return type(function)(_converted(function.func), *function.args, **function.keywords)
    if isinstance(function, _JITTED):
        jitted: Any = function
        numbers, names = static_arguments(jitted)
        return jax.jit(converted(jitted.__wrapped__), static_argnums=numbers, static_argnames=names)
    if isinstance(function, jax.custom_jvp | jax.custom_vjp):
        result = copy.copy(function)
        vars(result).update({key: converted(rule) for key, rule in vars(function).items() if key != "__wrapped__"})
        return result
    method = type(function).__call__
    return types.MethodType(_converted(method), function) if _is_users(method) else function


def _converted_function(function: types.FunctionType) -> Any:
    code = function.__code__
    if (
        RUNTIME in code.co_freevars
        or code.co_qualname == "converted.<locals>.call"
        or code.co_flags & inspect.CO_COROUTINE
    ):
        return function
    if code.co_flags & inspect.CO_GENERATOR:
        checked = is_user_file(code.co_filename) and rewritten(function, sys.modules[__name__])
        return checked if _is_rewritten(checked) else function
    if is_user_file(code.co_filename):
        return rewritten(function, sys.modules[__name__]) or _without_source(function)
    return _rewrapped(function, inspect.unwrap(function), ())


def _rewrapped(wrapper: Any, inner: Any, outer: tuple[int, ...]) -> Any:
    """A library's wrapper, such as the result of jax.grad, keeps the user's function in its closures."""
    if not isinstance(wrapper, types.FunctionType) or is_user_file(wrapper.__code__.co_filename):
        return converted(wrapper) if callable(wrapper) and inspect.unwrap(wrapper) is inner else wrapper
    if outer and "rewrap" in vars(wrapper):
        return converted(wrapper)
    cells, changed = [], False
    for cell in wrapper.__closure__ or ():
        content = Slot.variable(cell, "").get()
        new = content if id(content) in outer else _rewrapped(content, inner, (*outer, id(wrapper)))
        cells.append(cell if new is content else types.CellType(new))
        changed |= new is not content
    return with_code(wrapper, wrapper.__code__, tuple(cells)) if changed else wrapper


def _without_source(function: types.FunctionType) -> Callable[..., Any]:
    """Such a function still works as long as its own control flow is static."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (jax.errors.TracerBoolConversionError, jax.errors.TracerIntegerConversionError) as error:
            raise InputError(
                f"autograph cannot convert {function.__name__}: its source is not available, or has changed",
                where=raising_line(error),
                hint="define it in a file or a notebook cell, and import it again after an edit",
            ) from error

    return call


def _call_library(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    owner = getattr(function, "__self__", None)
    name = getattr(function, "__name__", None)
    package = package_of(function)
    if session.regions:
        if function is print:
            raise side_effect("print is called", "use jax.debug.print, which prints at run time")
        if isinstance(owner, _STATEFUL) or package in _STATEFUL_MODULES:
            raise side_effect(f"{name} has a Python side effect")
        for argument in (owner, *args):
            iterated(argument)
    if (
        has_static((args, kwargs))
        and _is_pure(function, package)
        and is_data_free((args, kwargs))
        and "out" not in kwargs
    ):
        if isinstance(owner, np.ndarray):
            return applied(getattr(type(owner), str(name)), owner, *args, **kwargs)
        return libraries.noted(applied(function, *args, **kwargs), function, args, kwargs)
    if any(function is each for each in (str, repr, format, type, isinstance, hasattr)) or isinstance(owner, str):
        args = inspected(args)
    if isinstance(owner, list | dict) and name in _MUTATORS:
        mutated(owner)
    if package not in ("builtins", "None"):
        session.aliases.check_all((args, kwargs))
        session.jax_calls += package in ("jax", "jaxlib")
        transforms = package in ("jax", "jaxedge") and name in _TRANSFORMATIONS
        args = tuple(_handed_over(argument, transforms and not i) for i, argument in enumerate(args))
        kwargs = {key: _handed_over(argument, False) for key, argument in kwargs.items()}
        if not _keeps_python_values(function, package):
            args, kwargs = lowered((args, kwargs))
    elif function is map and args:
        args = (callee(args[0]), *args[1:])
    elif function is sum:
        session.aliases.check_all(args)
    made = type(args[0]) if function is dataclasses.replace and args else function
    with converted_constructors(made if isinstance(made, type) else object):
        result = libraries.call(function, BUILTINS.get(id(function)), args, kwargs)
    if name in _VIEWS and is_array(sample(result)) and is_array(sample(base := _base(owner, args))):
        session.aliases.view(result, base)
    return result


def _base(owner: Any, args: tuple[Any, ...]) -> Any:
    return owner if is_array(owner) or isinstance(owner, Static) else next(iter(args), None)


def _is_pure(function: Any, package: str) -> bool:
    if any(function is each for each in _PURE_BUILTINS):
        return True
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if (
        name in _IMPURE
        or name in _MUTATORS - {"sort", "append", "insert"}
        or "random" in str(getattr(function, "__module__", ""))
    ):
        return False
    if isinstance(owner, np.ndarray | np.generic | np.ufunc):
        return name not in _MUTATORS
    return package in _PURE_PACKAGES or isinstance(function, np.ufunc)


def _keeps_python_values(function: Any, package: str) -> bool:
    """The user's own constructors and generators compute with Python's operators, as the standard library does."""
    if isinstance(function, functools.partial):
        return _keeps_python_values(function.func, package_of(function.func))
    if hasattr(function, "takes_static") or package in sys.stdlib_module_names:
        return True
    is_plain = isinstance(function, type) or inspect.isgeneratorfunction(function)
    has_no_source = getattr(getattr(function, "__code__", None), "co_qualname", "").startswith("_without_source")
    return has_no_source or (is_plain and is_user_module(function.__module__))


def _handed_over(argument: Any, transforms: bool) -> Any:
    """Converts a function that a library is to call. Other callable objects may be data to it, such as a model."""
    if type(argument) in (list, tuple) and argument and all(isinstance(each, types.FunctionType) for each in argument):
        return type(argument)(map(converted, argument)) if any(map(_is_users, argument)) else argument
    is_function = isinstance(argument, types.FunctionType | types.MethodType | functools.partial | _JITTED)
    return converted(argument) if is_function or (transforms and callable(argument)) else argument
