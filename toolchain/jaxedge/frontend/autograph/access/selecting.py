"""Gives the outcome that a run-time integer selects: from a formula or a table if possible, else from branches."""

import enum
import operator
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify

from jaxedge.base.errors import InputError, UnsupportedError
from jaxedge.base.user_code import calling_line, summarize
from jaxedge.frontend.autograph.arrays.operations import applied, lowered, possible
from jaxedge.frontend.autograph.control.branches import each
from jaxedge.frontend.autograph.control.choices import (
    Cases,
    Choice,
    FlagBits,
    Held,
    cases_of,
    code_of,
    is_among,
    narrowed,
)
from jaxedge.frontend.autograph.tracking import values
from jaxedge.frontend.autograph.tracking.session import session
from jaxedge.frontend.autograph.tracking.static import Static
from jaxedge.frontend.autograph.tracking.values import UNSET, Varying, is_numeric, is_python_number

_MOST_GAPS = 64
"""The entries that a table may waste, where the numbers are not consecutive."""


def require(test: Any, problem: str) -> None:
    """Stops the model where Python would raise the exception that `problem` describes."""
    if test is True or (isinstance(test, Static) and all(possible(test) or [False])):
        return
    if test is False and not session.regions:
        raise InputError(problem, where=calling_line())
    if session.catches:
        raise UnsupportedError(
            f"{problem} may be raised at run time, in a function that has a try",
            where=calling_line(),
            hint="test for the case with an if, in place of catching the exception",
        )
    message = f"{problem}, at {calling_line()}".replace("{", "{{").replace("}", "}}")
    # A test that Python never arrives at has no values, and so no type of its own.
    checkify.check(jnp.asarray(lowered(test), bool), message)


def restricted(cases: Cases, kept: Collection[int], problem: str) -> Cases:
    """The cases in which Python goes on. In the others it raises."""
    if not kept:
        raise InputError(problem, where=calling_line())
    require(is_among(cases, kept), problem)
    return Cases(cases.number, {number: cases.outcomes[number] for number in kept})


def mapped(cases: Cases, function: Callable[[Any], Any]) -> Cases:
    """For a function that has no effect and stages no check, so that it may run on options that are not chosen."""
    outcomes, problem = {}, ""
    for number, option in cases.outcomes.items():
        try:
            outcomes[number] = function(option)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            problem = problem or summarize(error)
    return Cases(restricted(cases, outcomes, problem).number, outcomes)


def each_option(choice: Choice, function: Callable[[Any], Any], *reaches: Any) -> Any:
    """`function` of the chosen option. That None will not do is known only at run time."""

    def call(option: Any) -> Any:
        try:
            return function(narrowed(option))
        except (AttributeError, TypeError) as error:
            if option is not None or "None" not in str(error) or not session.regions:
                raise
            require(False, summarize(error))
            return UNSET

    return each(cases_of(choice), call, *reaches)


def selected(cases: Cases) -> Any:
    outcomes = list(cases.outcomes.values())
    first, kinds = outcomes[0], set(map(type, outcomes))

    def of_each(function: Callable[[Any], Any]) -> Any:
        return selected(Cases(cases.number, {number: function(each) for number, each in cases.outcomes.items()}))

    if type(cases.number) is int:
        return cases.outcomes[cases.number]
    if all(values.same(first, outcome) for outcome in outcomes):
        return first
    if kinds == {bool}:
        return is_among(cases, [number for number, outcome in cases.outcomes.items() if outcome])
    if all(map(is_python_number, outcomes)) and (number := _number(cases)) is not None:
        return number
    if len(kinds) == 1 and isinstance(first, enum.Flag):
        return FlagBits(type(first), of_each(lambda member: member.value))
    if len(kinds) == 1 and isinstance(first, tuple) and len(set(map(len, outcomes))) == 1:
        return tuple.__new__(type(first), [of_each(operator.itemgetter(i)) for i in range(len(first))])
    if not any(is_numeric(outcome) or isinstance(outcome, Varying) for outcome in outcomes):
        session.choices_made[False] += 1
        options = {code_of(Held(outcome)): Held(outcome) for outcome in outcomes}
        return narrowed(Choice(of_each(lambda outcome: code_of(Held(outcome))), options))
    return each(cases, lambda outcome: outcome)


def _number(cases: Cases) -> Any:
    """None if the numbers do not fit in JAX's types."""
    number, outcomes = cases.number, dict(cases.outcomes)
    first = next(iter(outcomes.values()))
    is_whole = all(type(each) in (bool, int) for each in outcomes.values())
    shifts = {outcome - key for key, outcome in outcomes.items()} if is_whole else set()
    if len(shifts) == 1 and all(map(values.fits, (*shifts, *outcomes.values()))):
        return number + shift if (shift := shifts.pop()) else number
    if isinstance(number, Static):
        return applied(dict.get, outcomes, number, first)
    if is_whole and not all(map(values.fits, outcomes.values())):
        return None
    kind: type = int if is_whole else type(sum(outcomes.values()))
    low, high = min(outcomes), max(outcomes)
    if 2 < len(outcomes) >= high - low - _MOST_GAPS:
        table = np.array([outcomes.get(key, first) for key in range(low, high + 1)], values.type_of(kind()).dtype)
        found = jax.lax.dynamic_index_in_dim(table, number - low, keepdims=False, allow_negative_indices=False)
        return values.like_python(found, kind)
    found = kind(first)
    for key, outcome in list(outcomes.items())[1:]:
        found = jnp.where(number == key, kind(outcome), found)
    return values.like_python(found, kind)


def as_number(value: Any) -> Any:
    """The integer that a member of an `IntEnum` or `IntFlag` is. Other values stay as they are."""
    value = narrowed(value)
    if isinstance(value, FlagBits):
        return value.flag_bits if issubclass(value.flag_kind, int) else value
    if isinstance(value, enum.Enum) and isinstance(value, int | float):
        return value.value
    if isinstance(value, Choice):
        cases = cases_of(value)
        numbers = {code: as_number(option) for code, option in cases.outcomes.items()}
        if all(map(is_numeric, numbers.values())):
            return selected(Cases(cases.number, numbers))
    return value
