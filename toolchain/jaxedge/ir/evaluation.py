"""Evaluate expressions in NumPy, for whole grids of indices at once."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxedge.base.sizes import Atom, Operation, Size, Variable
from jaxedge.ir.arithmetic import compute
from jaxedge.ir.expression import Expression, Runtime

_OPERATIONS = {"floordiv": np.floor_divide, "mod": np.mod, "min": np.minimum, "max": np.maximum}


def grid(axes: Sequence[Variable]) -> dict[Variable, Any]:
    """Every value of every variable, as arrays that broadcast against each other."""
    return dict(zip(axes, np.ix_(*(np.arange(axis.low, axis.high + 1) for axis in axes)), strict=True))


class Evaluation:
    """Loads must be of constant buffers."""

    def __init__(self, variables: Mapping[Variable, Any], registers: Mapping[Expression, Any] | None = None) -> None:
        self.variables = variables
        self.known = dict(registers or {})

    def size(self, size: Size) -> Any:
        if isinstance(size, int):
            return size
        terms = (factor * math.prod(map(self._atom, monomial)) for monomial, factor in size.terms.items())
        return sum(terms, size.constant)

    def _atom(self, atom: Atom) -> Any:
        if isinstance(atom, Operation):
            return _OPERATIONS[atom.name](self.size(atom.left), self.size(atom.right))
        if isinstance(atom, Runtime):
            return np.asarray(self(atom.value)).astype(np.int64)
        assert isinstance(atom, Variable)
        return self.variables[atom]

    def __call__(self, expression: Expression) -> Any:
        if expression not in self.known:
            self.known[expression] = self._compute(expression)
        return self.known[expression]

    def _compute(self, expression: Expression) -> Any:
        match expression.op:
            case "constant":
                return expression.detail
            case "load":
                assert expression.buffer.data is not None
                # Both sides of a `when` are evaluated here, and the unused one may be out of bounds.
                data = expression.buffer.data if expression.buffer.data.size else np.zeros(1, expression.dtype)
                return data.take(self.size(expression.position), mode="clip")
            case "index":
                return np.asarray(self.size(expression.position)).astype(expression.dtype)
            case "inside":
                return np.asarray(self.size(expression.position) >= 0)
        op = "select" if expression.op == "when" else expression.op
        return compute(op, expression.dtype, *[self(argument) for argument in expression.arguments])
