"""Lets the user's Python measure and compare dynamic sizes and run-time lengths.

JAX calls a symbolic size true, and unequal to any number. That would make `x[mask].size == 0` false for an empty array.
"""

import inspect
import itertools
import operator
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxedge.base.errors import describe
from jaxedge.base.user_code import TRACER_FILE, calling_line, is_user_file, warn
from jaxedge.frontend.jax_internals import SymbolicSize
from jaxedge.frontend.symbolic_sizes import any_len, has_run_time_length, proves

_COMPARISONS = {name: getattr(SymbolicSize, f"__{name}__") for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_lock = threading.Lock()
_users = 0


def _asker() -> FrameType | None:
    frame = sys._getframe(2)  # noqa: SLF001 (it is documented, and JAX compares sizes too often for `inspect`)
    return frame if is_user_file(frame.f_code.co_filename) else None


def _answer(asker: FrameType | None, name: str, size: Any, other: Any) -> Any:
    is_size = isinstance(other, int | np.integer | SymbolicSize)
    if not asker or not (is_size or isinstance(other, float | np.floating | jax.Array)):
        return _COMPARISONS[name](size, other)
    if is_size and isinstance(difference := size - other, int):
        return getattr(operator, name)(difference, 0)
    if is_size and (proves(lambda: size > other) or proves(lambda: size < other)):
        return _COMPARISONS[name](size, other)
    if asker.f_globals.get("len") is any_len or has_run_time_length(size) or has_run_time_length(other):
        return getattr(operator, name)(jnp.asarray(size), jnp.asarray(other))
    # Code that is written for `jax.export` relies on JAX's answer.
    if is_size and name in ("eq", "ne"):
        hint = "to compare the size of a call, use jnp.asarray(size) or autograph=True"
        warn(describe(f"to JAX, {size} == {other} is false at every size", calling_line(), hint))
    return _COMPARISONS[name](size, other)


def _comparison(name: str) -> Callable[[Any, Any], Any]:
    return lambda size, other: _answer(_asker(), name, size, other)


def _truth(size: Any) -> bool:
    return bool(_answer(_asker(), "ne", size, 0))


@contextmanager
def honest_comparisons() -> Iterator[None]:
    """In the user's files, a comparison that the data decides gives a traced truth value."""
    global _users
    with _lock:
        _users += 1
        for name in _COMPARISONS:
            setattr(SymbolicSize, f"__{name}__", _comparison(name))
        SymbolicSize.__bool__ = _truth  # type: ignore[attr-defined]
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                for name, usual in _COMPARISONS.items():
                    setattr(SymbolicSize, f"__{name}__", usual)
                del SymbolicSize.__bool__  # type: ignore[attr-defined]


def _users_globals(frames: Iterable[FrameType]) -> dict[int, dict[str, Any]]:
    return {id(frame.f_globals): frame.f_globals for frame in frames if is_user_file(frame.f_code.co_filename)}


def running_modules() -> dict[int, dict[str, Any]]:
    """The globals of the user's functions that are running, by their ids."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return _users_globals(itertools.takewhile(lambda frame: frame.f_code.co_filename != TRACER_FILE, frames))


def measuring_modules(error: BaseException) -> dict[int, dict[str, Any]]:
    """The same for those that `error` ended, if they use `len`."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return _users_globals(frame for frame in frames if "len" in frame.f_code.co_names)


@contextmanager
def symbolic_len(modules: Iterable[dict[str, Any]]) -> Iterator[None]:
    """With these globals, `len` takes an array of any length, and comparisons of all sizes are traced."""
    changed = [each for each in modules if "len" not in each]
    for each in changed:
        each["len"] = any_len
    try:
        yield
    finally:
        for each in changed:
            each.pop("len", None)
