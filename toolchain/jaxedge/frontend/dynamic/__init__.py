"""Our versions of the JAX functions whose own Python needs a fixed size. Importing a module registers its versions."""

from jaxedge.frontend.dynamic import cosines, fourier, searching, spectra

__all__ = ["cosines", "fourier", "searching", "spectra"]
