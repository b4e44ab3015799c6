"""Random state machines under autograph, with enums, `match`, None and objects, held against CPython."""

import random
import runpy
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import jaxedge
from jaxedge.base.errors import UnsupportedError

_MOST_REFUSED = 0.05
_INPUTS = [(np.random.default_rng(n).integers(-4, 5, 6).astype(np.int32), np.int32(n)) for n in (0, 1, 3, 4)]
_HEADER = """import dataclasses
import enum
from typing import NamedTuple

Mode = enum.IntEnum("Mode", {"A": 0, "B": 1, "C": 5})
Light = enum.Enum("Light", "RED AMBER GREEN")
Bits = enum.Flag("Bits", "X Y Z")
NEXT = {Light.RED: Light.GREEN, Light.GREEN: Light.AMBER, Light.AMBER: Light.RED}
TABLE = {(Mode.A, Light.RED): "run", (Mode.B, Light.RED): "stop", (Mode.C, Light.GREEN): "idle"}


class Pair(NamedTuple):
    count: int
    light: Light


@dataclasses.dataclass(frozen=True)
class Frozen:
    count: int
    mode: Mode


class Box:
    def __init__(self, count, word="idle"):
        self.count, self.word = count if count < 50 else 0, word

    def add(self, amount):
        if amount > 0:
            self.count += amount
        return self.count


def up(value):
    return value + 1


def down(value):
    return value - 2 if value > 0 else value
"""
_START = """def program(x, n):
    total, mode, light, word, bits, maybe, step = 0, Mode.A, Light.RED, "idle", Bits(0), None, up
    pair, frozen, box, boxes = Pair(0, Light.RED), Frozen(0, Mode.B), Box(0), [Box(1), Box(2), Box(3)]
    chosen, counts = boxes[0], {"a": 0}
"""
_RESULT = (
    "return total, mode, light, word == 'run', len(word), bits, -99 if maybe is None else maybe, step(1), pair, "
    "frozen.count, frozen.mode, box.count, len(box.word), "
    "[each.count for each in boxes], chosen is boxes[1], counts['a']"
)
# A name in braces stands for another random expression.
_EXPRESSIONS = {
    "number": [
        "{item}", "{item}", "1", "2", "total % 7", "mode.value", "int(mode)", "light.value", "len(word)", "bits.value",
        "(maybe or 0)", "pair.count", "frozen.count", "box.count % 9", "chosen.count % 9", "step({item})",
        "sum(each.count % 3 for each in boxes if each.count > {item})", "(bool({test}) + bool({test}))",
    ],
    "mode": ["Mode.A", "Mode.B", "Mode.C", "frozen.mode", "Mode({item} % 2)", "({mode} if {test} else mode)"],
    "light": ["Light.RED", "Light.GREEN", "NEXT[light]", "pair.light", "Light({item} % 3 + 1)"],
    "word": ["'idle'", "'run'", "'stop'", "box.word", "TABLE.get((mode, light), word)"],
    "bits": ["Bits.X", "Bits.Y | Bits.Z", "~bits", "bits & Bits.Y"],
    "test": [
        "{item} > 0", "{item} > 0", "{item} % 2", "{number} < {number}", "mode == {mode}", "light is not {light}",
        "mode in (Mode.A, Mode.C)", "word != {word}", "Bits.X in bits", "bits", "maybe is None", "step is up",
        "maybe is not None and maybe > {item}", "({test} or {test})", "not ({test})", "chosen is boxes[0]",
        "pair == (1, Light.RED)", "(mode, light) in TABLE", "mode > {item}",
    ],
}  # fmt: skip
_ASSIGNMENTS = [
    "total += {number}", "total = (total * 3 + {number}) % 101", "mode = {mode}", "light = {light}", "word = {word}",
    "bits ^= {bits}", "maybe = None", "maybe = {number}", "step = down if {test} else up", "box.word = {word}",
    "pair = pair._replace(count={number})", "pair = Pair({number}, {light})", "frozen = Frozen({number}, {mode})",
    "frozen = dataclasses.replace(frozen, count=frozen.count + 1)", "box = Box({number}, {word})", "box.add({number})",
    "chosen = boxes[{item} % 3]", "chosen = boxes[1]", "chosen.count += 1", "total += chosen.add({item})",
    "boxes[{item} % 3].count = {number}", "chosen = max(boxes, key=lambda each: each.count)", "counts['a'] += 1",
    "counts = dict(a={number})",
]  # fmt: skip
_PATTERNS = {
    "{item}": ["0", "1 | 2", "-1 | -3", "k if k > 1"],
    "mode": ["Mode.A", "Mode.B | Mode.C", "5", "Mode.B if {test}"],
    "word": ["'idle'", "'run' | 'stop'", "str(k) if {test}"],
    "maybe": ["None", "1", "k if k is not None and k < 0"],
    "mode, light": ["Mode.A, Light.RED", "_, Light.GREEN", "(Mode.B | Mode.C) as k, _ if k == 1", "[*_, Light.AMBER]"],
    "frozen": ["Frozen(0)", "Frozen(mode=Mode.B)", "Frozen(k, Mode.A) if k > 0"],
}


class _Writer:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._items = ["n", "x[0]", "x[1]", "x[2]"]

    def __getitem__(self, kind: str) -> str:
        return self._filled(self._items[-4:] if kind == "item" else _EXPRESSIONS[kind])

    def _filled(self, templates: list[str]) -> str:
        return self._random.choice(templates).format_map(self)

    def block(self, depth: int, *, in_loop: bool) -> list[str]:
        lines = [line for _ in range(self._random.randint(1, 3)) for line in self._statement(depth, in_loop=in_loop)]
        return [f"    {line}" for line in lines]

    def _statement(self, depth: int, *, in_loop: bool) -> list[str]:
        kind = self._random.choices(["assign", "if", "match", "loop", "jump"], [2 + 3 * depth, 3, 2, 3 - depth, 1])[0]
        if kind == "assign" or depth >= 3:
            return [self._filled(_ASSIGNMENTS)]
        if kind == "jump":
            return [f"if {self['test']}:", f"    {self._random.choice([_RESULT, *['break', 'continue'] * in_loop])}"]
        if kind == "match":
            subject = self._random.choice(list(_PATTERNS))
            cases = [*self._random.sample(_PATTERNS[subject], 2), *["_"] * self._random.randint(0, 1)]
            lines = [f"match {subject.format_map(self)}:"]
            for case in cases:
                body = [f"case {case.format_map(self)}:", *self.block(depth + 2, in_loop=in_loop)]
                lines += [f"    {line}" for line in body]
            return lines
        lines = (
            self._loop(depth) if kind == "loop" else [f"if {self['test']}:", *self.block(depth + 1, in_loop=in_loop)]
        )
        return lines + (["else:", *self.block(depth + 1, in_loop=in_loop)] if self._random.random() < 0.4 else [])

    def _loop(self, depth: int) -> list[str]:
        name = f"i{depth}"
        heads = [
            [f"for {name} in x:"],
            [f"for {name} in range(n):"],
            [f"for {name} in range(4):"],
            [f"{name} = 0", f"while {name} < n:", f"    {name} += 1"],
        ]
        self._items += [name, name]
        lines = [*self._random.choice(heads), *self.block(depth + 1, in_loop=True)]
        del self._items[-2:]
        return lines


def source(seed: int) -> str:
    writer = _Writer(seed)
    lines = [*writer.block(0, in_loop=False), *writer.block(0, in_loop=False), f"    {_RESULT}", ""]
    return f"{_HEADER}\n\n{_START}" + "\n".join(lines)


def _flat(value: object) -> list[object]:
    return [each for part in value for each in _flat(part)] if isinstance(value, tuple | list) else [value]


def failures(seeds: range, target: str) -> Iterator[str]:
    """A reproducer for each program that is wrong. Refusals with a line count only if they are frequent."""
    refusals = []
    with tempfile.TemporaryDirectory() as folder:
        for seed in seeds:
            file = Path(folder, f"machine_{seed}.py")
            file.write_text(source(seed))
            function = runpy.run_path(str(file))["program"]
            try:
                program = jaxedge.compile(function, *_INPUTS[0], target=target, autograph=True)
                for x, n in _INPUTS:
                    got, wanted = _flat(program(x, n)), _flat(function(x.copy(), n))
                    assert got == wanted, f"on {target}, x={x.tolist()} and n={n} give {got}, and Python {wanted}"
            except Exception as error:
                problem = f"# Seed {seed}: {type(error).__name__}: {error}".replace("\n", "\n# ")
                if isinstance(error, UnsupportedError) and error.where:
                    refusals.append(f"{problem}\n{source(seed)}")
                else:
                    yield f"{problem}\n{source(seed)}"
    print(f"{len(refusals)} of {len(seeds)} state machines were refused", file=sys.stderr)
    if len(refusals) > _MOST_REFUSED * len(seeds) + 1:
        yield from refusals
