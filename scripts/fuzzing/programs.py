"""A Hypothesis strategy for whole programs, written as Python so that a failure can be pasted into a test."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np
from hypothesis import strategies

from fuzzing import fixed_point  # noqa: F401 (it adds a rule)
from fuzzing.checking import NAMES
from fuzzing.operations import DIMENSIONS, DTYPES, EXTENTS, RULES, WIDE_DTYPES, Array

T = TypeVar("T")
_MAX_ELEMENTS = 6000
_MAX_BOUND = 300
_EXACT_UP_TO = {"float64": 2**53, "float32": 2**24, "float16": 2**11, "bfloat16": 2**8}
_SMOOTH = ("jnp.tanh({} / 9)", "jnp.sin({})", "jnp.exp({} / 99)", "jnp.sqrt(abs({}))", "jnp.log1p(abs({}))", "{} / 3")


@dataclass(frozen=True)
class Program:
    lines: tuple[str, ...]
    inputs: tuple[tuple[tuple[int | str, ...], str], ...]
    """The shape and dtype of each. An extent that is a name is dynamic."""
    options: dict[str, Any]
    seed: int

    @property
    def source(self) -> str:
        return "\n".join(self.lines) + "\n"

    def as_test(self, target: str) -> str:
        call = f"check(function, {list(self.inputs)}, {target!r}, {self.seed}, **{self.options})"
        imports = "from fuzzing.checking import check, jax, jnp, lax, np, spread, table, wrap"
        return f"{imports}\n\n\n{self.source}\n\ndef test_found_by_fuzzing():\n    {call}\n"


class _Scope:
    def __init__(self, draw: strategies.DrawFn, arrays: Sequence[Array], names: Iterator[str], depth: int) -> None:
        self.draw, self.arrays, self.names, self.depth = draw, list(arrays), names, depth
        self.lines: list[str] = []
        self.dtypes: Sequence[str] = DTYPES + WIDE_DTYPES * bool(jax.enable_x64.value)

    def number(self, low: int, high: int) -> int:
        return self.draw(strategies.integers(low, max(low, high)))

    def pick(self, options: Sequence[T]) -> T:
        return options[self.number(0, len(options) - 1)]

    def array(self, fits: Callable[[Array], bool] = lambda _: True) -> Array | None:
        """Mostly the newest, so that steps form chains."""
        options = [each for each in reversed(self.arrays) if fits(each)]
        return self.pick([options[0]] * len(options) + options) if options else None

    def type_of(self, source: str, definitions: Sequence[str] = ()) -> Any:
        """None if JAX refuses it for these operands."""
        text = "\n".join([*definitions, f"result = {source}"])
        types = {each.name: jax.ShapeDtypeStruct(each.shape, each.dtype) for each in self.arrays if each.name in text}

        def run(values: dict[str, Any]) -> Any:
            exec(text, names := NAMES | values)
            return names["result"]

        try:
            return jax.eval_shape(run, types)
        except Exception:
            return None

    def add(self, source: str, bound: int, definitions: Sequence[str] = ()) -> None:
        """A step that JAX refuses is left out."""
        if (result := self.type_of(source, definitions)) is None:
            return
        array = Array(next(self.names), result.shape, result.dtype.name, bound)
        if array.size > _MAX_ELEMENTS or array.rank > 4 or bound > _EXACT_UP_TO.get(array.dtype, 2**62):
            return
        if result.dtype.kind == "u":
            bound = np.iinfo(result.dtype).max
        if array.dtype != "bool" and bound > _MAX_BOUND:
            source, bound = f"wrap({source})", 12
        self.arrays.append(Array(array.name, array.shape, array.dtype, 1 if array.dtype == "bool" else bound))
        self.lines += [*definitions, f"{array} = {source}"]

    def add_steps(self, most: int) -> None:
        for _ in range(self.number(max(most // 3, 1), most)):
            if self.depth < 2 and self.number(0, 6) == 6:
                self.pick([self._control_flow, self._control_flow, self._vmap])()
                continue
            rank, rule = self.pick(RULES)
            if array := self.array(lambda each, rank=rank: each.rank >= rank and each.size > 0):
                self.add(*rule(self, array))

    def function(self, state: Sequence[Array], extra: Sequence[Array] = ()) -> str:
        """Defines `(state, extra) -> state`, and returns its name."""
        parameters = [Array(next(self.names), each.shape, each.dtype, max(each.bound, 12)) for each in (*extra, *state)]
        inner = _Scope(self.draw, self.arrays + parameters, self.names, self.depth + 1)
        inner.add_steps(4)
        results = []
        for like in parameters[len(extra) :]:
            result = inner.array(lambda each, like=like: each.shape == like.shape)
            is_unchanged = result and result.dtype == like.dtype and result.bound <= like.bound
            # Unlike wrapping, clipping lets a gradient through.
            bounded = self.pick(["wrap({})", "jnp.clip({}.astype('float32'), -12, 12)"]).format(result)
            results.append(f"{result}" if is_unchanged else f"{bounded}.astype({like.dtype!r})")
        name, unpacked = next(self.names), "".join(f"{each}, " for each in parameters[len(extra) :])
        body = [f"{unpacked}= state", *inner.lines, f"return ({''.join(f'{each}, ' for each in results)})"]
        self.lines += [f"def {name}(state{''.join(f', {each}' for each in parameters[: len(extra)])}):"]
        self.lines += [f"    {line}" for line in body]
        return name

    def function_of_one(self, like: Array, fits: Callable[[Array], bool]) -> tuple[str, list[str], Array]:
        """The name and the lines of a function, and the array that it returns."""
        parameter = Array(next(self.names), like.shape, like.dtype, like.bound)
        inner = _Scope(self.draw, [*self.arrays, parameter], self.names, self.depth + 1)
        inner.add_steps(4)
        name, result = next(self.names), inner.array(fits) or parameter
        body = [*inner.lines, f"return {result}"]
        return name, [f"def {name}({parameter}):", *(f"    {line}" for line in body)], result

    def _vmap(self) -> None:
        if x := self.array(lambda each: each.rank > 0 and each.size > 0):
            axis = self.number(0, x.rank - 1)
            row = Array("", x.shape[:axis] + x.shape[axis + 1 :], x.dtype, x.bound)
            name, definition, result = self.function_of_one(row, lambda _: True)
            self.add(f"jax.vmap({name}, {axis}, {self.number(0, result.rank)})({x})", result.bound, definition)

    def _control_flow(self) -> None:
        state = [array for _ in range(self.number(1, 3)) if (array := self.array())]
        source = self.array(lambda each: each.size > 0)
        rows = self.array(lambda each: each.rank > 0 and each.size > 0)
        start, number = f"({''.join(f'{each}, ' for each in state)})", f"jnp.sum({source} > 0) % 4"
        kind, shapes = self.pick(["loop", "switch", "scan", "while"]), [each.shape for each in state]
        if kind == "switch":
            call = f"lax.switch({number} - 1, [{self.function(state)}, {self.function(state)}], {start})"
        elif kind == "while":
            body = self.function(state, [Array("", (), "int32", 4)])
            test = f"lambda c: (c[1] < 4) & (jnp.sum(c[0][0] > 0) % 5 != {self.number(0, 4)})"
            call = f"lax.while_loop({test}, lambda c: ({body}(*c), c[1] + 1), ({start}, np.int32(0)))[0]"
        elif kind == "scan" and rows and state[0].size * rows.extents[0] <= _MAX_ELEMENTS and state[0].rank < 4:
            body = self.function(state, [Array("", rows.shape[1:], rows.dtype, rows.bound)])
            scan = (
                f"lax.scan(lambda s, row: ({body}(s, row), s[0]), {start}, {rows}, reverse={self.pick([False, True])})"
            )
            call = f"jax.tree.leaves({scan})"
            state, shapes = [*state, state[0]], [*shapes, (rows.shape[0], *shapes[0])]
        else:
            body = self.function(state, [Array("", (), "int32", 4)])
            call = f"lax.fori_loop(0, {self.pick([number, '3'])}, lambda i, s: {body}(s, jnp.int32(i)), {start})"
        results = [
            Array(next(self.names), shape, each.dtype, max(each.bound, 12))
            for each, shape in zip(state, shapes, strict=True)
        ]
        self.lines.append(f"{''.join(f'{each}, ' for each in results)}= {call}")
        self.arrays += results

    def gradient(self) -> list[str]:
        """A result with no bound, so no step may use it."""
        x = self.array(lambda each: each.dtype == "float32" and each.size > 0)
        if not x:
            return []
        name, definition, _ = self.function_of_one(x, lambda each: each.dtype == "float32")
        source = f"jax.grad(lambda x: {name}(x).sum())({x})"
        if self.type_of(source, definition) is None:
            return []
        self.lines += definition
        return [source]


@strategies.composite
def programs(draw: strategies.DrawFn) -> Program:
    with jax.enable_x64(draw(strategies.integers(0, 7)) == 7):
        return _program(_Scope(draw, [], (f"v{number}_" for number in itertools.count()), 0))


def _program(scope: _Scope) -> Program:
    is_dynamic = scope.number(0, 4) == 4
    symbols = dict(zip(DIMENSIONS, jax.export.symbolic_shape(",".join(DIMENSIONS)), strict=True))
    inputs = []
    for _ in range(scope.number(1, 3)):
        shape: list[Any] = [scope.pick(EXTENTS[::-1]) for _ in range(scope.pick([2, 1, 3, 2, 3, 0]))]
        shape[:1] = shape[:1] if len(shape) < 3 else [scope.number(1, 9)]
        for _ in range(scope.number(0 if inputs else 1, 2) if is_dynamic else 0):
            axis = scope.number(0, len(shape) - 1)
            shape[axis : axis + 1] = [scope.pick(DIMENSIONS)]
        inputs.append((tuple(shape), scope.pick(scope.dtypes)))
        symbolic = tuple(symbols.get(extent, extent) for extent in shape)
        scope.arrays.append(Array(next(scope.names), symbolic, inputs[-1][1], 4))
    parameters = list(scope.arrays)
    scope.add_steps(12)

    results, options = [], dict[str, Any]({"x64": True} if jax.enable_x64.value else {})
    if not is_dynamic and scope.number(0, 3) == 3:
        donated = parameters[: scope.number(1, len(parameters))]
        options["donate_argnums"] = tuple(range(len(donated)))
        for like in donated:
            results.append(f"{scope.array(lambda each, like=like: each.shape == like.shape)}.astype({like.dtype!r})")
    elif not is_dynamic and scope.number(0, 3) == 3:
        options["parameter_argnums"] = tuple(range(scope.number(0, len(parameters) - 1), len(parameters)))
    text = "\n".join(scope.lines)
    results += [each.name for each in scope.arrays if text.count(each.name) <= 1 or scope.number(0, 7) == 7]
    if scope.number(0, 3) == 3:
        results.append(scope.pick(_SMOOTH).format(f"{scope.array()}.astype('float32')"))
    if scope.number(0, 3) == 3:
        results += scope.gradient()
    options |= scope.pick([{}, {}, {}, {"optimize": "size"}, {"assume_finite": True}, {"non_finite": True}])
    if scope.number(0, 3) == 3:
        options["threads"] = scope.pick([2, 3, 4, 7])
    elif scope.number(0, 3) == 3:
        options["max_workspace"] = scope.pick([64, 400, 2000])
    head = f"def function({', '.join(map(str, parameters))}):"
    body = [*scope.lines, f"return [{', '.join(results)}]"]
    return Program((head, *(f"    {line}" for line in body)), tuple(inputs), options, scope.number(0, 99))
