"""Compiles under a random `max_workspace`, which may be more than the compiler can keep."""

from collections.abc import Callable

import jaxedge
from jaxedge.base.errors import WorkspaceError


def within_workspace(build: Callable[..., jaxedge.Program], limit: int | None) -> jaxedge.Program:
    """Where the limit is refused, the size that the error offers must hold."""
    try:
        program = build(max_workspace=limit)
    except WorkspaceError as error:
        assert error.least > limit
        # In a library, another entry may need more still.
        return within_workspace(build, error.least)
    assert limit is None or program.sizes.workspace <= limit
    return program
