"""Replaces `match` with the `if` statements that it stands for. `patterns` does the matching."""

import ast
from typing import Any

from jaxedge.frontend.autograph import syntax
from jaxedge.frontend.autograph.syntax import PREFIX, RUNTIME, SCOPES, assign, bound_names, located, name

TEMPORARY = f"{PREFIX}match"
"""Starts the names of variables that no code reads after their `match`."""


def remove_matches(function: ast.FunctionDef) -> None:
    _MatchRemover().generic_visit(function)


def _call(function: str, *arguments: Any) -> ast.expr:
    nodes = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in arguments]
    return ast.Call(
        ast.Attribute(ast.Attribute(name(RUNTIME), "patterns", ast.Load()), function, ast.Load()), nodes, []
    )


def _later(value: ast.expr) -> ast.expr:
    return ast.Lambda(syntax.parameters(), value)


def _names(pattern: ast.AST) -> list[str]:
    return sorted(bound_names(ast.Tuple([pattern])))  # type: ignore[list-item]


def _pattern(node: ast.pattern) -> ast.expr:
    match node:
        case ast.MatchValue():
            return _call("value", _later(node.value), "eq")
        case ast.MatchSingleton():
            return _call("value", _later(ast.Constant(node.value)), "is_")
        case ast.MatchAs() | ast.MatchStar():
            inner = getattr(node, "pattern", None)
            return _call("capture", node.name, inner and _pattern(inner))
        case ast.MatchOr():
            return _call("alternatives", bool(_names(node)), *map(_pattern, node.patterns))
        case ast.MatchSequence():
            star = next((i for i, each in enumerate(node.patterns) if isinstance(each, ast.MatchStar)), None)
            return _call("sequence", star, *map(_pattern, node.patterns))
        case ast.MatchMapping():
            return _call("mapping", _later(ast.Tuple(node.keys, ast.Load())), node.rest, *map(_pattern, node.patterns))
    assert isinstance(node, ast.MatchClass)
    return _call(
        "instance", _later(node.cls), tuple(node.kwd_attrs), *map(_pattern, (*node.patterns, *node.kwd_patterns))
    )


class _MatchRemover(ast.NodeTransformer):
    def __init__(self) -> None:
        self._count = 0

    def visit(self, node: ast.AST) -> Any:
        return node if isinstance(node, (*SCOPES, ast.expr)) else super().visit(node)

    def visit_Match(self, node: ast.Match) -> list[ast.stmt]:
        self.generic_visit(node)
        self._count += 1
        subject, test, captures = (f"{TEMPORARY}{self._count}{role}" for role in ("subject", "test", "captures"))
        rest: list[ast.stmt] = []
        for case in reversed(node.cases):
            line = case.pattern
            read = {each: _call("captured", name(captures), each) for each in _names(line)}
            condition: ast.expr = name(test)
            if case.guard:
                # The guard sees the captures, and they stay bound if it fails.
                bound = [
                    ast.NamedExpr(ast.Name(each, ast.Store()), _call("captured", name(captures), each)) for each in read
                ]
                binding: list[ast.expr] = [ast.Tuple([*bound], ast.Load())] if bound else []
                condition = ast.BoolOp(ast.And(), [condition, *binding, case.guard])
                read = {each: value for each, value in read.items() if each not in bound_names(ast.Expr(case.guard))}
            targets = ast.Tuple([ast.Name(each, ast.Store()) for each in (test, captures)], ast.Store())
            matching = located(ast.Assign([targets], _call("matched", _pattern(line), name(subject))), line)
            body = [*(assign(each, value, line) for each, value in read.items()), *case.body]
            is_last = isinstance(line, ast.MatchAs) and not line.pattern and not case.guard
            rest = [matching, *body] if is_last else [matching, located(ast.If(condition, body, rest), line)]
        return [assign(subject, node.subject, node), *rest]
