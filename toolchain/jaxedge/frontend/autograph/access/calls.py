"""Calls of libraries and built-in functions whose arguments are chosen at run time."""

import dataclasses
import enum
import functools
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from jaxedge.frontend.autograph.access.comparisons import varies
from jaxedge.frontend.autograph.access.filters import consumer
from jaxedge.frontend.autograph.access.lookups import is_run_time_key, keys_in
from jaxedge.frontend.autograph.access.members import combinations, member_of
from jaxedge.frontend.autograph.access.objects import attribute, load
from jaxedge.frontend.autograph.access.selecting import as_number, each_option, mapped, selected
from jaxedge.frontend.autograph.control.branches import each
from jaxedge.frontend.autograph.control.choices import Choice, FlagBits, cases_of, narrowed
from jaxedge.frontend.autograph.tracking.session import session
from jaxedge.frontend.autograph.tracking.values import UNSET, Varying

_ON_NUMBERS = (int, float, complex, range, abs, round, divmod, pow, sum)
_NUMERIC_PACKAGES = ("jax", "jaxlib", "numpy", "math", "cmath")
_STORING = (dataclasses.replace, dict, functools.partial, min, max, bool, next)
_STORING_METHODS = ("append", "appendleft", "insert", "update", "_replace")


def _stores(function: Any) -> bool:
    """Whether a choice can pass through as it is."""
    if any(function is each for each in _STORING):
        return True
    if isinstance(function, type):
        return function.__module__ != "builtins"
    is_method = isinstance(getattr(function, "__self__", None), list | deque | dict | tuple)
    return is_method and function.__name__ in _STORING_METHODS


def with_numbers(value: Any) -> Any:
    if type(value) in (list, tuple):
        parts = list(map(with_numbers, value))
        return value if all(new is old for new, old in zip(parts, value, strict=True)) else type(value)(parts)
    return as_number(value) if isinstance(value, Varying) else value


def library_call(call: Callable[..., Any], package: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`call(function, *args, **kwargs)`, which gets no choice that `function` would look at."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", None)
    if consumed := consumer(function, args, kwargs):
        return consumed()
    if isinstance(function, enum.EnumType) and len(args) == 1 and varies(args[0]):
        return member_of(function, args[0])
    if isinstance(owner, Mapping) and name == "get" and args and is_run_time_key(args[0]):
        default = args[1] if len(args) > 1 else None
        return selected(mapped(keys_in(owner, args[0]), lambda key: default if key is UNSET else load(owner[key])))
    if package in _NUMERIC_PACKAGES or any(function is each for each in _ON_NUMBERS):
        args, kwargs = with_numbers(args), {key: with_numbers(value) for key, value in kwargs.items()}
    given = {key: narrowed(value) for key, value in (*enumerate(args), *kwargs.items())}
    place = next((key for key, value in given.items() if isinstance(value, Choice | FlagBits)), None)

    def run(arguments: dict[Any, Any], call: Callable[..., Any] = call) -> Any:
        return call(function, *(arguments[i] for i in range(len(args))), **{key: arguments[key] for key in kwargs})

    def with_option(option: Any) -> Any:
        return run(given | {place: option}, functools.partial(library_call, call, package))

    is_source = place == 0 and (function is dataclasses.replace or function is dict)
    if place is None or (_stores(function) and not is_source):
        return run(given)
    chosen = given[place]
    if function is getattr and len(args) == 2 and isinstance(args[1], str):
        return attribute(chosen, args[1])
    if isinstance(chosen, FlagBits):
        if function is isinstance or function is type:
            return with_option(chosen.flag_kind(0))
        return each(combinations(chosen, lambda member: member), with_option, function, given)
    assert isinstance(chosen, Choice)
    is_search = isinstance(owner, list | tuple) and name in ("index", "count") and not varies(owner)
    if (is_search or function is isinstance) and not varies(list(given.values())[1:]) and place == 0:
        return selected(mapped(cases_of(chosen), with_option))
    return each_option(chosen, with_option, function, given)


def call_chosen(function: Choice, /, *args: Any, **kwargs: Any) -> Any:
    return each_option(function, lambda option: session.callee(option)(*args, **kwargs), args, kwargs)
