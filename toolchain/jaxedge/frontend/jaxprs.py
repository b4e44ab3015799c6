"""Rewrites the equations of a function, at any depth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax


@dataclass(frozen=True)
class EquationRewrite:
    equation: Callable[[Any], Sequence[Any] | None]
    """The equations that replace one and define the same variables. None keeps it, and looks inside it."""
    effects: Callable[[Any], Any] = lambda effects: effects
    """What becomes of the effects of everything around a replaced equation."""
    kept: Callable[[Any], Sequence[Any]] = lambda jaxpr: jaxpr.eqns
    """Those equations of a jaxpr that stay at all."""

    def function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Arguments and results that are not traced stay as they are, so they can be of any type."""

        def rewritten(*args: Any, **kwargs: Any) -> Any:
            returned: list[tuple[Any, dict[int, Any]]] = []

            def traced_results() -> list[Any]:
                leaves, tree = jax.tree.flatten(function(*args, **kwargs))
                fixed = {i: leaf for i, leaf in enumerate(leaves) if not isinstance(leaf, jax.core.Tracer)}
                returned.append((tree, fixed))
                return [leaf for i, leaf in enumerate(leaves) if i not in fixed]

            closed = jax.make_jaxpr(traced_results)()
            results = iter(jax.core.eval_jaxpr(self._inside(closed.jaxpr, {}), closed.consts))
            [(tree, fixed)] = returned
            return tree.unflatten([fixed[i] if i in fixed else next(results) for i in range(tree.num_leaves)])

        return rewritten

    def _inside(self, value: Any, done: dict[int, Any]) -> Any:
        """Any parameter of an equation. It is the same object if nothing changes."""
        if isinstance(value, tuple):
            parts = [self._inside(part, done) for part in value]
            return value if _same(parts, value) else getattr(type(value), "_make", tuple)(parts)
        if not hasattr(value, "eqns"):
            return value
        if id(value) not in done:
            done[id(value)] = self._jaxpr(value, done)
        return done[id(value)]

    def _jaxpr(self, jaxpr: Any, done: dict[int, Any]) -> Any:
        if getattr(jaxpr, "jaxpr", jaxpr) is not jaxpr:
            inner = self._inside(jaxpr.jaxpr, done)
            return jaxpr if inner is jaxpr.jaxpr else jaxpr.replace(jaxpr=inner)
        equations = [new for old in self.kept(jaxpr) for new in self._equation(old, done)]
        return (
            jaxpr
            if _same(equations, jaxpr.eqns)
            else jaxpr.replace(eqns=equations, effects=self.effects(jaxpr.effects))
        )

    def _equation(self, equation: Any, done: dict[int, Any]) -> Sequence[Any]:
        if (replacement := self.equation(equation)) is not None:
            return replacement
        parameters = {name: self._inside(value, done) for name, value in equation.params.items()}
        if _same([*parameters.values()], [*equation.params.values()]):
            return [equation]
        return [equation.replace(params=parameters, effects=self.effects(equation.effects))]


def _same(new: Sequence[Any], old: Sequence[Any]) -> bool:
    return len(new) == len(old) and all(left is right for left, right in zip(new, old, strict=True))


def as_function(closed: Any) -> Callable[..., list[Any]]:
    return lambda *operands: jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *operands)


def call_in_place_of(equation: Any, function: Callable[..., Sequence[Any]]) -> Any:
    """An equation that computes the same variables with `function`."""
    closed = jax.make_jaxpr(jax.jit(function))(*(operand.aval for operand in equation.invars))
    [call] = closed.eqns
    operands = dict(zip(closed.jaxpr.invars, equation.invars, strict=True))
    return call.replace(
        invars=[operands[each] for each in call.invars],
        outvars=equation.outvars,
        source_info=equation.source_info,
    )
