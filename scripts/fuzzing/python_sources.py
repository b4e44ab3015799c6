"""Writes random Python functions that mix loops, branches, Python's and NumPy's numbers, and arrays.

Each takes `x`, eight float32 numbers from 1 to 2, and `n`, an int32 from 0 to 5. Everything is added to the result as a
positive term of about 1, so that rounding stays small beside any wrong step.
"""

import random

HEADER = """import math

import numpy as np

REALS = np.array([0.1, 0.7, 1e-3, 1e9 + 0.3, 2.5, -0.3])
WHOLES = np.array([3, -7, 2**40 + 1, 0, 11, 2**31])
LISTED = [0.3, 2, 1e10, -0.7, 5]
TAPS = np.arange(1, 13, dtype=np.float32) / 8
WORDS = [(2654435761 * i) % 2**32 for i in range(1, 101)]


def squashed(value):
    return 1 + math.sin(value % 1000)


def folded(value, modulus):
    if value % 2:
        return value * value % modulus
    return -value // 3


def bump(array, at, limit):
    if limit > 1.5:
        array[at % 8] += 1


def bump_some(array, count):
    for i in range(count):
        bump(array, i, 1 + i % 2)
"""
_MOST_DEPTH = 3
_MOST_TRIPS = 400
_MOST_ARRAY_TRIPS = 15
"""A loop may be unrolled, and each copy of a window or a selection is slow to trace."""
_REALS = ("0.1", "0.7", "0.01", "0.3", "1.1", "2.5", "1e-3")


class _Writer:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._uses_arrays = seed % 2 == 1
        """Whether it also draws windows, masks and other code on run-time values."""
        self._names = 0
        self.lines: list[str] = []
        self._indices: list[str] = []
        self._wholes, self._reals = ["count", "state"], ["time", "gain"]
        self._trips = 1
        self._under_data = False
        """Python's variables are left alone here: they would depend on the data, and so follow JAX's rules."""
        self._data_ends_loop = False

    def _pick(self, *options: str) -> str:
        return self._random.choice(options)

    def _index(self) -> str:
        return self._pick(*self._indices) if self._indices else "(count % 7)"

    def _whole(self, depth: int = 2) -> str:
        if not depth or self._random.random() < 0.25:
            return self._pick(*self._wholes, self._index(), self._index(), str(self._random.randint(-9, 9)))
        one, other, index = self._whole(depth - 1), self._whole(depth - 1), self._index()
        modulus = self._pick("3", "7", "-5", "256", "1000003", "2**32")
        return self._pick(
            f"({one} {self._pick('+', '-', '*', '^', '&')} {other})",
            f"({one} {self._pick('%', '//')} {modulus})",
            f"({one} << {index} % 70)",
            f"({one} >> {index} % 40)",
            f"({self._pick('2', '3', '(-2)')} ** ({index} % 50))",
            f"{self._pick('int', 'round', 'math.floor', 'math.ceil')}({self._real(depth - 1)})",
            f"{self._pick('min', 'max')}({one}, {other})",
            f"abs({one})",
            f"math.factorial({index} % 25)",
            f"int(WHOLES[{index} % 6])",
            f"folded({one}, {modulus})",
            f"divmod({one}, 7)[{self._pick('0', '1')}]",
            f"(({one} > 2) + ({other} < 1))",
            f"({one} if {self._test(depth - 1)} else {other})",
        )

    def _real(self, depth: int = 2) -> str:
        index, constant = self._index(), self._pick(*_REALS)
        if not depth or self._random.random() < 0.25:
            return self._pick(*self._reals, f"({index} * {constant})", constant)
        one, other = self._real(depth - 1), self._real(depth - 1)
        return self._pick(
            f"({one} {self._pick('+', '-', '*')} {other})",
            f"({self._whole(depth - 1)} {self._pick('*', '/')} {constant})",
            f"({one} {self._pick('%', '//')} {constant})",
            f"(2 ** -({index} % 30))",
            f"({constant} ** ({index} % 20))",
            f"{self._pick('math.sqrt', 'np.sqrt', 'math.log1p')}(abs({one}))",
            f"{self._pick('math.cos', 'np.tanh')}(float({one}))",
            f"round({one}, 1)",
            f"float({self._pick('REALS', 'LISTED')}[{index} % 5])",
            f"({one} if {self._test(depth - 1)} else {other})",
        )

    def _test(self, depth: int = 1) -> str:
        index = self._index()
        simple = self._pick(
            f"{index} * {self._pick('0.1', '0.01')} >= {self._pick('0.3', '0.07', '0.6')}",
            f"{index} % 3 == 1",
            f"{self._real(depth)} {self._pick('<', '>=')} {self._pick(*_REALS)}",
            f"{self._whole(depth)} % 4 {self._pick('>', '==', '!=')} 1",
            f"{index} in (1, 4, 5)",
        )
        if depth and self._random.random() < 0.2:
            return f"({simple} {self._pick('and', 'or', 'and not')} {self._test(0)})"
        return simple

    def _data_test(self) -> str:
        return self._pick(f"x[{self._index()} % 8] > {self._pick('1.25', '1.5', '1.875')}", f"n > {self._index()} % 5")

    def _add(self, depth: int, line: str) -> None:
        self.lines.append("    " * (depth + 1) + line)

    def _place(self) -> str:
        """A run-time integer, which may lie beyond either end of the arrays."""
        index = self._index()
        return self._pick(
            "n", "(n - 4)", "(2 * n)", "-n", f"(n + {index} % 7)", f"int(x[{index} % 8] * 5)", "(3 * n - 10)"
        )

    def _window(self) -> str:
        place, length = self._place(), self._random.randint(1, 4)
        return self._pick(
            f"{place} : {place} + {length}",
            f"{place} - {length} : {place}",
            f"{place} * {length} : ({place} + 1) * {length}",
            f"{place} : {place} + {length + 1} : 2",
            f"{place} + {length} : {place} : -1",
        )

    def _mask(self) -> str:
        limit = self._pick("1.25", "1.5", "3", f"x[{self._index()} % 8]", "1 + n / 4")
        return self._pick(f"x > {limit}", f"~(x > {limit})", f"(x < {limit}) & (np.arange(8) != n)")

    def _array_use(self) -> str:
        window, other, mask, index = self._window(), self._window(), self._mask(), self._index()
        inside = self._pick("n", f"({index} % 6)", f"({self._place()} % 6)")
        return self._pick(
            f"total += {self._pick('x', 'TAPS')}[{window}].sum()",
            f"total += np.sum(np.sqrt(x[{window}]) * x[{window}]) + sum(x[{other}])",
            f"total += x.reshape(2, 4)[n % 3 - 1 : n % 3 + 1, {window}].sum()",
            f"total += x[{inside} : {inside} + 3] @ TAPS[:3] + np.median(x[{inside} : {inside} + 4])",
            f"y[{window}] {self._pick('= 1.5', '+= 1', f'+= x[{window}]', f'= x[{window}] * 2')}",
            f"y[{inside} : {inside} + 3] {self._pick('=', '+=')} TAPS[1:4]",
            f"y[{self._pick(':{}', '{}:').format(self._place())}] {self._pick('=', '+=')} 1",
            f"y[{mask}] {self._pick('= 1.25', '+= 1', '*= 1.001', f'= np.sqrt(x[{mask}])', f'+= x[{mask}]')}",
            self._pick(f"bump(y, {self._place()}, x[{index} % 8])", "bump_some(y, n)"),
            f"total += {self._pick('math.sqrt', 'np.exp', 'math.atan', 'np.log1p')}(x[{index} % 8])",
            self._pick(
                f"word = WORDS[(word ^ int(x[{index} % 8] * 64)) % 100] ^ (word >> 8)",
                "word = (word >> 1) ^ 0xEDB88320 if word & 1 else word >> 1",
                "word = (~word * 33 + int(n)) & 0xFFFFFFFF",
            ),
        )

    def _use(self) -> str:
        if self._uses_arrays and self._trips <= _MOST_ARRAY_TRIPS and self._random.random() < 0.7:
            return self._array_use()
        return self._pick(
            f"total += x[{self._whole()} % 8] * squashed({self._real()})",
            f"y[{self._whole()} % 8] += 1 + {self._real()} % 1",
            f"y = y + x * ({self._whole()} % 5 + 1)",
            f"total = total + x[{self._index()} % 8] * 2 ** -({self._index()} % 4)",
        )

    def _update(self) -> str:
        factor = self._pick("1103515245", "75", "6364136223846793005")
        return self._pick(
            f"count += {self._pick('1', '2', '-3')}",
            f"count = {self._whole()} % 1000",
            f"state = (state * {factor} + 12345) % 2**{self._pick('16', '31', '64')}",
            f"state = (state * 31 + {self._whole(1)}) & 0xFFFFFFFF",
            f"time += {self._pick(*_REALS)}",
            f"gain *= {self._pick('0.9', '1.01', '-0.99')}",
            f"time, gain = gain, {self._real(1)} % 7",
        )

    def block(self, depth: int, *, in_loop: bool) -> None:
        for _ in range(self._random.randint(1, 2)):
            draw = self._random.random()
            if depth < _MOST_DEPTH and draw < (0.25 if depth else 0.8) and self._trips < _MOST_TRIPS // 4:
                self._loop(depth)
            elif depth < _MOST_DEPTH and draw < 0.42:
                self._branch(depth, in_loop=in_loop)
            elif in_loop and draw < 0.52:
                self._jump(depth)
            elif draw < 0.8 and not self._under_data:
                self._add(depth, self._update())
            else:
                self._add(depth, self._use())
        self._add(depth, self._use())

    def _jump(self, depth: int) -> None:
        if self._data_ends_loop and self._random.random() < 0.6:
            self._add(depth, f"if {self._data_test()}:")
            self._add(depth + 1, "break")
        elif not self._under_data:
            self._add(depth, f"if {self._test()}:")
            self._add(depth + 1, self._pick("break", "break", "continue", "continue", "return total + 1, y"))

    def _branch(self, depth: int, *, in_loop: bool) -> None:
        before = self._under_data
        by_data = self._random.random() < 0.35
        self._under_data |= by_data
        self._add(depth, f"if {self._data_test() if by_data else self._test()}:")
        self.block(depth + 1, in_loop=in_loop and not by_data)
        if self._random.random() < 0.4:
            self._add(depth, "else:")
            self.block(depth + 1, in_loop=in_loop and not by_data)
        self._under_data = before

    def _loop(self, depth: int) -> None:
        before = (self._indices, self._wholes, self._reals, self._trips, self._under_data, self._data_ends_loop)
        self._names += 1
        index, item = f"i{self._names}", f"item{self._names}"
        trips = self._random.choice([size for size in (2, 3, 5, 12, 40, 90) if size * self._trips <= _MOST_TRIPS])
        kind = self._pick("range", "range", "range", "triangle", "items", "while", "data")
        self._data_ends_loop = kind == "range" and self._random.random() < 0.3
        self._under_data |= kind == "data" or (self._data_ends_loop and depth > 0)
        if kind == "while":
            self._add(depth, f"{index}, {item} = 0, 0.0")
            self._add(depth, f"while {self._pick(f'{index} < {trips}', f'{item} < {trips / 10}')}:")
            self._add(depth + 1, f"{index}, {item} = {index} + 1, {item} + 0.1")
        elif kind == "items":
            trips = 6
            items = self._pick("REALS", "LISTED", "reversed(REALS)", "REALS * 3")
            self._add(depth, f"for {index}, {item} in {self._pick('enumerate(', 'zip(range(2, 9), ')}{items}):")
        else:
            bounds = {"triangle": f"{self._index()} % {trips + 1}", "data": "n"}.get(kind, str(trips))
            numbers = self._pick("range({})", "range({})", "reversed(range({}))", "range(1, 2 * ({}), 2)")
            self._add(depth, f"for {index} in {('range({})' if kind == 'data' else numbers).format(bounds)}:")
        if kind in ("while", "items"):
            self._reals = [*self._reals, item]
        self._indices, self._trips = [*self._indices, index], self._trips * trips
        self.block(depth + 1, in_loop=True)
        self._indices, self._wholes, self._reals, self._trips, self._under_data, ended = before
        if self._data_ends_loop and not self._under_data:
            self._add(depth, "total += 1 / (1 + abs(time))")
            self._add(depth, "count, state, time, gain = 2, 7, 0.3, 1.5")
        self._data_ends_loop = ended


def source(seed: int) -> str:
    """The function `program_SEED`, which needs `HEADER`."""
    writer = _Writer(seed)
    writer.block(0, in_loop=False)
    lines = [
        f"def program_{seed}(x, n):",
        "    total, y = x[0], x * 1",
        "    count, state, time, gain = 0, 1, 0.0, 1.0",
        "    word = int(n) ^ 0xFFFFFFFF",
        *writer.lines,
        "    return total + squashed(time + gain) + (count + state) % 5 + word % 7, y",
    ]
    return "\n".join(lines) + "\n"
