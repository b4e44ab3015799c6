"""From LLVM IR to the files that a user gets: header, library, executable and their description."""

from jaxedge.link.builder import assembly, build
from jaxedge.link.description import load_build
from jaxedge.link.record import Build, Firmware, Sizes

__all__ = ["Build", "Firmware", "Sizes", "assembly", "build", "load_build"]
