"""Chooses how the program gets the numbers that Python computed: from a formula that gives the same, or a table."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxedge.frontend.autograph.numbers.tables import Grid, has_failed
from jaxedge.frontend.autograph.tracking.static import Affine, Axis, Static, choose
from jaxedge.frontend.autograph.tracking.values import fits, like_python

SHORT_TABLE = 1024
"""A longer table of floats gives way to a formula that is within `_ROUNDINGS` of it."""
_ROUNDINGS = 4
_DRIFT = 1e-4
"""A loop that may never end cannot have a table for all its trips, so there a formula may be this far off."""
_OPERATION_BYTES = 8
_MOST_DEPTH = 16
_ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)
_SMOOTH = (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, operator.pos, operator.pow, abs)
_STEPPED = (
    *_ORDERS, operator.eq, operator.ne, operator.floordiv, operator.mod, operator.lshift, operator.rshift,
    operator.and_, operator.or_, operator.xor, operator.invert,
)  # fmt: skip
_REPEATABLE: dict[Any, Callable[..., Any]] = {
    **{function: lambda _, *operands, function=function: function(*operands) for function in _SMOOTH + _STEPPED},
    choose: lambda library, test, then, otherwise: library.where(test, then, otherwise),
    operator.not_: lambda library, value: library.logical_not(value),
    bool: lambda library, value: library.asarray(value).astype(bool),
    int: lambda _, value: value,
    operator.index: lambda _, value: value,
    float: lambda _, value: value,
    min: lambda library, *items: functools.reduce(library.minimum, items),
    max: lambda library, *items: functools.reduce(library.maximum, items),
    round: lambda library, value: library.round(value),
    math.floor: lambda library, value: library.floor(value),
    math.ceil: lambda library, value: library.ceil(value),
}
"""What the program can compute for itself, in terms of NumPy or jax.numpy."""
_CONTINUOUS = (*_SMOOTH, choose, float, min, max)


@dataclass(frozen=True)
class Form:
    emit: Callable[[], Any]
    numbers: Any
    """What `emit` gives at each point of the grid."""
    cost: int
    """About the bytes of its code and tables."""
    exact: bool = True
    """Whether these are Python's numbers, with no rounding."""


@dataclass(frozen=True)
class Numbers:
    """Python's values in the type that stands for them. Those that are not `needed` are arbitrary."""

    values: NDArray[Any]
    needed: NDArray[Any]
    beyond: NDArray[Any]
    """Where a needed integer does not fit the type."""
    weak: bool
    exact: bool


def type_for(examples: Any) -> tuple[np.dtype[Any], bool] | None:
    """The type that holds all these Python and NumPy values, and whether it is weak."""
    if not all(
        type(each) in (bool, int, float, complex) or isinstance(each, np.generic | np.ndarray) for each in examples
    ):
        return None
    strong = [each.dtype for each in examples if hasattr(each, "dtype")]
    if any(dtype.kind in "OSUMm" for dtype in strong):
        return None
    dtype = np.result_type(*strong, *(type(each)() for each in examples if not hasattr(each, "dtype")))
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype)), not strong and dtype.kind != "b"


def numbers_of(table: NDArray[Any], reached: NDArray[Any], dtype: Any = None) -> Numbers | None:
    """None unless the table holds numbers, or arrays of one shape. `dtype` is what integers are to become."""
    needed = np.array(np.broadcast_to(reached, table.shape))
    needed[needed.copy()] = ~has_failed(table[needed])
    found = table[needed].tolist() or [0]
    examples = list(dict(zip(map(type, found), found, strict=True)).values())
    if any(isinstance(each, np.ndarray) for each in examples):
        examples = list({(getattr(each, "dtype", type(each)), np.shape(each)): each for each in found}.values())
    kind = type_for(examples)
    if kind is None or len({np.shape(each) for each in examples}) > 1:
        return None
    dtype = np.dtype(dtype) if dtype is not None and kind[0].kind in "iu" else kind[0]
    values, beyond = np.zeros(table.shape + np.shape(found[0]), dtype), np.zeros(table.shape, bool)
    if not needed.any():
        return Numbers(values, needed, beyond, kind[1], exact=True)
    with np.errstate(all="ignore"):
        if dtype.kind in "iu":
            wide = np.array(found, object)
            outside = (wide < np.iinfo(dtype).min) | (wide > np.iinfo(dtype).max)
            beyond[needed] = outside.reshape(len(found), -1).any(axis=1)
            wide = np.where(outside, 0, wide)
        else:
            wide = np.array([_saturated(each) for each in found] if int in map(type, examples) else found)
        values[needed] = wide.astype(dtype)
    return Numbers(values, needed, beyond, kind[1], dtype.kind in "biu" or bool((values[needed] == wide).all()))


def _saturated(number: Any) -> Any:
    if type(number) is not int:
        return number
    return float(number) if number.bit_length() < 1024 else math.inf if number > 0 else -math.inf


def position_of(axis: Axis) -> Any:
    return like_python(axis.position)


def affine_fits(affine: Affine) -> bool:
    spans = [step * ((axis.size or 1) - 1) for axis, step in affine.items() if axis]
    ends = (affine.get(None, 0) + sum(filter(side, spans)) for side in ((0).__lt__, (0).__gt__))
    return all(map(fits, (*ends, *affine.values())))


def emit_affine(affine: Affine) -> Any:
    terms = [
        position_of(axis) if step == 1 else position_of(axis) * step for axis, step in affine.items() if axis and step
    ]
    constant = affine.get(None, 0)
    return functools.reduce(operator.add, [*terms, constant] if constant or not terms else terms)


class Planner:
    def __init__(self, grid: Grid, reached: NDArray[Any]) -> None:
        self._grid, self._reached = grid, reached
        self._forms: dict[int, Form | None] = {}

    def numbers(self, value: Static, dtype: Any = None) -> Numbers | None:
        table = self._grid.table(value)
        others = tuple(i for i, size in enumerate(table.shape) if size == 1)
        return numbers_of(table, np.asarray(self._reached.any(axis=others, keepdims=True)), dtype)

    def best(self, value: Static, numbers: Numbers, depth: int = 0) -> Form | None:
        if numbers.beyond.any():
            return None
        if numbers.values.ndim > numbers.needed.ndim:
            return self.table(numbers) if self._grid.complete else None
        for form in self._closed_forms(value, numbers):
            if self._agrees(form.numbers, numbers):
                return form
        forms = [self._repeated(value, numbers, depth), self.table(numbers) if self._grid.complete else None]
        return min(filter(None, forms), key=lambda form: form.cost, default=None)

    def _agrees(self, computed: Any, numbers: Numbers) -> bool:
        wanted = numbers.values
        with np.errstate(all="ignore"):
            close = (computed == wanted) | ((computed != computed) & (wanted != wanted))
            if wanted.dtype.kind == "f" and self._is_long(numbers):
                limits = np.finfo(wanted.dtype)
                allowed = _DRIFT if self._grid.endless else _ROUNDINGS * limits.eps
                close |= np.isfinite(wanted) & (np.abs(computed - wanted) <= allowed * np.abs(wanted) + limits.tiny)
        return bool((close | ~numbers.needed).all())

    def _is_long(self, numbers: Numbers) -> bool:
        return numbers.needed.size > SHORT_TABLE or not self._grid.complete

    def _evaluated(self, affine: Affine) -> Any:
        return sum(step * self._grid.positions(axis) if axis else step for axis, step in affine.items())

    def _flat(self, shape: tuple[int, ...]) -> Affine:
        """The position in a table of this shape."""
        return {axis: math.prod(shape[i + 1 :]) for i, axis in enumerate(self._grid.axes) if shape[i] > 1}

    def _closed_forms(self, value: Static, numbers: Numbers) -> Iterator[Form]:
        """Guesses, which count only if they agree with Python."""
        grid, wanted, needed = self._grid, numbers.values, numbers.needed
        if value.affine is not None and affine_fits(value.affine):
            yield self._affine(value.affine, numbers)
        known, points = wanted[needed], np.flatnonzero(needed)
        if not len(known) or (grid.complete and (known == known[0]).all()):
            constant = known[0] if len(known) else wanted.dtype.type(0)
            yield Form(lambda: constant, constant, 0, numbers.exact)
            return
        flat = self._flat(needed.shape)
        along_a_line = not grid.sampled and len(flat) == 1
        if wanted.dtype.kind in "iu" and grid.complete and affine_fits(affine := self._fitted(numbers)):
            yield self._affine(affine, numbers)
        if wanted.dtype.kind == "b":
            is_monotonic = value.function in _ORDERS and all(getattr(each, "linear", True) for each in value.operands)
            flips = np.flatnonzero(known[1:] != known[:-1])
            if len(flips) == 1 and (grid.complete or (along_a_line and is_monotonic)):
                test, edge = operator.lt if known[0] else operator.ge, int(points[flips[0] + 1])
                yield Form(lambda: test(emit_affine(flat), edge), test(self._evaluated(flat), edge), _OPERATION_BYTES)
        is_line = grid.complete or (along_a_line and value.linear)
        if wanted.dtype.kind == "f" and self._is_long(numbers) and is_line and len(points) > 1 and not numbers.exact:
            yield self._line(flat, points, known)
        if value.twin is not None:
            yield Form(lambda: value.twin, wanted, 0, numbers.exact)

    def _affine(self, affine: Affine, numbers: Numbers) -> Form:
        computed = np.asarray(self._evaluated(affine)).astype(numbers.values.dtype)
        return Form(lambda: emit_affine(affine), computed, _OPERATION_BYTES * (len(affine) - 1), numbers.exact)

    def _fitted(self, numbers: Numbers) -> Affine:
        affine: Affine = {}
        wanted, needed = numbers.values.astype(np.int64), numbers.needed
        for i, axis in enumerate(self._grid.axes):
            pairs = np.delete(needed, 0, i) & np.delete(needed, -1, i)
            if pairs.any():
                affine[axis] = int(np.diff(wanted, axis=i)[pairs][0])
        return affine | {None: int((wanted - self._evaluated(affine))[needed][0])}

    def _line(self, flat: Affine, points: NDArray[Any], known: NDArray[Any]) -> Form:
        # Measured from the value nearest to zero, nothing cancels.
        nearest, real = int(np.argmin(np.abs(known))), known.dtype.type
        offset = flat | {None: -int(points[nearest])}
        with np.errstate(all="ignore"):
            slope = real((float(known[-1]) - float(known[0])) / (points[-1] - points[0]))
            computed = self._evaluated(offset).astype(real) * slope + known[nearest]
        return Form(lambda: emit_affine(offset) * slope + known[nearest], computed, 3 * _OPERATION_BYTES, exact=False)

    def _operand(self, value: Any, depth: int) -> Form | None:
        if not isinstance(value, Static):
            numbers = numbers_of(np.fromiter([value], object, 1), np.ones(1, bool))
            if numbers is None or numbers.beyond.any() or numbers.values.ndim > 1:
                return None
            return Form(lambda: value, numbers.values[0], 0, numbers.exact)
        if id(value) not in self._forms:
            numbers = self.numbers(value)
            is_scalar = numbers is not None and numbers.values.ndim == numbers.needed.ndim
            self._forms[id(value)] = self.best(value, numbers, depth) if numbers and is_scalar else None
        return self._forms[id(value)]

    def _repeated(self, value: Static, numbers: Numbers, depth: int) -> Form | None:
        """The program does what Python did, in its own narrower types."""
        function, dtype = value.function, numbers.values.dtype
        if function not in _REPEATABLE or depth > _MOST_DEPTH or (function is round and len(value.operands) > 1):
            return None
        operands = list(filter(None, (self._operand(each, depth + 1) for each in value.operands)))
        if len(operands) < len(value.operands):
            return None
        # The program may round otherwise than NumPy does here, and a step would magnify that.
        is_smooth = function in _CONTINUOUS and dtype.kind == "f"
        if not (is_smooth or self._grid.endless or all(each.exact for each in operands)):
            return None
        if function is operator.pow and dtype.kind == "f" and not self._is_long(numbers):
            return None
        common = jnp.result_type(dtype, *(each.numbers.dtype for each in operands))
        types = [np.dtype(bool) if function is choose and not i else common for i in range(len(operands))]

        def compute(library: Any, inputs: list[Any]) -> Any:
            typed = [
                each if function is operator.pow and type(each) is int and i else library.asarray(each).astype(kind)
                for i, (each, kind) in enumerate(zip(inputs, types, strict=True))
            ]
            return library.asarray(_REPEATABLE[function](library, *typed)).astype(dtype)

        try:
            with np.errstate(all="ignore"):
                computed = compute(np, [each.numbers for each in operands])
        except (TypeError, ValueError):
            return None
        if common.kind == "c" or not self._agrees(computed, numbers):
            return None
        is_certain = function is not operator.pow and all(each.exact for each in operands)
        is_certain = is_certain and bool(((computed == numbers.values) | ~numbers.needed).all())
        cost = _OPERATION_BYTES + sum(each.cost for each in operands)
        exact = numbers.exact and (is_certain or dtype.kind != "f")
        return Form(lambda: compute(jnp, [each.emit() for each in operands]), computed, cost, exact)

    def table(self, numbers: Numbers) -> Form:
        """Leaves out the axes that make no difference, the repeats of a period, and a tail of equal values."""
        values, rank = numbers.values, numbers.needed.ndim
        for i in range(rank):
            if (values == values.take([0], i)).all():
                values = values.take([0], i)
        flat = self._flat(values.shape[:rank])
        rows = values.reshape(-1, *values.shape[rank:])
        period = _period(rows) if len(rows) > SHORT_TABLE else None
        changes = np.flatnonzero((rows != rows[-1]).reshape(len(rows), -1).any(axis=1))
        rows = rows[: period or int(changes.max(initial=-1)) + 2]
        if rows.dtype.kind == "i" and len(rows) > SHORT_TABLE:
            rows = rows.astype(np.min_scalar_type(-max(-int(rows.min()), int(rows.max()) + 1)))

        def emit() -> Any:
            # JAX clamps a position beyond the end.
            position = emit_affine(flat) if period is None else jax.lax.rem(emit_affine(flat), period)
            return jax.lax.dynamic_index_in_dim(rows, position, keepdims=False, allow_negative_indices=False)

        return Form(emit, numbers.values, rows.nbytes + 4 * _OPERATION_BYTES, numbers.exact)


def _period(rows: NDArray[Any]) -> int | None:
    data, width = rows.tobytes(), rows[0].nbytes
    start = data.find(data[: len(rows) // 2 * width], 1)
    return start // width if start > 0 and not start % width and data[start:] == data[:-start] else None
