"""Calls a library. On run-time values, NumPy, `math` and Python's own functions give way to JAX's."""

import functools
import types
from collections import deque
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxedge.base.errors import UnsupportedError
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.autograph.access.places import load, overwrite
from jaxedge.frontend.autograph.arrays import clipping
from jaxedge.frontend.autograph.arrays.fitting import fitted
from jaxedge.frontend.autograph.arrays.operations import apart_from, as_array, lowered
from jaxedge.frontend.autograph.arrays.standard_library import TWINS
from jaxedge.frontend.autograph.tracking.session import session
from jaxedge.frontend.autograph.tracking.static import parts_of
from jaxedge.frontend.autograph.tracking.values import is_array, is_dynamic, is_numeric, is_traced

_IN_PLACE = {"put", "place", "fill_diagonal", "put_along_axis", "at", "sort", "partition", "resize"}
_JOINING = {"concatenate", "concat", "stack", "hstack", "vstack", "dstack", "column_stack", "lexsort", "multi_dot"}
_PURE_PACKAGES = {"jax", "numpy", "math"}
_SAME = (
    "asarray", "asany", "ascontiguous", "atleast", "reshape", "ravel", "squeeze", "transpose", "view", "swapaxes",
    "moveaxis", "flip", "expand_dims", "real", "broadcast_to",
)  # fmt: skip
"""How the names begin of functions whose result may share memory with their argument."""
_PURE_BUILTINS = (int, float, abs, round, min, max)


def call(function: Any, replacement: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`replacement` is autograph's own version of `function`, if it has one."""
    if isinstance(function, types.MethodType) and is_traced(function.__self__):
        function, args = function.__func__, (function.__self__, *args)
    is_reduction = any(function is each for each in (sum, any, all, min, max)) and len(args) == 1 and not kwargs
    if is_reduction and clipping.clipped(args[0]) and args[0].ndim == 1:
        return clipping.reduced_by_python(function.__name__, args[0])
    twin = _twin(function, args, kwargs)
    result = twin() if twin else _call(replacement or function, *args, **kwargs)
    if clipping.package_of(function) in _PURE_PACKAGES and not getattr(function, "__name__", "").startswith(_SAME):
        result = apart_from(list(parts_of((args, kwargs))), result)
    return noted(result, function, args, kwargs)


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return clipping.call(function, *fitted(function, args), **kwargs)


def noted(result: Any, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    is_pure = clipping.package_of(function) in _PURE_PACKAGES or any(function is each for each in _PURE_BUILTINS)
    # A bound method or a closure depends on more than its arguments.
    if is_pure and getattr(function, "__qualname__", "<").isidentifier():
        session.aliases.origins.note(result, function, (*args, *kwargs.items()))
    return result


def _twin(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], Any] | None:
    """The same call, for run-time values."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    own = TWINS.get((str(getattr(function, "__module__", None) or getattr(owner, "__name__", None)), name))
    if not own and clipping.package_of(function) != "numpy" and not isinstance(owner, np.ndarray | np.ufunc):
        return None
    given = [list(each) if isinstance(each, deque) else each for each in args]
    if own:
        return own(*given, **kwargs)
    if not any(map(is_dynamic, parts_of((given, kwargs)))):
        return None
    if function is np.copyto:
        return functools.partial(_copy_to, *args, **kwargs)
    if is_array(out := kwargs.get("out")):
        rest = {key: each for key, each in kwargs.items() if key not in ("out", "where")}
        return lambda: _copy_to(out, call(function, None, args, rest), where=kwargs.get("where", True))
    if isinstance(function, type):
        return functools.partial(_converted, function, *given) if issubclass(function, np.generic) else None
    if isinstance(owner, np.ndarray | np.ufunc):
        home = as_array(owner) if isinstance(owner, np.ndarray) else getattr(jnp, owner.__name__, None)
    else:
        home = {"numpy": jnp, "numpy.linalg": jnp.linalg, "numpy.fft": jnp.fft}.get(function.__module__)
    twin = getattr(home, name, None)
    if twin is None or (name in _IN_PLACE and function not in (np.sort, np.partition, np.resize)):
        return None
    arrays = [
        list(map(_argument, each)) if name in _JOINING and not i and isinstance(each, list | tuple) else _argument(each)
        for i, each in enumerate(lowered(given))
    ]
    options = {key: _argument(each) for key, each in lowered(kwargs).items()}
    if name in ("sort", "argsort"):
        options.pop("kind", None)
    in_jax = functools.partial(_call, twin, *arrays, **options)
    if any(map(is_traced, parts_of((given, kwargs)))):
        return in_jax
    return functools.partial(_on_sizes, functools.partial(function, *args, **kwargs), in_jax)


def _on_sizes(in_numpy: Callable[[], Any], in_jax: Callable[[], Any]) -> Any:
    """NumPy can multiply symbolic sizes, as in `np.prod(x.shape)`, and the result is a size again."""
    try:
        return in_numpy()
    except (TypeError, AttributeError, jax.errors.InconclusiveDimensionOperation):
        return in_jax()


def _copy_to(target: Any, source: Any, *, where: Any = True) -> Any:
    overwrite(target, source if where is True else jnp.where(where, source, target))
    return load(target)


def _argument(value: Any) -> Any:
    """JAX takes no list for an array. A tuple of integers is more likely a shape, or some axes."""
    if value is np.float64:
        return float
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.dtype.itemsize == 8:
        return value if not value.size or np.abs(value).max() < 2**31 else as_array(value)
    if not isinstance(value, list | tuple) or not all(map(is_numeric, numbers := list(parts_of(value)))):
        return value
    if any(map(is_traced, numbers)):
        clipping.require_whole(value)
        return jnp.asarray(value)
    is_shape = any(map(is_dynamic, numbers)) or (type(value) is tuple and not any(type(n) is float for n in numbers))
    return value if is_shape else _argument(np.array(value))


def _converted(kind: Any, value: Any) -> Any:
    dtype = jax.dtypes.canonicalize_dtype(kind)
    if dtype != kind and dtype.kind in "iu":
        raise UnsupportedError(
            f"np.{kind.__name__} is applied to a run-time value, and JAX's integers have 32 bits",
            where=calling_line(),
            hint=f"use np.{dtype.name} if that is wide enough, or compile inside `with jax.enable_x64():`",
        )
    return clipping.call(jnp.astype, jnp.asarray(value) if not is_traced(value) else value, dtype)
