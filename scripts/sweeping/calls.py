"""The public functions of JAX, and calls of each as Python source."""

import inspect
import linecache
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxedge.frontend.public_functions import public_functions
from sweeping.recipes import RECIPES

ARRAYS = {
    "n": "x.shape[0]",
    "mask": "x > 0.4",
    "rising": "(jnp.arange(x.shape[0]) + x) / x.shape[0]",
    "S": "A @ A.T / 4 + jnp.eye(x.shape[0])",
    "taps": "jnp.array([0.2, 0.7, 0.4])",
    "edges": "jnp.array([0.0, 0.3, 0.5, 1.0])",
}
"""What a call may use beside the inputs."""
_GUESSES = (("x", "y", "rising", "x"), ("i", "j", "i"), ("S", "S", "S"), ("A", "A"), ("x + 1j * y",), ("i", "x", "y"))


def inputs(length: int) -> tuple[np.ndarray, ...]:
    """`x`, `y`, `i`, `j` and `A`."""
    generator = np.random.default_rng(length)
    x, y, *columns = generator.uniform(0.1, 0.9, (5, length)).astype(np.float32)
    return x, y, *generator.integers(0, 3, (2, length), np.int32), np.stack(columns, axis=1)


@dataclass(frozen=True)
class Call:
    name: str
    """Of the function, with its module."""
    text: str

    def __str__(self) -> str:
        return re.sub(r"\bf(?=[(.])", self.name.rpartition(".")[2], self.text)

    @property
    def function(self) -> Callable[..., Any]:
        module, _, name = self.name.rpartition(".")
        lines = [f"    {key} = {value}\n" for key, value in ARRAYS.items() if re.search(rf"\b{key}\b", self.text)]
        lines = ["def model(x, y, i, j, A):\n", *lines, f"    return {self}\n"]
        # Errors quote the user's line.
        file = f"{self.name}.py"
        linecache.cache[file] = (0, None, lines, file)
        names = {"jnp": jnp, "np": np, "lax": jax.lax, name: getattr(import_module(module), name)}
        exec(compile("".join(lines), file, "exec"), names)
        return names["model"]


def calls_of(name: str) -> list[Call]:
    """Those of its recipe, or else the first guess that JAX accepts at a fixed size."""
    module, _, short = name.rpartition(".")
    for names, texts in RECIPES.get(module, {}).items():
        if short in names.split():
            return [Call(name, text) for text in texts.split("; ")]
    try:
        parameters = inspect.signature(public_functions()[name]).parameters
    except ValueError:
        return []
    count = sum(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters.values())
    guesses = (Call(name, f"f({', '.join(guess[:count])})") for guess in _GUESSES if 0 < count <= len(guess))
    first = next(filter(is_accepted, guesses), None)
    along_rows = [Call(name, f"f({', '.join('A' * count)}, axis=0)")] if "axis" in parameters else []
    return [first, *filter(is_accepted, along_rows)] if first else []


def is_accepted(call: Call, length: int = 5) -> bool:
    """Whether JAX makes arrays of it at a fixed size."""
    try:
        return bool(jax.tree.leaves(jax.eval_shape(call.function, *inputs(length))))
    except Exception:
        return False
