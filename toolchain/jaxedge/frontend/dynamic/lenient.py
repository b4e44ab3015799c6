"""Functions whose own code is right at every size, and only stumbles over Python's `len`, `min`, `max` and `int`."""

import builtins
import operator
from collections.abc import Callable
from functools import cache, partial, reduce
from types import FunctionType, SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp

from jaxedge.frontend.dynamic.replacing import copy_of, original, replaces
from jaxedge.frontend.jax_internals import core
from jaxedge.frontend.symbolic_sizes import any_len


def _extreme(usual: Callable[..., Any], of_sizes: Callable[..., Any], *values: Any, **options: Any) -> Any:
    items = list(values[0] if len(values) == 1 else values)
    return reduce(of_sizes, items) if any(map(jax.export.is_symbolic_dim, items)) else usual(items, **options)


def _concrete(convert: Any, value: Any, *context: Any) -> Any:
    is_size = convert in (int, operator.index) and jax.export.is_symbolic_dim(value)
    return value if is_size else core.concrete_or_error(convert, value, *context)


_NAMES = {
    "len": any_len,
    "min": partial(_extreme, builtins.min, jax.core.min_dim),
    "max": partial(_extreme, builtins.max, jax.core.max_dim),
    "core": SimpleNamespace(**{**vars(core), "concrete_or_error": _concrete}),
}


def _with_names(function: FunctionType, helpers: dict[str, Any]) -> FunctionType:
    # Some of JAX's modules have a `min` and a `max` of their own.
    names = {name: value for name, value in _NAMES.items() if function.__globals__.get(name, core) is core}
    return copy_of(function, {**function.__globals__, **names, **helpers})


@cache
def lenient(function: Callable[..., Any]) -> Callable[..., Any]:
    """JAX's version, in which those names take symbolic sizes. So they do in the private helpers that it calls."""
    inner = original(function)
    used = {name: inner.__globals__.get(name) for name in inner.__code__.co_names if name.startswith("_")}
    return _with_names(inner, {name: _with_names(f, {}) for name, f in used.items() if isinstance(f, FunctionType)})


def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return lenient(function)(*args, **kwargs)


for _function in (
    jnp.diag_indices,
    jnp.diagflat,
    jnp.diagonal,
    jnp.fill_diagonal,
    jnp.geomspace,
    jnp.histogram,
    jnp.indices,
    jnp.interp,
    jnp.logspace,
    jnp.polyder,
    jnp.polyint,
    jnp.polymul,
    jnp.put,
    jnp.put_along_axis,
):
    replaces(_function)(partial(_call, _function))
