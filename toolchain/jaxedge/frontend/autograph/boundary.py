"""Turns a model's coded inputs into choices, and the choices among its results into codes."""

import enum
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxedge.base.errors import SourceLine, UnsupportedError
from jaxedge.frontend.autograph import converting
from jaxedge.frontend.autograph.access.selecting import as_number, selected
from jaxedge.frontend.autograph.arrays.operations import lowered
from jaxedge.frontend.autograph.control.choices import Cases, FlagBits, cases_of, narrowed
from jaxedge.frontend.autograph.tracking import values
from jaxedge.frontend.autograph.tracking.session import session
from jaxedge.frontend.autograph.tracking.values import Varying, describe, is_numeric
from jaxedge.frontend.enums import CodedType
from jaxedge.frontend.failures import definition_line


def call_model(
    function: Callable[..., Any],
    call: Callable[[list[Any]], Any],
    leaves: Sequence[Any],
    types: Sequence[jax.ShapeDtypeStruct],
) -> tuple[Any, dict[int, CodedType]]:
    """`call` takes the input leaves to `function`. Returns its arrays, and by position the types of the coded ones."""
    with converting(function):
        marked = call(list(map(_decoded, leaves, types)))
        structure: Any
        results, structure = jax.tree.flatten(marked, is_leaf=lambda part: isinstance(part, Varying))
        pairs = [_encoded(result, definition_line(function)) for result in results]
    return structure.unflatten(leaf for leaf, _ in pairs), {
        i: kind for i, (_, kind) in enumerate(pairs) if kind is not None
    }


def _decoded(leaf: Any, kind: jax.ShapeDtypeStruct) -> Any:
    if not isinstance(kind, CodedType):
        return leaf
    number = values.like_python(leaf)
    return FlagBits(kind.meanings, number) if kind.is_flag else selected(Cases(number, kind.numbered))


def _encoded(leaf: Any, where: SourceLine | None) -> tuple[Any, CodedType | None]:
    leaf = narrowed(leaf)
    session.aliases.check(leaf)
    if isinstance(leaf, FlagBits):
        kind, number = CodedType(leaf.flag_kind), leaf.flag_bits
    elif isinstance(leaf, enum.Enum):
        kind = CodedType(type(leaf))
        number = kind.encode(leaf, "the result")
    elif not isinstance(leaf, Varying):
        return lowered(leaf), None
    else:
        cases = cases_of(leaf)  # type: ignore[arg-type]
        options = list(cases.outcomes.values())
        if len(set(map(type, options))) == 1 and isinstance(options[0], enum.Enum):
            kind = CodedType(type(options[0]))
        elif is_numeric(number := as_number(leaf)):
            return lowered(number), None
        elif all(isinstance(option, enum.Enum | str | None) for option in options):
            kind = CodedType(tuple(sorted(options, key=lambda option: (option is not None, str(option)))))
        else:
            kinds = " or ".join(dict.fromkeys(map(describe, options)))
            raise UnsupportedError(
                f"the result is {kinds}, depending on a run-time condition",
                where=where,
                hint="return a value of one shape and structure on every path, with a bool that says if it is valid",
            )
        numbers = {id(meaning): number for number, meaning in kind.numbered.items()}
        number = selected(Cases(cases.number, {code: numbers[id(each)] for code, each in cases.outcomes.items()}))
    return values.cast(lowered(number), kind), kind
