"""What a `for` loop can count through without Python: ranges, arrays, and `enumerate`, `zip` and `reversed` of them."""

import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxedge.base.errors import InputError
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.autograph.arrays.clipping import require_whole
from jaxedge.frontend.autograph.arrays.operations import applied, is_readable, item, length_of, lowered
from jaxedge.frontend.autograph.numbers.tables import sample
from jaxedge.frontend.autograph.tracking.session import session
from jaxedge.frontend.autograph.tracking.static import Static, has_static, is_static
from jaxedge.frontend.autograph.tracking.values import (
    describe,
    is_array,
    is_dynamic,
    is_numeric,
    is_traced,
    like_python,
)

LONGEST_UNROLLED_LIST = 64


def is_number(value: Any) -> bool:
    return is_static(value) and not isinstance(value, Static | np.ndarray)


@dataclass(frozen=True)
class Counted:
    count: Any
    """An integer, a `Static`, a symbolic size or a traced integer."""
    at: Callable[[Any], Any]
    length: Callable[[], int] | None = None
    """Set for a list: the count at this moment, which the body of a loop can change."""

    def __iter__(self) -> Iterator[Any]:
        return map(self.at, range(self.count))


def counted(value: Any) -> Counted | None:
    if isinstance(value, Counted):
        return value
    if isinstance(value, range):
        return Counted(len(value), functools.partial(_progression, value.start, value.step))
    if isinstance(value, Static) and isinstance(sample(value), np.ndarray):
        return Counted(length_of(value), functools.partial(_row, value))
    if type(value) in (list, tuple) and value and all(map(is_number, value)):
        return Counted(len(value), functools.partial(_listed, value), value.__len__)
    if is_array(value) and is_numeric(value) and value.ndim:
        require_whole(value)
        return Counted(value.shape[0], functools.partial(_row, value))
    return None


def _progression(start: Any, step: Any, position: Any) -> Any:
    if is_dynamic(start) or is_dynamic(step):
        start, step, position = (like_python(each) if is_dynamic(each) else each for each in (start, step, position))
    offset = position if type(step) is int and step == 1 else position * step
    return offset if type(start) is int and start == 0 else offset + start


def _listed(items: Any, position: Any) -> Any:
    return applied(operator.getitem, items, position)


def _row(array: Any, position: Any) -> Any:
    def read() -> Any:
        rows, index = jnp.asarray(lowered(array)), lowered(position)
        return jax.lax.dynamic_index_in_dim(rows, index, keepdims=False, allow_negative_indices=False)

    if not isinstance(position, Static):
        row = read() if is_traced(position) else array[position]
    elif is_static(array):
        row = item(array, position)
        row.read = read if is_readable(array) else None
    else:
        row = read()
    if np.ndim(sample(array)) > 1:
        session.aliases.view(row, array)
    return row


def _static_range(*bounds: Any) -> Counted:
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    start, step = (each if getattr(each, "affine", None) else applied(operator.index, each) for each in (start, step))
    count = applied(lambda *bounds: len(range(*bounds)), *bounds)
    if type(step) is int and step == 1:
        count = applied(max, applied(operator.index, stop - start), 0)
    return Counted(count, functools.partial(_progression, start, step))


def dynamic_range(*bounds: Any) -> Any:
    if has_static(bounds) and len(bounds) <= 3 and not any(map(is_dynamic, bounds)):
        return _static_range(*bounds)
    bounds = lowered(bounds)
    if not any(map(is_dynamic, bounds)) or len(bounds) > 3:
        return range(*bounds)
    for bound in bounds:
        if is_traced(bound) and (bound.shape or not jnp.issubdtype(bound.dtype, jnp.integer)):
            raise InputError(f"range needs integers, and was given {describe(bound)}", where=calling_line())
        if not is_dynamic(bound):
            range(bound)
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if not is_dynamic(step):
        range(0, 0, step)
    if any(map(is_traced, bounds)) or is_dynamic(step):
        start, stop, step = (like_python(x) if is_dynamic(x) else int(x) for x in (start, stop, step))
        count = stop - start if type(step) is int and step == 1 else jnp.where(step == 0, 0, -((start - stop) // step))
        count = like_python(jnp.maximum(count, 0))
    else:
        distance = stop - start if step > 0 else start - stop
        count = jax.core.max_dim((distance + abs(step) - 1) // abs(step), 0)
    return Counted(count, functools.partial(_progression, start, step))


def iterable(function: Any, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, for one of the four built-in functions in the head of a loop."""
    sources = [source for source in map(counted, args) if source]
    if function is enumerate and args and (inner := counted(args[0])):
        start = args[1] if len(args) > 1 else kwargs.get("start", 0)
        return Counted(
            inner.count, lambda position: (_progression(start, 1, position), inner.at(position)), inner.length
        )
    if function is reversed and len(sources) == len(args) == 1:
        [only] = sources
        return Counted(
            only.count, lambda position: only.at(only.count - 1 - position), only.length and (lambda: int(only.count))
        )
    if function is zip and args and len(sources) == len(args):
        counts = [source.count for source in sources]
        if has_static(counts) and not any(map(is_dynamic, counts)) and not kwargs.get("strict"):
            return _zipped(applied(min, *counts, *counts), sources)
        counts = lowered(counts)
        if any(map(is_traced, counts)):
            if not kwargs.get("strict"):
                return _zipped(functools.reduce(jnp.minimum, map(like_python, counts)), sources)
        elif not kwargs.get("strict") or all(count == counts[0] for count in counts):
            return _zipped(functools.reduce(jax.core.min_dim, counts), sources)
    return function(*args, **kwargs)


def _zipped(count: Any, sources: list[Counted]) -> Counted:
    def length() -> int:
        return min(source.length() if source.length else source.count for source in sources)

    is_listed = type(count) is int and any(source.length for source in sources)
    return Counted(count, lambda position: tuple(each.at(position) for each in sources), length if is_listed else None)
