"""One binary for many sizes, through each way of calling it."""

import io
import json
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxedge
from command_line import jaxedge as command
from command_line import succeeds
from jaxedge.device.emulator import command as executable_command
from support import assert_program_matches_jax, normal

EMBED, RECUR, QUERY = normal(8, 16, scale=0.3), normal(16, 16, scale=0.2), normal(16, 4)
POSITIONS = normal(256, 16, scale=0.1)


def floats(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


def sequence_model(tokens):
    def step(hidden, embedded):
        hidden = jnp.tanh(embedded + hidden @ RECUR)
        return hidden, hidden

    _, states = jax.lax.scan(step, jnp.zeros(16), tokens @ EMBED + jnp.asarray(POSITIONS)[: tokens.shape[0]])
    return {"states": states, "pooled": jax.nn.softmax(states @ QUERY, axis=0).T @ states}


def test_a_sequence_model_takes_any_length_and_its_work_follows():
    program = jaxedge.compile(sequence_model, normal(5, 8), shapes=("n, _",), max_dims={"n": 256})
    for length in (1, 7, 256):
        assert_program_matches_jax(program, normal(length, 8))
        assert program(normal(length, 8))["states"].shape == (length, 16)
    assert 10 * program.profile(normal(8, 8)).instructions < program.profile(normal(256, 8)).instructions
    with pytest.raises(jaxedge.JaxEdgeError, match=r"tokens has the shape \[257, 8\].* 1 <= n <= 256"):
        program(normal(257, 8))


def shortest_paths(start, edges, lengths):
    def relax(carry):
        distances, _ = carry
        shorter = distances.at[edges[:, 1]].min(distances[edges[:, 0]] + lengths)
        return shorter, (shorter < distances).any()

    return jax.lax.while_loop(lambda carry: carry[1], relax, (start, True))[0]


@pytest.mark.parametrize("target", ["host", "cortex-m4f"])
def test_a_graph_algorithm_takes_any_counts_of_nodes_and_edges(target):
    nodes, edges = jax.export.symbolic_shape("nodes, edges")
    types = (floats(nodes), jax.ShapeDtypeStruct((edges, 2), np.int32), floats(edges))
    program = jaxedge.compile(shortest_paths, *types, max_dims={"nodes": 64, "edges": 300}, target=target)
    generator = np.random.default_rng(0)
    for node_count, edge_count in [(9, 20), (1, 1), (64, 300), (30, 7)]:
        start = np.float32([0] + [np.inf] * (node_count - 1))
        graph = generator.integers(0, node_count, (edge_count, 2), np.int32), np.abs(normal(edge_count))
        np.testing.assert_array_equal(program(start, *graph), shortest_paths(jnp.asarray(start), *graph))


def derived(pairs, half, more):
    return jnp.sinh(pairs[1:]), half * 2, more.sum()


CALLER = """
#include "model.h"
static model_workspace work;
static float pairs[MODEL_INPUT_PAIRS_SIZE_MAX], half[MODEL_INPUT_HALF_SIZE_MAX], more[MODEL_INPUT_MORE_SIZE_MAX];
static float first[MODEL_OUTPUT_RESULT_0_SIZE_MAX], second[MODEL_OUTPUT_RESULT_1_SIZE_MAX], sum = 7;
#define EXPECT(condition) if (!(condition)) return __LINE__
int main(void) {
    model_inputs in = {pairs, half, more};
    model_outputs out = {first, second, &sum};
    model_dims refused[] = {{9, 1}, {9, 9}, {13, 4}, {3, 4}, {9, -2147483647}}, dims = {6, 5};
    for (int i = 0; i < MODEL_INPUT_MORE_DIM0_MAX; i++) more[i] = 1;
    first[0] = first[9] = 7;
    for (int i = 0; i < 5; i++) EXPECT(model_run(&work, &refused[i], &in, &out) == MODEL_BAD_SIZE);
    EXPECT(model_run(&work, 0, &in, &out) == MODEL_BAD_ARGUMENT);
    EXPECT(sum == 7 && first[0] == 7 && model_status_message(MODEL_BAD_SIZE)[2] == 's');
    EXPECT(model_run(&work, &dims, &in, &out) == MODEL_OK && sum == 6 && first[0] == 0 && first[9] == 7);
    EXPECT(MODEL_OUTPUT_RESULT_0_SIZE(&dims) == 9 && MODEL_OUTPUT_RESULT_1_DIM0(&dims) == 2);
    EXPECT(MODEL_DIM_N_MIN == 2 && MODEL_DIM_N_MAX == 8 && MODEL_OUTPUT_RESULT_2_SIZE == 1);
    return 0;
}
"""


def compile_derived(target):
    n, m = jax.export.symbolic_shape("n, m", constraints=["n >= 2", "m >= n"])
    return jaxedge.compile(derived, floats(2 * n), floats(n // 2), floats(m), max_dims={"n": 8, "m": 12}, target=target)


def test_c_gets_a_status_for_a_size_out_of_range_and_nothing_is_written(tmp_path):
    compile_derived("host").save(tmp_path)
    (tmp_path / "main.c").write_text(CALLER)
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", *flags, "main.c", "libmodel.a", "-o", "main"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "main"], check=False).returncode == 0
    stored = json.loads((tmp_path / "model.json").read_text())
    assert stored["dimensions"] == [{"name": "m", "min": 2, "max": 12}, {"name": "n", "min": 2, "max": 8}]
    assert [leaf["shape"] for leaf in stored["outputs"]] == [["2*n - 1"], ["floordiv(n, 2)"], []]


@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m55"])
def test_the_executable_solves_for_the_dimensions(target):
    program = compile_derived(target)

    def run(*sizes):
        request = io.BytesIO()
        for size in sizes:
            np.save(request, normal(size))
        return subprocess.run(
            executable_command(program.build, []), input=request.getvalue(), capture_output=True, check=False
        )

    reply = io.BytesIO(run(16, 4, 12, 6, 1, 3).stdout)
    for expected in (*derived(*map(normal, (16, 4, 12))), *derived(*map(normal, (6, 1, 3)))):
        np.testing.assert_allclose(np.load(reply), expected, rtol=1e-5, strict=True)
    for sizes, from_executable, from_python in [
        ((18, 4, 12), "at most (16,), but the file has (18,)", "2 <= n <= 8"),
        ((2, 0, 12), "needs 2 <= n <= 8", "2 <= n <= 8"),
        ((7, 1, 12), "axis 0 that is not 2*n", "no whole n fits"),
        ((8, 3, 12), "axis 0 that is not floordiv(n, 2)", "and here n = 4"),
        ((8, 2, 3), "status -2: a size is out of range", "m = 3, n = 4"),
    ]:
        refused = run(*sizes)
        assert (refused.returncode, refused.stdout) == (1, b"")
        assert from_executable in refused.stderr.decode()
        with pytest.raises(jaxedge.JaxEdgeError, match=from_python):
            program(*map(normal, sizes))


def test_jit_serves_every_size_from_one_binary():
    @jaxedge.jit(shapes=(None, {"x": "n, ...", "keys": "n"}), max_dims={"n": 20})
    def layer(weights, batch):
        return batch["x"] @ weights / batch["x"].shape[0], batch["keys"]

    programs = set()
    for rows in (3, 20, 1):
        weights, batch = normal(4, 2), {"x": normal(rows, 4), "keys": jax.random.split(jax.random.key(0), rows)}
        product, keys = layer(weights, batch)
        np.testing.assert_allclose(product, batch["x"] @ weights / rows, atol=1e-6)
        assert (keys == batch["keys"]).all()
        programs.add(layer.program(weights, batch))
    assert len(programs) == 1


def test_a_function_may_close_over_its_dimension():
    (n,) = jax.export.symbolic_shape("n")
    program = jaxedge.compile(lambda x: x + jnp.arange(n), floats(n), max_dims={"n": 9}, target="host")
    assert_program_matches_jax(program, normal(4))


def test_the_command_line_runs_and_verifies_dynamic_models(tmp_path):
    (tmp_path / "model.py").write_text("def model(x, y):\n    return x[1:] - x[:-1] + y.sum()\n")
    model = (
        tmp_path / "model.py",
        "--target",
        "host",
        "--arg",
        "f32[2<=n<=9,2]",
        "--arg",
        "f32[m]",
        "--max-dim",
        "m=4",
    )
    labels = [case["inputs"] for case in succeeds("verify", *model, "--trials", 1)["cases"]]
    assert labels[1:3] == ["smallest sizes, m=1, n=2", "largest sizes, m=4, n=9"]
    succeeds("compile", *model, "-o", tmp_path / "build")
    (tmp_path / "in.json").write_text('{"x": [[1, 2], [4, 8], [5, 5]], "y": 10}')
    outputs = succeeds("run", tmp_path / "build", "--inputs", tmp_path / "in.json")["outputs"]
    assert outputs == {"result": [[13, 16], [11, 7]]}
    (tmp_path / "in.json").write_text('{"x": [1, 2], "y": [1, 2]}')
    refused = command("run", tmp_path / "build", "--inputs", tmp_path / "in.json")
    assert refused.status == 1
    assert "input x has the shape [1, 2]" in refused.err

    (n,) = jax.export.symbolic_shape("n", constraints=["n >= 3"])
    exported = jax.export.export(jax.jit(lambda x: jnp.cumsum(x[2:])))(floats(n))
    (tmp_path / "model.export").write_bytes(exported.serialize())
    cases = succeeds("verify", tmp_path / "model.export", "--target", "host", "--max-dim", "n=12")["cases"]
    assert cases[1]["inputs"] == "smallest sizes, n=3"


def test_shapes_that_cannot_be_planned_are_refused():
    n, m = jax.export.symbolic_shape("n, m", constraints=["m >= 4"])
    for types, options, message in [
        ([floats(n)], {}, "n has no bound"),
        ([floats(n)], {"max_dims": {"n": 4, "k": 4}}, "bound for k, but no argument has"),
        ([floats(3)], {"max_dims": {"n": 4}}, "say which axes vary"),
        ([floats(n)], {"max_dims": {"n": 0}}, "whole number from 1"),
        ([floats(m)], {"max_dims": {"m": 3}}, "at least 4, but its bound is 3"),
        ([floats(n // 2)], {"max_dims": {"n": 8}}, "do not tell the dimension n"),
        ([floats(n), floats(*jax.export.symbolic_shape("n"))], {"max_dims": {"n": 8}}, "different scopes"),
        ([floats(3, 2)], {"shapes": "n<=8, 5"}, r"not a shape for an array of shape \[3, 2\]"),
        ([floats(3)], {"shapes": ("n<=8", None)}, "shapes is for 2 positional arguments"),
    ]:
        with pytest.raises(jaxedge.JaxEdgeError, match=message):
            jaxedge.compile(lambda *arrays: arrays, *types, **options)


def test_cumulative_ops_along_an_axis_that_may_be_empty():
    def model(x):
        steps = jnp.diff(x, axis=0)
        scans = (jax.lax.cumsum, jax.lax.cumprod, jax.lax.cummax, jax.lax.cummin, jax.lax.cumlogsumexp)
        return [scan(steps, 0, reverse) for scan in scans for reverse in (False, True)]

    program = jaxedge.compile(model, normal(4, 3), shapes=("n, 3",), max_dims={"n": 9})
    for length in (1, 2, 9):
        assert_program_matches_jax(program, normal(length, 3))


def test_a_scan_over_all_but_the_first_row():
    def smooth(gain, x, reverse):
        def step(level, inputs):
            sample, key = inputs
            return (level := level + gain * (sample - level)), (level, jax.random.bits(key))

        keys = jax.random.split(jax.random.key(0), x.shape[0])
        return jax.lax.scan(step, x[0], (x[1:], keys[1:]), reverse=reverse)

    def model(gain, x):
        slope = jax.grad(lambda gain: smooth(gain, x, False)[1][0].sum())(gain)
        return smooth(gain, x, False), smooth(gain, x, True), slope

    program = jaxedge.compile(model, 0.3, normal(4, 3), shapes=(None, "n, 3"), max_dims={"n": 9})
    for length in (1, 2, 9):
        assert_program_matches_jax(program, 0.3, normal(length, 3))
