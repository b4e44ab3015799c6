"""Tries every public function of JAX on a dynamic axis, and writes what does not work into docs/dynamic-shapes.md.

It fails if a result differs from JAX's, or if an error is not a clear one of ours.
"""

import argparse
import fnmatch
import multiprocessing
import os
import sys
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import groupby
from pathlib import Path

import jax

from jaxedge.frontend.public_functions import public_functions
from sweeping.calls import calls_of
from sweeping.outcomes import LENGTHS, Outcome, run, translate

PAGE = Path(__file__).parents[1] / "docs" / "dynamic-shapes.md"
HEADING = "## What does not work\n"
_FUNCTIONS_IN_A_BINARY = 20


def sweep(names: Sequence[str], *, running: bool) -> list[Outcome]:
    warnings.simplefilter("ignore")
    translated = [translate(call) for name in names for call in calls_of(name)]
    if not running:
        return translated
    outcomes = {each.call: each for each in translated}
    compiling = sorted((each for each in translated if not each.refusal), key=lambda each: each.least)
    for _, group in groupby(compiling, lambda each: each.least):
        outcomes |= {each.call: each for each in run(list(group))}
    return list(outcomes.values())


def _listing(items: Iterable[object]) -> str:
    return ", ".join(f"`{item}`" for item in items)


def _module(name: str) -> str:
    return name.rpartition(".")[0]


def section(outcomes: Sequence[Outcome], *, running: bool) -> str:
    called = {each.call.name for each in outcomes}
    refused = [each.call for each in outcomes if each.refusal]
    failing = {call.name for call in refused}
    partly = failing & {each.call.name for each in outcomes if not each.refusal}
    uncalled = [name for name in public_functions() if name not in called]
    shortened = [f"`{each.call}` needs {each.least}" for each in outcomes if each.refuses_more]
    compared = f"It runs each call that compiles at the lengths {', '.join(map(str, LENGTHS))}, and compares with JAX. "
    summary = (
        f"`python scripts/sweep_dynamic_shapes.py{' --run' * running}` writes this section. JAX {jax.__version__} has "
        f"{len(public_functions())} public functions in `jax.numpy`, `jax.nn`, `jax.lax` and `jax.scipy`. The script "
        f"compiles {len(outcomes):,} calls of {len(called)} of them. {compared * running}{len(called - failing)} "
        f"functions work in every call, {len(partly)} in some, and {len(failing - partly)} in none."
    )
    refused_rows = (
        f"| `{module}` | {_listing(calls)} |" for module, calls in groupby(refused, lambda call: _module(call.name))
    )
    uncalled_rows = (
        f"| `{module}` | {_listing(name.rpartition('.')[2] for name in names)} |"
        for module, names in groupby(uncalled, _module)
    )
    lines = [
        HEADING,
        textwrap.fill(summary, 120),
        "\nThese calls are refused. `x`, `y`, `i`, `j`, `mask` and `rising` are vectors of the dynamic length `n`.",
        "`A` has the shape `(n, 3)`, `S` has `(n, n)`, and `taps` has three elements.",
        "\n| Module | Refused calls |\n|---|---|",
        *refused_rows,
        "",
        textwrap.fill(f"Some calls refuse short arrays for which JAX has an answer: {', '.join(shortened)}.", 120),
        f"\nIt has no call for the other {len(uncalled)} functions. Most take no array, or need several devices.",
        "\n| Module | Not tried |\n|---|---|",
        *uncalled_rows,
    ]
    return "\n".join(lines) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="such as 'jax.nn.*'; the page then stays as it is")
    parser.add_argument("--run", action="store_true", help="build and run binaries too")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    patterns = options.patterns or ["*"]
    names = [name for name in public_functions() if any(fnmatch.fnmatch(name, each) for each in patterns)]
    shares = [names[at : at + _FUNCTIONS_IN_A_BINARY] for at in range(0, len(names), _FUNCTIONS_IN_A_BINARY)]
    outcomes = []
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for share in pool.map(partial(sweep, running=options.run), shares):
            outcomes += share
            for each in share:
                if problem := each.fault or each.refusal:
                    kind = "FAULT" if each.fault else "refused"
                    print(f"{kind} {_module(each.call.name)}.{each.call}: {' '.join(problem.split()):.300}", flush=True)
    faults = sum(bool(each.fault) for each in outcomes)
    print(f"{len(outcomes)} calls, {sum(bool(each.refusal) for each in outcomes)} refused, {faults} faults")
    if not options.patterns:
        PAGE.write_text(
            PAGE.read_text(encoding="utf-8").partition(HEADING)[0] + section(outcomes, running=options.run),
            encoding="utf-8",
        )
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
