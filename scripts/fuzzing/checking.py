"""Run a program on the tuned path, on the plain path and in JAX.

Both binaries run with a poisoned workspace, and with guard bytes around it and around the outputs.
With `threads`, each is built again with even small loops split, and must give the same bits.
With `max_workspace`, the tuned path gets that much, or the least that the compiler can manage.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxedge
from fuzzing.operations import DIMENSIONS, LONGEST_DYNAMIC
from fuzzing.threaded_programs import HAND_OVERS, assert_same_bits
from fuzzing.workspace_limits import within_workspace
from jaxedge import device
from jaxedge.verify import Reference

__all__ = ["NAMES", "check", "jax", "jnp", "lax", "np", "spread", "table", "wrap"]


def table(shape: Sequence[int], dtype: str, seed: int) -> np.ndarray:
    """Whole numbers from -4 to 4, or from 0 where the type has no sign."""
    low = 0 if dtype.startswith(("u", "bool")) else -4
    return np.asarray(np.random.default_rng(seed).integers(low, 2 if dtype == "bool" else 5, shape)).astype(dtype)


def _with_non_finite(array: np.ndarray, seed: int) -> np.ndarray:
    """A few, so that most sums stay finite."""
    if not jnp.issubdtype(array.dtype, jnp.floating) or not array.size:
        return array
    generator, spoiled = np.random.default_rng(seed), array.copy()
    places = generator.integers(array.size, size=1 + array.size // 40)
    spoiled.flat[places] = generator.choice([np.inf, -np.inf, np.nan], len(places))
    return spoiled


def spread(x: Any, dtype: str, seed: int) -> Any:
    """Integers from all over the type's range, its ends among them, that depend on `x`."""
    limits = np.iinfo(dtype)
    places = jnp.arange(x.size, dtype=jnp.int32).reshape(x.shape) + seed
    bits = (x.astype(jnp.int32) + places * places) * 1103515245 >> 32 - limits.bits
    ends = jnp.where(places % 3 == 0, np.array(limits.min, dtype), np.array(limits.max, dtype))
    return jnp.where(places % (4 + seed) == 0, ends, bits.astype(dtype))


def wrap(x: Any) -> Any:
    """Brings values back into a small range, without flattening the differences between them."""
    return (x.astype(jnp.int32) % 13 - (0 if x.dtype.kind in "ub" else 6)).astype(x.dtype)


NAMES = {"jax": jax, "jnp": jnp, "lax": lax, "np": np, "spread": spread, "table": table, "wrap": wrap}


def _differences(reference: Reference, arrays: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[str]:
    with suppress(jaxedge.JaxEdgeError):
        if not any(comparison.wrong for comparison in reference.compare(arrays, outputs)):
            return []
    # XLA fails to compile some fusions, and can overwrite an array that its update still reads. Op by op, JAX works.
    with jax.disable_jit():
        return [str(comparison) for comparison in reference.compare(arrays, outputs) if comparison.wrong]


def _is_eager_answer(function: Callable[..., Any], arrays: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> bool:
    """A jaxpr's loops and branches still go to XLA, which folds `clz` of a negative int8 wrongly. Python's do not."""
    with jax.disable_jit():
        expected = jax.tree.leaves(function(*map(jnp.asarray, arrays)))
    return all(np.array_equal(*pair, equal_nan=True) for pair in zip(outputs, expected, strict=True))


def check(
    function: Callable[..., Any],
    inputs: Sequence[tuple[Sequence[Any], str]],
    target: str,
    seed: int,
    x64: bool = False,
    non_finite: bool = False,
    threads: int = 1,
    max_workspace: int | None = None,
    **options: Any,
) -> None:
    def sized(sizes: Sequence[Any]) -> list[tuple[tuple[Any, ...], str]]:
        named = dict(zip(DIMENSIONS, sizes, strict=True))
        return [(tuple(named.get(extent, extent) for extent in shape), dtype) for shape, dtype in inputs]

    short, long = 1 + seed % 7, LONGEST_DYNAMIC - seed % 4
    sizes = [(short, 1 + seed % 5)]
    if bounds := {extent: LONGEST_DYNAMIC for shape, _ in inputs for extent in shape if extent in DIMENSIONS}:
        options["max_dims"] = bounds
        sizes.append((long, LONGEST_DYNAMIC - seed % 9))
    calls = [[table(shape, dtype, seed + i) for i, (shape, dtype) in enumerate(sized(size))] for size in sizes]
    if non_finite:
        calls += [[_with_non_finite(array, seed) for array in arrays] for arrays in calls]
    types = [jax.ShapeDtypeStruct(*each) for each in sized(jax.export.symbolic_shape(",".join(DIMENSIONS)))]

    def compiled(tuned: bool, threads: int) -> jaxedge.Program:
        build = partial(jaxedge.compile, function, *types, target=target, tuned=tuned, threads=threads, **options)
        with jax.enable_x64(x64):
            return within_workspace(build, max_workspace if tuned else None)

    reference = None
    for path in ("tuned", "plain"):
        program = compiled(path == "tuned", 1)
        reference = reference or Reference(program.traced)
        for arrays, outputs in zip(calls, device.run(program.build, calls, timeout=60), strict=True):
            if wrong := _differences(reference, arrays, outputs):
                message = f"the {path} path differs from JAX on {target}: {'; '.join(wrong)}"
                with jax.enable_x64(x64):
                    assert _is_eager_answer(function, arrays, outputs), message
        if threads > 1:
            assert_same_bits(program, partial(compiled, path == "tuned"), calls, threads, HAND_OVERS[seed % 2])
