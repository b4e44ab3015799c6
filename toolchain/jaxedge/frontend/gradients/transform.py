"""`grad` and `value_and_grad` that also go through `lax.while_loop`, by giving each loop a custom VJP."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxedge.frontend.gradients.reversal import reverse
from jaxedge.frontend.jax_internals import REPORT_EFFECTS, jvp_jaxpr, length_effect
from jaxedge.frontend.jaxprs import EquationRewrite, as_function, call_in_place_of

Function = Callable[..., Any]

_OWN_DERIVATIVES = ("custom_jvp_call", "custom_vjp_call", "custom_linear_solve")
_REPORTS = ("debug_print", "debug_callback", "check")


def grad(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """As `jax.grad`, and also through loops whose trip count depends on the data, in fixed memory."""
    return _derivative(jax.grad, fun, argnums=argnums, has_aux=has_aux, holomorphic=holomorphic, allow_int=allow_int)


def value_and_grad(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """As `jax.value_and_grad`, and also through loops whose trip count depends on the data, in fixed memory."""
    return _derivative(
        jax.value_and_grad, fun, argnums=argnums, has_aux=has_aux, holomorphic=holomorphic, allow_int=allow_int
    )


def _derivative(differentiate: Function, function: Function, **options: Any) -> Function:
    if not callable(function):
        raise TypeError(f"only a function has a gradient, and this is a {type(function).__name__}")

    @wraps(function, updated=())
    def reversible(*args: Any, **kwargs: Any) -> Any:
        try:
            return _REVERSIBLE.function(function)(*args, **kwargs)
        except (jax.errors.ConcretizationTypeError, jax.errors.TracerIntegerConversionError):
            pass
        # Python needs values. Outside `jit` it can have them, and inside, this raises the error again.
        return function(*args, **kwargs)

    derivative: Any = differentiate(reversible, **options)
    derivative.rewrap = lambda transform: _derivative(differentiate, transform(function), **options)
    return derivative  # type: ignore[no-any-return]


def _make_reversible(equation: Any) -> list[Any] | None:
    if equation.primitive.name in _OWN_DERIVATIVES:
        return [equation]
    if equation.primitive is not lax.while_p:
        return None
    if _without_reports(equation.effects) - {length_effect}:
        # Recomputation would repeat the effect. JAX refuses the loop if the gradient needs it.
        return [equation]
    return [call_in_place_of(equation, _WhileLoop(**equation.params).with_derivative())]


def _without_reports(effects: Any) -> Any:
    return frozenset(effect for effect in effects if not isinstance(effect, REPORT_EFFECTS))


_REVERSIBLE = EquationRewrite(_make_reversible)
_SILENT = EquationRewrite(lambda equation: [] if equation.primitive.name in _REPORTS else None, _without_reports)


class _WhileLoop:
    """Its operands are the constants of the condition, those of the body, and the first state."""

    def __init__(self, cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int, body_nconsts: int) -> None:
        self._condition, self._body = cond_jaxpr, body_jaxpr
        self._body_start, self._state_start = cond_nconsts, cond_nconsts + body_nconsts
        self._is_batched = bool(cond_jaxpr.out_avals[0].shape)

    def with_derivative(self) -> Function:
        loop = jax.custom_vjp(lambda *operands: self._run(operands)[1])
        loop.defvjp(self._forward, self._backward, symbolic_zeros=True)
        return lambda *operands: loop(*operands)

    def _goes_on(self, constants: Sequence[Any], state: Sequence[Any]) -> Any:
        return as_function(self._condition)(*constants[: self._body_start], *state)[0]

    def _step(self, constants: Sequence[Any], state: Sequence[Any]) -> list[Any]:
        body = as_function(self._body)
        if not self._is_batched:
            return body(*constants[self._body_start :], *state)
        # Under vmap the condition is an array, and finished elements keep their state.
        going = _SILENT.function(self._goes_on)(*lax.stop_gradient((constants, state)))

        def choose(new: Any, old: Any) -> Any:
            return lax.select(lax.broadcast_in_dim(going, jnp.shape(old), tuple(range(going.ndim))), new, old)

        # What the body makes of a finished element may be NaN, and must not reach its gradient.
        guarded = map(choose, state, lax.stop_gradient(state))
        return list(map(choose, body(*constants[self._body_start :], *guarded), state))

    def _run(self, operands: Sequence[Any]) -> tuple[Any, list[Any]]:
        """The trip count and the last state."""
        constants = operands[: self._state_start]
        return lax.while_loop(
            lambda carry: jnp.any(self._goes_on(constants, carry[1])),
            lambda carry: (carry[0] + 1, self._step(constants, carry[1])),
            (jnp.uint32(0), list(operands[self._state_start :])),
        )

    def _forward(self, *primals: Any) -> Any:
        operands = [primal.value for primal in primals]
        trips, state = self._run(operands)
        # As the keys of a dictionary, the positions stay known while tracing.
        return state, (operands, trips, dict.fromkeys(self._varying([primal.perturbed for primal in primals])))

    def _varying(self, perturbed: list[bool]) -> list[int]:
        """The operands that need a cotangent: the perturbed ones, and the state that they ever reach."""
        constants, state = perturbed[self._body_start : self._state_start], perturbed[self._state_start :]
        while (reached := list(jvp_jaxpr(self._body, constants + state, state)[1])) != state:
            state = reached
        inexact = [jnp.issubdtype(operand.dtype, jnp.inexact) for operand in self._body.in_avals]
        return [self._body_start + i for i, varies in enumerate(constants + state) if varies and inexact[i]]

    def _backward(self, residuals: Any, last_cotangents: Sequence[Any]) -> tuple[Any, ...]:
        operands, trips, varying = residuals
        first = self._state_start
        constants = operands[:first]

        def step(state: Sequence[Any]) -> Any:
            return _SILENT.function(self._step)(constants, state)

        def step_back(state: Sequence[Any], cotangents: dict[int, Any]) -> dict[int, Any]:
            given = [*constants, *state]

            def varying_step(values: dict[int, Any]) -> dict[int, Any]:
                merged = [values.get(position, value) for position, value in enumerate(given)]
                results = _REVERSIBLE.function(_SILENT.function(self._step))(merged[:first], merged[first:])
                return {position: results[position - first] for position in varying if position >= first}

            # A custom rule brings back the prints of its forward half.
            _, pull_back = _SILENT.function(jax.vjp)(varying_step, {position: given[position] for position in varying})
            [pulled] = pull_back({position: cotangents[position] for position in varying if position >= first})
            return {p: pulled[p] + cotangents[p] if p < first else pulled[p] for p in varying}

        cotangents = {position: jnp.zeros_like(operands[position]) for position in varying}
        for position, cotangent in enumerate(last_cotangents, first):
            if position in varying and not isinstance(cotangent, SymbolicZero):
                cotangents[position] = cotangent
        cotangents = reverse(step, step_back, operands[first:], trips, cotangents)
        return tuple(cotangents.get(position) for position in range(len(operands)))
