"""Compiles calls for a dynamic length, and compares their results with JAX's."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

import jaxedge
from jaxedge.api.settings import Settings
from jaxedge.graph import build_graph
from sweeping.calls import Call, inputs, is_accepted

LENGTHS = (1, 2, 5, 12)
_OPTIONS = {"target": "host", "max_dims": {"n": max(LENGTHS)}}
_QUICK_XLA = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 0}
_RAW = re.compile(r"\w+(Error|Exception|Operation)\b|_DimExpr|Tracer|JAX cannot lower|docs\.jax\.dev")


@dataclass(frozen=True)
class Outcome:
    call: Call
    least: int = 1
    """The shortest length that the model takes."""
    refuses_more: bool = False
    """Whether JAX has an answer for a shorter one."""
    refusal: str | None = None
    fault: str | None = None
    """What must not happen: a wrong result, or an error that is not ours."""


def _types() -> list[jax.ShapeDtypeStruct]:
    (n,) = jax.export.symbolic_shape("n")
    return [jax.ShapeDtypeStruct((n, *each.shape[1:]), each.dtype) for each in inputs(1)]


def translate(call: Call) -> Outcome:
    """Takes the call as far as the graph, which is where programs are refused."""
    settings = Settings.of(_OPTIONS)
    try:
        traced = settings.trace(call.function, _types())
        build_graph(traced, settings.target, settings.options)
    except Exception as error:
        return _refused(call, error)
    least = traced.signature.dimensions[0].low
    return Outcome(call, least, refuses_more=least > 1 and is_accepted(call, least - 1))


def _refused(call: Call, error: Exception) -> Outcome:
    is_ours = isinstance(error, jaxedge.JaxEdgeError) and not _RAW.search(error.message)
    is_named = is_ours and call.name.rpartition(".")[2] in error.message
    is_clear = is_named and error.hint and error.where and error.where.text.endswith(str(call))
    return Outcome(call, refusal=str(error), fault=None if is_clear else f"an unclear error: {error!s:.400}")


def run(outcomes: Sequence[Outcome]) -> Iterator[Outcome]:
    """Calls with the same least length share a binary. It is split up if it does not compile."""
    functions = [each.call.function for each in outcomes]
    lengths = sorted({max(length, outcomes[0].least) for length in LENGTHS})
    try:
        program = jaxedge.compile(lambda *arrays: [each(*arrays) for each in functions], *_types(), **_OPTIONS)
        results = {length: program(*inputs(length)) for length in lengths}
    except Exception as error:
        if len(outcomes) == 1:
            yield _refused(outcomes[0].call, error)
        else:
            yield from run(outcomes[: len(outcomes) // 2])
            yield from run(outcomes[len(outcomes) // 2 :])
        return
    expected = {length: _references(functions, inputs(length)) for length in lengths}
    for index, outcome in enumerate(outcomes):
        pairs = {k: (results[k][index], expected[k][index]) for k in lengths if expected[k][index] is not None}
        faults = [f"at {k}: {ours} for {theirs}" for k, (ours, theirs) in pairs.items() if not _agree(ours, theirs)]
        fault = next(iter(faults), None) if pairs else "JAX has no answer to compare with"
        yield replace(outcome, fault=fault)


def _references(functions: Sequence[Any], arrays: Sequence[np.ndarray]) -> list[Any]:
    """None where JAX has no answer. One jit is the fastest, but sizes that depend on the data need plain calls."""
    plain = {}

    def attempt(index: int, traced: Sequence[Any]) -> Any:
        try:
            return functions[index](*traced)
        except Exception:
            plain[index] = None

    together = jax.jit(lambda *traced: [attempt(k, traced) for k in range(len(functions))], compiler_options=_QUICK_XLA)
    results = together(*arrays)
    for index in list(plain):
        results[index] = attempt(index, list(map(jax.numpy.asarray, arrays)))
    return results


def _agree(ours: Any, theirs: Any) -> bool:
    ours, theirs = (list(map(np.asarray, jax.tree.leaves(each))) for each in (ours, theirs))
    return [(each.shape, each.dtype) for each in ours] == [(each.shape, each.dtype) for each in theirs] and all(
        np.allclose(a, b, rtol=1e-3, atol=1e-4 * np.abs(b[np.isfinite(b)]).max(initial=0.1), equal_nan=True)
        if b.dtype.kind in "fc"
        else np.array_equal(a, b)
        for a, b in zip(ours, theirs, strict=True)
    )
