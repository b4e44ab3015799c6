"""What the tests share."""

from pathlib import Path

import numpy as np

from jaxedge import device, testing
from jaxedge.api.calls import input_arrays
from jaxedge.verify import Trial, Verifier

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"


def assert_program_matches_jax(program, *args):
    """On the given inputs alone: a test that calls this for several sizes needs no extreme ones beside each."""
    with device.open_session(program.build, poison=True) as session:
        verifier = Verifier(program.traced, program.compiled, session, 300)
        case = verifier.judge(Trial("given inputs", input_arrays(program.traced, args, {})))
    assert case.matches, case.problems
    assert not case.stopped


def assert_matches_jax(function, *args, target="riscv64", **options):
    """On one target and the given inputs alone. Returns the program."""
    return testing.assert_matches_jax(function, *args, targets=[target], trials=0, **options)[0]


def normal(*shape, scale=1.0, seed=0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(np.float32)


class Groups(dict):
    """Functions that share a binary, by the name of their group."""

    def case(self, group):
        def register(function):
            self.setdefault(group, []).append(function)
            return function

        return register
