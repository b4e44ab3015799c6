"""Compiles a function at its first call with each set of argument types."""

import functools
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Any, overload

import jax

from jaxedge.api.calibration import repeatable
from jaxedge.api.prepared import PreparedEntry
from jaxedge.api.program import Program
from jaxedge.api.settings import Settings, merged
from jaxedge.base.errors import InputError
from jaxedge.frontend import Source
from jaxedge.frontend.tracing.arguments import Parameters, as_pytree
from jaxedge.frontend.tracing.function import with_autograph
from jaxedge.frontend.tracing.values import type_of


class JitFunction:
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        if not callable(function):
            raise InputError(f"jit takes a function, not a {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        if "calibration" in options:
            options = {**options, "calibration": repeatable(options["calibration"])}
        self.options = options
        self.function = function
        self._settings = Settings.of(merged({"target": "host"}, options))
        static_argnums = self._settings.request.static_argnums
        self._parameters = functools.cache(lambda count: Parameters.of(function, count, static_argnums))
        self._programs: dict[Hashable, Program] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(as_pytree((args, kwargs)))):
            # Under a JAX transformation or another compilation, it is an ordinary function.
            return self._traceable(*args, **kwargs)
        return self.program(*args, **kwargs)(*args, **kwargs)

    @functools.cached_property
    def _traceable(self) -> Callable[..., Any]:
        return with_autograph(self.function) if self._settings.request.autograph else self.function

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def program(self, /, *args: Any, **kwargs: Any) -> Program:
        """The program that a call with these arguments runs."""
        settings = self._settings
        arguments = self._parameters(len(args)).flatten(tuple(settings.with_dynamic_axes(args)), kwargs)
        typed = functools.partial(type_of, autograph=settings.request.autograph)
        key = (arguments.tree, *map(typed, arguments.leaves, arguments.labels))
        if key not in self._programs:
            entry = PreparedEntry(None, settings.trace(self.function, args, kwargs), settings=settings)
            self._programs[key] = Program([entry], settings)
        return self._programs[key]


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> JitFunction: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], JitFunction]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """A decorator that runs the function as a compiled binary. It takes `compile`'s options; `target` is "host"."""
    return functools.partial(JitFunction, options=options) if function is None else JitFunction(function, options)


def undecorated(source: Source) -> Source:
    return source.function if isinstance(source, JitFunction) else source


def decorator_options(source: Source) -> dict[str, Any]:
    """The options that `source` got from `jaxedge.jit`. They are the defaults for compiling it."""
    return source.options if isinstance(source, JitFunction) else {}
