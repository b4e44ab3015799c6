"""Turns `checkify.check` and Equinox's run-time errors into checks, and lists the rules for all effects.

Diffrax, Lineax and Optimistix raise their errors through `equinox.error_if`. It is a `lax.cond` whose failing
branch calls Python twice: once to raise, and once for runtimes that swallow the exception. Both callbacks are
known by their names, so Equinox is never imported.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad, mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from jaxedge.frontend.editing import keep_branch, operations
from jaxedge.frontend.effects import assertions
from jaxedge.frontend.effects.checks_on_use import without_unused_checks
from jaxedge.frontend.effects.foreign_calls import lower_foreign_call
from jaxedge.frontend.effects.printing import lower_print
from jaxedge.frontend.jax_internals import (
    check_p,
    debug_effect,
    debug_print_p,
    ffi_call_p,
    ordered_debug_effect,
    pure_callback_p,
)
from jaxedge.frontend.jaxprs import EquationRewrite

CHECK = "jaxedge_check"
"""The custom call that stops the model if its operand is true. Its `backend_config` is the message."""

_RAISES, _FALLBACK = "raises", "tpu_msg"
_HARMLESS = ("constant", "broadcast_in_dim", "reshape", "convert", "compare", "add", "multiply")


def equinox_role(parameters: dict[str, Any]) -> str | None:
    """Which of the two callbacks a `pure_callback` with these parameters is, if either."""
    function = getattr(parameters.get("callback"), "callback_func", None)
    name = getattr(function, "__name__", None)
    return name if getattr(function, "__module__", None) == "equinox._errors" and name in (_RAISES, _FALLBACK) else None


def _lower_callback(context: mlir.LoweringRuleContext, *operands: ir.Value, **parameters: Any) -> Any:
    role = equinox_role(parameters)
    if role is None:
        raise NotImplementedError("the lowering rule for primitive 'pure_callback' not found")
    if role == _FALLBACK:
        return operands[: len(context.avals_out)]
    messages = inspect.getclosurevars(parameters["callback"].callback_func).nonlocals["msgs"]

    def chosen(index: Any) -> list[Any]:
        index = index.astype(jnp.int32).reshape(())
        index += len(messages) * (index < 0)
        never_read = map(ad.zeros_like_aval, context.avals_out)
        return [*(index == position for position in range(len(messages) - 1)), *never_read]

    flags = [jax.core.ShapedArray((), bool)] * (len(messages) - 1)
    values = mlir.lower_fun(chosen, multiple_results=True)(
        context.replace(avals_out=[*flags, *context.avals_out]), *operands
    )
    # The branch fails whatever the index is.
    for failed, message in zip([*values[: len(flags)], _constant(True)], messages, strict=True):
        _check(failed, str(message))
    return values[len(flags) :]


def _lower_assertion(context: mlir.LoweringRuleContext, *operands: ir.Value, err_tree: Any, debug: bool) -> Any:
    messages = assertions.messages(err_tree)
    failures = mlir.lower_fun(partial(assertions.failures, err_tree), multiple_results=True)(
        context.replace(avals_out=[jax.core.ShapedArray((), bool)] * len(messages)), *operands
    )
    for failed, message in zip(failures, messages, strict=True):
        _check(failed, message)
    return []


LOWERING_RULES: tuple[tuple[Any, Callable[..., Any]], ...] = (
    (pure_callback_p, _lower_callback),
    (assertions.assertion_p, _lower_assertion),
    (check_p, lambda *_, **__: []),  # Only `debug_check` is left, which does nothing outside `checkify`.
    (debug_print_p, lower_print),
    (ffi_call_p, lower_foreign_call),
)


def discharge_checks(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, with checks that JAX can run too, and with prints that need no tokens to keep their order."""
    return EquationRewrite(_discharge, _unordered, without_unused_checks).function(function)


def _discharge(equation: Any) -> list[Any] | None:
    if equation.primitive is check_p and not equation.params["debug"]:
        return [equation.replace(primitive=assertions.assertion_p)]
    if equation.primitive is debug_print_p and equation.params["ordered"]:
        return [equation.replace(params={**equation.params, "ordered": False}, effects=_unordered(equation.effects))]
    return None


def _unordered(effects: Any) -> Any:
    return frozenset(debug_effect if effect is ordered_debug_effect else effect for effect in effects)


def _constant(value: bool | np.int32) -> ir.Value:
    return mlir.ir_constant(np.asarray(value))


def _check(failed: ir.Value, message: str) -> None:
    attributes = {
        "call_target_name": ir.StringAttr.get(CHECK),
        "has_side_effect": ir.BoolAttr.get(True),
        "backend_config": ir.StringAttr.get(message.encode(errors="replace").decode()),
    }
    ir.Operation.create("stablehlo.custom_call", results=[], operands=[failed], attributes=attributes)


def flatten_checks(module: ir.Module) -> None:
    """Replaces a choice between going on and failing with plain checks, so that the guarded arrays are not copied."""
    with module.context:
        for case in operations(module.operation):
            if case.name != "stablehlo.case" or len(case.regions) != 2:
                continue
            *steps, _ = (view.operation for view in case.regions[1].blocks[0].operations)
            if not _only_fails(steps):
                continue
            with ir.InsertionPoint(case), case.location:
                not_equal = stablehlo.ComparisonDirectionAttr.get("NE")
                taken = stablehlo.compare(case.operands[0], _constant(np.int32(0)), not_equal)
            for step in steps:
                step.move_before(case)
                if _is_check(step):
                    with ir.InsertionPoint(step), step.location:
                        step.operands[0] = stablehlo.and_(taken, step.operands[0])
            keep_branch(case, 0)


def _is_check(operation: ir.Operation) -> bool:
    return bool(operation.name == "stablehlo.custom_call" and operation.attributes["call_target_name"].value == CHECK)


def _only_fails(steps: Sequence[ir.Operation]) -> bool:
    """Whether one check always fails, and all else is harmless to compute outside the branch."""
    others = [step for step in steps if not _is_check(step)]
    return any(_is_check(step) and _is_true(step.operands[0]) for step in steps) and all(
        step.name.removeprefix("stablehlo.") in _HARMLESS for step in others
    )


def _is_true(value: ir.Value) -> bool:
    maker = value.owner.operation if isinstance(value, ir.OpResult) else None
    return maker is not None and maker.name == "stablehlo.constant" and "true" in str(maker.attributes["value"])
