"""The integers that stand for the members of an enum, and for other constants, in a model's inputs and outputs."""

import enum
import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxedge.base.errors import InputError

_INT32 = range(-(2**31), 2**31)


def numbers_of(kind: type[enum.Enum]) -> dict[int, Any]:
    """Each member under its value if all values are int32, and otherwise under its position."""
    members = list(dict.fromkeys(kind.__members__.values()))
    by_value = all(type(member.value) is int and member.value in _INT32 for member in members)
    return {member.value if by_value else position: member for position, member in enumerate(members)}


def all_bits(kind: type[enum.Flag]) -> int:
    return functools.reduce(operator.or_, (member.value for member in kind.__members__.values()), 0)


class CodedType(jax.ShapeDtypeStruct):
    """An int32 that stands for a member of an enum, or for one of some other constants."""

    def __init__(self, meanings: type[enum.Enum] | Sequence[Any]) -> None:
        super().__init__((), np.int32)  # type: ignore[no-untyped-call]
        object.__setattr__(self, "meanings", meanings)

    meanings: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CodedType) and self.meanings == other.meanings

    def __hash__(self) -> int:
        return hash(self.meanings)

    @property
    def is_flag(self) -> bool:
        return isinstance(self.meanings, type) and issubclass(self.meanings, enum.Flag)

    @property
    def numbered(self) -> dict[int, Any]:
        return numbers_of(self.meanings) if isinstance(self.meanings, type) else dict(enumerate(self.meanings))

    def decode(self, number: int) -> Any:
        return self.meanings(number) if self.is_flag else self.numbered.get(number, np.int32(number))

    def encode(self, value: Any, what: str) -> int:
        """`value` is a member, or the number of one."""
        name = getattr(self.meanings, "__name__", "the choices")
        if self.is_flag and type(value) is self.meanings:
            return int(value.value)
        if isinstance(value, enum.Enum | str | None):
            for number, meaning in self.numbered.items():
                if type(meaning) is type(value) and meaning == value:
                    return number
        elif np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iu":
            number = int(value)
            has_any_bits = self.is_flag and (issubclass(self.meanings, int) or not number & ~all_bits(self.meanings))
            if has_any_bits or number in self.numbered:
                return number
        raise InputError(f"{what} is {value!r:.60}, which is no member of {name}", hint="pass a member, or its number")

    def random_number(self, generator: np.random.Generator) -> int:
        if self.is_flag:
            return int(generator.integers(2**31)) & all_bits(self.meanings)
        return int(generator.choice(list(self.numbered)))
