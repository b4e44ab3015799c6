"""Traces a function again where that lets JAX see that two sizes are equal.

JAX compares the spellings of sizes. `x[:3]` has `min(n, 3)` elements before `top_k(x, 3)` has required three, and 3
after it. And on an axis that may be shorter than 2, `x[2:]` has `n - min(n, 2)`, but `x[:-2]` has `max(0, n - 2)`.
"""

from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import jax

from jaxedge.base.errors import JaxEdgeError
from jaxedge.frontend.dynamic.replacing import original, replacements, replaces
from jaxedge.frontend.jax_internals import core, explicit_constraints

_Result = TypeVar("_Result")
_MOST_TRACES = 4


@dataclass
class _Slices:
    are_respelled: bool = False
    """Only as a second resort, since JAX's spelling has its uses: `x[2:]` and `x[:2]` add up to `n` in it."""
    would_differ: bool = False


_slices: ContextVar[_Slices | None] = ContextVar("slices", default=None)


@replaces(core.canonicalize_slice, when=lambda _, axis_size: jax.export.is_symbolic_dim(axis_size))
def _without_ends(window: slice, axis_size: Any) -> Any:
    first, last, slices = window.start or 0, window.stop, _slices.get()
    drops_ends = isinstance(first, int) and first >= 0 and (last is None or (isinstance(last, int) and last < 0))
    if slices is None or not drops_ends or window.step not in (None, 1):
        return NotImplemented
    start, step, size = original(core.canonicalize_slice)(window, axis_size)
    respelled = jax.core.max_dim(0, axis_size - first + (last or 0))
    slices.would_differ |= respelled != size
    return start, step, respelled if slices.are_respelled else size


def until_sizes_agree(trace: Callable[[], _Result], scope: Any) -> _Result:
    def constraints() -> set[Any]:
        return set(explicit_constraints(scope) if scope else ())

    slices, traces = _Slices(), 0
    token = _slices.set(slices)
    try:
        while True:
            known, traces = constraints(), traces + 1
            try:
                with replacements(object()) if traces > 1 else nullcontext():
                    result = trace()
                if constraints() == known or traces == _MOST_TRACES:
                    return result
            except JaxEdgeError:
                is_stuck = constraints() == known
                if traces == _MOST_TRACES or (is_stuck and (slices.are_respelled or not slices.would_differ)):
                    raise
                slices.are_respelled |= is_stuck
    finally:
        _slices.reset(token)
