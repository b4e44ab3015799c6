"""The functions of `jax.numpy`, `jax.nn`, `jax.lax` and `jax.scipy`, by the names that users know."""

import inspect
import pkgutil
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

_MODULES = ("jax.numpy", "jax.numpy.linalg", "jax.numpy.fft", "jax.nn", "jax.lax", "jax.lax.linalg")
_OTHER_MODULES = ("jax.random", "jax.image", "jax.ops")
REPLACED = "replaced_"
"""A function's frames have this before their name while one of our versions may run in its place."""


@cache
def public_functions(*more_modules: str) -> dict[str, Callable[..., Any]]:
    scipy = pkgutil.walk_packages(import_module("jax.scipy").__path__, "jax.scipy.")
    return {
        f"{module}.{name}": value
        for module in (*_MODULES, *(each.name for each in scipy), *more_modules)
        for name, value in sorted(vars(import_module(module)).items())
        if name[0].islower() and callable(value) and not inspect.isclass(value)
    }


def names_of(file: str, function_name: str) -> list[str]:
    """The public names of the function that runs in such a frame."""
    return _by_definition().get((file, function_name.removeprefix(REPLACED)), [])


@cache
def _by_definition() -> dict[tuple[str, str], list[str]]:
    names: dict[tuple[str, str], list[str]] = {}
    for name, function in public_functions(*_OTHER_MODULES).items():
        if code := getattr(inspect.unwrap(function), "__code__", None):
            names.setdefault((code.co_filename, code.co_name.removeprefix(REPLACED)), []).append(name)
    return names
