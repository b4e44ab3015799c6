"""JAX's functions on a dynamic axis."""

import re
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.numpy import interp
from stages import Stages

import jaxedge
import sweep_dynamic_shapes
from jaxedge.frontend.public_functions import public_functions
from support import normal
from sweeping.calls import calls_of
from sweeping.outcomes import translate

TAPS, GRID = np.float32([1, 2, 3, 5]), np.linspace(-2, 2, 7, dtype=np.float32)
MODES = ("full", "same", "valid")


def compiled(function, *shapes, bound=100):
    bounds = {shape[0]: bound for shape in shapes}
    examples = [normal(4, *[2] * shape.count(",")) for shape in shapes]
    return jaxedge.compile(function, *examples, shapes=shapes, max_dims=bounds, target="host")


def traced(function, symbol=None):
    (n,) = (symbol,) if symbol else jax.export.symbolic_shape("n")
    return Stages(function, jax.ShapeDtypeStruct((n,), np.float32), max_dims={"n": 16}, target="host").traced


def assert_all_close(actual, expected):
    for name, wanted in expected.items():
        assert actual[name].shape == np.shape(wanted), name
        np.testing.assert_allclose(actual[name], wanted, rtol=1e-4, atol=1e-4, err_msg=name)


def like_numpy(xp, x):
    n, ordered = x.shape[0], xp.sort(x)
    return {
        "searchsorted": xp.searchsorted(xp.round(ordered), GRID.round(), side="right"),
        "interp": (interp if xp is jnp else np.interp)(GRID, ordered, x),
        "quantile": xp.quantile(x, 0.3),
        "stencil": x[2:] - 2 * x[1:-1] + x[:-2],
        "diff": xp.diff(x, 3),
        "middle": x[n // 2],
        "linspace": xp.linspace(1, 3, n),
        "window": xp.blackman(n) + xp.kaiser(n, 3.0),
        "wrap": xp.pad(x, (5, 3), "wrap"),
        "reflect": xp.pad(x, (5, 3), "reflect"),
        "odd": xp.pad(x, (5, 3), "symmetric", reflect_type="odd"),
        "accumulate": xp.maximum.accumulate(x),
        "polyval": xp.polyval(x, xp.float32(0.5)),
        "convolve": xp.convolve(x, TAPS, "valid"),
    }


def test_numpys_functions_give_its_answers_at_every_length():
    program = compiled(lambda x: like_numpy(jnp, x), "n")
    for length in (1, 2, 3, 4, 5, 17, 100):
        assert_all_close(program(normal(length)), like_numpy(np, normal(length)))


def test_either_operand_of_a_convolution_may_be_the_longer():
    def both(xp, a, v):
        return {"correlate": xp.correlate(a, v, "same")} | {mode: xp.convolve(a, v, mode) for mode in MODES}

    program = compiled(lambda a, v: both(jnp, a, v), "n", "m", bound=9)
    for sizes in [(1, 1), (1, 4), (2, 5), (4, 4), (4, 9), (9, 4), (6, 1)]:
        a, v = normal(sizes[0]), normal(sizes[1], seed=1)
        assert_all_close(program(a, v), both(np, a, v))


def test_gradients_pass_through_our_versions():
    def loss(x):
        return (jnp.convolve(x, TAPS, "same") ** 2).sum() + jnp.interp(GRID, jnp.sort(x), x).sum()

    program = compiled(jax.grad(loss), "n", bound=9)
    for length in (2, 9):
        np.testing.assert_allclose(program(normal(length)), jax.jit(jax.grad(loss))(normal(length)), rtol=1e-4)


def test_an_associative_scan_keeps_the_order_of_its_operands():
    def recurrence(x, reverse):
        pairs = {"gain": jnp.tanh(x[:, 0]), "value": x[:, 1]}

        def chain(a, b):
            return {"gain": a["gain"] * b["gain"], "value": a["value"] * b["gain"] + b["value"]}

        return lax.associative_scan(chain, pairs, reverse=reverse)["value"]

    def in_a_loop(x):
        values = [0.0]
        for gain, value in x:
            values.append(values[-1] * np.tanh(gain) + value)
        return np.array(values[1:])

    def model(x):
        ones = lax.associative_scan(jnp.add, jnp.ones(x.shape[0], jnp.float16))
        return {"forward": recurrence(x, False), "back": recurrence(x[1:], True), "total": ones[-1]}

    program = compiled(model, "n, 2", bound=4096)
    for length in (1, 2, 129, 4096):
        x = normal(length, 2)
        assert_all_close(program(x), {"forward": in_a_loop(x), "back": in_a_loop(x[:0:-1])[::-1], "total": length})


def test_sizes_that_jax_refuses_are_refused():
    program = compiled(lambda x: x[:3] + lax.top_k(x, 3)[0], "n")
    np.testing.assert_array_equal(program(np.float32([1, 5, 2])), [6, 7, 3])
    with pytest.raises(jaxedge.JaxEdgeError, match="3 <= n <= 100"):
        program(normal(2))


def test_a_trace_leaves_nothing_behind():
    (n,), code, largest = jax.export.symbolic_shape("n"), jnp.interp.__code__, jax.jit(lambda x: lax.top_k(x, 3))
    assert [traced(f, n).signature.dimensions[0].low for f in (largest, largest, jnp.sin)] == [3, 3, 1]
    assert jnp.interp.__code__ is code
    with pytest.raises(jax.errors.InconclusiveDimensionOperation):
        _ = n <= 16


def test_len_takes_a_dynamic_size():
    def model(x):
        return jnp.arange(len(x)) * x / len(x), jnp.where(len(x) == 3, x[len(x) // 2], 0)

    program = jaxedge.compile(model, np.ones(4, np.float32), shapes=("n",), max_dims={"n": 9}, target="host")
    for x in (np.float32([5]), np.float32([3, 6, 9])):
        np.testing.assert_allclose(np.hstack(program(x)), np.hstack(model(x)), rtol=1e-6)


def test_an_equality_that_jax_calls_false_is_not_silent():
    with pytest.warns(jaxedge.JaxEdgeWarning, match="n == 3 is false at every size"):
        traced(lambda x: x if x.shape[0] == 3 else -x)


def test_other_threads_keep_the_versions_of_jax():
    errors = []

    def export():
        x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("m"), np.float32)
        with pytest.raises(NotImplementedError) as raised:
            jax.eval_shape(lambda x: lax.associative_scan(jnp.add, x), x)
        errors.append(raised.value)

    def model(x):
        thread = threading.Thread(target=export)
        thread.start()
        thread.join()
        return lax.associative_scan(jnp.add, x)

    traced(model)
    assert len(errors) == 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: jnp.split(x, 2), r"jax.numpy.split does not work on a dynamic size: it got the shape \[n\]"),
        (lambda x: jax.jit(lambda y: y.reshape(-1, 2))(x), "dynamic"),
        (lambda x: [x[i] for i in range(len(x))], r"(?s)Python needs a fixed number.*fori_loop"),
        (lambda x: x if len(x) == 1 else -x, r"(?s)control flow depends on a value.*autograph=True"),
        (lambda x: x if x.shape[0] > 3 else -x, "whether n > 3 depends on the sizes of a call"),
        (lambda x: x[:3] + TAPS[:3], r"add needs shapes that agree .* got \(min\(n, 3\),\) and \(3,\)"),
        (lambda x: lax.cond(x[0] > 0, lambda: x[:4], lambda: TAPS), r"cond needs shapes that agree .*float32\[4\]"),
        (lambda x: x.sum(axis=3), "axis 3 is out of bounds"),
    ],
)
def test_an_error_blames_the_dynamic_size_only_if_it_is_the_cause(function, message):
    with pytest.raises(jaxedge.JaxEdgeError, match=message) as raised:
        traced(function)
    assert raised.value.where.number == function.__code__.co_firstlineno


def test_the_manuals_list_of_refused_calls_is_true():
    """For the functions that it names, and a sample of the others."""
    text = sweep_dynamic_shapes.PAGE.read_text(encoding="utf-8").partition(sweep_dynamic_shapes.HEADING)[2]
    refused, uncalled = (
        {(module, item) for module, row in re.findall(r"\| `(.+?)` \| (.+) \|", part) for item in row.split("`")[1::2]}
        for part in text.split("Not tried")
    )
    named = {f"{module}.{word}" for module, call in refused for word in re.findall(r"(?<![\w.])\w+(?=[(.])", call)}
    names = [name for index, name in enumerate(public_functions()) if name in named or index % 150 == 0]
    outcomes = [translate(call) for name in names for call in calls_of(name)]
    assert [each for each in outcomes if each.fault] == []
    assert {(each.call.name.rpartition(".")[0], str(each.call)) for each in outcomes if each.refusal} == refused
    assert [name for module, name in uncalled if calls_of(f"{module}.{name}")] == []
