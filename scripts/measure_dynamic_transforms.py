"""Counts what an rfft costs on a dynamic axis, against a fixed one. Prints the table of docs/dynamic-shapes.md."""

import jax.numpy as jnp
import numpy as np

import jaxedge

TARGETS = ("cortex-m4f", "aarch64")
LENGTHS = (64, 100, 1000, 1021, 1024)


def main() -> None:
    signals = [np.random.default_rng(0).standard_normal(length).astype(np.float32) for length in LENGTHS]
    print(f"| Target | Axis | {' | '.join(f'{n:,} points' for n in LENGTHS)} | Flash | Workspace |")
    print("|---" * (len(LENGTHS) + 4) + "|")
    for target in TARGETS:
        dynamic = jaxedge.compile(jnp.fft.rfft, signals[0], shapes=("n",), max_dims={"n": LENGTHS[-1]}, target=target)
        fixed = [jaxedge.compile(jnp.fft.rfft, signal, target=target) for signal in signals]
        for axis, programs in (("Dynamic", [dynamic] * len(signals)), ("Fixed", fixed)):
            counts = [f"{program.profile(x).instructions:,}" for program, x in zip(programs, signals, strict=True)]
            sizes = programs[-1].sizes
            memory = [f"{count:,} B" for count in (sizes.code + sizes.constants, sizes.workspace)]
            print(f"| {' | '.join([target, axis, *counts, *memory])} |")


if __name__ == "__main__":
    main()
