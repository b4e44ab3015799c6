"""Our versions of the JAX functions whose own Python needs a fixed size. Importing a module registers its versions."""

from jaxedge.frontend.dynamic import (
    batches,
    convolutions,
    cosines,
    fourier,
    least_sizes,
    lenient,
    matrices,
    rearranging,
    retracing,
    scans,
    searching,
    sequences,
    spectra,
)

__all__ = [
    "batches",
    "convolutions",
    "cosines",
    "fourier",
    "least_sizes",
    "lenient",
    "matrices",
    "rearranging",
    "retracing",
    "scans",
    "searching",
    "sequences",
    "spectra",
]
