"""The steps that random programs are made of.

Every value is a whole number with a known bound, so sums are exact in any order, and a comparison or a sort
cannot turn a rounding difference into a false alarm. Each rule returns a step's source and its result's bound.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import jax

T = TypeVar("T")
EXTENTS = (1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 24, 33)
DTYPES = ("float32", "float32", "float32", "int32", "int8", "uint8", "int16", "uint32", "bool", "float16", "bfloat16")
WIDE_DTYPES = ("float64", "float64", "int64", "uint64")
DIMENSIONS = ("n", "m")
LONGEST_DYNAMIC = 20
_LONGEST_TRANSFORM = 300


@dataclass(frozen=True)
class Array:
    name: str
    shape: tuple[Any, ...]
    dtype: str
    bound: int

    def __str__(self) -> str:
        return self.name

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def extents(self) -> list[int]:
        """At their largest, or near enough."""
        return [2 * LONGEST_DYNAMIC if jax.export.is_symbolic_dim(extent) else extent for extent in self.shape]

    @property
    def size(self) -> int:
        return math.prod(self.extents)


class Choices(Protocol):
    dtypes: Sequence[str]

    def pick(self, options: Sequence[T]) -> T: ...
    def number(self, low: int, high: int) -> int: ...
    def array(self, fits: Callable[[Array], bool] = ...) -> Array | None: ...


Step = tuple[str, int]
Rule = Callable[[Choices, Array], Step]
RULES: list[tuple[int, Rule]] = []
"""Each with the least rank that it needs."""


def rule(rank: int = 0, weight: int = 1) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.extend([(rank, function)] * weight)
        return function

    return register


def _table(choose: Choices, shape: Sequence[int], dtype: str) -> str:
    return f"table({tuple(shape)}, {dtype!r}, {choose.number(0, 9)})"


def _partner(choose: Choices, x: Array) -> tuple[str, int]:
    """Something that broadcasts against `x`."""
    other = choose.array(lambda each: each.shape in (x.shape, x.shape[-1:], ()))
    if other and choose.number(0, 3):
        return f"{other}.astype({x.dtype!r})", other.bound
    shape = [choose.pick([1, extent]) if isinstance(extent, int) else 1 for extent in x.shape]
    return _table(choose, shape, x.dtype), 4


def _axis(choose: Choices, x: Array) -> int:
    return choose.number(0, x.rank - 1)


def _positions(choose: Choices, x: Array, axis: int, rank: int) -> str:
    """Indices from the data or from a size, some of them negative or out of range."""
    if rank == 0 and choose.number(0, 4) == 4:
        return f"(jnp.int32({x}.shape[{axis}]) * {choose.pick([1, 3, 1103515245])} % 7 - 2)"
    source = choose.array(lambda each: each.rank > 0 and each.size > 0) or x
    flat = f"{source}.ravel()[{choose.pick(['0', '-1']) if rank == 0 else '::' + str(source.size // 9 + 1)}]"
    return f"({flat}.astype('int32') * 3 % ({x}.shape[{axis}] + 4) - 2)"


@rule(weight=4)
def binary(choose: Choices, x: Array) -> Step:
    other, bound = _partner(choose, x)
    op = choose.pick(["add", "subtract", "multiply", "maximum", "minimum", "less", "equal"])
    operands = choose.pick([f"{x}, {other}", f"{other}, {x}"])
    return f"jnp.{op}({operands})", x.bound * bound if op == "multiply" else x.bound + bound


@rule()
def bitwise(choose: Choices, x: Array) -> Step:
    op = choose.pick(["bitwise_and", "bitwise_xor", "left_shift", "right_shift", "floor_divide", "remainder"])
    other, _ = _partner(choose, x)
    dtype = choose.pick(["int32", "int8", "uint8", "uint32"])
    return f"jnp.{op}({x}.astype({dtype!r}), jnp.asarray({other}).astype({dtype!r}))", 2**32


@rule(weight=2)
def unary(choose: Choices, x: Array) -> Step:
    forms = ["-{}", "abs({})", "jax.nn.relu({})", "jnp.sign({})", "jnp.clip({}, 0, 3)", "jnp.floor({} / 4)", "{} + 1"]
    return choose.pick(forms).format(x), x.bound + 1


@rule(weight=2)
def convert(choose: Choices, x: Array) -> Step:
    return f"{x}.astype({choose.pick(choose.dtypes)!r})", x.bound


@rule()
def where(choose: Choices, x: Array) -> Step:
    (test, _), (other, bound) = _partner(choose, x), _partner(choose, x)
    return f"jnp.where({x} > {test}, {other}, {x})", max(x.bound, bound)


@rule(rank=1, weight=2)
def rearrange(choose: Choices, x: Array) -> Step:
    a, b = _axis(choose, x), _axis(choose, x)
    forms = [
        f"jnp.swapaxes({x}, {a}, {b})",
        f"{x}.T",
        f"jnp.flip({x}, {a})",
        f"jnp.roll({x}, {choose.number(-3, 3)}, {a})",
        f"{x}.reshape({choose.pick(['-1', '-1, 2', '3, -1', '-1, 4', '2, -1, 2'])})",
        f"{x}.reshape({x}.shape[::-1])",
        f"jnp.repeat({x}, {choose.number(2, 3)}, {a})",
        f"jnp.tril({x})",
    ]
    return choose.pick(forms), x.bound


@rule(weight=2)
def expand(choose: Choices, x: Array) -> Step:
    extent, axis = choose.pick(EXTENTS), choose.number(0, x.rank)
    ramp = f"jnp.arange({extent}).astype({x.dtype!r}).reshape({(extent, *(1,) * (x.rank - axis))})"
    return f"jnp.expand_dims({x}, {axis}) + {ramp}", x.bound + extent


@rule(rank=1, weight=2)
def cut(choose: Choices, x: Array) -> Step:
    parts = [":", ":", "1:", ":-1", "::2", "::-1", "1::3", "0", "-1", ":3", "2:"]
    return f"{x}[{', '.join(choose.pick(parts) for _ in x.shape)}]", x.bound


@rule(rank=1, weight=2)
def join(choose: Choices, x: Array) -> Step:
    axis = _axis(choose, x)
    other = (
        choose.array(lambda y: y.rank == x.rank and all(i == axis or y.shape[i] == x.shape[i] for i in range(x.rank)))
        or x
    )
    pieces = ", ".join(choose.pick([f"{x}", f"{other}.astype({x.dtype!r})"]) for _ in range(choose.number(2, 4)))
    return f"jnp.{choose.pick(['concatenate', 'concatenate', 'stack'])}([{pieces}], {axis})", max(x.bound, other.bound)


@rule(rank=1)
def pad(choose: Choices, x: Array) -> Step:
    edges = [(choose.number(-1, 3), choose.number(-1, 3), choose.pick([0, 0, 1, 2])) for _ in x.shape]
    return f"lax.pad({x}, jnp.array({choose.number(0, 1)}, {x.dtype!r}), {edges})", max(x.bound, 1)


@rule(rank=1, weight=3)
def reduce(choose: Choices, x: Array) -> Step:
    op, axis = choose.pick(["sum", "sum", "max", "min", "argmax", "argmin", "any", "cumsum"]), _axis(choose, x)
    axes = choose.pick([axis, axis, None])
    return f"{x}.{op}({axes})", max(x.bound, 1) * (x.size if axes is None else x.extents[axis])


@rule(rank=1, weight=4)
def product(choose: Choices, x: Array) -> Step:
    axis, dtype = _axis(choose, x), choose.pick(["float32", "float32", "int8", "int32"])
    other = choose.array(lambda each: x.shape[axis] in each.shape)
    if other and (choose.number(0, 1) or not isinstance(x.shape[axis], int)):
        factor, other_axis, bound = f"{other}.astype({dtype!r})", other.shape.index(x.shape[axis]), other.bound
    else:
        factor, other_axis, bound = _table(choose, (x.extents[axis], choose.pick(EXTENTS)), dtype), 0, 4
    sides = [(f"{x}.astype({dtype!r})", axis), (factor, other_axis)][:: choose.pick([1, 1, -1])]
    result = "float32" if dtype == "float32" else "int32"
    arguments = f"{sides[0][0]}, {sides[1][0]}, ({sides[0][1]}, {sides[1][1]}), preferred_element_type={result!r}"
    return f"jnp.tensordot({arguments})", x.bound * bound * x.extents[axis]


@rule(rank=2, weight=3)
def convolve(choose: Choices, x: Array) -> Step:
    rank, channels, dtype = min(x.rank - 1, 2), x.extents[-1], choose.pick(["float32", "float32", "int8"])
    groups = choose.pick([1, 1, channels, math.gcd(channels, 2)])
    outputs = groups * choose.pick([1, 2] if groups > 2 else [1, 3, 4, 8, 10])
    shape = (*(choose.number(1, 4) for _ in range(rank)), channels // groups, outputs)
    kernel = _table(choose, shape, dtype) + choose.pick(["", "", f" * ({x}.ravel()[0] != 77)"])

    def each_axis(options: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(choose.pick(options) for _ in range(rank))

    # No negative padding: with a stride, XLA gets that wrong on a CPU.
    space = "HW"[:rank]
    arguments = [
        f"{x}.astype({dtype!r}).reshape(-1, *{x}.shape[-{rank + 1}:]), {kernel}",
        f"{each_axis([1, 1, 2, 3])}, {each_axis([(1, 1), (0, 0), (2, 1), (0, 3), (2, 2)])}",
        f"{each_axis([1, 1, 1, 2])}, {each_axis([1, 1, 2])}",
        f"('N{space}C', '{space}IO', {choose.pick([f'N{space}C', f'NC{space}'])!r}), {groups}",
        f"preferred_element_type={'float32' if dtype == 'float32' else 'int32'!r}",
    ]
    return f"lax.conv_general_dilated({', '.join(arguments)})", 4 * x.bound * math.prod(shape[:-1])


@rule(rank=1)
def pool(choose: Choices, x: Array) -> Step:
    window, strides = ([choose.number(1, most) for _ in x.shape] for most in (3, 2))
    start = choose.pick(["0.0, lax.add", "-np.inf, lax.max"])
    padding = choose.pick(["SAME", "VALID"])
    return f"lax.reduce_window({x}.astype('float32'), {start}, {window}, {strides}, {padding!r})", x.bound * math.prod(
        window
    )


@rule(rank=1, weight=2)
def gather(choose: Choices, x: Array) -> Step:
    axis = _axis(choose, x)
    if choose.number(0, 1):
        size = choose.number(1, min(x.extents[axis], 5)) if isinstance(x.shape[axis], int) else 1
        return f"lax.dynamic_slice_in_dim({x}, {_positions(choose, x, axis, 0)}, {size}, {axis})", x.bound
    mode = choose.pick(["mode='clip'", "mode='fill', fill_value=1"])
    return f"jnp.take({x}, {_positions(choose, x, axis, choose.number(0, 1))}, {axis}, {mode})", max(x.bound, 1)


@rule(rank=1, weight=3)
def update(choose: Choices, x: Array) -> Step:
    axis = _axis(choose, x)
    before = ":, " * axis
    if choose.number(0, 2) == 0:
        patch = f"jnp.flip({x}[{before}{choose.pick([':1', '1:', '::2'])}])"
        return f"lax.dynamic_update_slice_in_dim({x}, {patch}, {_positions(choose, x, axis, 0)}, {axis})", x.bound
    place = choose.pick([_positions(choose, x, axis, 1), _positions(choose, x, axis, 0), "0", "1:", "::2"])
    value = choose.pick([f"jnp.array(2, {x.dtype!r})", f"jnp.flip({x}[{before}{place}])"])
    return f"{x}.at[{before}{place}].{choose.pick(['set', 'add', 'max'])}({value})", 20 * max(x.bound, 2)


@rule(rank=1)
def order(choose: Choices, x: Array) -> Step:
    axis = _axis(choose, x)
    forms = [f"jnp.sort({x}, {axis})", f"jnp.argsort({x}, {axis})", f"lax.cummax({x}, {axis}, True)"]
    return choose.pick(forms), max(x.bound, x.extents[axis])


@rule(rank=1)
def search(choose: Choices, x: Array) -> Step:
    axis, (other, bound) = _axis(choose, x), _partner(choose, x)
    forms = [
        f"lax.top_k({x} + 0, {choose.number(1, 3)})[{choose.number(0, 1)}]",
        f"lax.sort(jnp.broadcast_arrays({x}, {other}), {axis}, num_keys={choose.number(1, 2)})[1]",
        f"jnp.searchsorted(jnp.sort({x}.ravel()), {other})",
        f"jnp.nonzero({x}, size={choose.pick(EXTENTS)})[{axis}]",
    ]
    return choose.pick(forms), max(x.bound, bound, x.size)


@rule(rank=2, weight=2)
def index_twice(choose: Choices, x: Array) -> Step:
    first, last = _positions(choose, x, 0, 1), _positions(choose, x, x.rank - 1, 1)
    place = f"{first}[:, None], {choose.pick(['..., ', ''])}{last}"
    forms = [
        f"{x}[{place}]",
        f"{x}.at[{place}].{choose.pick(['add', 'min'])}({x}[{place}] - 1)",
        f"jnp.take_along_axis({x}, {x}.astype('int32'), {_axis(choose, x)}, mode='clip')",
        f"jnp.diagonal({x}, {choose.number(-1, 1)})",
    ]
    return choose.pick(forms), 100 * (x.bound + 1)


@rule(rank=2, weight=2)
def batched_product(choose: Choices, x: Array) -> Step:
    other, bound = _partner(choose, x)
    left, dtype = "abcd"[: x.rank], choose.pick(["float32", "float32", "int32"])
    right = left.replace(free := choose.pick(left), "z")
    kept = [axis for axis in left + "z" if axis in (free, "z") or choose.number(0, 1)][:: choose.pick([1, -1])]
    operands = f"{x}.astype({dtype!r}), jnp.broadcast_to({other}, {x}.shape).astype({dtype!r})"
    return f"jnp.einsum('{left},{right}->{''.join(kept)}', {operands})", x.bound * bound * x.size


@rule(rank=1)
def extend(choose: Choices, x: Array) -> Step:
    edges = [(choose.number(0, 2), choose.number(0, 2)) for _ in x.shape]
    forms = [
        f"jnp.pad({x}, {edges}, {choose.pick(['edge', 'reflect', 'wrap', 'constant'])!r})",
        f"jnp.tile({x}, {[choose.number(1, 2) for _ in x.shape]})",
        f"lax.associative_scan(jnp.maximum, {x}, {choose.pick([False, True])}, {_axis(choose, x)})",
        f"jax.nn.one_hot({x}.astype('int32'), {choose.number(2, 5)}, dtype={x.dtype!r})",
    ]
    return choose.pick(forms), max(x.bound, 1)


@rule()
def bits(choose: Choices, x: Array) -> Step:
    word = f"{x}.astype({choose.pick(['int32', 'int16', 'uint8'])!r})"
    forms = [
        f"lax.population_count({word})",
        f"lax.clz({word})",
        f"lax.bitcast_convert_type({word}, {choose.pick(['uint8', 'int16', 'int32'])!r})",
    ]
    return choose.pick(forms), 2**32


@rule()
def complex_product(choose: Choices, x: Array) -> Step:
    other, bound = _partner(choose, x)
    pair = f"lax.complex({x}.astype('float32'), jnp.asarray({other}).astype('float32'))"
    product = choose.pick([f"{pair} * {pair}", f"jnp.conj({pair}) * (2 - 1j)", f"jnp.flip({pair}) * {pair}"])
    return f"({product}).{choose.pick(['real', 'imag'])}", 3 * (x.bound + bound + 1) ** 2


@rule(rank=1)
def circular_convolution(choose: Choices, x: Array) -> Step:
    """A spectrum has no exact values, but the way back from a product of two ends at whole numbers."""
    axis = _axis(choose, x)
    if (length := x.extents[axis]) > _LONGEST_TRANSFORM or jax.core.min_dim(x.shape[axis], 1) != 1:
        return unary(choose, x)
    if not isinstance(x.shape[axis], int) and choose.number(0, 3) < 3:  # These take seconds to compile.
        return unary(choose, x)
    kind, signal, size = choose.pick(["fft", "rfft"]), f"wrap({x}).astype('float32')", f"{x}.shape[{axis}]"
    spectra = (f"jnp.fft.{kind}({each}, axis={axis})" for each in (signal, f"jnp.flip({signal})"))
    # Outside a model, `jnp.fft` takes no symbolic `n`.
    back = f"lax.fft(jnp.moveaxis({' * '.join(spectra)}, {axis}, -1), 'i{kind}', ({size},))"
    return f"jnp.round(jnp.moveaxis({back}, -1, {axis}).real).astype('int32')", 144 * length
