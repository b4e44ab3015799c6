"""Small tools for Python's syntax trees."""

import ast
from collections.abc import Iterator
from typing import Any, TypeVar

PREFIX = "jaxedge__"
"""Starts each name that the rewriting makes up."""
RUNTIME = f"{PREFIX}runtime"
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)

Node = TypeVar("Node", bound=ast.AST)


def located(node: Node, origin: Any) -> Node:
    """Puts the new parts of `node` on the first line of `origin`, for errors and for the lines of operations."""
    pending: list[Any] = [node]
    while pending:
        part = pending.pop()
        if not hasattr(part, "lineno"):
            part.lineno = part.end_lineno = origin.lineno
            part.col_offset = part.end_col_offset = origin.col_offset
            pending += ast.iter_child_nodes(part)
    return node


def name(identifier: str) -> ast.Name:
    return ast.Name(identifier, ast.Load())


def assign(identifier: str, value: ast.expr, origin: ast.AST) -> ast.stmt:
    return located(ast.Assign([ast.Name(identifier, ast.Store())], value), origin)


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(each) for each in names], None, [], [], None, [])


def function(identifier: str, arguments: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    fields: dict[str, Any] = {"decorator_list": [], "type_params": []}
    return ast.FunctionDef(name=identifier, args=arguments, body=body or [ast.Pass()], **fields)


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Everything below `node` that is not inside an inner function or class."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, SCOPES):
            yield from own_nodes(child)


def bound_names(node: ast.AST) -> set[str]:
    """The variables that `node` sets or deletes in its own scope."""
    names: set[str] = set()
    loops = [part for part in own_nodes(node) if isinstance(part, ast.comprehension)]
    private = {target for loop in loops for target in ast.walk(loop.target)}
    for part in own_nodes(node):
        if isinstance(part, ast.Name) and not isinstance(part.ctx, ast.Load) and part not in private:
            names.add(part.id)
        elif isinstance(part, ast.alias):
            names.add((part.asname or part.name).partition(".")[0])
        elif isinstance(part, ast.MatchMapping) and part.rest:
            names.add(part.rest)
        elif isinstance(part, (*SCOPES, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
            names.add(getattr(part, "name", None) or "")
    return names - {""}
