"""What users stored with a release must open in every later one. The files in stored/ are never edited or rebuilt.

Each build of version 1 holds this model, with `total` donated and at most 8 elements in `x`:

    def model(total, sample):
        checkify.check(sample["gain"] > 0, "the gain must be positive")
        scaled = sample["x"] * sample["gain"]
        return total + scaled.sum(), {"scaled": scaled}

Those of version 2 hold these entries, with `total` donated, at most 8 elements in `x`, and `gain` as a parameter:

    def add(total, x):
        checkify.check(x[0] > 0, "the first must be positive")
        return total + x.sum()

    def read(gain, total):
        return gain * total

That of version 3 holds this entry, with `sums` donated, and at most 8 elements in both arrays:

    def keep(sums, x):
        return sums + x, x[x > 0]
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from jaxedge import testing
from jaxedge.cli import main
from jaxedge.link import load_build
from jaxedge.link.build_folder.description import write_description
from support import normal

STORED = Path(__file__).parents[1] / "stored"
VERSIONS = [STORED / "version-1"]
"""Those that have a plain function, a target file and a board file."""


@pytest.mark.parametrize("kind", ["target-build", "board-build"])
@pytest.mark.parametrize("version", VERSIONS, ids=lambda folder: folder.name)
def test_a_stored_build_runs(version, kind, tmp_path, capsys):
    def run(gain):
        np.savez(inputs := tmp_path / "inputs.npz", total=1.0, sample_gain=gain, sample_x=np.float32([1, 2]))
        return main(["run", str(version / kind), "--inputs", str(inputs), "--json"])

    signature = load_build(version / kind).signature
    assert (signature.state, [dimension.high for dimension in signature.dimensions]) == ({0: 0}, [8])
    assert run(2.0) == 0
    assert json.loads(capsys.readouterr().out)["outputs"] == {"result_0": 7, "result_1_scaled": [2, 4]}
    assert run(-1.0) == 1
    assert "the gain must be positive" in "".join(capsys.readouterr())


@pytest.mark.parametrize(("option", "name"), [("target", "target.toml"), ("board", "board")])
@pytest.mark.parametrize("version", VERSIONS, ids=lambda folder: folder.name)
def test_a_stored_target_or_board_compiles(version, option, name):
    testing.assert_matches_jax(lambda x: x @ x.T, normal(3, 9), trials=0, **{option: version / name})


def test_a_stored_target_with_caches_compiles():
    testing.assert_matches_jax(lambda x: x @ x.T, normal(3, 9), trials=0, target=STORED / "version-2" / "target.toml")


@pytest.mark.parametrize("kind", ["target-build", "board-build"])
def test_a_stored_description_is_written_again_as_it_was(kind, tmp_path):
    stored = json.loads((VERSIONS[-1] / kind / "model.json").read_text())
    write_description(replace(load_build(VERSIONS[-1] / kind), folder=tmp_path))
    written = json.loads((tmp_path / "model.json").read_text())
    # `metadata` was always empty and never read. `input_labels` may be absent.
    del stored["metadata"], written["input_labels"]
    assert written == stored


@pytest.mark.parametrize("kind", ["target-build", "board-build"])
def test_a_stored_library_runs(kind, tmp_path, capsys):
    def run(entry, **arrays):
        np.savez(inputs := tmp_path / "inputs.npz", **arrays)
        main(["run", str(STORED / "version-2" / kind), "--entry", entry, "--inputs", str(inputs), "--json"])
        return json.loads(capsys.readouterr().out)

    assert run("add", total=1.0, x=np.float32([1, 2, 3])) == {"outputs": {"result": 7}}
    assert run("read", total=7.0, gain=2.0) == {"outputs": {"result": 14}}
    assert "the first must be positive" in str(run("add", total=1.0, x=np.float32([-1]))["error"])


def test_a_stored_library_with_dynamic_state_and_a_selection_runs(tmp_path, capsys):
    np.savez(inputs := tmp_path / "inputs.npz", sums=np.float32([1, 1, 1]), x=np.float32([4, -2, 3]))
    main(["run", str(STORED / "version-3" / "target-build"), "--entry", "keep", "--inputs", str(inputs), "--json"])
    assert json.loads(capsys.readouterr().out) == {"outputs": {"result_0": [5, -1, 4], "result_1": [4, 3]}}


@pytest.mark.parametrize("name", ["version-2/target-build", "version-2/board-build", "version-3/target-build"])
def test_a_stored_library_is_described_again_as_it_was(name, tmp_path):
    folder = STORED / name
    write_description(replace(load_build(folder), folder=tmp_path))
    assert json.loads((tmp_path / "model.json").read_text()) == json.loads((folder / "model.json").read_text())
