"""Lets the user's Python measure and compare run-time lengths.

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
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxedge.base.user_code import TRACER_FILE, is_user_file
from jaxedge.frontend.jax_internals import SymbolicSize
from jaxedge.frontend.symbolic_sizes import any_len, has_run_time_length, proves

_COMPARISONS = {name: getattr(SymbolicSize, f"__{name}__") for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_lock = threading.Lock()
_users = 0


def _is_users_question(*sizes: Any) -> bool:
    asker = sys._getframe(2)  # noqa: SLF001 (it is documented, and JAX compares sizes too often for `inspect`)
    return is_user_file(asker.f_code.co_filename) and any(map(has_run_time_length, sizes))


def _comparison(name: str) -> Callable[[Any, Any], Any]:
    def compare(size: Any, other: Any) -> Any:
        is_size = isinstance(other, int | np.integer | SymbolicSize)
        if not _is_users_question(size, other) or not (is_size or isinstance(other, float | np.floating | jax.Array)):
            return _COMPARISONS[name](size, other)
        if is_size and isinstance(difference := size - other, int):
            return getattr(operator, name)(difference, 0)
        if is_size and (proves(lambda: size > other) or proves(lambda: size < other)):
            return _COMPARISONS[name](size, other)
        return getattr(operator, name)(jnp.asarray(size), jnp.asarray(other))

    return compare


def _truth(size: Any) -> bool:
    return not _is_users_question(size) or proves(lambda: size > 0) or bool(jnp.asarray(size))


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


def running_modules() -> dict[int, dict[str, Any]]:
    """The globals of the user's functions that are running, by their ids."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    inside = itertools.takewhile(lambda frame: frame.f_code.co_filename != TRACER_FILE, frames)
    return {id(frame.f_globals): frame.f_globals for frame in inside if is_user_file(frame.f_code.co_filename)}


@contextmanager
def symbolic_len(modules: Iterable[dict[str, Any]]) -> Iterator[None]:
    """With these globals, `len` takes an array of any length."""
    changed = [each for each in modules if "len" not in each]
    for each in changed:
        each["len"] = any_len
    try:
        yield
    finally:
        for each in changed:
            each.pop("len", None)
