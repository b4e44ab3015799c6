"""Remembers how run-time values were computed, which tells that `at + 4` is 4 past `at`."""

import operator
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxedge.frontend.autograph.tracking.static import Static, combined

_LARGEST_COMPARED_ARRAY = 4096

Terms = dict[Any, int]
"""The factor of each unknown in a sum of integers, and under None its constant."""


class Origins:
    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        """The same recipe gives the same value, and so gets the same number."""
        self._values: dict[int, tuple[Any, int]] = {}
        """By identity. Holding the value keeps its identity from being reused."""
        self._sums: dict[int, Terms] = {}
        self._applied: dict[tuple[Any, int], Any] = {}

    def note(self, result: Any, function: Any, operands: Sequence[Any]) -> Any:
        """Returns `result`, which `function` made of `operands` and nothing else."""
        if isinstance(result, jax.core.Tracer | Static) and id(result) not in self._values:
            number = self._number((function, *map(self.key, operands)))
            self._values[id(result)] = result, number
            if len(operands) == 1:
                self._applied[function, id(result)] = operands[0]
            if terms := self._sum(function, operands):
                self._sums[number] = terms
        return result

    def key(self, value: Any) -> Hashable:
        """Equal only for values that are equal."""
        if isinstance(value, jax.Array | Static):
            if id(value) not in self._values:
                self._values[id(value)] = value, self._number(object())
            return self._values[id(value)][1]
        if isinstance(value, slice):
            return slice, *map(self.key, (value.start, value.stop, value.step))
        if type(value) in (tuple, list) and len(value) <= _LARGEST_COMPARED_ARRAY:
            return type(value), *map(self.key, value)
        if isinstance(value, np.ndarray | np.generic) and value.size <= _LARGEST_COMPARED_ARRAY:
            return value.dtype, value.shape, value.tobytes()
        if isinstance(value, int | float | str | type | np.dtype | None) or value is ...:
            return type(value), repr(value) if isinstance(value, float) else value
        return str(value) if jax.export.is_symbolic_dim(value) else object()

    def operand_of(self, result: Any, function: Any) -> Any:
        """What `function` made `result` of. None if it did not."""
        return self._applied.get((function, id(result)))

    def distance(self, start: Any, stop: Any) -> int | None:
        """`stop - start`, if that is the same whatever the data, as long as nothing overflows."""
        terms = combined((1, self._terms(stop)), (-1, self._terms(start)))
        return terms.get(None, 0) if set(terms) <= {None} else None

    def _number(self, recipe: Hashable) -> int:
        return self._numbers.setdefault(recipe, len(self._numbers))

    def _terms(self, value: Any) -> Terms:
        if isinstance(value, int | np.integer):
            return {None: int(value)}
        if isinstance(value, Static) and value.affine is not None:
            return dict(value.affine.items())
        key = self.key(value)
        return self._sums.get(key, {key: 1}) if isinstance(key, int) else {key: 1}

    def _sum(self, function: Any, operands: Sequence[Any]) -> Terms | None:
        if not operands or not all(map(_may_be_integer, operands)):
            return None
        first, *others = map(self._terms, operands)
        if not others:
            sign = {operator.neg: -1, operator.pos: 1, int: 1}.get(function)
            return combined((sign, first)) if sign and not isinstance(operands[0], Static) else None
        if function in (operator.add, operator.sub):
            return combined((1, first), (1 if function is operator.add else -1, others[0]))
        if function is operator.lshift and set(others[0]) == {None} and 0 <= others[0][None] < 32:
            return combined((1 << others[0][None], first))
        for factor, term in ((first, others[0]), (others[0], first)):
            if function is operator.mul and set(factor) == {None}:
                return combined((factor[None], term))
        return None


def _may_be_integer(value: Any) -> bool:
    if isinstance(value, jax.Array):
        return not value.ndim and jnp.issubdtype(value.dtype, jnp.integer)
    return isinstance(value, int | np.integer | Static) or jax.export.is_symbolic_dim(value)
