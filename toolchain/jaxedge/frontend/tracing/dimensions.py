"""Turns JAX's symbolic dimensions into bounded sizes."""

import ast
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from numbers import Integral
from typing import Any

import jax

from jaxedge.base import sizes
from jaxedge.base.errors import InputError
from jaxedge.base.signature import SYMBOL, Leaf, evaluate, parse_size
from jaxedge.base.sizes import Shape, Variable
from jaxedge.frontend import dynamic  # noqa: F401 (it registers our versions)
from jaxedge.frontend.dynamic.replacing import replacements
from jaxedge.frontend.jax_internals import explicit_constraints, restoring_constraints
from jaxedge.frontend.symbolic_sizes import LARGEST_SIZE, proves, require_at_least, upper_bound

_BOUNDED_AXIS = re.compile(r"(?:(\d+)\s*<=)?([^<>]+?)(?:<=\s*(\d+))?\s*")


def checked_bounds(max_dims: Any) -> dict[str, int]:
    if max_dims is None:
        return {}
    if not isinstance(max_dims, Mapping):
        raise InputError(f"max_dims must be a dict such as {{'n': 256}}, not {max_dims!r}")
    for name, bound in max_dims.items():
        if not isinstance(bound, Integral) or isinstance(bound, bool) or not 1 <= int(bound) <= LARGEST_SIZE:
            raise InputError(f"the bound of {name} must be a whole number from 1 to {LARGEST_SIZE}, not {bound!r}")
    return {str(name): int(bound) for name, bound in max_dims.items()}


def symbols_in(types: Sequence[Any]) -> set[str]:
    return {name for each in types for size in each.shape for name in SYMBOL.findall(str(size))}


def bound_dimensions(types: Sequence[jax.ShapeDtypeStruct], max_dims: Mapping[str, int]) -> tuple[Variable, ...]:
    """The symbols in these types, each with the range that `max_dims` and the scope's constraints leave it."""
    symbolic = [size for each in types for size in each.shape if jax.export.is_symbolic_dim(size)]
    names = sorted(symbols_in(types))
    for name in max_dims:
        if name not in names:
            raise InputError(
                f"there is a bound for {name}, but no argument has that dimension",
                hint=f"the dimensions are {', '.join(names)}"
                if names
                else f"say which axes vary, with shapes=('{name}, 3',), jax.export.symbolic_shape "
                f"or --arg 'f32[{name},3]'",
            )
    if len({id(size.scope) for size in symbolic}) > 1:
        raise InputError(
            "the symbolic shapes of the arguments come from different scopes",
            hint="make all dimensions in one call, as in n, m = jax.export.symbolic_shape('n, m')",
        )
    dimensions = [_bound(name, symbolic[0].scope, max_dims.get(name)) for name in names]
    return tuple(
        _without_negative_sizes(each, [parse_size(str(s), dimensions) for s in symbolic]) for each in dimensions
    )


def _bound(name: str, scope: Any, bound: int | None) -> Variable:
    if not name.isascii():
        raise InputError(f"the dimension {name} cannot be named in C", hint="use ASCII letters, digits and underscores")
    (symbol,) = jax.export.symbolic_shape(name, scope=scope)
    low = bisect_left(range(LARGEST_SIZE), True, key=lambda number: not proves(lambda: symbol > number))
    high = upper_bound(symbol)
    if bound is None and high == LARGEST_SIZE:
        raise InputError(
            f"the dimension {name} has no bound, and memory is planned for the largest size",
            hint=f"pass max_dims={{'{name}': 256}}, or --max-dim {name}=256",
        )
    return _variable(name, max(low, 1), min(high, bound or high))


def _variable(name: str, low: int, high: int) -> Variable:
    if low > high:
        raise InputError(f"the dimension {name} must be at least {low}, but its bound is {high}")
    return Variable(name, low, high)


def _without_negative_sizes(dimension: Variable, given: Iterable[sizes.Size]) -> Variable:
    """An input of size `n - 2` means that `n` is at least 2."""
    low = dimension.low
    for size in given:
        factor = sizes.stride_of(size, dimension)
        if sizes.variables_of(size) == {dimension} and isinstance(factor, int) and factor > 0:
            low = max(low, -(evaluate(size, {dimension.name: 0}) // factor))
    return _variable(dimension.name, low, dimension.high)


@contextmanager
def dynamic_sizes(types: Sequence[jax.ShapeDtypeStruct], dimensions: Sequence[Variable]) -> Iterator[None]:
    """In here, JAX knows the range of each dimension, and has our versions of its functions."""
    scope = scope_of(types)
    # A trace that JAX has cached would not require its sizes again.
    with replacements(object() if scope else ()), restoring_constraints(scope) if scope else nullcontext():
        for dimension in dimensions:
            # The user's own scope gets the bounds, since the function may close over its symbols.
            (symbol,) = jax.export.symbolic_shape(dimension.name, scope=scope)
            require_at_least(symbol, dimension.low)
            require_at_least(dimension.high, symbol)
        yield


def sample_sizes(dimensions: Sequence[Variable]) -> list[dict[str, int]]:
    """Even ones and odd ones near the bounds. They differ between dimensions, as far as they can."""
    return [
        {each.name: max(each.low, each.high - less - 2 * number) for number, each in enumerate(dimensions)}
        for less in ((0, 1) if dimensions else ())
    ]


def scope_of(types: Sequence[jax.ShapeDtypeStruct]) -> Any:
    return next((size.scope for each in types for size in each.shape if jax.export.is_symbolic_dim(size)), None)


def required_sizes(types: Sequence[jax.ShapeDtypeStruct], dimensions: Sequence[Variable]) -> list[sizes.Size]:
    """The constraints of the scope, as differences that must not be negative."""
    found = []
    scope = scope_of(types)
    for text, is_equality in explicit_constraints(scope) if scope else ():
        # An equality may define a symbol that no shape has.
        with suppress(KeyError):
            difference = parse_size(text, dimensions)
            found += [difference, -difference] if is_equality else [difference]
    return found


def constraints_of(leaves: Iterable[Leaf], required: Iterable[sizes.Size]) -> tuple[sizes.Size, ...]:
    """What must not be negative and may be, among the sizes of the arrays and those that are required."""
    found = [*(size for leaf in leaves for size in leaf.shape), *required]
    return tuple(dict.fromkeys(size for size in found if not sizes.never_negative(size)))


def to_shape(shape: Sequence[Any], dimensions: Sequence[Variable]) -> Shape:
    try:
        return tuple(size if isinstance(size, int) else parse_size(str(size), dimensions) for size in shape)
    except KeyError:
        raise InputError(f"the shape {tuple(shape)} has a dimension that no argument has") from None


class ShapeTexts:
    """Shapes written as text, such as `n<=256, 3`, in one scope whose constraints are their bounds."""

    def __init__(self, texts: Iterable[str], max_dims: Mapping[str, int]) -> None:
        self._plain: dict[str, str] = {}
        constraints = []
        for text in texts:
            axes = []
            # Commas inside `max(n, 2)` do not end an axis.
            for axis in re.split(r",(?![^(]*\))", re.sub(r"^\s*\((.*)\)\s*$", r"\1", text)):
                low, size, high = match.groups() if (match := _BOUNDED_AXIS.fullmatch(axis.strip())) else ("", axis, "")
                size = _with_calls(size)
                constraints += [f"{size} {sign} {limit}" for sign, limit in ((">=", low), ("<=", high)) if limit]
                axes.append(size)
            self._plain[text] = ",".join(axes)
        used = {name for text in self._plain.values() for name in SYMBOL.findall(text)}
        constraints += [f"{name} <= {bound}" for name, bound in max_dims.items() if name in used]
        try:
            self._scope = jax.export.SymbolicScope(constraints)
        except Exception as error:
            raise InputError(f"the bounds {', '.join(constraints)} cannot be used: {error}") from None

    def shape(self, text: str, like: Sequence[int] | None = None) -> tuple[Any, ...]:
        """`_` and `...` stand for sizes of `like`."""
        try:
            return tuple(jax.export.symbolic_shape(self._plain[text], scope=self._scope, like=like))
        except Exception as error:
            fitting = "" if like is None else f" for an array of shape {list(like)}"
            raise InputError(f"{text!r} is not a shape{fitting}: {error}") from None


class _DivisionsAsCalls(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        name = {ast.FloorDiv: "floordiv", ast.Mod: "mod"}.get(type(node.op))
        return ast.Call(ast.Name(name), [node.left, node.right], []) if name else node


def _with_calls(size: str) -> str:
    """JAX reads `floordiv(n, 2)`, but not `n // 2`. It reports any other mistake."""
    with suppress(SyntaxError):
        if "//" in size or "%" in size:
            tree = ast.parse(size.strip().replace("^", "**"), mode="eval")
            return ast.unparse(_DivisionsAsCalls().visit(tree)).replace("**", "^")
    return size


class DynamicAxes:
    """The `shapes` option: for each positional argument, None or the shape of its arrays as text."""

    def __init__(self, shapes: Any, max_dims: Mapping[str, int]) -> None:
        self._shapes = (shapes,) if isinstance(shapes, str) else shapes
        texts = jax.tree.leaves(self._shapes)
        if not isinstance(self._shapes, tuple | list) or not all(isinstance(text, str) for text in texts):
            raise InputError(f"shapes must be a tuple such as ('n, 3', None), not {shapes!r}")
        self._texts = ShapeTexts(texts, max_dims)

    def apply(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """The arguments, with symbolic types in place of the arrays that have a shape here."""

        def to_type(text: str, value: Any) -> Any:
            if not hasattr(value, "shape"):
                raise InputError(f"shapes has {text!r} for {value!r:.60}, which is not an array", hint="write None")
            if any(map(jax.export.is_symbolic_dim, value.shape)):
                return value
            dtype = jax.dtypes.canonicalize_dtype(value.dtype, allow_extended_dtype=True)
            return jax.ShapeDtypeStruct(self._texts.shape(text, value.shape), dtype)

        def convert(text: str | None, part: Any) -> Any:
            return part if text is None else jax.tree.map(lambda value: to_type(text, value), part)

        if len(args) != len(self._shapes):
            raise InputError(f"shapes is for {len(self._shapes)} positional arguments, but there are {len(args)}")
        try:
            return tuple(jax.tree.map(convert, list(self._shapes), list(args), is_leaf=lambda node: node is None))
        except ValueError as error:
            raise InputError(f"shapes does not have the structure of the arguments: {error}") from None
