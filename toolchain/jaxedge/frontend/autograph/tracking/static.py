"""Python's values in staged code: a loop's index, and all that Python would compute from it without the data.

A `Static` is the recipe for one Python value at each point of some axes, such as the trips of the loops around it.
`tables` has Python work the values out, and `stand_ins` makes a traced value of them where they meet an array.
"""

import copy
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_MOST_BITS = 1 << 16
_serials = itertools.count()


@dataclass(eq=False)
class Axis:
    """What a value varies with: the trips of a loop, or the two sides of a branch on the data."""

    size: int | None
    """None while the loop is still being explored."""
    position: Any = None
    """The traced integer or truth value that tells where the program is."""
    chosen_by_data: bool = False
    endless: bool = False
    """The program may go beyond `size`, which is only how far Python looks ahead."""
    start: Any = None
    """Set if the axis stands for a variable whose values are not known yet: its value ahead of the loop."""
    serial: int = field(default_factory=lambda: next(_serials))


Affine = dict[Axis | None, int]
"""The factor of each position in a sum of integers, and under None its constant."""


class Static:
    """Its operators and attributes are built on this module, so `operations` adds them."""

    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def __init__(
        self, function: Callable[..., Any] | None, operands: Sequence[Any], guard: tuple["Static", ...] = ()
    ) -> None:
        self.function, self.operands = function, operands
        self.guard = guard
        """The conditions under which Python computes the value."""
        self.axes: frozenset[Axis] = frozenset().union(*map(axes_of, operands))
        self.affine = _affine(function, operands)
        self.linear: bool = _is_linear(function, operands)
        """Whether the values lie on a line, but for rounding."""
        self.twin: Any = None
        """A traced value that the loop carries, and that equals this one."""
        self.read: Callable[[], Any] | None = None
        """Reads the value from a constant array."""
        self.tables: dict[Any, Any] = {}

    @staticmethod
    def along(axis: Axis) -> "Static":
        position = Static(None, ())
        position.axes, position.affine, position.linear = frozenset([axis]), {axis: 1}, axis.start is None
        return position

    def __deepcopy__(self, _: Any) -> "Static":
        return Static(copy.copy, [self], self.guard)


def is_static(value: Any) -> bool:
    """Whether this is a number or an array that Python computes by itself."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufc"
    return type(value) in (Static, bool, int, float, complex)


def axes_of(value: Any) -> frozenset[Axis]:
    return value.axes if isinstance(value, Static) else frozenset()


def is_solved(value: Any) -> bool:
    return all(axis.size is not None for axis in axes_of(value))


def choices_in(value: Any, after: Axis | None = None) -> list[Axis]:
    """The axes that the data decides. With `after`, only those that arose later."""
    found = (axis for axis in axes_of(value) if axis.chosen_by_data and (not after or axis.serial > after.serial))
    return in_order(found)


def in_order(axes: Iterable[Axis]) -> list[Axis]:
    return sorted(axes, key=lambda axis: axis.serial)


def parts_of(value: Any) -> Iterator[Any]:
    """The items of nested arguments and indices."""
    if isinstance(value, slice):
        value = (value.start, value.stop, value.step)
    if type(value) in (tuple, list, dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from parts_of(part)
    else:
        yield value


def has_static(value: Any) -> bool:
    return any(isinstance(part, Static) for part in parts_of(value))


def packed(value: Any) -> Any:
    """One operand for `value`. It is evaluated later, so it must not see changes that come after this."""
    if isinstance(value, Static) or not has_static(value):
        return copy.deepcopy(value) if isinstance(value, np.ndarray | list | dict | set) else value
    if isinstance(value, slice):
        return Static(slice, [packed(part) for part in (value.start, value.stop, value.step)])
    kind = type(value)
    return Static(lambda *items: kind(items), [packed(part) for part in (value.items() if kind is dict else value)])


def choose(test: Any, then: Any, otherwise: Any) -> Any:
    return then if test else otherwise


class TooLargeError(Exception):
    """Python is not asked for this number, because it may belong to a trip that never runs."""


def bounded(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, made to give up ahead of an integer that could fill the memory."""
    growth = _GROWTH.get(id(function))
    if growth is None:
        return function

    def careful(left: Any, right: Any, *rest: Any) -> Any:
        if type(left) is int and type(right) is int and not rest and growth(left.bit_length(), right) > _MOST_BITS:
            raise TooLargeError(f"an integer has more than {_MOST_BITS} bits")
        return function(left, right, *rest)

    return careful


_GROWTH: dict[int, Callable[[int, int], int]] = {
    id(operator.mul): lambda bits, factor: bits + factor.bit_length(),
    id(operator.lshift): lambda bits, shift: bits and bits + shift,
    id(operator.pow): lambda bits, exponent: max(bits - 1, 0) * exponent,
    id(pow): lambda bits, exponent: max(bits - 1, 0) * exponent,
}


def affine_of(value: Any) -> Affine | None:
    return {None: value} if type(value) is int else value.affine if isinstance(value, Static) else None


def combined(*terms: tuple[int, Affine]) -> Affine:
    total: Affine = {}
    for factor, term in terms:
        for axis, step in term.items():
            total[axis] = total.get(axis, 0) + factor * step
    return {axis: step for axis, step in total.items() if step}


def _affine(function: Any, operands: Sequence[Any]) -> Affine | None:
    terms = [term for term in map(affine_of, operands) if term is not None]
    if len(terms) != len(operands):
        return None
    if function is operator.add or function is operator.sub:
        return combined((1, terms[0]), (1 if function is operator.add else -1, terms[1]))
    if function is operator.neg:
        return combined((-1, terms[0]))
    if function is operator.mul:
        for factor, term in zip(operands, reversed(terms), strict=True):
            if type(factor) is int:
                return combined((factor, term))
    return None


def _is_linear(function: Any, operands: Sequence[Any]) -> bool:
    varying = [operand for operand in operands if isinstance(operand, Static)]
    if not all(operand.linear for operand in varying):
        return False
    if function in (operator.mul, operator.truediv):
        return len(varying) == 1 and (function is operator.mul or varying[0] is operands[0])
    return function in (operator.add, operator.sub, operator.neg, float)


def steps_to(roots: Iterable[Any], is_given: Callable[[Static], bool]) -> list[Static]:
    """The values that `roots` are computed from, operands first. Those that are given come without their operands."""
    order: list[Static] = []
    seen: set[int] = set()
    pending = [(root, False) for root in roots]
    while pending:
        value, ready = pending.pop()
        if ready:
            order.append(value)
        elif isinstance(value, Static) and id(value) not in seen:
            seen.add(id(value))
            pending.append((value, True))
            if not is_given(value):
                pending += [(operand, False) for operand in value.operands]
    return order
