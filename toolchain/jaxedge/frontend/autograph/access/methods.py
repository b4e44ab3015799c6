"""Converts the methods that Python calls by itself: constructors, properties and operators."""

import enum
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from jaxedge.base.user_code import is_user_file, is_user_module
from jaxedge.frontend.autograph.tracking.session import session

_CONSTRUCTORS = ("__init__", "__post_init__")


def _defined(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)


def _has_source(function: Any) -> bool:
    """The methods that `dataclasses` writes have none."""
    file = function.__code__.co_filename if isinstance(function, types.FunctionType) else "<string>"
    return file != "<string>" and is_user_file(file)


def _converted(function: Any) -> Callable[..., Any] | None:
    return session.callee(function) if _has_source(function) else None


def user_method(owner: Any, name: str) -> Callable[..., Any] | None:
    """The converted `__name__` of the class of `owner`, if it is the user's."""
    return _converted(_defined(type(owner), f"__{name.rstrip('_')}__"))


def user_getter(owner: Any, name: str, role: str = "fget") -> Callable[..., Any] | None:
    found = _defined(type(owner), name)
    return _converted(getattr(found, role)) if isinstance(found, property | enum.property) else None


@contextmanager
def converted_constructors(kind: type) -> Iterator[None]:
    """Python and `dataclasses` look these up on the class, so for the length of the call it has the converted ones."""
    is_plain = type(kind).__module__ in ("builtins", "abc") and is_user_module(kind.__module__)
    originals = [
        (base, name, vars(base)[name])
        for base in (kind.__mro__ if is_plain else ())
        for name in _CONSTRUCTORS
        if _has_source(vars(base).get(name))
    ]
    try:
        for base, name, function in originals:
            setattr(base, name, _as_method(session.callee(function)))
        yield
    finally:
        for base, name, function in originals:
            setattr(base, name, function)


def _as_method(function: Callable[..., Any]) -> Callable[..., Any]:
    return function if isinstance(function, types.FunctionType) else lambda *args, **kwargs: function(*args, **kwargs)
