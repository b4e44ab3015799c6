"""Check random programs against references that share no code with the compiler. A failure prints a reproducer.

python scripts/fuzz.py --programs 1000 --target riscv64 aarch64 riscv32
python scripts/fuzz.py --programs 1000 --target host --kind python quantized real threads
"""

import argparse
import importlib
import sys
import warnings

import hypothesis
import jax

import jaxedge
from fuzzing.checking import NAMES, check
from fuzzing.programs import Program, programs
from jaxedge.ir.rules import verifying_passes

# JAX keeps what it has compiled, and would run out of memory maps.
_CLEAR_CACHES_EVERY = 100
# Each of these modules makes one program of each seed.
_SEEDED = {
    "blocked": "blocked_products",
    "entries": "entry_points",
    "python": "python_programs",
    "quantized": "quantized_networks",
    "real": "real_values",
    "selections": "selections",
    "states": "state_machines",
    "strips": "layer_chains",
    "attention": "attention",
    "threads": "threaded_programs",
}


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


def _operations_pass(target: str, count: int, seed: int, shrink: bool) -> bool:
    try:
        print(f"{target}: {fuzz(target, count, seed, shrink)} programs passed", flush=True)
    except Exception as error:
        test = next((note for note in getattr(error, "__notes__", []) if note.startswith("from fuzzing")), "")
        print(f"# {target}: {type(error).__name__}: {error}".replace("\n", "\n# "), test, sep="\n", flush=True)
        return False
    return True


def _seeded_pass(kind: str, target: str, count: int, seed: int) -> bool:
    failures = importlib.import_module(f"fuzzing.{_SEEDED[kind]}").failures
    seeds, failed = range(seed * count, (seed + 1) * count), 0
    for start in range(0, count, _CLEAR_CACHES_EVERY):
        for reproducer in failures(seeds[start : start + _CLEAR_CACHES_EVERY], target):
            print(reproducer, flush=True)
            failed += 1
        jax.clear_caches()
    print(f"{target}, {kind}: {count - failed} of {count} programs passed", flush=True)
    return not failed


@verifying_passes()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kind", nargs="+", choices=["operations", *_SEEDED], default=["operations"])
    parser.add_argument("--target", nargs="+", default=["riscv64", "aarch64", "riscv32"])
    parser.add_argument("--programs", type=int, default=1000, help="of each kind, for each target")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-shrink", action="store_true", help="report a failure of operations as it was found")
    options = parser.parse_args()
    passed = True
    for offset, target in enumerate(options.target):
        seed = options.seed * len(options.target) + offset
        for kind in options.kind:
            if kind == "operations":
                passed &= _operations_pass(target, options.programs, seed, not options.no_shrink)
            else:
                passed &= _seeded_pass(kind, target, options.programs, seed)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
