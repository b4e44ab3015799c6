"""A run-time choice among Python's objects: members of enums, strings, functions, None, or values of several kinds.

Each option has a code, and the program holds the code of the one that it chose. A test of the code narrows the options
in the branches that it guards, so that `best` is a number where `best is not None`.
"""

import enum
import itertools
import operator
import types
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import jax

from jaxedge.base.errors import UnsupportedError
from jaxedge.base.user_code import calling_line
from jaxedge.frontend.autograph.arrays.operations import negate, operate, truth
from jaxedge.frontend.autograph.numbers.booleans import python_bool
from jaxedge.frontend.autograph.tracking.session import Known, session
from jaxedge.frontend.autograph.tracking.static import Static
from jaxedge.frontend.autograph.tracking.values import Varying, fits, is_traced
from jaxedge.frontend.enums import numbers_of


def identity(value: Any) -> Hashable:
    """Equal for objects that no program needs to tell apart. Each trace of a loop makes its functions anew."""
    if type(value) in (str, bytes, range, frozenset, int, bool):
        return id(type(value)), value
    if isinstance(value, types.MethodType):
        return id(value.__self__), identity(value.__func__)
    if isinstance(value, types.FunctionType) and not value.__kwdefaults__ and not vars(value):
        cells, defaults = map(id, value.__closure__ or ()), map(identity, value.__defaults__ or ())
        return id(value.__code__), id(value.__globals__), tuple(cells), tuple(defaults)
    return id(value)


@jax.tree_util.register_static
class Held:
    """An object that crosses a branch or loop as itself, whatever it holds."""

    def __init__(self, value: Any) -> None:
        self.value, self.key = value, identity(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Held) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


@jax.tree_util.register_pytree_node_class
class Choice(Varying):
    """Its operators are built on this module, so `objects` adds them."""

    def __init__(self, code: Any, options: Mapping[int, Any]) -> None:
        """An option is `Held`, or else a value of which only the kind is fixed, such as an array or a tuple."""
        self.option_code, self.option_values = code, dict(sorted(options.items()))

    def tree_flatten(self) -> tuple[list[Any], tuple[int, ...]]:
        return [self.option_code, *self.option_values.values()], tuple(self.option_values)

    @classmethod
    def tree_unflatten(cls, codes: tuple[int, ...], children: list[Any]) -> "Choice":
        return cls(children[0], dict(zip(codes, children[1:], strict=True)))


@jax.tree_util.register_pytree_node_class
class FlagBits(Varying):
    """A member of a `Flag`, which has too many combinations to list. `flags` has its operators."""

    def __init__(self, kind: type[enum.Flag], bits: Any) -> None:
        self.flag_kind, self.flag_bits = kind, bits

    def tree_flatten(self) -> tuple[list[Any], type[enum.Flag]]:
        return [self.flag_bits], self.flag_kind

    @classmethod
    def tree_unflatten(cls, kind: type[enum.Flag], children: list[Any]) -> "FlagBits":
        return cls(kind, *children)


@dataclass(frozen=True)
class Cases:
    """A run-time integer, and a value for each that it can be."""

    number: Any
    outcomes: Mapping[int, Any]


def code_of(key: Hashable) -> int:
    """`key` is a `Held` object, or names a kind of value. An enum's codes follow its numbers, to spare a table."""
    codes = session.codes
    if key not in codes:
        taken = set(codes.values())
        if isinstance(key, Held) and isinstance(key.value, enum.Enum) and not isinstance(key.value, enum.Flag):
            members = numbers_of(type(key.value))
            shift = 0 if taken.isdisjoint(members) else max(taken) + 1 - min(members)
            if fits(max(members) + shift):
                codes.update({Held(member): number + shift for number, member in members.items()})
        codes.setdefault(key, next(code for code in itertools.count() if code not in taken))
    return codes[key]


def released(option: Any) -> Any:
    return option.value if isinstance(option, Held) else option


def open_options(choice: Choice, known: Known) -> dict[int, Any]:
    code, options = choice.option_code, choice.option_values
    if is_traced(code) and code.shape:
        raise UnsupportedError(
            "JAX has stacked Python objects that are chosen at run time, and no array can hold them",
            where=calling_line(),
            hint="use an IntEnum, or return the member's .value",
        )
    left = {code} if type(code) is int else known.get(id(code), options)
    # None is left only in code that never runs.
    return {each: option for each, option in options.items() if each in left} or dict([next(iter(options.items()))])


def cases_of(choice: Choice) -> Cases:
    options = open_options(choice, session.known)
    return Cases(choice.option_code, {code: released(option) for code, option in options.items()})


def narrowed(value: Any) -> Any:
    """The option itself, where only one is left."""
    while type(value) is Choice and len(options := open_options(value, session.known)) == 1:
        value = released(*options.values())
    return value


def is_among(cases: Cases, wanted: Collection[int]) -> Any:
    inside = sorted(code for code in cases.outcomes if code in wanted)
    outside = sorted(code for code in cases.outcomes if code not in wanted)
    number = cases.number
    if not inside or not outside or type(number) is int:
        return number in inside if type(number) is int else not outside
    if min(len(inside), len(outside)) > 1 and inside[-1] < outside[0]:
        test = operate(operator.le, number, inside[-1])
    elif min(len(inside), len(outside)) > 1 and inside[0] > outside[-1]:
        test = operate(operator.ge, number, inside[0])
    elif len(inside) <= len(outside):
        test = reduce(operator.or_, (operate(operator.eq, number, code) for code in inside))
    else:
        test = reduce(operator.and_, (operate(operator.ne, number, code) for code in outside))
    return noted(python_bool(truth(test)), {id(number): frozenset(inside)}, {id(number): frozenset(outside)}, number)


def is_test(value: Any) -> bool:
    return isinstance(value, Static) or (is_traced(value) and value.dtype == bool and not value.shape)


def noted(test: Any, if_true: Known, if_false: Known, *codes: Any) -> Any:
    """Remembers what `test` tells of some codes. They are kept, so that their identities are not reused."""
    if is_test(test) and (if_true or if_false):
        session.implications[id(test)] = (if_true, if_false, (test, codes))
    return test


def implied(test: Any, outcome: bool) -> Known:
    found = session.implications.get(id(test))
    return {} if found is None else found[0] if outcome else found[1]


def tested(value: Any) -> Any:
    """The truth of `value`, with all that is known of it."""
    test = truth(value)
    return test if test is value else noted(test, implied(value, True), implied(value, False))


def negated(test: Any) -> Any:
    return noted(python_bool(negate(test)), implied(test, False), implied(test, True))


def together(first: Known, second: Known) -> Known:
    return {key: first.get(key, codes) & codes for key, codes in {**first, **second}.items()}


def in_common(ways: Iterable[Known]) -> Known:
    """What holds on each of several ways. One on which a code can be nothing is never taken."""
    taken = [known for known in ways if all(known.values())]
    keys = set.intersection(*map(set, taken)) if taken else ()
    return {key: frozenset().union(*(known[key] for known in taken)) for key in keys}


def conjunction(first: Any, second: Any) -> Any:
    if_true = together(implied(first, True), implied(second, True))
    if_false = in_common([implied(first, False), implied(second, False)])
    return noted(python_bool(truth(operate(operator.and_, first, second))), if_true, if_false)
