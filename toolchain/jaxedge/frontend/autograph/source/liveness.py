"""Finds the variables that a branch or loop need not hand on, with the dataflow analyses of diastatic-malt."""

import ast
import copy
from collections.abc import Mapping
from typing import Any

from malt.pyct import anno, cfg, qual_names, transformer
from malt.pyct.static_analysis import activity, liveness, reaching_fndefs

from jaxedge.frontend.autograph.source.syntax import SCOPES, bound_names, own_nodes

_STATEMENTS = (ast.If, ast.For, ast.While)
_BEYOND_MALT = (ast.Try, ast.TryStar, ast.ClassDef, ast.AsyncFunctionDef)
"""Its flow graphs miss edges or reads for these. All variables then count as live, which is always safe."""


class _WithoutWalrus(ast.NodeTransformer):
    """Malt does not know `:=`. Leaving out the assignment only keeps more variables live."""

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Any:
        return self.visit(node.value)


def dead_variables(function: ast.FunctionDef, stops: Mapping[ast.AST, str]) -> dict[ast.AST, set[str]]:
    statements = [node for node in own_nodes(function) if isinstance(node, _STATEMENTS)]
    if not statements or any(isinstance(node, _BEYOND_MALT) for node in ast.walk(function)):
        return {}
    analysed = [
        node
        for node in own_nodes(_analyse(_WithoutWalrus().visit(copy.deepcopy(function))))
        if isinstance(node, _STATEMENTS)
    ]
    always_live = set(stops.values())
    for node in own_nodes(function):
        if isinstance(node, (*SCOPES, ast.GeneratorExp)):
            always_live |= {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        elif isinstance(node, ast.Global | ast.Nonlocal):
            always_live.update(node.names)
    for node in analysed:
        if isinstance(node, ast.For):
            # Malt takes the head of a loop to set its target even on the way out.
            always_live |= bound_names(ast.Tuple([node.target])) & _live(node, anno.Static.LIVE_VARS_OUT)
    dead: dict[ast.AST, set[str]] = {}
    for original, node in zip(statements, analysed, strict=True):
        live = always_live | _live(node, anno.Static.LIVE_VARS_OUT)
        if not isinstance(node, ast.If):
            live |= _live(node, anno.Static.LIVE_VARS_IN)
        dead[original] = bound_names(original) - live
    return dead


def _analyse(function: ast.FunctionDef) -> Any:
    context = transformer.Context(transformer.EntityInfo(function.name, "", "", (), {}), None, None)
    graphs = cfg.build(function)
    function = activity.resolve(qual_names.resolve(function), context, None)
    return liveness.resolve(reaching_fndefs.resolve(function, context, graphs), context, graphs)


def _live(node: ast.AST, key: Any) -> set[str]:
    return set(map(str, anno.getanno(node, key)))
