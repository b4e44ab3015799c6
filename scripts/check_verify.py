"""Measures `jaxedge verify`: how many faulty binaries it catches, and whether it raises an alarm on honest ones."""

import argparse
import fnmatch
import itertools
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxedge
from benchmark.workloads import WORKLOADS
from jaxedge.cli.inputs.model_file import load_model_file
from jaxedge.testing import assert_program_matches_jax
from verifying.mutations import Mutation
from verifying.programs import DELICATE, ORDINARY, Case

EXAMPLES = Path(__file__).parents[1] / "examples"
WITHOUT_MODEL = ("keywords.py", "smollm.py")
"""These train or download theirs only when they are run."""
DIFFERENCE = 0.01
REQUIRED_SHARE = 0.95
TRIALS = 3


def example(path: Path) -> Case:
    file = load_model_file(str(path))
    return Case(file.source, tuple(file.example_args))


def honest_programs() -> dict[str, Callable[[], Case]]:
    workloads = {name: lambda build=build: Case(*build()) for name, build in WORKLOADS.items()}
    paths = sorted(path for path in EXAMPLES.glob("*.py") if path.name not in WITHOUT_MODEL)
    examples = {f"example_{path.stem}": lambda path=path: example(path) for path in paths}
    return ORDINARY | DELICATE | workloads | examples


def alarm(program: jaxedge.Program, case: Case) -> str | None:
    try:
        assert_program_matches_jax(program, *case.args, trials=TRIALS)
    except AssertionError as error:
        return " ".join(str(error).split())
    return None


def differs(mutant: Any, honest: Any) -> bool:
    """Whether some element is off by more than 1% of itself. Plain NumPy decides, and none of verify's code.

    An element near zero counts as a hundredth of the lower quartile, so that a last bit is no difference.
    """
    for actual, expected in zip(jax.tree.leaves(mutant), jax.tree.leaves(honest), strict=True):
        actual, expected = actual.astype(np.complex128), expected.astype(np.complex128)
        floor = np.quantile(np.nan_to_num(abs(expected)), 0.25, method="lower") / 100
        if not np.isclose(actual, expected, DIFFERENCE, DIFFERENCE * floor + 1e-30, equal_nan=True).all():
            return True
    return False


def mutants(target: str, pattern: str, seed: int) -> Iterator[tuple[str, jaxedge.Program, Case]]:
    """Binaries with one wrong op, whose outputs differ from the honest binary's. The programs take turns."""
    generator, honest, seen = np.random.default_rng(seed), {}, set()
    for name in itertools.cycle(fnmatch.filter(ORDINARY, pattern)):
        case, mutation = ORDINARY[name](), Mutation(generator)
        if name not in honest:
            honest[name] = case.compile(target)(*case.args)
        program = case.compile(target, passes=mutation)
        program.timeout = 5
        label = f"{name}: {mutation.description}"
        try:
            if label not in seen and differs(program(*case.args), honest[name]):
                seen.add(label)
                yield label, program, case
        except jaxedge.RunError:
            # A crash or an endless loop needs no judge.
            continue


def measure_mutants(arguments: argparse.Namespace) -> bool:
    caught = 0
    found = mutants(arguments.target, arguments.programs, arguments.seed)
    for label, program, case in itertools.islice(found, arguments.mutants):
        is_caught = alarm(program, case) is not None
        caught += is_caught
        print(f"{'caught' if is_caught else 'MISSED'} {label}", flush=True)
    print(f"verify caught {caught} of {arguments.mutants} mutants on {arguments.target}")
    return caught >= REQUIRED_SHARE * arguments.mutants


def measure_alarms(arguments: argparse.Namespace) -> bool:
    programs, alarms = honest_programs(), 0
    names = fnmatch.filter(programs, arguments.programs)
    for name in names:
        case = programs[name]()
        text = alarm(case.compile(arguments.target), case)
        alarms += text is not None
        print(f"ALARM {name}: {text}" if text else f"quiet {name}", flush=True)
    print(f"verify raised an alarm on {alarms} of {len(names)} honest programs on {arguments.target}")
    return not alarms


def main() -> int:
    measures = {"alarms": measure_alarms, "mutants": measure_mutants}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=measures)
    parser.add_argument("--target", default="host")
    parser.add_argument("--programs", default="*", metavar="PATTERN")
    parser.add_argument("--mutants", type=int, default=100, metavar="N")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "float64", jaxedge.JaxEdgeWarning)
    results = [measure(arguments) for name, measure in measures.items() if arguments.only in (None, name)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
