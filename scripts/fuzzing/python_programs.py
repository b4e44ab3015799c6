"""Holds autograph against CPython, which runs the same random functions unconverted on NumPy arrays."""

import runpy
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxedge
from fuzzing.python_sources import HEADER, source
from jaxedge.base.errors import UnsupportedError

_PROGRAMS_IN_A_BINARY = 10
_TOLERANCE = 5e-5
"""A result is a float32 sum of up to about a thousand positive terms."""
_MOST_REFUSED = 0.02
_INPUTS = [
    (np.random.default_rng(n).integers(64, 128, 8).astype(np.float32) / np.float32(64), np.int32(n)) for n in (0, 3, 5)
]


def failures(seeds: range, target: str) -> Iterator[str]:
    """A reproducer for each program that is wrong. Refusals with a line count only if they are frequent."""
    refusals: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        for start in range(0, len(seeds), _PROGRAMS_IN_A_BINARY):
            batch = seeds[start : start + _PROGRAMS_IN_A_BINARY]
            file = Path(folder, f"programs_{batch[0]}.py")
            file.write_text("\n\n".join([HEADER, *map(source, batch)]))
            defined = runpy.run_path(str(file))
            yield from _check({seed: defined[f"program_{seed}"] for seed in batch}, target, refusals)
            jax.clear_caches()
    print(f"{len(refusals)} of {len(seeds)} Python programs were refused", file=sys.stderr)
    if len(refusals) > _MOST_REFUSED * len(seeds) + 1:
        yield from refusals


def _reproducer(seed: int, problem: object) -> str:
    return f"# Seed {seed}: " + str(problem).replace("\n", "\n# ") + f"\n{HEADER}\n\n{source(seed)}"


def _check(functions: dict[int, Callable[..., Any]], target: str, refusals: list[str]) -> Iterator[str]:
    def model(x: Any, n: Any) -> list[Any]:
        return [each(x, n) for each in functions.values()]

    seeds = list(functions)
    try:
        program = jaxedge.compile(model, *_INPUTS[0], target=target, autograph=True)
        results = [program(*arguments) for arguments in _INPUTS]
    except Exception as error:
        if len(seeds) > 1:
            # One refusal must not hide the others.
            for seed in seeds:
                yield from _check({seed: functions[seed]}, target, refusals)
        elif isinstance(error, UnsupportedError) and error.where:
            refusals.append(_reproducer(seeds[0], error))
        else:
            yield _reproducer(seeds[0], f"{type(error).__name__}: {error}")
        return
    for i, seed in enumerate(seeds):
        for (x, n), result in zip(_INPUTS, results, strict=True):
            got, wanted = np.hstack(result[i]), np.hstack(functions[seed](x.copy(), n))
            if not np.allclose(got, wanted, rtol=_TOLERANCE, atol=0):
                yield _reproducer(seed, f"on {target}, x={x.tolist()} and n={n} give {got}, and Python {wanted}")
                break
