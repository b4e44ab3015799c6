"""Replaces `match` with the `if` statements that it stands for. `patterns` does the matching."""

import ast
import copy
from dataclasses import dataclass
from typing import Any

from jaxedge.frontend.autograph.source import syntax
from jaxedge.frontend.autograph.source.syntax import PREFIX, RUNTIME, SCOPES, assign, bound_names, located, name

TEMPORARY = f"{PREFIX}match"
"""Starts the names of variables that no code reads after their `match`."""
_LONGEST_CHAIN = 8


def remove_matches(function: ast.FunctionDef) -> None:
    _MatchRemover().generic_visit(function)


def _call(function: str, *arguments: Any) -> ast.expr:
    nodes = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in arguments]
    return ast.Call(
        ast.Attribute(ast.Attribute(name(RUNTIME), "patterns", ast.Load()), function, ast.Load()), nodes, []
    )


def _later(value: ast.expr) -> ast.expr:
    return ast.Lambda(syntax.parameters(), copy.deepcopy(value))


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
        chain = _CaseChain(*(f"{TEMPORARY}{self._count}{role}" for role in ("subject", "test", "captures")))
        return [assign(chain.subject, node.subject, node), *chain.statements(node.cases, node.cases)]


@dataclass(frozen=True)
class _CaseChain:
    """Has the names of the variables that the cases of one `match` share."""

    subject: str
    test: str
    captures: str

    def statements(self, cases: list[ast.match_case], all_cases: list[ast.match_case] | None) -> list[ast.stmt]:
        """`all_cases` is None if one of `cases` is known to match."""
        first, others = cases[: len(cases) // 2], cases[len(cases) // 2 :]
        if len(cases) > _LONGEST_CHAIN and not any(case.guard or _names(case.pattern) for case in first):
            # Each case would be nested in the one before, and that has a limit.
            either = _call("alternatives", False, *(_pattern(case.pattern) for case in first))
            halves = ast.If(name(self.test), self.statements(first, None), self.statements(others, all_cases))
            return [self._matching(either, first[0].pattern), located(halves, first[0].pattern)]
        case, *others = cases
        line, pattern = case.pattern, _pattern(case.pattern)
        names = _names(line)
        is_certain = not others and not case.guard and (not all_cases or _is_wildcard(line))
        if not others and not case.guard and not is_certain:
            pattern = _call("last", pattern, *(_pattern(each.pattern) for each in all_cases or () if not each.guard))
        condition: ast.expr = name(self.test)
        if case.guard:
            # The guard sees the captures, and they stay bound if it fails.
            bound: list[ast.expr] = [ast.NamedExpr(ast.Name(each, ast.Store()), self._read(each)) for each in names]
            condition = ast.BoolOp(ast.And(), [condition, *([ast.Tuple(bound, ast.Load())] * bool(bound)), case.guard])
            names = [each for each in names if each not in bound_names(ast.Expr(case.guard))]
        body = [*(assign(each, self._read(each), line) for each in names), *case.body]
        if not is_certain:
            body = [located(ast.If(condition, body, self.statements(others, all_cases) if others else []), line)]
        return [self._matching(pattern, line), *body]

    def _matching(self, pattern: ast.expr, line: ast.AST) -> ast.stmt:
        targets = ast.Tuple([ast.Name(each, ast.Store()) for each in (self.test, self.captures)], ast.Store())
        return located(ast.Assign([targets], _call("matched", pattern, name(self.subject))), line)

    def _read(self, capture: str) -> ast.expr:
        return _call("captured", name(self.captures), capture)


def _is_wildcard(pattern: ast.pattern) -> bool:
    return isinstance(pattern, ast.MatchAs) and not pattern.pattern
