"""Puts our own version in the place of a JAX function, for as long as a model is traced.

The function object stays and its code is exchanged, so it does not matter under which name a caller holds it.
Other threads get JAX's version meanwhile, and JAX's caches keep what we trace apart from all else.
"""

import inspect
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FunctionType
from typing import Any, TypeVar

import jax

from jaxedge.frontend.dynamic.short_selections import call_when_long_enough
from jaxedge.frontend.public_functions import REPLACED
from jaxedge.frontend.symbolic_sizes import ShortSelectionError, is_dynamic

_Version = TypeVar("_Version", bound=Callable[..., Any])
_tracing = jax.make_user_context(None)
"""None outside our tracing. It belongs to one thread, and is part of the key of JAX's caches."""


@dataclass
class _Replaced:
    function: FunctionType
    original: FunctionType
    versions: list[tuple[Callable[..., bool], Callable[..., Any]]]

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        for applies, version in self.versions if is_replacing() else ():
            try:
                if applies(*args, **kwargs) and (result := version(*args, **kwargs)) is not NotImplemented:
                    return result
            except ShortSelectionError as short:
                return call_when_long_enough(short, self.call, self.original.__name__, args, kwargs)
        return self.original(*args, **kwargs)

    def install(self) -> None:
        vars(self.function)["__signature__"] = inspect.signature(self.original)
        self.function.__kwdefaults__ = {**(self.original.__kwdefaults__ or {}), "_jaxedge_call": self.call}
        code = self.original.__code__
        # Python demands as many free variables as the function has cells.
        self.function.__code__ = _forward.__code__.replace(
            co_name=REPLACED + code.co_name,
            co_qualname=REPLACED + code.co_name,
            co_filename=code.co_filename,
            co_firstlineno=code.co_firstlineno,
            co_freevars=code.co_freevars,
        )

    def remove(self) -> None:
        self.function.__code__ = self.original.__code__
        self.function.__kwdefaults__ = self.original.__kwdefaults__
        del vars(self.function)["__signature__"]


def _forward(*args: Any, _jaxedge_call: Callable[..., Any], **kwargs: Any) -> Any:
    return _jaxedge_call(*args, **kwargs)


_replaced: dict[FunctionType, _Replaced] = {}
_lock = threading.Lock()
_traces: list[Hashable] = []


def _has_dynamic_argument(*args: Any, **kwargs: Any) -> bool:
    return is_dynamic(args, kwargs)


def replaces(
    function: Callable[..., Any], when: Callable[..., bool] = _has_dynamic_argument
) -> Callable[[_Version], _Version]:
    """Registers a version of `function`, for the calls whose arguments satisfy `when`.

    It takes the caller's arguments, inside any `jax.jit` that JAX has around the function. Where it returns
    `NotImplemented`, the next version runs, and in the end JAX's.
    """
    inner = inspect.unwrap(function)

    def register(version: _Version) -> _Version:
        with _lock:
            if inner not in _replaced:
                _replaced[inner] = _Replaced(inner, copy_of(inner, inner.__globals__), [])
                if _traces:
                    _replaced[inner].install()
            _replaced[inner].versions.append((when, version))
        return version

    return register


def copy_of(function: FunctionType, names: dict[str, Any]) -> FunctionType:
    """`names` are its globals."""
    copy = FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def original(function: Callable[..., Any]) -> FunctionType:
    """JAX's own version of a function that is replaced, without its `jax.jit`."""
    return _replaced[inspect.unwrap(function)].original


def is_replacing() -> bool:
    return _tracing.value is not None


@contextmanager
def replacements(key: Hashable) -> Iterator[None]:
    """JAX reuses what it traced in here only under an equal `key`."""
    with _lock:
        for each in () if _traces else _replaced.values():
            each.install()
        _traces.append(key)
    try:
        with _tracing((key,)):
            yield
    finally:
        with _lock:
            _traces.remove(key)
            for each in () if _traces else _replaced.values():
                each.remove()
