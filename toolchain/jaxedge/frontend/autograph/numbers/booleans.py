"""Tells the run-time values that stand for Python's bools from NumPy's: `True + True` is 2 only for Python's.

JAX has weak types for the other numbers, but does not keep one for a bool.
"""

from collections.abc import Iterable
from typing import Any

from jaxedge.frontend.autograph.numbers.tables import sample
from jaxedge.frontend.autograph.tracking.session import session
from jaxedge.frontend.autograph.tracking.static import Static
from jaxedge.frontend.autograph.tracking.values import UNSET, is_numeric, is_python_number, is_traced, like_python


def _is_traced_bool(value: Any) -> bool:
    return is_traced(value) and value.dtype == bool and not value.shape


def is_pythons(value: Any) -> bool:
    """Whether this would be no array or NumPy scalar in plain Python."""
    if is_traced(value):
        return id(value) in session.python_bools or (value.weak_type and not value.shape)
    return is_python_number(sample(value)) if isinstance(value, Static) or is_numeric(value) else True


def python_bool(test: Any, sources: Iterable[Any] = ()) -> Any:
    """Notes that `test` is Python's own bool, if all that it comes from is Python's."""
    if _is_traced_bool(test) and all(source is UNSET or is_pythons(source) for source in sources):
        session.python_bools[id(test)] = test
    return test


def counted(value: Any) -> Any:
    """For arithmetic, in which Python's bool is an integer."""
    return like_python(value) if id(value) in session.python_bools else value
