"""Has Python compute a `Static` at every point of its axes."""

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxedge.base.errors import JaxEdgeError
from jaxedge.frontend.autograph.tracking.static import Axis, Static, bounded, choose, in_order, is_solved, steps_to

MOST_POINTS = 1 << 22
_SAMPLED_POINTS = 1 << 16


@dataclass(frozen=True, eq=False)
class Failed:
    """Takes the place of a value that Python does not arrive at."""

    error: Exception | None
    """None where Python does not try."""

    def __bool__(self) -> bool:
        raise TypeError


SKIPPED = Failed(None)


def attempted(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with its exceptions as values that spread to whatever uses them."""
    if function is choose:
        return lambda test, then, otherwise: test if type(test) is Failed else then if test else otherwise
    careful, takes_failures = bounded(function), getattr(function, "takes_failures", False)

    def call(*operands: Any) -> Any:
        for operand in operands:
            if type(operand) is Failed and not takes_failures:
                return operand
        try:
            return careful(*operands)
        except JaxEdgeError:
            raise
        except Exception as error:
            return Failed(error.with_traceback(None))

    return call


def has_failed(table: NDArray[Any]) -> NDArray[Any]:
    return np.fromiter(map(isinstance, table.flat, itertools.repeat(Failed)), bool, table.size).reshape(table.shape)


def _boxed(value: Any) -> NDArray[Any]:
    box = np.empty((), object)
    box[()] = value
    return box


def size_of(axes: Collection[Axis]) -> int:
    return math.prod(axis.size or 1 for axis in axes)


class Grid:
    """The points of some axes: all of them, or a sample with both ends where they are too many."""

    def __init__(self, axes: Collection[Axis]) -> None:
        self.axes = in_order(axes)
        self.endless = any(axis.endless for axis in axes)
        self._most: int | None = None
        if size_of(axes) > (_SAMPLED_POINTS if self.endless else MOST_POINTS):
            self._most = _SAMPLED_POINTS
            while math.prod(min(axis.size or 1, self._most) for axis in axes) > _SAMPLED_POINTS and self._most > 2:
                self._most //= 2
        self.sampled = self._most is not None
        self.complete = not self.sampled and not self.endless

    def positions(self, axis: Axis) -> NDArray[Any]:
        return self._aligned(self._points(axis), [axis], self.axes)

    def table(self, value: Static) -> NDArray[Any]:
        """Python's objects, with one dimension for each axis of the grid."""
        return self._aligned(self._table(value), value.axes, self.axes)

    def reached(self, guard: Sequence[Static], axes: Collection[Axis] | None = None) -> NDArray[Any]:
        """The points of `axes` at which the conditions can all hold."""
        axes = self.axes if axes is None else axes
        relevant, joint = [], set(axes)
        for condition in reversed(guard):
            wider = joint | condition.axes
            is_affordable = (
                math.prod(min(axis.size or 1, self._most or MOST_POINTS + 1) for axis in wider) <= MOST_POINTS
            )
            # A look ahead says nothing of the trips beyond it.
            is_whole = not any(axis.endless or self._most for axis in condition.axes - set(axes))
            if condition.axes & joint and is_solved(condition) and is_affordable and is_whole:
                relevant.append(condition)
                joint = wider
        order = in_order(joint)
        mask = np.ones([len(self._points(axis)) if axis in axes else 1 for axis in order], bool)
        for condition in relevant:
            mask = mask & self._aligned(self._holds(condition), condition.axes, order)
        return np.asarray(mask.any(axis=tuple(i for i, axis in enumerate(order) if axis not in axes)))

    def _holds(self, condition: Static) -> NDArray[Any]:
        key = ("holds", self._most)
        if key not in condition.tables:
            table = self._table(condition)
            condition.tables[key] = np.where(has_failed(table), False, table).astype(bool)
        return np.asarray(condition.tables[key])

    def _points(self, axis: Axis) -> NDArray[Any]:
        size = axis.size or 1
        if self._most is None or size <= self._most:
            return np.arange(size)
        inner = np.random.default_rng(size).choice(size - 2, self._most - 2, replace=False) + 1
        return np.sort(np.concatenate([[0, size - 1], inner]))

    @staticmethod
    def _aligned(table: NDArray[Any], own: Collection[Axis], order: Sequence[Axis]) -> NDArray[Any]:
        sizes = iter(table.shape)
        return table.reshape([next(sizes) if axis in own else 1 for axis in order])

    def _table(self, root: Static) -> NDArray[Any]:
        for value in steps_to([root], lambda value: self._most in value.tables):
            if self._most not in value.tables:
                value.tables[self._most] = self._compute(value)
        return np.asarray(root.tables[self._most])

    def _compute(self, value: Static) -> NDArray[Any]:
        order = in_order(value.axes)
        if value.function is None:
            return self._points(order[0]).astype(object)
        reached = self.reached(value.guard, order)
        operands = [
            self._aligned(each.tables[self._most], each.axes, order) if isinstance(each, Static) else _boxed(each)
            for each in value.operands
        ]
        columns = [np.broadcast_to(operand, reached.shape)[reached] for operand in operands]
        table = np.full(reached.shape, SKIPPED, object)
        with np.errstate(all="ignore"):
            table[reached] = _mapped(value.function, columns)
        return table


def _mapped(function: Callable[..., Any], columns: list[NDArray[Any]]) -> NDArray[Any]:
    # Most columns hold no failure and cause none, and plain calls are several times faster.
    if not any(Failed in set(map(type, column)) for column in columns):
        try:
            return np.fromiter(map(bounded(function), *columns), object, len(columns[0]))
        except JaxEdgeError:
            raise
        except Exception:
            return np.fromiter(map(attempted(function), *columns), object, len(columns[0]))
    return np.fromiter(map(attempted(function), *columns), object, len(columns[0]))


def sample(root: Any) -> Any:
    """A value that `root` takes early on, which tells its type before its loops are explored."""
    if not isinstance(root, Static):
        return root
    for position in range(3):
        key = ("sample", position)
        for value in steps_to([root], lambda value, key=key: key in value.tables):  # type: ignore[misc]
            if key in value.tables:
                continue
            if value.function is None:
                [axis] = value.axes
                early = min(position, (axis.size or 3) - 1)
                value.tables[key] = early if axis.start is None else sample(axis.start)
            else:
                operands = [each.tables[key] if isinstance(each, Static) else each for each in value.operands]
                with np.errstate(all="ignore"):
                    value.tables[key] = attempted(value.function)(*operands)
        if type(root.tables[key]) is not Failed:
            return root.tables[key]
    return 0
