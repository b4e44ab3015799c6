"""Binary search in an array of dynamic length. `digitize`, `interp` and the histograms are built on it."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import stats

from jaxedge.frontend.dynamic.replacing import replaces
from jaxedge.frontend.symbolic_sizes import proves, require_at_least


def _precedes(a: Array, b: Array) -> Array:
    """In the order of `jnp.sort`, which puts NaN last and goes by the real part first."""
    if jnp.iscomplexobj(a):
        return _precedes(a.real, b.real) | (~_precedes(b.real, a.real) & _precedes(a.imag, b.imag))
    return (a < b) | ((b != b) & (a == a))


@replaces(jnp.searchsorted)
def _searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None, *, method: str = "scan") -> Any:
    if jnp.ndim(a) != 1 or side not in ("left", "right") or isinstance(a.shape[0], int):
        return NotImplemented
    dtype = jnp.result_type(a, v)
    ordered, wanted = jnp.asarray(a if sorter is None else a[sorter], dtype), jnp.asarray(v, dtype)
    # The spare element gives an empty array something to read.
    length = a.shape[0]
    ordered = ordered if proves(lambda: length >= 1) else jnp.pad(ordered, (0, 1))

    def is_before(place: Array) -> Array:
        value = ordered.at[place].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return _precedes(value, wanted) if side == "left" else ~_precedes(wanted, value)

    def halve(state: tuple[Array, Array]) -> tuple[Array, Array]:
        low, width = state
        middle = low + (width >> 1)
        return jnp.where(is_before(middle), middle, low), width - (width >> 1)

    count = jnp.asarray(length, jnp.int32)
    low, _ = lax.while_loop(lambda state: state[1] > 1, halve, (jnp.zeros(wanted.shape, jnp.int32), count))
    return jnp.minimum(low + is_before(low), count)


@replaces(stats.mode)
def _mode(a: Array, axis: int | None = 0, nan_policy: str = "propagate", keepdims: bool = False) -> Any:
    if nan_policy != "propagate":
        return NotImplemented
    rows = a.ravel() if axis is None else jnp.moveaxis(a, axis, -1)
    require_at_least(rows.shape[-1], 1)

    def commonest(row: Array) -> tuple[Array, Array]:
        counts = jnp.searchsorted(row, row, side="right") - jnp.searchsorted(row, row)
        return row[jnp.argmax(counts)], counts.max().astype(int)

    results = jnp.vectorize(commonest, signature="(n)->(),()")(jnp.sort(rows))
    kept = (range(a.ndim) if axis is None else [axis]) if keepdims else []
    # JAX does not export the type of its result.
    result_type = type(jax.eval_shape(stats.mode, jax.ShapeDtypeStruct((1,), a.dtype)))
    return result_type(*(jnp.expand_dims(each, tuple(kept)) for each in results))
