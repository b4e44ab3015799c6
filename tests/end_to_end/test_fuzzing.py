"""A short, seeded run of the random programs. `scripts/fuzz.py` runs them for long."""

import numpy as np
import pytest

import fuzz
from fuzzing import entry_points, state_machines
from fuzzing.programs import Program
from jaxedge import device


@pytest.mark.parametrize(("target", "seed"), [("riscv64", 1), ("aarch64", 2), ("riscv32", 3)])
def test_random_programs(target, seed):
    assert fuzz.fuzz(target, 10, seed, shrink=False) == 10


def test_random_state_machines():
    assert not list(state_machines.failures(range(141, 143), "host"))


def test_random_libraries():
    assert not list(entry_points.failures(range(3), "cortex-m4f"))


def test_a_printed_failure_is_a_test_that_tells_right_from_wrong(monkeypatch):
    program = Program(
        ("def function(x):", "    return [wrap(x @ table((5, 3), 'float32', 1))]"), ((("n", 5), "float32"),), {}, 0
    )
    names = {}
    exec(program.as_test("host"), names)
    names["test_found_by_fuzzing"]()
    run = device.run
    monkeypatch.setattr(device, "run", lambda *a, **k: [[y + np.float32(1) for y in ys] for ys in run(*a, **k)])
    with pytest.raises(AssertionError, match="the tuned path differs"):
        names["test_found_by_fuzzing"]()
