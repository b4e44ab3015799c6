"""A run-time length is a new symbolic dimension, which an equation gives its value."""

import itertools
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jaxlib.mlir import ir

from jaxedge.base.errors import InputError, JaxEdgeError, SourceLine, UnsupportedError
from jaxedge.base.user_code import calling_line
from jaxedge.frontend import jax_internals
from jaxedge.frontend.selections.python_sizes import (
    honest_comparisons,
    measuring_modules,
    running_modules,
    symbolic_len,
)
from jaxedge.frontend.selections.sameness import are_same
from jaxedge.frontend.symbolic_sizes import RUN_TIME_LENGTH

_Staged = TypeVar("_Staged")

length_p = Primitive("jaxedge_length")
"""Takes the count. With a mask and its padded positions too, it gives the positions that count."""
length_p.multiple_results = True


def _types(count: Any, *selection: Any, symbol: Any, length: Any) -> tuple[list[Any], set[Any]]:
    # Without an effect, JAX would drop the equation where only the length is used.
    return [jax.core.ShapedArray((length, 1), jnp.int32)] if selection else [], {jax_internals.length_effect}


def _lower(context: mlir.LoweringRuleContext, *operands: Any, symbol: Any, length: Any) -> Any:
    column = ir.RankedTensorType.get([ir.ShapedType.get_dynamic_size(), 1], ir.IntegerType.get_signless(32))
    return jax_internals.custom_call(
        "jaxedge_length",
        result_types=[column] * len(context.avals_out),
        operands=[jax_internals.eval_dynamic_shape_as_tensor(context, (symbol, length)), *operands],
        has_side_effect=True,
    ).results


def _refuse_batches(*_: Any, **__: Any) -> Any:
    raise UnsupportedError(
        "under jax.vmap, each element of the batch would select an array of another length",
        where=calling_line(),
        hint="use jax.lax.map or a loop, or keep the shape: jnp.sum(x, where=mask), jnp.nonzero(mask, size=...)",
    )


length_p.def_effectful_abstract_eval(_types)
mlir.register_lowering(length_p, _lower)
batching.primitive_batchers[length_p] = _refuse_batches


@dataclass(frozen=True)
class Length:
    symbol: Any
    """One more than the length, because JAX's symbols are at least 1."""
    bound: Any

    @property
    def size(self) -> Any:
        return jax.core.min_dim(self.symbol - 1, self.bound)

    def bind(self, count: Array, *selection: Array) -> Any:
        return length_p.bind(count, *selection, symbol=self.symbol, length=self.size)


@dataclass(frozen=True)
class _EarlierSelection:
    sources: Sequence[Any]
    trace: Any
    result: Any


@dataclass
class _Lengths:
    """Those of one model."""

    scope: Any
    made: list[Length] = field(default_factory=list)
    selections: list[_EarlierSelection] = field(default_factory=list)
    until_traced: ExitStack = field(default_factory=ExitStack)
    modules: dict[int, dict[str, Any]] = field(default_factory=dict)
    """Those of the user's that were running at a selection."""


_lengths: ContextVar[_Lengths] = ContextVar("lengths")
_cache_key = jax.make_user_context(None)
"""It changes with each length. A jitted function that JAX took from its cache would give two lengths one symbol."""
_keys = itertools.count(1)
_latest_key = 0


def with_lengths(stage: Callable[[], _Staged], scope: Any, *, is_converted: bool) -> tuple[_Staged, list[Length]]:
    """What `stage` gives, and the lengths that it makes. Autograph has a `len` of its own."""
    modules: dict[int, dict[str, Any]] = {}
    while True:
        lengths = _Lengths(scope)
        token = _lengths.set(lengths)
        try:
            with _cache_key(_latest_key), lengths.until_traced, symbolic_len(modules.values()):
                if scope:
                    lengths.until_traced.enter_context(honest_comparisons())
                return stage(), lengths.made
        except JaxEdgeError as error:
            # In `len(x[mask])`, Python looks `len` up before we learn of the selection.
            measuring = lengths.modules | (measuring_modules(error.__cause__) if scope and error.__cause__ else {})
            if not is_converted and not measuring.keys() <= modules.keys():
                modules |= measuring
                continue
            is_about_branches = "branches" in error.message and RUN_TIME_LENGTH.search(str(error.__cause__))
            if is_about_branches or RUN_TIME_LENGTH.search(error.message):
                raise _explained(error, lengths) from error.__cause__
            raise
        finally:
            _lengths.reset(token)


def _explained(error: JaxEdgeError, lengths: _Lengths) -> JaxEdgeError:
    """For a complaint about shapes, of JAX's or of autograph's."""
    if re.search(r"carry|branches|body_fun|changes in a loop|on a run-time condition", error.message):
        return escaping_length(error.where)
    text = re.sub(r"^\w+Error: ", "", error.message.partition("\n")[0])
    for number, length in reversed(list(enumerate(lengths.made, 1))):
        text = text.replace(str(length.size), f"length{number}")
    return InputError(
        f"the length of a selection depends on the data, and may not fit here: {text}",
        where=error.where,
        hint="select all the arrays with one mask, or keep their shapes with jnp.where or jax.lax.dynamic_slice",
    )


def escaping_length(where: SourceLine | None) -> UnsupportedError:
    return UnsupportedError(
        "an array whose length depends on the data cannot leave the branch, or the trip of a loop, that selects it",
        where=where,
        hint="carry a mask and select with it afterwards; under jax.grad of a loop, write jnp.sum(x, where=mask)",
    )


def _new_length(bound: Any) -> Length:
    global _latest_key
    lengths = _lengths.get()
    lengths.scope = lengths.scope or jax.export.SymbolicScope()
    (symbol,) = jax.export.symbolic_shape(f"_length{len(lengths.made) + 1}_", scope=lengths.scope)
    lengths.made.append(Length(symbol, bound))
    _latest_key = next(_keys)
    lengths.until_traced.enter_context(_cache_key(_latest_key))
    lengths.until_traced.enter_context(honest_comparisons())
    lengths.modules |= running_modules()
    return lengths.made[-1]


def _once(sources: Sequence[Any], select: Callable[[], Any]) -> Any:
    """Equal sources give the very same length, as far as the first selection is in reach."""
    selections, traces = _lengths.get().selections, jax_internals.open_traces()
    for each in selections:
        if any(each.trace is trace for trace in traces) and are_same(each.sources, sources):
            return each.result
    selections.append(_EarlierSelection(sources, traces[0], select()))
    return selections[-1].result


def length_of(count: Array, bound: Any) -> Any:
    """A size with the value of `count`, which lies between 0 and `bound`."""

    def select() -> Any:
        length = _new_length(bound)
        length.bind(count)
        return length.size

    return 0 if bound == 0 else _once([count, bound], select)


def true_positions(mask: Array) -> Array:
    """A column of the positions in the flattened mask."""

    def note(state: tuple[Array, Array, Array], is_true: Array) -> tuple[tuple[Array, Array, Array], None]:
        positions, count, position = state
        # Without a branch: the next position takes the place of one that does not count.
        positions = lax.dynamic_update_index_in_dim(positions, position, count, 0, allow_negative_indices=False)
        return (positions, count + is_true, position + 1), None

    def select() -> Array:
        flat, zero = mask.ravel(), jnp.int32(0)
        (positions, count, _), _ = lax.scan(note, (jnp.zeros(mask.size + 1, jnp.int32), zero, zero), flat)
        length = _new_length(mask.size)
        column: Array = length.bind(count, flat, positions)[0]
        return column

    return jnp.zeros((0, 1), jnp.int32) if mask.size == 0 else _once([mask], select)


def selected(array: Array, mask: Array, axis: int) -> Array:
    """One axis, with the elements that are chosen, takes the place of the mask's axes from `axis` on."""
    shape = (*array.shape[:axis], mask.size, *array.shape[axis + mask.ndim :])
    if mask.size == 0:
        return array.reshape(shape)
    others = tuple(other for other in range(len(shape)) if other != axis)
    return lax.gather(
        array.reshape(shape),
        true_positions(mask),
        lax.GatherDimensionNumbers(others, (axis,), (axis,)),
        (*shape[:axis], 1, *shape[axis + 1 :]),
        unique_indices=True,
        indices_are_sorted=True,
        mode="promise_in_bounds",
    )
