"""Arrays whose length depends on the data. NumPy runs the same function as the reference."""

import inspect
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from stages import Stages

import jaxedge
from fuzzing import selections
from jaxedge.base.errors import InputError, UnsupportedError
from jaxedge.frontend import trace
from support import normal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.array([2, -1, 0, 3, 2, -4, 1], np.float32)
POINTS = np.round(normal(7, 3, scale=2))
TABLE = np.arange(7, dtype=np.float32) ** 2
SOME_NONE_ALL = (X, -np.abs(X), np.abs(X) + 1)


def assert_like_numpy(function, calls, **options):
    """`function` takes the module with NumPy's functions first."""
    program = jaxedge.compile(partial(function, jnp), *calls[0], **{"target": "host", **options})
    for arguments in calls:
        actual, expected = jax.tree.leaves(program(*arguments)), jax.tree.leaves(function(np, *arguments))
        for position, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
            assert np.shape(got) == np.shape(wanted), position
            np.testing.assert_allclose(got, wanted, rtol=1e-5, err_msg=f"result {position}")


def test_masks_give_arrays_that_ops_and_callers_can_use():
    def model(xp, x, points):
        kept = x[x > 0]
        near = xp.linalg.norm(points, axis=1) < 3
        return {
            "same mask": kept * points[x > 0, 1],
            "mask from a jitted function": x[near] + points[xp.linalg.norm(points, axis=1) < 3, 0],
            "other axis": points.T[:, x > 0] @ kept,
            "two axes": points[points > x[:, None]],
            "second": xp.sort(kept[kept < 3])[::-1],
            "steps": kept[1:] - kept[:-1],
            "padded": xp.pad(kept, (0, 7 - len(kept))) + x,
            "rolled": xp.roll(kept, 1) - xp.median(kept),
            "median": xp.median(points[x > 0], axis=0),
            "is empty": xp.where(kept.size == 0, 1, 2),
        }

    assert_like_numpy(model, [(x, POINTS) for x in SOME_NONE_ALL], target="cortex-m4f")


def test_functions_without_a_size_on_a_dynamic_axis():
    def model(xp, x, points):
        found = xp.argwhere(points > x[:, None]), xp.where(x > 0), xp.compress(x > 0, points, axis=0)
        return found, xp.unique(x, True, True, True), xp.setdiff1d(x, points), xp.trim_zeros(xp.maximum(x, 0))

    calls = [(X, POINTS), (-np.abs(X[:4]), POINTS[:4]), (X[:1], POINTS[:1])]
    assert_like_numpy(model, calls, shapes=("n", "n, 3"), max_dims={"n": 9})


def test_selections_in_python_loops_and_branches():
    def model(xp, x, count):
        total, kept = 0.0, TABLE[x > 0]
        for each in kept:
            total = total * 2 + each
        for level in range(count):
            total += xp.cumsum(x[x > level]).sum() + len(x[x < level])
        if len(kept) > 0:
            total += kept.max() + kept[-1]
        return total, x[:count], x[count::-2]

    calls = [(x, np.int32(count)) for x, count in zip(SOME_NONE_ALL, (3, -2, 9), strict=True)]
    assert_like_numpy(model, calls, autograph=True)


def test_reductions_gather_nothing():
    def model(xp, x, points):
        return len(x[x > 0]), (x[x > 0] ** 2).sum(), points[x > 0].mean(0), x[x > 1].std(), (x[x > 0] > 2).all()

    assert_like_numpy(model, [(x, POINTS) for x in SOME_NONE_ALL])
    assert "len" not in globals()
    assert not {"gather", "while", "case"} & {node.op for node in graph_of(partial(model, jnp), X, POINTS).walk()}


def graph_of(function, *args):
    return Stages(function, *args, target="riscv64").graph()


def test_a_check_fails_where_numpy_raises_an_error():
    program = jaxedge.compile(lambda x: (x[x > 0].max(), x[x < 0].argmin(), x[x > 0][1]), X, target="host")
    assert program(X) == (3, 1, 3)
    for x, words in ((-np.abs(X), "max needs"), (np.abs(X), "argmin needs"), (X - 2, "index 1 needs at least 2")):
        with pytest.raises(jaxedge.RunError, match=words):
            program(x)


def test_each_call_of_a_jitted_function_has_its_own_length_and_gradients_pass():
    positive = jax.jit(lambda x: x[x > 0])
    trace(positive, (X,))

    def model(x):
        return positive(x), positive(-x), jax.grad(lambda x: (x[x > 1] ** 2).sum())(x)

    results = jaxedge.compile(model, X, target="host")(X)
    assert [each.tolist() for each in results] == [[2, 3, 2, 1], [1, 4], [4, 0, 0, 6, 4, 0, 0]]


def test_a_quantized_layer_on_a_selection():
    weights, x = normal(8, 4), normal(12, 8)
    samples = [(x,), (-np.abs(x),)]
    program = jaxedge.compile(
        lambda x: x[x[:, 0] > 0] @ weights, x, target="host", quantize="int8", calibration=samples
    )
    np.testing.assert_allclose(program(x), x[x[:, 0] > 0] @ weights, atol=0.15)
    assert program(-np.abs(x)).shape == (0, 4)


def test_the_worst_case_is_that_of_selecting_everything():
    program = jaxedge.compile(lambda x: x[x > 0] * 2, X, target="cortex-m4f")
    assert program.profile(-np.abs(X)).cycles < program.profile(np.abs(X) + 1).cycles <= program.worst_case.cycles


def test_the_search_for_the_worst_case_gives_up_on_the_sort_of_a_selection():
    program = jaxedge.compile(lambda x: jnp.sort(x[x > 0]), normal(32), target="cortex-m4f")
    assert "no known limit" in program.worst_case.reason


@pytest.mark.parametrize(
    ("kind", "words", "function"),
    [
        (InputError, r"\(length1,\), \(length2,\)", lambda x: x[x > 0] + x[x > 1]),
        (InputError, "Python control flow", lambda x: 0.0 if x[x > 0].size == 0 else 1.0),
        (InputError, "Python control flow", lambda x: 0.0 if x[x > 0].size else 1.0),
        (UnsupportedError, "under jax.vmap", lambda x: jax.vmap(lambda level: x[x > level].sum())(x)),
        (UnsupportedError, "cannot leave", lambda x: lax.cond(x[0] > 0, lambda: x[x > 0], lambda: x[x < 0])),
        (UnsupportedError, "cannot leave", lambda x: lax.map(lambda level: x[x > level], x)),
    ],
)
def test_a_refusal_names_its_line(kind, words, function):
    with pytest.raises(kind, match=words) as raised:
        graph_of(function, X)
    assert raised.value.where.number == inspect.getsourcelines(function)[1]


def test_random_programs():
    assert not list(selections.failures(range(3), "host"))
