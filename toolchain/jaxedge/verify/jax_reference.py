"""Runs the traced function in JAX: as it is, and with the rounding errors that its types allow."""

import io
import re
import time
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun
from numpy.typing import NDArray

from jaxedge.base.errors import JaxEdgeError
from jaxedge.base.user_code import summarize
from jaxedge.frontend import Traced
from jaxedge.frontend.effects.assertions import failure_message
from jaxedge.frontend.jax_internals import quiet_callbacks
from jaxedge.frontend.tracing.values import carrier_of, from_array, is_key
from jaxedge.graph.reader.dynamic import BROKEN_CONSTRAINT
from jaxedge.verify import decompositions
from jaxedge.verify.simulation import Simulation
from jaxedge.verify.tolerance import Arrays


class ReferenceCheckError(JaxEdgeError):
    """One of the program's own checks failed in the reference."""


class JaxReference:
    """For inputs of one shape. With dynamic shapes, JAX traces the function again for the sizes at hand."""

    def __init__(self, traced: Traced, input_types: Sequence[jax.ShapeDtypeStruct]) -> None:
        self._traced = traced
        with jax.enable_x64(traced.wide_types), redirect_stdout(io.StringIO()):
            jaxpr = _jaxpr_for(traced, input_types) if traced.signature.dimensions else traced.jaxpr
            # As arguments, closed-over arrays cost XLA no time to fold.
            self._constants = [stored(constant) for constant in jaxpr.consts]
            self._types = [*map(jax.typeof, jaxpr.consts), *input_types]
        self._jaxpr = jaxpr.jaxpr
        self._evaluate = jax.jit(lambda constants, inputs: jax.core.eval_jaxpr(jaxpr.jaxpr, constants, *inputs))

    def run(self, inputs: Arrays) -> Arrays:
        values = list(map(from_array, [*self._constants, *inputs], self._types))
        count = len(self._constants)
        try:
            with quiet_callbacks(), jax.enable_x64(self._traced.wide_types), redirect_stdout(io.StringIO()):
                results = [stored(result) for result in self._evaluate(values[:count], values[count:])]
                jax.effects_barrier()
                return results
        except Exception as error:
            if (message := failure_message(error)) is not None:
                raise ReferenceCheckError(message) from error
            if "Input shapes do not match" in str(error):
                raise ReferenceCheckError(BROKEN_CONSTRAINT) from error
            raise _cannot_run(error) from error

    @cached_property
    def simulation(self) -> Simulation:
        return Simulation(self._jaxpr, self._types, exact_numbers=self._traced.unconverted is not None)

    @property
    def has_choices(self) -> bool:
        """Whether the simulated runs choose signs or an order as the binary does, and JAX in its own way."""
        return decompositions.has_choices(self._jaxpr)

    def simulated_runs(self, inputs: Arrays) -> list[Arrays]:
        start = time.monotonic()
        self.run(inputs)
        seconds = time.monotonic() - start
        try:
            return self.simulation.runs([*self._constants, *inputs], seconds)
        except Exception as error:
            raise JaxEdgeError(
                f"the outputs are not close to JAX's, and JAX cannot run the model in float64: {summarize(error)}",
                hint="compare the outputs of `jaxedge run` with JAX's yourself",
            ) from error


def _jaxpr_for(traced: Traced, types: Sequence[jax.ShapeDtypeStruct]) -> Any:
    with suppress(Exception):
        jaxpr = traced.stage(types)
        jax.jit(jaxpr_as_fun(jaxpr)).lower(*types)
        return jaxpr
    # The function closes over a symbolic dimension, which only an export can give a value.
    try:
        exported = jax.export.export(jax.jit(jaxpr_as_fun(traced.jaxpr)))(*traced.input_types)
        return jax.jit(exported.call).trace(*types).jaxpr
    except Exception as error:
        raise _cannot_run(error) from error


def _cannot_run(error: Exception) -> JaxEdgeError:
    if foreign := re.search(r"(?:No FFI handler registered for|custom call to|Custom call target) '?(\w+)", str(error)):
        return JaxEdgeError(
            f"JAX cannot run the C function {foreign[1]}, so there is nothing to compare with",
            hint="check the outputs of `jaxedge run`, or give JAX its own version with jax.ffi.register_ffi_target",
        )
    return JaxEdgeError(f"JAX cannot run the model here, so there is nothing to compare with: {summarize(error)}")


def stored(value: Any) -> NDArray[Any]:
    dtype = jax.typeof(value).dtype
    return (
        np.asarray(jax.random.key_data(value))
        if is_key(dtype)
        else np.asarray(value, dtype).astype(carrier_of(dtype), copy=False)
    )
