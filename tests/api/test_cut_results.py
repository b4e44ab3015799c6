"""Results whose length depends on the data, as callers in Python, in C and on the command line get them."""

import json
import subprocess
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

import command_line
import jaxedge
from jaxedge import Entry, JaxEdgeError, testing
from jaxedge.link import load_build
from jaxedge.verify import Reference
from support import normal

POINTS = np.float32([[1, 2], [-3, 4], [5, 6], [-7, 8], [9, 0]])


def detect(calls, points):
    is_ahead = points[:, 0] > 0
    return {"ahead": points[is_ahead], "columns": points.T[:, is_ahead]}, calls + 1


def assert_equal(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), actual, expected)


@pytest.fixture(scope="module")
def library():
    entry = Entry(detect, np.int32(0), POINTS, shapes=(None, "n<=8, 2"), donate_argnums=0)
    return jaxedge.compile({"detect": entry}, target="host")


def test_python_gets_the_results_at_their_lengths(library):
    with library.instance() as instance:
        for points in (POINTS, -abs(POINTS), 1 + abs(normal(8, 2))):
            assert_equal(library["detect"](np.int32(4), points), detect(np.int32(4), points))
            assert_equal(instance["detect"](points), (detect(0, points)[0], None))
        assert instance.state["calls"] == 3


CALLER = r"""
#include <stdio.h>
#include "model.h"
int main(void) {
    static model_detect_workspace work;
    static model_state state;
    const float points[] = {1, 2, -3, 4, 5, 6, -7, 8, 9, 0};
    float ahead[MODEL_DETECT_OUTPUT_RESULT_0_AHEAD_SIZE_MAX], columns[MODEL_DETECT_OUTPUT_RESULT_0_COLUMNS_SIZE_MAX];
    int32_t rows, count;
    const model_detect_dims dims = {5};
    const model_detect_outputs out = {
        .result_0_ahead = ahead, .result_0_ahead_length = &rows,
        .result_0_columns = columns, .result_0_columns_length = &count,
    };
    model_init(&state);
    if (model_detect(&work, &state, &dims, &(model_detect_inputs){points}, &out)) return 1;
    printf("%d %d\n", rows, count);
    for (int i = 0; i < MODEL_DETECT_OUTPUT_RESULT_0_AHEAD_SIZE(&dims); i++) printf("%g ", ahead[i]);
    printf("\n");
    for (int i = 0; i < count; i++) printf("%g ", columns[MODEL_DETECT_OUTPUT_RESULT_0_COLUMNS_DIM1(&dims) + i]);
}
"""


def test_c_gets_the_padded_arrays_and_their_lengths(library, tmp_path):
    library.save(tmp_path)
    (tmp_path / "main.c").write_text(CALLER)
    subprocess.run(["cc", "-Wall", "-Werror", "main.c", "libmodel.a", "-o", "main"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "main"], capture_output=True, check=True, text=True).stdout
    assert [line.strip() for line in printed.splitlines()] == ["3 3", "1 2 5 6 9 0 0 0 0 0", "2 6 0"]
    assert "at most, with *result_0_columns_length along axis 1" in (tmp_path / "model.h").read_text()


def test_a_build_folder_runs(library, tmp_path):
    library.save(tmp_path)
    np.savez(inputs := tmp_path / "inputs.npz", calls=0, points=POINTS)
    call = [tmp_path, "--entry", "detect", "--inputs", inputs]
    assert command_line.succeeds("run", *call)["outputs"] == {
        "result_0_ahead": [[1, 2], [5, 6], [9, 0]],
        "result_0_columns": [[1, 5, 9], [2, 6, 0]],
        "result_1": 1,
    }
    stored = json.loads((description := tmp_path / "model.json").read_text())
    stored["entries"][0]["cut_axes"][0]["axis"] = 2
    description.write_text(json.dumps(stored))
    with pytest.raises(JaxEdgeError, match="does not describe a build"):
        load_build(tmp_path)


def test_one_row_that_int8_selects_otherwise_is_a_small_error():
    weights, samples = normal(16, 4, seed=1), [(normal(300, 16, seed=seed),) for seed in range(2, 6)]

    def model(x):
        scores = x @ weights
        return scores[scores[:, 0] > 0], jnp.flatnonzero(scores[:, 0] > 0)

    program = jaxedge.compile(model, *samples[0], quantize="int8", calibration=samples, target="host")
    assert any(len(program(x)[1]) != (x @ weights[:, 0] > 0).sum() for (x,) in samples)
    errors = program.quantization_errors().outputs
    assert 0.02 < errors["result_0"] < 0.1
    assert 0 < errors["result_1"] < 0.1


def test_verify_tells_rounding_from_a_wrong_selection(library):
    testing.assert_program_matches_jax(library)

    def model(x):
        checkify.check(x[0] < 100, "{} is too large", x[0])
        chosen = x[x >= 1]
        return chosen, (chosen - chosen.mean()).sum(), chosen.max()

    x = np.float32([1, 0.3, 1.7, 2.9, 1.1, 5.3])
    program = jaxedge.compile(model, x, target="host")
    for given in (x, -x, x * 1e3):
        testing.assert_program_matches_jax(program, given)

    def wrong(chosen, total, length):
        outputs = [np.pad(np.float32(chosen), (0, 6 - len(chosen))), np.float32(total), x[-1], np.int32(length)]
        return [each.name for each in Reference(program.traced).compare([x], outputs) if each.wrong]

    assert wrong(x[x >= 1], 1e-6, 5) == []
    assert wrong(x[x >= 1], 1e-3, 4) == ["result_1", "result_0_length"]
    assert wrong(x[x > 1], 0, 4) == ["result_0", "result_0_length"]

    def branching(x):
        return jax.vmap(lambda each: each if each > 0 else jnp.sin(each))(x)

    with pytest.raises(JaxEdgeError, match="only Python can run"):
        Reference(replace(program.traced, unconverted=branching)).results([x])
