"""Random programs whose arrays have lengths that depend on the data. NumPy runs the same source as the reference."""

import linecache
import random
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

import jaxedge
from fuzzing.reproducers import failing_seeds
from fuzzing.workspace_limits import within_workspace

_MASKS = ("{v} > 0", "{v} < 1", "{v} != 2", "abs({v}) > 1", "({v} > -2) & ({v} < 2)", "~({v} >= 0)", "{v} % 2 == 0")
_SAME_LENGTH = (
    *("{v} * 2 - {w}", "xp.sort({v})", "xp.cumsum({v})", "{v}[::-1]", "xp.where({v} > {w}, {v}, -{w})", "{m}[:, 1]"),
    *("{m} @ {m}.sum(0) % 5", "{v} + xp.arange(len({v}))", "{w}[xp.argsort({v}, stable=True)]", "{m}.max(1)"),
    *("({v}[:, None] < {w}).sum(1) * 1.0", "{v} - {w}.sum()", "xp.searchsorted(xp.sort({v}), {w}) * 1.0"),
)
_NEW_LENGTH = (
    *("xp.unique({v})", "xp.unique({v}, return_counts=True)[1]", "xp.unique({m}, return_index=True)[1]"),
    *("xp.unique({m} // 3, axis=0)[:, 2]", "{m}[{m} > 1]", "xp.nonzero({m})[1]", "xp.argwhere({m} < 0).sum(1)"),
    *("xp.flatnonzero({v})", "xp.where({v} > 0)[0]", "xp.extract({v} > 1, {w})", "xp.concatenate([{v}, x])"),
    *("{v}[:count]", "{v}[count:]", "{v}[count // 2 : -count]", "{v}[count::-2]", "{v}[1:] - {w}[:-1]", "{v}[:3]"),
    *("{v}[::2]", "{m}.ravel()", "xp.unique({v}, return_inverse=True)[1]"),
)
_REDUCTIONS = (
    *("{v}.sum()", "{m}.sum(0)", "{m}.mean(0)", "np.mean({v})", "{v}.std()", "len({v})", "{m}.size", "{v}.max()"),
    *("{m}.min(0)", "({v} > 1).any()", "({m} < 3).all(0)", "{v} @ {w}", "{m}.T @ {m}", "{v}.argmin()", "{v}[-1]"),
    *("({v} * {w}).sum()", "xp.where({v}.size == 0, 7, 1)", "xp.sign({v}).prod()", "{v}.max(initial=1)"),
)


@dataclass
class _Rows:
    """The arrays of one length."""

    vectors: list[str]
    matrix: str


class _Writer:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.autograph = self.random.random() < 0.5
        self.lines = ["def function(x, points, count):"]
        self.rows, self.results = [_Rows(["x"], "points")], list[str]()

    def source(self) -> str:
        self._select()
        steps = [self._select, self._compute, self._resize, self._reduce, self._reduce]
        for _ in range(self.random.randint(1, 4)):
            self.random.choice([*steps, *[self._control] * 3 * self.autograph])()
        if not self.results or self.random.random() < 0.5:
            self.results.append(self._fill(self.random.choice(["{v}", "{v}", "{m}", "{m}.T"]), self._recent()))
        return "\n".join([*self.lines, f"    return [{', '.join(self.results)}]", ""])

    def _recent(self) -> _Rows:
        return self.random.choice([*self.rows[1:], self.rows[-1]])

    def _fill(self, template: str, rows: _Rows) -> str:
        v, w = self.random.choice([rows.vectors[-1], *rows.vectors]), self.random.choice(rows.vectors)
        return template.format(v=v, w=w, m=rows.matrix)

    def _assign(self, expression: str) -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f"    {name} = {expression}")
        return name

    def _select(self) -> None:
        rows = self.random.choice(self.rows)
        mask = self._fill(self.random.choice(_MASKS), rows)
        mask = self._assign(mask) if self.random.random() < 0.5 else mask
        forms = [
            "{m}[MASK]",
            "{m}[MASK, :]",
            "{m}.T[:, MASK].T",
            "{m}.T[..., MASK].T",
            "xp.compress(MASK, {m}, axis=0)",
        ]
        vector, matrix = (
            self._fill(each, rows).replace("MASK", mask) for each in ("{v}[MASK]", self.random.choice(forms))
        )
        self.rows.append(_Rows([self._assign(vector)], self._assign(matrix)))

    def _compute(self) -> None:
        rows = self._recent()
        rows.vectors.append(self._assign(self._fill(self.random.choice(_SAME_LENGTH), rows)))

    def _resize(self) -> None:
        made = self._fill(self.random.choice(_NEW_LENGTH), self.random.choice(self.rows))
        vector = self._assign(f"({made}).astype(np.float32)")
        self.rows.append(_Rows([vector], self._assign(f"xp.stack([{vector}, -{vector}, {vector} % 3], axis=1)")))

    def _reduce(self) -> None:
        self.results.append(self._assign(self._fill(self.random.choice(_REDUCTIONS), self._recent())))

    def _control(self) -> None:
        rows, total = self._recent(), self._assign("x[0] * 0")
        bodies = [
            ["for each in {v}:", "    TOTAL = (TOTAL * 2 + each) % 11"],
            ["for level in range(count):", "    TOTAL += {v}[{w} > level - 2].sum()"],
            ["for level in x[:3]:", "    TOTAL += xp.cumsum({v}[{w} > level]).sum()"],
            ["if len({v}) > 0:", "    TOTAL = {w}.max()"],
            ["if {v}.size == 0:", "    TOTAL = TOTAL - 1", "else:", "    TOTAL = {w}[0] + len({m}[{v} > 1])"],
            ["if count > 2:", "    TOTAL = xp.sort({v}[{w} < 2])[:2].sum()"],
            ["while len({v}[{w} > TOTAL]) > 1:", "    TOTAL += 1"],
        ]
        text = self._fill("\n".join(self.random.choice(bodies)), rows).replace("TOTAL", total)
        self.lines += [f"    {line}" for line in text.splitlines()]
        self.results.append(total)


def _function(source: str, name: str, library: Any) -> Callable[..., Any]:
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    names: dict[str, Any] = {"np": np, "xp": library, "__name__": "__main__"}
    exec(compile(source, name, "exec"), names)
    function: Callable[..., Any] = names["function"]
    return function


def _calls(generator: np.random.Generator, longest: int, is_dynamic: bool) -> Iterator[tuple[Any, ...]]:
    """Small whole numbers keep sums exact. With one number everywhere, a mask takes all or nothing."""
    for low, high in ((-4, 5), (-4, 5), (0, 3), (2, 3), (0, 1), (-3, -2)):
        length = min(int(generator.integers(1, 2 * longest)), longest) if is_dynamic else longest
        x, points = (generator.integers(low, high, shape).astype(np.float32) for shape in (length, (length, 3)))
        yield x, points, np.int32(generator.integers(-2, length + 3))


def check(seed: int, target: str) -> None:
    writer, generator = _Writer(seed), np.random.default_rng(seed)
    source, name, choose = writer.source(), f"<selections {seed}>", writer.random.choice
    longest, is_dynamic = choose([3, 5, 9, 17, 40]), choose([False, False, True])
    options: dict[str, Any] = {"autograph": writer.autograph, "tuned": choose([True, True, True, False])}
    if is_dynamic:
        options |= {"shapes": ("n", "n, 3", None), "max_dims": {"n": longest}}
    if target in ("host", "riscv64", "aarch64"):
        options["threads"] = choose([1, 1, 1, 3])
    calls = list(_calls(generator, longest, is_dynamic))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        build = partial(jaxedge.compile, _function(source, name, jnp), *calls[0], target=target, **options)
        try:
            program = within_workspace(build, choose([None, None, None, 64]) if options["tuned"] else None)
        except jaxedge.JaxEdgeError as error:
            raise AssertionError(f"refused with {options}: {error}") from error
        for arguments in calls:
            _compare(program, _function(source, name, np), arguments)


def _compare(program: jaxedge.Program, reference: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    try:
        expected = reference(*arguments)
    except (ValueError, IndexError):
        try:
            program(*arguments)
        except jaxedge.RunError as error:
            assert "selected element" in str(error), error
            return
        raise AssertionError(f"NumPy raises an error for {arguments}, and the model does not") from None
    for actual, wanted in zip(program(*arguments), expected, strict=True):
        assert np.shape(actual) == np.shape(wanted), f"the shape {np.shape(actual)} for {np.shape(wanted)}"
        np.testing.assert_allclose(actual, np.asarray(wanted, float), rtol=1e-5, atol=1e-5, err_msg=str(arguments))


def failures(seeds: Iterable[int], target: str) -> Iterator[str]:
    return failing_seeds(check, seeds, target, lambda seed: _Writer(seed).source().splitlines())
