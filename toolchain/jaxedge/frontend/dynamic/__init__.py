"""Our versions of the JAX functions whose own Python needs a fixed size. Importing a module registers its versions."""

from jaxedge.frontend.dynamic import fourier, searching

__all__ = ["fourier", "searching"]
