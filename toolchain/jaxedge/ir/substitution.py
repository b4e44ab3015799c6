"""Put values in for variables, and simplify with what that reveals."""

from collections.abc import Mapping

from jaxedge.base.sizes import OPERATIONS, Atom, Operation, Size, Variable, replace_atoms
from jaxedge.ir.arithmetic import ELEMENTWISE
from jaxedge.ir.expression import (
    Expression,
    Runtime,
    apply,
    as_size,
    index_value,
    inside,
    load,
    make,
    runtime_values,
    when,
)


class Substitution:
    def __init__(
        self, variables: Mapping[Variable, Size], expressions: Mapping[Expression, Expression] | None = None
    ) -> None:
        self.variables = variables
        self.known = dict(expressions or {})

    def size(self, size: Size) -> Size:
        return replace_atoms(size, self._atom)

    def _atom(self, atom: Atom) -> Size:
        if isinstance(atom, Operation):
            if atom.variables.isdisjoint(self.variables) and not runtime_values(unchanged := atom.as_size()):
                return unchanged
            return OPERATIONS[atom.name](self.size(atom.left), self.size(atom.right))
        if isinstance(atom, Runtime):
            return as_size(self(atom.value), atom.low, atom.high)
        assert isinstance(atom, Variable)
        return self.variables[atom] if atom in self.variables else atom.as_size()

    def __call__(self, expression: Expression) -> Expression:
        result = self.known.get(expression)
        if result is None:
            result = self.known[expression] = self.rebuild(expression)
        return result

    def rebuild(self, expression: Expression) -> Expression:
        op, arguments = expression.op, expression.arguments
        if op in ELEMENTWISE:
            return apply(op, *[self(argument) for argument in arguments], dtype=expression.dtype)
        if op == "load":
            return load(expression.buffer, self.size(expression.position), expression.lanes)
        if op == "index":
            return index_value(self.size(expression.position), expression.dtype)
        if op == "inside":
            return inside(self.size(expression.position))
        if op == "when":
            return when(self(arguments[0]), lambda: self(arguments[1]), lambda: self(arguments[2]))
        if not arguments:
            return expression
        return make(op, expression.dtype, *map(self, arguments), detail=expression.detail, lanes=expression.lanes)
