"""Every use of a private name of JAX's. A new release may change any of them, so this is the file to check."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax._src import core, effects, xla_bridge
from jax._src.callback import pure_callback_p
from jax._src.checkify import ErrorEffect, FailedCheckError, check_abstract_eval, check_p
from jax._src.core import physical_aval
from jax._src.debugging import debug_effect, debug_print_p, merge_callback_args, ordered_debug_effect
from jax._src.dispatch import runtime_tokens
from jax._src.export._export import _wrap_main_func, deserialization_registry
from jax._src.export.shape_poly import _DimExpr as SymbolicSize
from jax._src.ffi import _unwrap_kwargs_hashable as unwrap_ffi_attributes
from jax._src.ffi import ffi_call_p
from jax._src.interpreters import mlir
from jax._src.interpreters.ad import jvp_jaxpr
from jax._src.interpreters.mlir import custom_call, dtype_to_ir_type, eval_dynamic_shape_as_tensor
from jax._src.lax import lax, linalg
from jax._src.lax.fft import _fft_transpose_rule as transpose_fft
from jax._src.lax.lax import _convert_element_type as convert_element_type
from jax._src.lax.lax import composite_p
from jax._src.lax.linalg import _triangular_solve_jvp_rule_a as triangular_solve_tangent
from jax._src.numpy.indexing import NDIndexer
from jax._src.numpy.indexing import rewriting_take as take_by_index
from jax._src.ops.scatter import _scatter_update as update_by_index
from jax.extend.core import Primitive
from jaxlib.mlir import ir

REPORT_EFFECTS = (type(debug_effect), type(ordered_debug_effect), ErrorEffect)
"""The effects of prints and checks."""
MULTIPLY_ADDS = [each for name, each in vars(lax).items() if name == "fmuladd_p"]
"""The primitive that may or may not be fused. Older versions lack it."""


StandIn = Callable[[np.ndarray], Any]
"""Gives the value that takes the place of a constant, or None."""
_stand_in: ContextVar[StandIn | None] = ContextVar("stand_in", default=None)


def _constant(usual: Callable[..., Any], array: np.ndarray, *arguments: Any) -> Any:
    stand_in = _stand_in.get()
    value = stand_in(array) if stand_in else None
    return usual(array, *arguments) if value is None else value


for _type, _handler in list(mlir._constant_handlers.items()):
    if _handler is mlir._ndarray_constant_handler and issubclass(_type, np.ndarray):
        mlir.register_constant_handler(_type, partial(_constant, _handler))


def lower(staged: Any, platform: str, rules: Any, stand_in: StandIn | None = None) -> Any:
    """Keeps constants or their stand-ins in the module, and takes `rules` in place of JAX's own."""
    parameters = mlir.LoweringParameters(hoist_constants_as_args=False, override_lowering_rules=rules)
    token = _stand_in.set(stand_in)
    try:
        return staged.lower(lowering_platforms=(platform,), _private_parameters=parameters)
    finally:
        _stand_in.reset(token)


def lowering_rule(primitive: Any) -> Callable[..., Any]:
    return mlir._lowerings[primitive].rule


def register_lowering(primitive: Any, rule: Callable[..., Any], platform: str) -> None:
    # JAX's own function takes only platforms that have a backend, and its entries differ between versions.
    stand_in = Primitive(primitive.name)
    mlir.register_lowering(stand_in, rule, inline=False)
    mlir._platform_specific_lowerings[platform][primitive] = mlir._lowerings.pop(stand_in)


def kept_inputs(lowered: Any) -> tuple[int, ...]:
    """The positions of the inputs that the module has parameters for."""
    return tuple(sorted(lowered._lowering.compile_args["kept_var_idx"]))


def read_dimensions_from_arrays(module: ir.Module, lowered: Any) -> None:
    """JAX lowers a function that takes its dimensions first. Its export gives that a `@main` of arrays alone."""
    _wrap_main_func(
        module,
        jax.tree.leaves(lowered.in_avals),
        args_kwargs_tree=lowered.in_tree,
        has_platform_index_argument=False,
        module_kept_var_idx=kept_inputs(lowered),
        serialization_version=jax.export.maximum_supported_calling_convention_version,
    )


def explicit_constraints(scope: Any) -> list[tuple[str, bool]]:
    """For each, an expression that is zero or more, and whether it is just zero."""
    return [(str(each.diff), each.cmp.name == "EQ") for each in scope._explicit_constraints]


def add_constraint(scope: Any, constraint: str) -> None:
    scope._parse_and_process_explicit_constraint(constraint)
    _forget_conclusions(scope)


@contextmanager
def restoring_constraints(scope: Any) -> Iterator[None]:
    """Takes back the inequalities that are added meanwhile."""
    before = list(scope._explicit_constraints)
    try:
        yield
    finally:
        scope._explicit_constraints[:] = before
        _forget_conclusions(scope)


def _forget_conclusions(scope: Any) -> None:
    scope._clear_caches()
    scope._decision_initial_state = None


def static_arguments(function: Any) -> tuple[Sequence[int], Sequence[str]]:
    """The `static_argnums` and `static_argnames` that a function got from `jax.jit`, if any."""
    info = getattr(function, "_jit_info", None)
    return getattr(info, "static_argnums", ()), getattr(info, "static_argnames", ())


def failure_kinds(error: Any) -> list[Any]:
    """The tree of each exception that a `checkify.Error` may stand for, the earliest first."""
    return [error._metadata[code] for code in sorted(error._metadata)]


def failure_conditions(error: Any) -> list[list[Any]]:
    """For each of the `failure_kinds`, truth values of which one holds if it applies."""
    return [
        [failed & (error._code[effect] == code) for effect, failed in error._pred.items()]
        for code in sorted(error._metadata)
    ]


def scan_layout(parameters: dict[str, Any]) -> tuple[int, int]:
    """How many operands of a `scan` equation are constants, and how many after those are carried."""
    if "num_consts" in parameters:
        return parameters["num_consts"], parameters["num_carry"]
    constants, carried, _ = parameters["ft_in"].unpack()
    return len(constants), len(carried)


class _LengthEffect(effects.Effect):
    """Of giving a symbolic dimension its value. It may happen anywhere, and any number of times."""


length_effect = _LengthEffect()
for _allowed in (
    "lowerable",
    "control_flow_allowed",
    "remat_allowed",
    "custom_derivatives_allowed",
    "partial_eval_kept",
):
    getattr(effects, f"{_allowed}_effects").add_type(_LengthEffect)


def open_traces() -> list[Any]:
    """The trace that equations go to now, and those around it."""
    traces = [core.trace_ctx.trace]
    while (outer := getattr(traces[-1], "parent_trace", None)) is not None:
        traces.append(outer)
    return traces


@dataclass(frozen=True)
class Origin:
    equation: Any
    operands: Sequence[Any]
    position: int
    """Among the equation's results."""


def origin_of(value: Any) -> Any:
    """The `Origin` of a traced value that an equation computes. Otherwise the constant or argument that it is."""
    while isinstance(value, core.Tracer):
        if equation := getattr(value, "parent", None):
            return Origin(equation, equation.in_tracers, equation.outvars.index(value.val))
        if (lowered := value.full_lower()) is value:
            break
        value = lowered
    return value


def overwrite(array: Any, values: Any) -> None:
    array._replace_with(values)


def started_clients() -> list[Any]:
    return list(xla_bridge._backends.values())


@contextmanager
def quiet_callbacks() -> Iterator[None]:
    """JAX logs the traceback of an error that a program raises, and keeps the error for the next wait."""
    logger = logging.getLogger("jax._src.callback")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    except Exception:
        runtime_tokens.clear()
        raise
    finally:
        logger.disabled = was_disabled
