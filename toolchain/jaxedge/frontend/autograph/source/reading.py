"""Finds a function's source, and compiles its rewritten form in memory under the user's own file name."""

import ast
import copy
import dis
import functools
import linecache
import types
import warnings
from collections.abc import Iterator
from typing import Any

from jaxedge.frontend.autograph.source import syntax
from jaxedge.frontend.autograph.source.rewriting import Rewriter
from jaxedge.frontend.autograph.source.syntax import PREFIX, RUNTIME, located

_POSTPONED_ANNOTATIONS = __import__("__future__").annotations.compiler_flag


def rewritten(function: types.FunctionType, runtime: types.ModuleType) -> types.FunctionType | None:
    """The rewritten function, which shares its variables with the original. None if there is no source for it."""
    original = function.__code__
    source = "".join(linecache.getlines(original.co_filename, function.__globals__))
    code = _rewritten_code(original, original.co_filename, source)
    if code is None:
        linecache.checkcache(original.co_filename)
        source = "".join(linecache.getlines(original.co_filename, function.__globals__))
        code = _rewritten_code(original, original.co_filename, source)
    if code is None:
        return None
    cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True))
    cells[RUNTIME] = types.CellType(runtime)
    return with_code(function, code, tuple(cells[name] for name in code.co_freevars))


def with_code(function: types.FunctionType, code: types.CodeType, cells: tuple[Any, ...]) -> types.FunctionType:
    result = types.FunctionType(code, function.__globals__, function.__name__, function.__defaults__, cells)
    result.__kwdefaults__, result.__qualname__ = function.__kwdefaults__, function.__qualname__
    result.__dict__.update(function.__dict__)
    return result


@functools.lru_cache(maxsize=1024)
def _rewritten_code(code: types.CodeType, file: str, source: str) -> types.CodeType | None:
    tree = _parse(source)
    for node, class_name in _candidates(tree, code, None) if tree else ():
        node = copy.deepcopy(node)
        if isinstance(node, ast.FunctionDef):
            node.decorator_list = []
        # Defaults come from the function object, and any lambda in them would be mistaken for ours.
        node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
        if _is_source_of(_compile(node, class_name, code), code):
            return _compile(Rewriter(class_name).visit(node), class_name, code)
    return None


@functools.lru_cache(maxsize=16)
def _parse(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except SyntaxError:
        return None


def _candidates(parent: ast.AST, code: types.CodeType, class_name: str | None) -> Iterator[tuple[Any, str | None]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            if code.co_firstlineno in (node.lineno, *(each.lineno for each in node.decorator_list)):
                yield node, class_name
        elif isinstance(node, ast.Lambda) and code.co_name == "<lambda>" and node.lineno == code.co_firstlineno:
            start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
            spans = [((line, column), (last, stop)) for line, last, column, stop in code.co_positions() if stop]
            if not spans or any(start <= first and last <= end for first, last in spans):
                yield node, class_name
        yield from _candidates(node, code, node.name if isinstance(node, ast.ClassDef) else class_name)


def _compile(node: Any, class_name: str | None, original: types.CodeType) -> types.CodeType:
    """Compiles `node` inside a function that has its free variables, and a class that mangles its private names."""
    inner = copy.copy(node)
    if isinstance(inner, ast.FunctionDef):
        inner.name = f"{PREFIX}function"
    statement = ast.Expr(inner) if isinstance(inner, ast.Lambda) else inner
    outer: Any = syntax.function(f"{PREFIX}outer", syntax.parameters(RUNTIME, *original.co_freevars), [statement])
    if class_name:
        outer = ast.ClassDef(name=class_name, bases=[], keywords=[], body=[outer], decorator_list=[])
        outer.type_params = []
    module = ast.fix_missing_locations(ast.Module([located(outer, node)], []))
    with warnings.catch_warnings(action="ignore"):
        code: types.CodeType = compile(
            module, original.co_filename, "exec", original.co_flags & _POSTPONED_ANNOTATIONS, True
        )
    for _ in range(3 if class_name else 2):
        code = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)][-1]
    return code.replace(co_name=original.co_name, co_qualname=original.co_qualname)


def _is_source_of(compiled: types.CodeType, running: types.CodeType) -> bool:
    """False if the file was edited after it was imported. Test runners rewrite assertions, which hides that."""
    fingerprint = _fingerprint(running)
    return any("@py" in str(part) for part in fingerprint) or _fingerprint(compiled) == fingerprint


def _fingerprint(code: types.CodeType) -> list[Any]:
    parts: list[Any] = [code.co_varnames[: code.co_argcount]]
    for instruction in dis.get_instructions(code):
        value = instruction.argval
        if isinstance(value, types.CodeType):
            parts += _fingerprint(value)
        elif instruction.opname in ("BINARY_OP", "COMPARE_OP") or instruction.opname.startswith("UNARY"):
            parts.append((instruction.opname, instruction.arg))
        elif isinstance(value, str):
            # The qualified name of an inner class shows where it was compiled.
            parts.append(value.rpartition("<locals>.")[2])
        elif instruction.opcode in dis.hasconst or instruction.opname == "LOAD_SMALL_INT":
            parts.append(value)
    return parts
