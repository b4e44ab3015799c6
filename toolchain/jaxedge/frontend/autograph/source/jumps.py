"""Replaces `return`, `break`, `continue` and the `else` of loops with flags, which can be traced like any variable."""

import ast
from dataclasses import dataclass
from typing import Any

from jaxedge.frontend.autograph.source.syntax import (
    PREFIX,
    RUNTIME,
    SCOPES,
    assign,
    bound_names,
    located,
    name,
    own_nodes,
    parameters,
)

RETURN_VALUE = f"{PREFIX}result"
_SAVED = f"{RETURN_VALUE}_"
_RETURNED = f"{PREFIX}returned"
_LOOPS = (ast.For, ast.While)


@dataclass(frozen=True)
class _Flags:
    stop: str
    """The loop takes no more trips."""
    skip: str
    """The rest of this trip does not run."""
    saved: tuple[str, ...]
    """The variables that matter after the loop only if a `break` ends it."""


def is_result(variable: str) -> bool:
    """Whether the variable is read only on the paths that have set it: by a `return`, or by a `break`."""
    return variable.startswith(RETURN_VALUE)


def remove_jumps(function: ast.FunctionDef) -> dict[ast.AST, str]:
    """Rewrites `function`. Returns the flag that stops each loop that has one."""
    remover = _Remover(function)
    if not any(_jumps(statement) for statement in function.body if not isinstance(statement, ast.Return)):
        function.body = remover.block(function.body, (), lower_returns=False)
        return remover.stops
    last = function.body[-1]
    body = remover.block([*function.body, located(ast.Return(None), last)], ())
    start = assign(_RETURNED, ast.Constant(False), function)
    function.body = [start, *body, located(ast.Return(name(RETURN_VALUE)), last)]
    return remover.stops


def _jumps(node: ast.AST) -> set[type]:
    """The kinds of jump that leave `node`."""
    if isinstance(node, ast.Return | ast.Break | ast.Continue):
        return {type(node)}
    if isinstance(node, (*SCOPES, ast.expr)):
        return set()
    if isinstance(node, _LOOPS):
        return (_block_jumps(node.body) & {ast.Return}) | _block_jumps(node.orelse)
    return _block_jumps(list(ast.iter_child_nodes(node)))


def _block_jumps(block: list[Any]) -> set[type]:
    return set().union(*map(_jumps, block))


def _always_leaves(block: list[ast.stmt]) -> bool:
    for statement in block:
        match statement:
            case ast.Return() | ast.Break() | ast.Continue() | ast.Raise():
                return True
            case ast.If() if _always_leaves(statement.body) and _always_leaves(statement.orelse):
                return True
            case ast.While(test=ast.Constant(value=True | 1)) if ast.Break not in _block_jumps(statement.body):
                return True
            case ast.For() | ast.While() if ast.Break not in _block_jumps(statement.body):
                if _always_leaves(statement.orelse):
                    return True
    return False


def _unless(flag: str, body: list[ast.stmt], origin: ast.AST) -> list[ast.stmt]:
    return [located(ast.If(name(flag), [ast.Pass()], body), origin)] if body else []


class _Remover:
    def __init__(self, function: ast.FunctionDef) -> None:
        self._names = [node for node in own_nodes(function) if isinstance(node, ast.Name)]
        self._parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
        self.stops: dict[ast.AST, str] = {}
        self._loops = 0

    def block(self, block: list[ast.stmt], loops: tuple[_Flags, ...], *, lower_returns: bool = True) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for index, statement in enumerate(block):
            if isinstance(statement, ast.Return) and not lower_returns:
                return [*result, statement]
            rest, jumps = block[index + 1 :], _jumps(statement)
            if jumps and _always_leaves([statement]):
                rest = []
            elif jumps and isinstance(statement, ast.If):
                # What follows joins the branch that goes on, and so sees the variables that only that branch sets.
                if _always_leaves(statement.body):
                    statement.orelse, rest = statement.orelse + rest, []
                elif _always_leaves(statement.orelse):
                    statement.body, rest = statement.body + rest, []
            result += self._statement(statement, loops)
            if jumps:
                return result + _unless(loops[-1].skip if loops else _RETURNED, self.block(rest, loops), statement)
        return result

    def _statement(self, node: Any, loops: tuple[_Flags, ...]) -> list[ast.stmt]:
        def raised(*flags: str) -> list[ast.stmt]:
            return [assign(flag, ast.Constant(True), node) for flag in flags]

        match node:
            case ast.Return():
                flags = [flag for loop in loops for flag in (loop.stop, loop.skip)]
                return [assign(RETURN_VALUE, node.value or ast.Constant(None), node), *raised(_RETURNED, *flags)]
            case ast.Break():
                saves = [assign(_SAVED + each, _with_variables("saved", each), node) for each in loops[-1].saved]
                return [*saves, *raised(loops[-1].stop, loops[-1].skip)]
            case ast.Continue():
                return raised(loops[-1].skip)
            case ast.For() | ast.While():
                return self._loop(node, loops)
        if not isinstance(node, SCOPES):
            self._compound(node, loops)
        return [node]

    def _compound(self, node: Any, loops: tuple[_Flags, ...]) -> None:
        skips_else = isinstance(node, ast.Try | ast.TryStar) and _block_jumps(node.body)
        for part in (node, *getattr(node, "handlers", ())):
            for field in ("body", "orelse", "finalbody"):
                if getattr(part, field, None):
                    setattr(part, field, self.block(getattr(part, field), loops))
        if skips_else:
            node.orelse = _unless(loops[-1].skip if loops else _RETURNED, node.orelse, node)

    def _loop(self, node: ast.For | ast.While, loops: tuple[_Flags, ...]) -> list[ast.stmt]:
        self._loops += 1
        flags = _Flags(f"{PREFIX}stop{self._loops}", f"{PREFIX}skip{self._loops}", self._set_by_break(node))
        jumps = _block_jumps(node.body)
        node.body = self.block(node.body, (*loops, flags))
        if jumps:
            node.body.insert(0, assign(flags.skip, ast.Constant(False), node))
        after, node.orelse = self.block(node.orelse, loops), []
        if not jumps - {ast.Continue}:
            return [node, *after]
        self.stops[node] = flags.stop
        restores = [located(ast.Expr(_with_variables("restore", each, _SAVED + each)), node) for each in flags.saved]
        return [assign(flags.stop, ast.Constant(False), node), node, *restores, *_unless(flags.stop, after, node)]

    def _set_by_break(self, loop: ast.For | ast.While) -> tuple[str, ...]:
        """The new variables of a loop that are read after it, if it ends only by `break` or its `else` sets them."""
        if ast.Break not in _block_jumps(loop.body):
            return ()
        old = self._parameters | {each.id for each in self._names if each.lineno < loop.lineno}
        read = {each.id for each in self._names if each.lineno > (loop.end_lineno or loop.lineno)}
        otherwise = ast.Module(loop.orelse, [])
        names = (bound_names(loop) & read) - old
        names -= {each.id for each in ast.walk(otherwise) if isinstance(each, ast.Name) and type(each.ctx) is ast.Load}
        if not _always_leaves(loop.orelse) and not (isinstance(loop, ast.While) and _is_true(loop.test)):
            names &= bound_names(ast.Module([each for each in loop.orelse if isinstance(each, ast.Assign)], []))
        return tuple(sorted(each for each in names if not each.startswith(PREFIX)))


def _is_true(test: ast.expr) -> bool:
    return isinstance(test, ast.Constant) and bool(test.value)


def _with_variables(function: str, *variables: str) -> ast.expr:
    readers: list[ast.expr] = [ast.Lambda(parameters(), name(each)) for each in variables]
    return ast.Call(ast.Attribute(name(RUNTIME), function, ast.Load()), readers, [])


def is_rewritable(function: ast.AST) -> bool:
    """Generators keep Python's own control flow, as do functions that jump out of `finally` or inspect their frame."""
    for node in own_nodes(function):
        match node:
            case ast.Yield() | ast.YieldFrom() | ast.Await():
                return False
            case ast.NamedExpr() if isinstance(function, ast.Lambda):
                return False
            case ast.Call(func=ast.Name(id="locals" | "eval" | "exec")) | ast.Call(func=ast.Name(id="vars"), args=[]):
                return False
            case ast.Try() if _block_jumps(node.finalbody):
                return False
    return not isinstance(function, ast.AsyncFunctionDef)
