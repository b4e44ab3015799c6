"""Rewrites Python's control flow so that it can depend on traced values.

`source` turns a function into one that calls `runtime` for each construct.
The runtime gives Python values Python's meaning, and stages `branches` and `loops` on traced ones.
Inside those, Python's own numbers are `static` values, which `trips` follows from one trip to the next.
Other objects cross them as `choices`, or field by field through `joins`.
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from jaxedge.frontend.autograph import runtime
from jaxedge.frontend.autograph.control.heap import Snapshot
from jaxedge.frontend.autograph.tracking.session import session


def converting(function: Callable[..., Any]) -> AbstractContextManager[None]:
    return session.entered(lambda: set(Snapshot(function).objects))


def convert(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` with its control flow converted, and that of all the user's code that it calls."""
    if not callable(function):
        return function

    @functools.wraps(function, updated=())
    def converted(*args: Any, **kwargs: Any) -> Any:
        with converting(function):
            result = runtime.converted(function, keeps_members=True)(*args, **kwargs)
            session.aliases.check_all(result)
            return result

    return converted
