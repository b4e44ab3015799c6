"""Rewrites a function so that each construct calls the runtime. Every node keeps the user's own line."""

import ast
from dataclasses import dataclass, field
from typing import Any

from jaxedge.frontend.autograph.source import syntax
from jaxedge.frontend.autograph.source.jumps import is_rewritable, remove_jumps
from jaxedge.frontend.autograph.source.liveness import dead_variables
from jaxedge.frontend.autograph.source.matches import TEMPORARY, remove_matches
from jaxedge.frontend.autograph.source.syntax import PREFIX, RUNTIME, assign, bound_names, located, name, own_nodes

_OPERATORS = {
    "Add": "add", "Sub": "sub", "Mult": "mul", "MatMult": "matmul", "Div": "truediv", "FloorDiv": "floordiv",
    "Mod": "mod", "Pow": "pow", "LShift": "lshift", "RShift": "rshift", "BitAnd": "and_", "BitOr": "or_",
    "BitXor": "xor", "Eq": "eq", "NotEq": "ne", "Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge", "Is": "is_",
    "IsNot": "is_not", "In": "in", "NotIn": "not in", "USub": "neg", "UAdd": "pos", "Invert": "invert",
}  # fmt: skip


def _call(function: str, origin: ast.AST, *arguments: Any) -> ast.Call:
    nodes = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in arguments]
    return located(ast.Call(ast.Attribute(name(RUNTIME), function, ast.Load()), nodes, []), origin)


def _later(value: ast.expr) -> ast.expr:
    return ast.Lambda(syntax.parameters(), value)


def _operator(node: ast.AST) -> str:
    return _OPERATORS[type(node).__name__]


@dataclass
class _PythonScope:
    first_parameter: str | None = None
    globals: set[str] = field(default_factory=set)
    stops: dict[ast.AST, str] = field(default_factory=dict)
    dead: dict[ast.AST, set[str]] = field(default_factory=dict)
    temporaries: set[str] = field(default_factory=set)


class _IdentityTests(ast.NodeTransformer):
    """For a generator, which is left as it is but for the two tests that a run-time choice cannot answer by itself."""

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.Is | ast.IsNot):
            return _call("identity_test", node, _operator(node.ops[0]), node.left, *node.comparators)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id == "isinstance" and len(node.args) == 2:
            return _call("instance_test", node, node.func, *node.args)
        return node


class Rewriter(ast.NodeTransformer):
    def __init__(self, class_name: str | None) -> None:
        self._class_name = class_name
        self._scope = _PythonScope()
        self._blocks = 0

    def _statements(self, block: list[ast.stmt]) -> list[ast.stmt]:
        holder = ast.Module(block, [])
        self.generic_visit(holder)
        return holder.body

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if not is_rewritable(node):
            is_generator = any(isinstance(each, ast.Yield | ast.YieldFrom) for each in own_nodes(node))
            return _IdentityTests().visit(node) if is_generator else node
        decorators: list[ast.expr] = [_call("callee", each, self.visit(each)) for each in node.decorator_list]
        declarations = [each for each in own_nodes(node) if isinstance(each, ast.Global | ast.Nonlocal)]
        declared = {variable for each in declarations for variable in each.names}
        global_names = {variable for each in declarations if isinstance(each, ast.Global) for variable in each.names}
        first = next((each.arg for each in (*node.args.posonlyargs, *node.args.args)), None)
        node.decorator_list = []
        remove_matches(node)
        stops = remove_jumps(node)
        temporaries = {variable for variable in bound_names(node) if variable.startswith(TEMPORARY)}
        outer, self._scope = (
            self._scope,
            _PythonScope(first, global_names, stops, dead_variables(node, stops), temporaries),
        )
        # Blocks become inner functions, whose `nonlocal` needs the variable to be bound here.
        bindings = [assign(variable, ast.Constant(None), node) for variable in sorted(bound_names(node) - declared)]
        never = located(ast.If(ast.Constant(False), [*bindings, ast.Expr(name(RUNTIME))], []), node)
        node.body = [*declarations, never, *self._statements(node.body)]
        node.decorator_list, self._scope = decorators, outer
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        if is_rewritable(node):
            node.body = _call("load", node.body, self.visit(node.body))
        return node

    def visit_ClassDef(self, node: ast.AST) -> ast.AST:
        outer, self._class_name = self._class_name, getattr(node, "name", None)
        if isinstance(node, ast.ClassDef):
            node.body = [self.visit(each) if isinstance(each, ast.FunctionDef) else each for each in node.body]
        self._class_name = outer
        return node

    def visit_AsyncFunctionDef(self, node: ast.AST) -> ast.AST:
        return node

    def visit_Global(self, node: ast.AST) -> ast.AST:
        return located(ast.Pass(), node)

    def visit_Nonlocal(self, node: ast.AST) -> ast.AST:
        return located(ast.Pass(), node)

    def _block(self, body: list[ast.stmt], origin: ast.AST, *parameters: str) -> ast.FunctionDef:
        bound = bound_names(ast.Module(body, []))
        header: list[ast.stmt] = []
        if bound & self._scope.globals:
            header.append(ast.Global(sorted(bound & self._scope.globals)))
        if bound - self._scope.globals:
            header.append(ast.Nonlocal(sorted(bound - self._scope.globals)))
        self._blocks += 1
        identifier = f"{PREFIX}block{self._blocks}"
        body = header + self._statements(body)
        return located(syntax.function(identifier, syntax.parameters(*parameters), body), origin)

    def _dead(self, node: ast.AST) -> tuple[str, ...]:
        return tuple(sorted(self._scope.dead.get(node, set()) | self._scope.temporaries))

    def _stop(self, node: ast.AST) -> ast.expr | None:
        return _later(name(self._scope.stops[node])) if node in self._scope.stops else None

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        then, otherwise = self._block(node.body, node), self._block(node.orelse, node)
        call = _call("branch", node, self._test(node.test), name(then.name), name(otherwise.name), self._dead(node))
        return [then, otherwise, located(ast.Expr(call), node)]

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        body = self._block(node.body, node)
        test = _later(self._test(node.test))
        call = _call("while_loop", node, test, name(body.name), self._stop(node), self._dead(node))
        return [body, located(ast.Expr(call), node)]

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        item = f"{PREFIX}item"
        body = self._block([located(ast.Assign([node.target], name(item)), node), *node.body], node, item)
        call = _call("for_loop", node, self._iterable(node.iter), name(body.name), self._stop(node), self._dead(node))
        return [body, located(ast.Expr(call), node)]

    def _iterable(self, node: ast.expr) -> Any:
        match node:
            case ast.Call(func=ast.Name(id="enumerate" | "zip" | "reversed")):
                call = _call("iterable", node, node.func, *map(self._iterable, node.args))
                call.keywords = [self.visit(each) for each in node.keywords]
                return call
        return self.visit(node)

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.iter = _call("iterated", node.iter, node.iter)
        return node

    def _filtered(self, node: ast.ListComp | ast.GeneratorExp, function: str) -> ast.AST:
        last = node.generators[-1]
        filters, last.ifs = last.ifs, []
        self.generic_visit(node)
        if not filters:
            return node
        test = self._test(located(ast.BoolOp(ast.And(), filters), filters[0]))
        node.elt = _call("entry", node.elt, test, _later(node.elt))
        return _call(function, node, node)

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        return self._filtered(node, "filtered_list")

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.AST:
        return self._filtered(node, "FilteredIterator")

    def _test(self, node: ast.expr) -> Any:
        """For an expression of which only the truth matters, so that its operands need no common type."""
        if isinstance(node, ast.BoolOp):
            return self._chain(node, [self._test(value) for value in node.values])
        return _call("truth", node, self.visit(node))

    def _chain(self, node: ast.BoolOp, operands: list[ast.expr]) -> ast.expr:
        result = operands[-1]
        for operand in reversed(operands[:-1]):
            result = _call("both" if isinstance(node.op, ast.And) else "either", node, operand, _later(result))
        return result

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        return self._chain(node, [self.visit(value) for value in node.values])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return _call("negate", node, self._test(node.operand))
        if isinstance(node.operand, ast.Constant):
            return node
        return _call("unary", node, _operator(node.op), self.visit(node.operand))

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        sides = _later(self.visit(node.body)), _later(self.visit(node.orelse))
        return _call("branch", node, self._test(node.test), *sides)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        first, *later = map(self.visit, node.comparators)
        return _call(
            "compare", node, tuple(map(_operator, node.ops)), self.visit(node.left), first, *map(_later, later)
        )

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.Pow) and isinstance(node.right, ast.UnaryOp) and isinstance(node.right.op, ast.USub):
            return _call("reciprocal_power", node, self.visit(node.left), self.visit(node.right))
        return _call("binary", node, _operator(node.op), self.visit(node.left), self.visit(node.right))

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        node.test = _call("asserted", node, self._test(node.test))
        return node

    def visit_Raise(self, node: ast.Raise) -> list[ast.stmt]:
        return [located(ast.Expr(_call("raising", node)), node), node]

    def visit_Try(self, node: ast.Try) -> list[ast.AST]:
        return [located(ast.Expr(_call("trying", node)), node), self.generic_visit(node)]

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        node.body = [located(ast.Expr(_call("handling", node)), node), *self._statements(node.body)]
        return node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.AST:
        node.value = _call("inspected", node, self.visit(node.value))
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node.func:
            case ast.Attribute(value=ast.Name(id=syntax.RUNTIME)):
                return node
            case ast.Attribute(value=ast.Attribute(value=ast.Name(id=syntax.RUNTIME))):
                node.args = list(map(self.visit, node.args))
                return node
        if isinstance(node.func, ast.Name) and node.func.id in ("super", "globals"):
            if node.func.id == "super" and not node.args and self._scope.first_parameter:
                node.args = [located(name(each), node) for each in ("__class__", self._scope.first_parameter)]
            return node
        self.generic_visit(node)
        node.func = _call("callee", node, node.func)
        return node

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        match node.value:
            case ast.Call(func=ast.Attribute(attr="sort", value=owner)) as call:
                call.func = _call("sorter", node, self.visit(owner))
                call.args, call.keywords = list(map(self.visit, call.args)), list(map(self.visit, call.keywords))
                return node
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return _call("load", node, node) if isinstance(node.ctx, ast.Load) else node

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.AST:
        return _call("bind", node, _later(name(node.target.id)), self.visit(node.value))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return self.visit(located(ast.Assign([node.target], node.value) if node.value else ast.Pass(), node))

    def _attribute_name(self, node: ast.Attribute) -> str:
        private = self._class_name and node.attr.startswith("__") and not node.attr.endswith("__")
        return f"_{(self._class_name or '').lstrip('_')}{node.attr}" if private else node.attr

    def _index(self, node: ast.Subscript) -> ast.expr:
        indexer = ast.Attribute(name(RUNTIME), "index", ast.Load())
        return located(ast.Subscript(indexer, self.visit(node.slice), ast.Load()), node)

    def _place(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Name():
                return _call("variable", node, _later(name(node.id)))
            case ast.Attribute():
                return _call("attribute_place", node, self._place(node.value), self._attribute_name(node))
            case ast.Subscript():
                return _call("item_place", node, self._place(node.value), self._index(node))
        return _call("temporary", node, self.visit(node))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if isinstance(node.ctx, ast.Load):
            return _call("attribute", node, self.visit(node.value), self._attribute_name(node))
        if isinstance(node.ctx, ast.Store):
            return located(ast.Attribute(self._place(node), "value", ast.Store()), node)
        node.value = _call("mutated", node, self.visit(node.value))
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if isinstance(node.ctx, ast.Load):
            return _call("item", node, self.visit(node.value), self._index(node))
        if isinstance(node.ctx, ast.Store):
            return located(ast.Attribute(self._place(node), "value", ast.Store()), node)
        node.value, node.slice = _call("mutated", node, self.visit(node.value)), self.visit(node.slice)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        update = _call("updater", node, self._place(node.target), _operator(node.op))
        return located(ast.Expr(ast.Call(update, [self.visit(node.value)], [])), node)
