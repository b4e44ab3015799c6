import inspect
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.backend import get_backend
from jaxlib.mlir import ir

import jaxedge
from jaxedge.base.errors import InputError, UnsupportedError
from jaxedge.frontend import source_line, trace, trace_source

VECTOR = np.float32([1, 2, 3])


def operations(traced):
    found = []
    traced.module.body.operations[0].operation.walk(lambda op: found.append(op) or ir.WalkResult.ADVANCE)
    return found


def names(leaves):
    return [leaf.name for leaf in leaves]


def test_signature_names_every_leaf_and_keeps_unused_ones():
    class Estimate(NamedTuple):
        mean: jax.Array
        spread: jax.Array

    def function(state, unused, count, nothing, gain):
        return Estimate(state["x"] * gain * count, state["history"][1])

    state = {"x": np.ones((2, 3)), "history": [np.int8(1), np.arange(4)]}
    traced = trace(function, (state, VECTOR, 3, None, 0.5), static_argnums=2)
    assert [(leaf.name, leaf.shape, leaf.dtype.name) for leaf in traced.signature.inputs] == [
        ("state_history_0", (), "int8"),
        ("state_history_1", (4,), "int32"),
        ("state_x", (2, 3), "float32"),
        ("unused", (3,), "float32"),
        ("gain", (), "float32"),
    ]
    assert names(traced.signature.outputs) == ["mean", "spread"]
    assert traced.used_inputs == (1, 2, 4)


def test_any_key_becomes_a_distinct_c_identifier():
    keys = ["*/ x", "1st", "X", "class", "größe", "int32_t", "x", "温度"]
    traced = trace(lambda double: dict.fromkeys(keys, double), (VECTOR,))
    assert names(traced.signature.inputs) == ["input_double"]
    expected = ["x_3", "result_1st", "X", "result_class", "groe", "result_int32_t", "x", "result"]
    assert names(traced.signature.outputs) == expected


def test_donated_inputs_pair_with_results_of_their_type_in_order():
    def step(state, x):
        return x.sum(), state[1] + 1, state[0] + x, state[2] * x

    state = (VECTOR, 7, jax.ShapeDtypeStruct((3,), np.float32))
    traced = trace(step, (state, VECTOR), donate_argnums=0)
    assert traced.signature.state == {0: 2, 1: 1, 2: 3}
    assert {i: value.tolist() for i, value in traced.initial_state.items()} == {0: [1, 2, 3], 1: 7, 2: [0, 0, 0]}


def test_donated_containers_pair_with_the_results_that_look_like_them():
    def cell(carry, x):
        return carry[0] * x, (carry[0] + x, carry[1] + 1)

    assert trace(cell, ((VECTOR, VECTOR), VECTOR), donate_argnums=0).signature.state == {0: 1, 1: 2}

    def train(weights, moments):
        return jax.tree.map(jnp.sin, (moments, weights))

    weights = {"w": VECTOR}
    traced = trace(train, (weights, (weights, weights)), donate_argnums=(0, 1))
    assert traced.signature.state == {0: 2, 1: 0, 2: 1}


def test_a_jitted_function_keeps_its_static_arguments():
    traced = trace(jax.jit(lambda x, count: x[:count], static_argnames="count"), (VECTOR, 2))
    assert names(traced.signature.inputs) == ["x"]
    assert traced.signature.outputs[0].shape == (2,)


def test_state_in_a_ref_is_refused():
    total = jax.new_ref(jnp.zeros(3))
    with pytest.raises(UnsupportedError, match="donate_argnums"):
        trace(lambda x: jax.ref.addupdate(total, ..., x), (VECTOR,))
    with pytest.raises(UnsupportedError, match="donate_argnums"):
        trace(lambda x: x[...] + 1, (total,))


def test_changed_weights_are_seen():
    weights = {"scale": 2.0}

    def function(x):
        return x * weights["scale"]

    before = str(trace(function, (VECTOR,)).module)
    weights["scale"] = 3.0
    assert str(trace(function, (VECTOR,)).module) != before


def test_the_cleaned_module_is_plain_stablehlo_with_the_same_results():
    """XLA runs the cleaned module. The identities in it are wrong for NaN, infinity or -0.0 if they are folded."""

    def function(x, key):
        twice = jax.jit(lambda a, b: (b, a, a))
        looped = jax.lax.fori_loop(0, 3, lambda _, c: twice(jax.nn.relu(c[1]), c[0] + 1)[:2], (x, -x))
        rounded = x.astype(jnp.float16).astype(jnp.float32)
        identities = x * 0, x - x, x / x, x != x, jnp.maximum(x, -jnp.inf), rounded, x[::-1]
        expanded = (
            jnp.sinh(x),
            jax.scipy.special.erfc(x),
            jnp.log1p(jax.lax.complex(x[4:], x[4:])),
            jax.lax.top_k(x[1:], 2),
        )
        return looped, identities, expanded, jax.random.bits(key, (3,))

    x, key = np.float32([np.nan, np.inf, -np.inf, -0.0, 0.1, 3, -7]), jax.random.key(1)
    traced = trace(function, (x, key))
    found = {op.name for op in operations(traced)} - {"func.func", "func.return"}
    assert len(traced.module.body.operations) == 1
    assert all(name.startswith("stablehlo.") for name in found)
    assert not found & {"stablehlo.composite", "stablehlo.custom_call"}

    backend = get_backend("cpu")
    executable = backend.compile_and_load(str(traced.module), backend.devices()[:1])
    results = executable.execute([jnp.asarray(x), jax.random.key_data(key)])
    for actual, expected in zip(results, jax.tree.leaves(jax.jit(function)(x, key)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6 if expected.dtype.kind in "fc" else 0)


def test_ops_point_at_the_users_line():
    def body(carry, _):
        carry = jnp.tanh(carry)
        return jax.nn.relu(carry), None

    def function(x):
        x = jax.nn.relu(x)
        return jax.lax.scan(body, x, length=3)[0]

    traced = trace(function, (VECTOR,))
    lines = [source_line(op.location).text for op in operations(traced) if op.name[10:] in ("tanh", "maximum")]
    assert lines == ["x = jax.nn.relu(x)", "carry = jnp.tanh(carry)", "return jax.nn.relu(carry), None"]


@pytest.mark.parametrize(
    ("kind", "words", "function"),
    [
        (InputError, "Python control flow", lambda x: x if x[0] > 0 else -x),
        (InputError, "NumPy was given", lambda x: np.sin(x)),
        (InputError, "length of a selection", lambda x: x[x > 0] + x),
        (InputError, "Python needs a value", lambda x: float(x[0])),
        (InputError, "TypeError: dot_general", lambda x: x @ jnp.ones(5)),
        (InputError, "ZeroDivisionError", lambda x: x * (1 // 0)),
        (InputError, "returns a str", lambda x: "text"),
        (UnsupportedError, "pure_callback calls Python", lambda x: jax.pure_callback(np.sin, x, x)),
        (UnsupportedError, "returns a token", lambda x: (x, jax.lax.create_token())),
    ],
)
def test_a_failure_names_its_line(kind, words, function):
    with pytest.raises(kind, match=words) as raised:
        trace(function, (VECTOR,))
    assert (raised.value.where.file, raised.value.where.number) == (__file__, inspect.getsourcelines(function)[1])


@pytest.mark.parametrize(
    ("words", "argument", "options"),
    [
        (r"x is donated, but no result of type float32\[3\]", VECTOR, {"donate_argnums": 0}),
        ("both static and donated", 1, {"donate_argnums": 0, "static_argnums": 0}),
        ("static_argnums has 1", 1, {"static_argnums": (1,)}),
        ("not hashable", VECTOR, {"static_argnums": 0}),
        (r"x\['mode'\] is not an array", {"mode": "fast"}, {}),
    ],
)
def test_bad_arguments_are_refused(words, argument, options):
    with pytest.raises(InputError, match=words):
        trace(lambda x: jnp.sum(x), (argument,), **options)


def test_a_token_is_refused_as_an_argument_and_in_an_export():
    with pytest.raises(UnsupportedError, match="argument token is a token"):
        trace(lambda x, token: (x, token), (VECTOR, jax.lax.create_token()))
    exported = jax.export.export(jax.jit(lambda x: (x, jax.lax.create_token())))(VECTOR)
    with pytest.raises(UnsupportedError, match="the export returns a token"):
        trace_source(exported, ())


@pytest.mark.skipif(not hasattr(jax.lax, "fma"), reason="only newer versions of JAX have these functions")
def test_fma_rounds_once_and_fmuladd_is_plain_arithmetic():
    def model(a, b, c):
        return jax.lax.fma(a, b, c), jax.lax.fmuladd(a, b, a)

    a, b = np.random.default_rng(0).normal(size=(2, 64)).astype(np.float32)
    c = -a * b
    # These products lie halfway between two floats, and an addend too small for float64 decides.
    a[:4], b[:4], c[:4] = 1 + 2.0**-12, np.float32([1, 1, -1, -1]) * (1 + 2.0**-12), [1e-30, -1e-30, 1e-30, -1e-30]
    c[4:6] = np.inf, np.nan
    exact, loose = jaxedge.compile(model, a, b, c, target="host")(a, b, c)
    np.testing.assert_array_equal(exact, jax.jit(model)(a, b, c)[0])
    np.testing.assert_allclose(loose, a * b + a, atol=1e-6)
