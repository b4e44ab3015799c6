"""Runs a jaxpr in float64: once precisely, and several times with the rounding errors that its own types allow."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Literal

from jaxedge.frontend.jax_internals import quiet_callbacks, scan_layout
from jaxedge.frontend.tracing.values import from_array, is_key
from jaxedge.verify import decompositions, structure
from jaxedge.verify.noise import FOLDS, Bind, Noise, is_float, wide_type
from jaxedge.verify.tolerance import Arrays

NOISY_RUNS = 16

_REPORTS = {"debug_print", "debug_callback", "check", "jaxedge_assertion"}
_BITWISE = {
    *("bitcast_convert_type", "nextafter", "reduce_precision", "iota", "rng_uniform", "rng_bit_generator"),
    *("approx_top_k", "select_and_gather_add", "pure_callback", "io_callback"),
}
"""Their meaning depends on the type, so they keep it."""
_OPAQUE = {"imported_model", "call_exported", "ffi_call", "random_gamma"}
"""They round inside, where no jaxpr shows it."""

_COMPILER_OPTIONS = {"xla_allow_excess_precision": False, "xla_backend_optimization_level": 0}
_TRIPS_BETWEEN_CLOCKS = 4096
_SPARE_SECONDS = 2
_SLOWDOWN = 1000


class Simulation:
    """With `exact_numbers`, scalars that no input or array reaches get no errors, for they are Python's to compute."""

    def __init__(self, jaxpr: Any, types: Sequence[Any], exact_numbers: bool) -> None:
        self._jaxpr, self._types = jaxpr, types
        self._dependent = structure.dependent_variables(jaxpr) if exact_numbers else None
        self._deadline = 0.0
        self._evaluate = jax.jit(self._trace, compiler_options=_COMPILER_OPTIONS)
        self._compiled: Any = None

    def runs(self, operands: Arrays, plain_seconds: float) -> list[Arrays]:
        """The precise run, then the noisy ones, less those that stop on a check or whose loops do not end.

        `operands` are the constants, then the inputs. `plain_seconds` is how long JAX itself takes on them.
        """
        seeds = np.random.default_rng(0).integers(1, 2**64, NOISY_RUNS, np.uint64)
        runs: list[Arrays] = []
        with jax.enable_x64(True), jax.disable_jit(False), np.errstate(all="ignore"):
            values = [
                from_array(np.asarray(array, wide_type(array.dtype)), value_type)
                for array, value_type in zip(operands, self._types, strict=True)
            ]
            self._compiled = self._compiled or self._evaluate.lower(seeds[0], values).compile()
            for number, seed in enumerate([np.uint64(0), *seeds]):
                if number - len(runs) > 2:
                    break
                self._deadline = time.monotonic() + _SPARE_SECONDS + _SLOWDOWN * plain_seconds
                with suppress(jax.errors.JaxRuntimeError, ValueError), quiet_callbacks():
                    runs.append([np.asarray(result) for result in self._compiled(seed, values)])
        return runs

    def _trace(self, seed: Any, values: Sequence[Any]) -> list[Any]:
        count = len(self._jaxpr.constvars)
        interpreter = _WideEvaluator(Noise(seed), self._dependent, self._check_clock)
        results = interpreter.run(self._jaxpr, *values[count:], constants=values[:count])
        return [jax.random.key_data(result) if is_key(result.dtype) else result for result in results]

    def _check_clock(self) -> np.bool_:
        if time.monotonic() > self._deadline:
            raise TimeoutError("a loop that ends in the model's own precision does not end in this run")
        return np.True_


def _widened(value: Any, dtype: Any) -> Any:
    return value if is_key(dtype) else np.asarray(value, dtype).astype(wide_type(dtype))


def _literal(literal: Any) -> Any:
    return _widened(literal.val, literal.aval.dtype)


def _bind(equation: Any, parameters: dict[str, Any], *operands: Any) -> list[Any]:
    primitive = equation.primitive
    with equation.ctx.manager:
        results = primitive.bind(*operands, **primitive.get_bind_params(parameters))
    results = results if primitive.multiple_results else [results]
    return [
        lax.convert_element_type(result, wide_type(result.dtype)) if _is_narrow(result) else result
        for result in results
    ]


def _is_narrow(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    return dtype is not None and is_float(dtype) and dtype != wide_type(dtype)


def _bind_narrow(equation: Any, *operands: Any) -> list[Any]:
    narrowed = [
        operand.astype(variable.aval.dtype) if is_float(variable.aval.dtype) else operand
        for operand, variable in zip(operands, equation.invars, strict=True)
    ]
    return _bind(equation, equation.params, *narrowed)


class _WideEvaluator:
    """Every float that it holds is float64 or complex128."""

    def __init__(self, noise: Noise | None, dependent: set[Any] | None, check_clock: Any) -> None:
        self._noise, self._dependent, self._check_clock = noise, dependent, check_clock

    def run(self, jaxpr: Any, *operands: Any, constants: Sequence[Any] | None = None) -> list[Any]:
        inner = structure.opened(jaxpr)
        if constants is None:
            given = zip(getattr(jaxpr, "consts", ()), inner.constvars, strict=True)
            constants = [_widened(value, variable.aval.dtype) for value, variable in given]
        values = dict(zip([*inner.constvars, *inner.invars], [*constants, *operands], strict=True))

        def read(atom: Any) -> Any:
            return _literal(atom) if isinstance(atom, Literal) else values[atom]

        for equation in inner.eqns:
            if equation.primitive.name not in _REPORTS:
                results = self._equation(equation, [read(atom) for atom in equation.invars])
                values.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in inner.outvars]

    def _equation(self, equation: Any, operands: list[Any]) -> Sequence[Any]:
        name = equation.primitive.name
        if call := structure.callee(equation):
            return self.run(call[0], *structure.picked(operands, call[1]))
        if name in ("scan", "while", "cond"):
            flow = {"scan": self._scan, "while": self._while, "cond": self._cond}[name]
            return list(flow(operands, equation.params))
        variables = [*equation.invars, *equation.outvars]
        if not any(is_float(each.aval.dtype) for each in variables if hasattr(each.aval, "dtype")):
            return _bind(equation, equation.params, *operands)
        is_number = (
            self._dependent is not None and not equation.effects and self._dependent.isdisjoint(equation.outvars)
        )
        if name in _BITWISE or is_number:
            return _bind_narrow(equation, *operands)
        if name == "convert_element_type" and not _extends(equation):
            # The program asks for this rounding.
            return _bind(equation, equation.params, *operands)
        has_combiner = name.startswith("scatter") or name in FOLDS
        if name not in _OPAQUE and (has_combiner or not structure.inner_jaxprs(equation)):
            # A library's own primitive may take only the types that it was traced with.
            with suppress(TypeError, ValueError):
                return self._wide(equation, operands)
        bind = partial(_bind_narrow, equation)
        return self._noise.composite(equation, bind, operands) if self._noise else bind(*operands)

    def _wide(self, equation: Any, operands: list[Any]) -> Sequence[Any]:
        parameters = {name: self._wide_parameter(name, value) for name, value in equation.params.items()}
        bind: Bind = partial(_bind, equation, parameters)
        if self._noise is None or not equation.outvars:
            return bind(*operands)
        if equation.primitive.name in decompositions.NAMES:
            bind = partial(decompositions.with_our_choices, equation, bind, self._noise.seed)
        return self._noise.apply(equation, bind, operands)

    def _wide_parameter(self, name: str, value: Any) -> Any:
        if name == "precision":
            return None
        if name in ("update_jaxpr", "jaxpr") and value is not None:
            types = [jax.ShapeDtypeStruct((), wide_type(variable.aval.dtype)) for variable in value.invars]
            wide = jax.make_jaxpr(partial(_WideEvaluator(None, None, self._check_clock).run, value))(*types)
            return wide if isinstance(value, ClosedJaxpr) else wide.jaxpr
        return wide_type(value) if isinstance(value, np.dtype) else value

    def _scan(self, operands: list[Any], parameters: dict[str, Any]) -> Sequence[Any]:
        first, count = scan_layout(parameters)

        def step(state: list[Any], items: list[Any]) -> tuple[list[Any], list[Any]]:
            results = self.run(parameters["jaxpr"], *operands[:first], *state, *items)
            return results[:count], results[count:]

        start, sequences = operands[first : first + count], operands[first + count :]
        state, stacked = lax.scan(step, start, sequences, parameters["length"], parameters["reverse"])
        return [*state, *stacked]

    def _while(self, operands: list[Any], parameters: dict[str, Any]) -> Sequence[Any]:
        body_start, state_start = parameters["cond_nconsts"], parameters["cond_nconsts"] + parameters["body_nconsts"]

        def goes_on(state: list[Any]) -> Any:
            return self.run(parameters["cond_jaxpr"], *operands[:body_start], *state)[0]

        def read_clock() -> Any:
            return jax.pure_callback(self._check_clock, jax.ShapeDtypeStruct((), bool))

        def condition(carry: tuple[Any, list[Any]]) -> Any:
            trips, state = carry
            in_time = lax.cond(trips % _TRIPS_BETWEEN_CLOCKS == 0, read_clock, lambda: np.True_)
            return in_time & jnp.any(goes_on(state))

        def step(carry: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
            trips, state = carry
            results = self.run(parameters["body_jaxpr"], *operands[body_start:state_start], *state)
            if rank := parameters["cond_jaxpr"].out_avals[0].ndim:
                # Under vmap the condition is an array, and finished elements keep their state.
                going = goes_on(state)
                results = [
                    lax.select(lax.broadcast_in_dim(going, old.shape, tuple(range(rank))), new, old)
                    for new, old in zip(results, state, strict=True)
                ]
            return trips + 1, results

        return lax.while_loop(condition, step, (np.int64(1), operands[state_start:]))[1]

    def _cond(self, operands: list[Any], parameters: dict[str, Any]) -> Sequence[Any]:
        branches = [partial(self.run, branch) for branch in parameters["branches"]]
        for branch, platforms in zip(branches, parameters.get("branches_platforms") or (), strict=False):
            if platforms is None or jax.default_backend() in platforms:
                return branch(*operands[1:])
        return list(lax.switch(operands[0], branches, *operands[1:]))


def _extends(conversion: Any) -> bool:
    """Whether it makes a float of a float, and loses none of its precision."""
    old, new = conversion.invars[0].aval.dtype, conversion.outvars[0].aval.dtype
    return is_float(old) and is_float(new) and (old == new or jnp.finfo(new).bits >= max(jnp.finfo(old).bits, 32))
