"""Check random programs against JAX. A failure is shrunk and printed as a test.

python scripts/fuzz.py --programs 1000 --target riscv64 aarch64 riscv32
"""

import argparse
import sys
import warnings

import hypothesis
import jax

import jaxedge
from fuzzing.checking import NAMES, check
from fuzzing.programs import Program, programs

# JAX keeps what it has compiled, and would run out of memory maps.
_CLEAR_CACHES_EVERY = 100


def fuzz(target: str, count: int, seed: int, shrink: bool = True) -> int:
    """Returns how many different programs passed. Raises at the first failure, with the test in a note."""
    passed: set[str] = set()

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate, *([hypothesis.Phase.shrink] if shrink else [])],
    )
    @hypothesis.given(programs())
    def run(program: Program) -> None:
        test = program.as_test(target)
        hypothesis.assume(test not in passed)
        hypothesis.note(test)
        names = dict(NAMES)
        exec(program.source, names)
        check(names["function"], program.inputs, target, program.seed, **program.options)
        passed.add(test)
        if len(passed) % _CLEAR_CACHES_EVERY == 0:
            jax.clear_caches()

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxedge.JaxEdgeWarning)
        try:
            run()
        except Exception:
            print(f"# {target}: {len(passed)} programs passed, and one did not", flush=True)
            raise
    return len(passed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", nargs="+", default=["riscv64", "aarch64", "riscv32"])
    parser.add_argument("--programs", type=int, default=1000, help="for each target")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-shrink", action="store_true", help="report a failure as it was found")
    options = parser.parse_args()
    status = 0
    for offset, target in enumerate(options.target):
        try:
            count = fuzz(target, options.programs, options.seed * len(options.target) + offset, not options.no_shrink)
            print(f"{target}: {count} programs passed", flush=True)
        except Exception as error:
            test = next((note for note in getattr(error, "__notes__", []) if note.startswith("from fuzzing")), "")
            print(f"# {target}: {type(error).__name__}: {error}".replace("\n", "\n# "), test, sep="\n", flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
