"""Stands in for JAX where a length depends on the data. JAX can run such a function only op by op, under Python."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxedge.base.errors import JaxEdgeError
from jaxedge.verify import tolerance
from jaxedge.verify.jax_reference import ReferenceCheckError
from jaxedge.verify.python_reference import PythonCannotRunError
from jaxedge.verify.simulation import NOISY_RUNS
from jaxedge.verify.tolerance import Arrays

_SHORT_BITS = 12


class EagerReference:
    """No op can be given an error of its own, so only the inputs and the outputs get errors."""

    has_choices = False

    def __init__(self, run: Callable[[Arrays], Arrays]) -> None:
        self._run = run

    def run(self, inputs: Arrays) -> Arrays:
        try:
            return self._run(inputs)
        except PythonCannotRunError as error:
            raise JaxEdgeError(
                f"only Python can run a function whose lengths depend on the data, and here it cannot: {error}",
                hint="check the outputs of `jaxedge run`",
            ) from error

    def simulated_runs(self, inputs: Arrays) -> list[Arrays]:
        """Every other run moves even whole numbers. As that breaks exact ties, it counts only if no result jumps."""
        plain, generator = self.run(inputs), np.random.default_rng(0)
        runs: list[Arrays] = []
        for number in range(NOISY_RUNS):
            moves_all = number % 2 == 1
            with suppress(ReferenceCheckError):
                results = self.run([_nudged_alike(array, generator, moves_all) for array in inputs])
                pairs = list(zip(results, plain, strict=True))
                if all(one.shape == other.shape and (not moves_all or _is_near(one, other)) for one, other in pairs):
                    runs.append([tolerance.nudge(result, generator) for result in results])
        return runs


def _nudged_alike(array: NDArray[Any], generator: np.random.Generator, moves_all: bool) -> NDArray[Any]:
    """Equal elements stay equal."""
    if not tolerance.is_inexact(array):
        return array
    distinct, places = np.unique(tolerance.widened(array), return_inverse=True)
    with np.errstate(all="ignore"):
        is_short = np.frexp(np.abs(distinct))[0] * 2**_SHORT_BITS % 1 == 0
    values = distinct.astype(array.dtype)
    moved = np.where(is_short & (not moves_all), values, tolerance.nudge(values, generator))
    return np.asarray(moved[places]).reshape(array.shape)


def _is_near(moved: NDArray[Any], plain: NDArray[Any]) -> bool:
    if not tolerance.is_inexact(plain):
        return np.array_equal(moved, plain)
    largest = np.abs(tolerance.widened(plain[np.isfinite(plain)])).max(initial=0)
    return bool((tolerance.distance(moved, plain) <= float(jnp.finfo(plain.dtype).eps) ** 0.5 * largest).all())
