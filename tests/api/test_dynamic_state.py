"""Donated state whose size varies."""

import io
import subprocess
from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

import command_line
import jaxedge
from jaxedge import Entry, RunError, testing
from jaxedge.base.errors import InputError
from jaxedge.link import load_build
from support import normal

BOUND = 24
TRACKS = {"place": np.float32([[1, 2, 3], [4, 5, 6]]), "links": np.zeros((2, 2), np.int32)}
SHAPES = {"place": "n, 3", "links": "n, n"}


def update(tracks, seen):
    place = (0.5 * tracks["place"] + seen).at[0].set(tracks["place"][-1])
    links = tracks["links"].at[0, -1].add(1)
    checkify.check(place.sum() + links.sum() < 1e4, "the tracks ran away")
    return {"place": place, "links": links}, place.sum(0)


def centre(tracks):
    return tracks["place"].mean(0)


def entries(**bounds):
    return {
        "update": Entry(update, TRACKS, normal(2, 3), shapes=(SHAPES, "n, 3"), donate_argnums=0),
        "centre": Entry(centre, TRACKS, shapes=(SHAPES,), **bounds),
    }


def tracks_of(count):
    return {"place": normal(count, 3, seed=count), "links": np.arange(count**2, dtype=np.int32).reshape(count, -1) % 5}


def assert_close(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5, strict=True), actual, expected)


def updated(tracks, seen):
    place, links = 0.5 * tracks["place"] + seen, tracks["links"].copy()
    place[0] = tracks["place"][-1]
    links[0, -1] += 1
    return {"place": place, "links": links}, place.sum(0)


@pytest.fixture(scope="module")
def library():
    return jaxedge.compile(entries(), max_dims={"n": BOUND}, target="host")


def test_calls_take_state_of_any_size(library):
    for count in (1, 7, BOUND):
        tracks, seen = tracks_of(count), normal(count, 3)
        assert_close(library["update"](tracks, seen), updated(tracks, seen))
    with pytest.raises(InputError, match=r"tracks\['links'\] has the shape \[2, 2\]"):
        library["update"](TRACKS, normal(3, 3))
    testing.assert_program_matches_jax(library, trials=1)


@pytest.mark.parametrize("board", [None, "mps2-an386"])
def test_an_instance_keeps_the_state_and_its_size(library, board):
    program = jaxedge.compile(entries(), max_dims={"n": BOUND}, board=board) if board else library
    with program.instance() as instance:
        assert_close(instance.state["tracks"], TRACKS)
        assert_close(instance["centre"](), centre(TRACKS))
        tracks = {"place": TRACKS["place"][[0, 1, 0, 1, 0]], "links": np.zeros((5, 5), np.int32)}
        for seed in range(2):
            tracks, total = updated(tracks, seen := normal(5, 3, seed=seed))
            assert_close(instance["update"](seen)[1], total)
        with pytest.raises(RunError, match="ran away"):
            instance["update"](np.full((5, 3), 1e6, np.float32))
        with pytest.raises(InputError, match=r"tracks_links has the shape \[5, 5\], but this call needs \[3, 3\]"):
            instance["update"](normal(3, 3))
        assert_close(instance.state["tracks"], tracks)
        assert_close(instance["centre"](), centre(tracks))

        instance.state["tracks"] = tracks = tracks_of(BOUND)
        assert_close(instance["centre"](), centre(tracks))
        with pytest.raises(InputError, match=f"n <= {BOUND}"):
            instance.state["tracks"] = tracks_of(BOUND + 1)
        instance.reset()
        with pytest.raises(RunError, match="ran away"):
            instance["update"](np.full((9, 3), 1e6, np.float32))
        assert_close(instance.state["tracks"], TRACKS)
        assert_close(instance["centre"](), centre(TRACKS))


CALLER = r"""
#include <stdio.h>
#include "model.h"
static model_state state;
static int32_t update(int32_t count, float value) {
    static model_update_workspace work;
    float seen[MODEL_UPDATE_INPUT_SEEN_SIZE_MAX], total[3];
    model_update_dims dims = {count};
    for (int i = 0; i < MODEL_UPDATE_INPUT_SEEN_SIZE_MAX; i++) seen[i] = value;
    return model_update(&work, &state, &dims, &(model_update_inputs){seen}, &(model_update_outputs){total});
}
int main(void) {
    model_init(&state);
    printf("%d ", update(3, 1));
    printf("%d ", update(4, 1e6f));
    printf("%d ", update(MODEL_UPDATE_DIM_N_MAX + 1, 1));
    printf("%d\n", MODEL_STATE_TRACKS_PLACE_SIZE(&(model_centre_dims){3}));
    for (int i = 0; i < MODEL_STATE_TRACKS_PLACE_SIZE_MAX; i++) printf("%g ", state.tracks_place[i]);
}
"""


def test_c_changes_only_the_rows_of_the_call(library, tmp_path):
    library.save(tmp_path)
    (tmp_path / "main.c").write_text(CALLER)
    subprocess.run(["cc", "-Wall", "-Werror", "main.c", "libmodel.a", "-o", "main"], cwd=tmp_path, check=True)
    facts, place = subprocess.run([tmp_path / "main"], capture_output=True, check=True, text=True).stdout.splitlines()
    expected = np.tile(TRACKS["place"], (BOUND // 2, 1))
    expected[:3] = updated({**tracks_of(3), "place": expected[:3]}, 1)[0]["place"]
    assert facts.split() == ["0", "1", "-2", "9"]
    np.testing.assert_array_equal(np.float32(place.split()), expected.ravel())
    assert [leaf.largest_shape for leaf in load_build(tmp_path).state] == [(BOUND, BOUND), (BOUND, 3)]


def test_the_commands_and_the_executable(tmp_path):
    (model := tmp_path / "sums.py").write_text("def model(sums, x):\n    return sums + x\n")
    np.savez(inputs := tmp_path / "inputs.npz", sums=np.float32([10, 20]), x=np.float32([1, 2]))
    flags = ["--arg", "f32[n<=8]", "--arg", "f32[n]", "--donate-argnums", 0, "--inputs", inputs, "--target", "host"]
    assert command_line.succeeds("verify", model, *flags, "--trials", 0)["matches"]
    command_line.succeeds("compile", model, *flags, "-o", tmp_path)
    assert command_line.succeeds("run", tmp_path, "--inputs", inputs) == {"outputs": {"result": [11, 22]}}

    requests = io.BytesIO()
    for x in ([1, 2, 3], [1], [1, 1, 1, 1]):
        np.save(requests, np.float32(x))
    replies = subprocess.run([tmp_path / "model.elf"], input=requests.getvalue(), capture_output=True, check=True)
    stream = io.BytesIO(replies.stdout)
    assert [np.load(stream).tolist() for _ in range(3)] == [[11, 22, 13], [12], [13, 23, 14, 21]]


def test_a_failed_check_undoes_the_update_of_a_large_cache():
    def store(cache, row, place):
        cache = jax.lax.fori_loop(0, 2, lambda i, each: each.at[place + i].add(row), cache)
        checkify.check(cache.max() < 100, "too large")
        return cache

    cache, row = normal(9, 32), np.ones(32, np.float32)
    program = jaxedge.compile(store, cache, row, 0, shapes=("n<=512, 32", None, None), donate_argnums=0, target="host")
    assert program.sizes.workspace < 1024
    with program.instance() as instance:
        for place in (3, 8, 40, -2):
            instance(row, place)
            with pytest.raises(RunError) if place != 40 else nullcontext():
                instance(row * 1e3, place)
        cache[[3, 4, 7, 8]] += 1
        cache[8] += 1
        np.testing.assert_array_equal(instance.state["cache"], cache)


def test_state_that_cannot_be_kept_is_refused():
    with pytest.raises(InputError, match="has 1 <= n <= 8 in update, but 1 <= n <= 4 in centre"):
        jaxedge.compile(entries(max_dims={"n": 4}), max_dims={"n": 8}, target="host")
    with pytest.raises(InputError, match=r"no result of type float32\[n\]"):
        jaxedge.compile(lambda x: jnp.append(x, 1), normal(3), shapes="n<=8", donate_argnums=0, target="host")
