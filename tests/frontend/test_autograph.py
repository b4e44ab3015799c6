"""Autograph against plain Python, which runs the same functions on NumPy arrays."""

import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxedge
from jaxedge.frontend.autograph import convert
from support import Groups

CASES = [(np.float32(x), np.int32(n)) for x, n in [([1, -2, 3, 0.5], 3), ([-1, -2, 0, -4], 0), ([4, 3, 2, 9], 7)]]
GROUPS = Groups()
case = GROUPS.case


@case("branches")
def chain(x, n):
    if x[0] > 2:
        y, z = x * 2, 1
    elif n:
        y, z = x + 1, 2.5
    else:
        y, z = -x, n
    return y, z


@case("branches")
def logic(x, n):
    settings = None
    return (
        x[0] > 0 and n > 3,
        n or 5,
        n and x[1],
        not n,
        0 < n <= 3 < 4,
        x if n in (3, 4) else -x,
        (settings and settings.gain) or 2,
        1 if n > 1 and [0] else 0,
        max(n, 2, x[0]) + min(x) + int(x[3]) + any(v > 3 for v in x),
        y if (y := x[0] * 2) > 3 else 0.0,
    )


@case("branches")
def early_return(x, n):
    if n == 0:
        return x
    y = x * 2
    if n > 2:
        if x[0] > 2:
            return y + 1
        y = y - 1
    return y


class Filter:
    def __init__(self):
        self.__gain, self.total = 2.0, 0.0

    def __call__(self, value):
        if value > 0:
            self.total += value * self.__gain
        return self.total


class Clipped(Filter):
    def __call__(self, value):
        if value < 4:
            return super().__call__(value)
        return 0.0


def leaky(value, slope=0.1):
    return value if value > 0 else slope * value


@case("branches")
def calls_and_mutation(x, n):
    count, state, items, clipped = 0, {"b": 0.0, "a": 1}, [0, 1], Clipped()
    alias = state

    def bump():
        nonlocal count
        count += 1

    for value in x:
        clipped(value)
        if value > 0:
            bump()
            alias["b"] += value
            items[1] = value
    half = functools.partial(leaky, slope=0.5)
    return count, list(state.values()), items, clipped.total, half(x[1]), (lambda v: v if v > 0 else 0)(x[0])


@case("loops")
def ranges(x, n):
    total = 0
    for i in range(n):
        total += x * i
    down = 0
    for i in range(n, -3, -2):
        down = down * 2 + i
    for i in range(1, 20, n + 1):
        down += i / 2
    return total + x, down


@case("loops")
def arrays(x, n):
    total = 0
    for i, (a, b) in enumerate(zip(x, reversed(x), strict=True), 1):
        last = a * b
        total += i * last
    previous = None
    for value in x:
        if previous is not None:
            total += value - previous
        previous = value
    return total, last, i


@case("loops")
def jumps(x, n):
    total = 0.0
    for i in range(10):
        if i == n:
            break
        if i % 2:
            continue
        total += x[i % 4]
    else:
        total = -1.0
    while n > 0:
        n = n - 2
        if n == 3:
            break
    else:
        total += 100
    for gain in [1.0, 2.0, 3.0]:
        if gain > x[0]:
            break
        total += gain
    return total, i, n


@case("loops")
def return_from_loops(x, n):
    for i in range(4):
        for j in range(n):
            if x[i] + j > 4:
                return i * 10 + j
    return -1


@case("loops")
def endless(x, n):
    while True:
        x = x * 2
        if abs(x).sum() > 50:
            return x


@case("loops")
def python_values(x, n):
    size, time, seen, steps = 0, 0.0, [], 0
    for i in range(3):
        size += i
    for _ in range(20):
        x = x * 0.9 + time
        time += 0.1
        size += 1
    for i in range(3):
        seen.append(x * (1, 2, 4)[i])
    for i in range(36):
        x = x + x * (1 / 2**i) / 8
    while steps < 30:
        x, steps = x * 0.99, steps + 1
    return jnp.ones(size + steps), seen, x, time > 2.0


@case("loops")
def left_in_the_first_trip(x, n):
    count, i = 1, 0
    while i < n:
        i += 1
        if x[0] > 0:
            count += 1
        return count
    return count


@case("assignment")
def items(x, n):
    x = x.copy()
    x[0] = n
    x[1:3] += 2
    x[n % 4] *= 3
    x[0], x[1] = x[1], x[0]
    table = np.zeros((4, 2), np.float32)
    for i in range(n):
        table[i % 4][1] += x[i % 4]
    held = {"counts": np.arange(4)}
    if n > 2:
        held["counts"][1] = 9
    for i in range(3):
        x[i : i + 2] -= x[i]
    return x, table, held["counts"]


@case("assignment")
def two_buffers(x, n):
    old, new = x.copy(), x.copy()
    for _ in range(n):
        for i in range(1, 3):
            new[i] = (old[i - 1] + old[i + 1]) / 2
        old, new = new, old
    return old


@case("assignment")
def insertion_sort(x, n):
    x = x.copy()
    for i in range(1, 4):
        j = i
        while j > 0 and x[j - 1] > x[j]:
            x[j - 1], x[j] = x[j], x[j - 1]
            j -= 1
    return x


def assert_same(actual, expected, label=""):
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(np.float64(got), np.float64(wanted), rtol=2e-5, atol=1e-6, err_msg=label)


@pytest.mark.parametrize(("group", "target"), [("branches", "host"), ("loops", "host"), ("assignment", "cortex-m4f")])
def test_constructs_match_python(group, target):
    functions = GROUPS[group]
    program = jaxedge.compile(convert(lambda x, n: [f(x, n) for f in functions]), *CASES[0], target=target)
    for x, n in CASES:
        for function, result in zip(functions, program(x, n), strict=True):
            assert_same(result, function(x.copy(), n), function.__name__)


def cube_or_line(value):
    for _ in range(2):
        if value > 0:
            value = value * value
    return value


def test_transformations():
    def model(x):
        return (
            jax.vmap(cube_or_line)(x),
            jax.vmap(jax.grad(cube_or_line))(x),
            jax.lax.scan(lambda total, v: (total + leaky(v), None), 0.0, x)[0],
            [wrapped(x[0]) for wrapped in wrappers],
        )

    wrappers = [jax.jit(cube_or_line), jax.grad(cube_or_line), jaxedge.grad(cube_or_line), jax.checkpoint(leaky)]
    x = np.float32([2, -3])
    assert_same(
        jaxedge.compile(convert(model), x, target="host")(x),
        (np.array([16, -3]), np.array([32, 1]), 1.7, [16, 32, 32, 2]),
    )


def test_loops_stay_loops():
    def model(x):
        count = 0
        for i in range(1000):
            if i % 2:
                x = jnp.sin(x)
            x[i % 3 : i % 3 + 1] += 1
        while count < 500:
            x, count = jnp.sin(x), count + 1
        return x

    text = str(jax.make_jaxpr(convert(model))(CASES[0][0]))
    assert text.count("scan[") == 2
    assert text.count(" sin ") < 12


def test_symbolic_sizes():
    def model(x):
        total = 0
        for i in range(1, len(x), 2):
            total += x[i]
        for value in x:
            total += value
        return total if len(x) == 3 else -total

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    program = jaxedge.compile(model, shape, target="host", autograph=True, max_dims={"n": 8})
    for size in (1, 3, 6):
        x = np.arange(size, dtype=np.float32) + 1
        assert_same(program(x), model(x))


def test_side_effects_happen_once(capsys):
    log = []

    def model(x):
        numbers = iter(range(9))
        for i in range(3):
            log.append(i)
        for i in range(3):
            print(i)
        for _ in range(3):
            x = x + next(numbers)
        return x

    assert_same(jax.jit(convert(model))(1.0), 4.0)
    assert (log, capsys.readouterr().out) == ([0, 1, 2], "0\n1\n2\n")


def one_branch(x, n):
    if n > 0:  # here
        y = x
    return y


def growing(x, n):
    for _ in range(n):  # here
        x = jnp.concatenate([x, x])
    return x


def appending(x, n):
    seen = []
    if n > 0:  # here
        seen.append(x)
    return seen


def aliased(x, n):
    y = x.reshape(2, 2)
    y[0] = 1
    return x  # here


def through_view(x, n):
    part = x[:2]
    if n:
        part[0] = 1
    return x + 1  # here


def raising(x, n):
    try:
        if n > 0:
            raise ValueError  # here
    except Exception:
        return -x
    return x


def asserting(x, n):
    assert n > 0  # here
    return x


def ambiguous(x, n):
    return x if x > 0 else -x  # here


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (one_branch, "y is set in one branch only"),
        (growing, "x changes in a loop"),
        (appending, "list changes its length"),
        (aliased, "changed through another name"),
        (through_view, "changed through another name"),
        (raising, "exception is raised"),
        (asserting, "assert depends"),
        (ambiguous, "ambiguous"),
    ],
)
def test_refusals_point_at_the_line(function, message):
    with pytest.raises(jaxedge.JaxEdgeError, match=message) as caught:
        jaxedge.compile(convert(function), *CASES[0], target="host")
    assert caught.value.where.text.endswith("# here")


def test_missing_source():
    with pytest.raises(jaxedge.JaxEdgeError, match="source is not available"):
        jaxedge.compile(convert(eval("lambda x: x if x > 0 else -x")), np.float32(1), target="host")


def test_the_option_is_suggested():
    with pytest.raises(jaxedge.JaxEdgeError, match="autograph=True"):
        jaxedge.compile(chain, *CASES[0], target="host")


def test_signature_is_kept():
    assert inspect.signature(convert(leaky)) == inspect.signature(leaky)


def test_an_error_about_a_result_names_the_function():
    def model(x):
        total = 2**40
        if x > 0:
            total += 1
        return total

    with pytest.raises(jaxedge.JaxEdgeError, match="grows beyond") as raised:
        jaxedge.compile(model, np.float32(1), target="host", autograph=True)
    assert raised.value.where.number == model.__code__.co_firstlineno
