"""Takes apart and puts together the objects that are no more than their fields, and that JAX does not know."""

import abc
import types
import typing
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
from jax.tree_util import DictKey, GetAttrKey, SequenceKey

from jaxedge.base.user_code import is_user_module

_PLAIN_BASES = (object, types.SimpleNamespace, abc.ABC, typing.Generic, typing.Protocol)


def is_record(value: Any) -> bool:
    """Whether this is a `SimpleNamespace`, or an instance of a dataclass or a plain class of the user's."""
    kind = type(value)
    if kind is object or not all(base in _PLAIN_BASES or is_user_module(base.__module__) for base in kind.__mro__):
        return False
    return jax.tree_util.all_leaves([value])


def slot_names(kind: type) -> Iterator[str]:
    for base in reversed(kind.__mro__):
        if "__slots__" in vars(base):
            yield from (name for name, member in vars(base).items() if isinstance(member, types.MemberDescriptorType))


def fields_of(value: Any) -> dict[Any, Any]:
    """Of a record, a list or a dictionary."""
    if type(value) in (list, dict):
        return dict(value if type(value) is dict else enumerate(value))
    slots = {name: getattr(value, name) for name in slot_names(type(value)) if hasattr(value, name)}
    return slots | getattr(value, "__dict__", {})


@dataclass(frozen=True)
class RecordLayout:
    kind: type
    keys: tuple[Any, ...]
    origins: dict[int, Any] = field(default_factory=dict, compare=False)
    """The objects that a record of this layout may stand for, by identity."""

    def __repr__(self) -> str:
        return f"{self.kind.__name__}({', '.join(map(str, self.keys))})"

    def build(self, values: Iterable[Any]) -> Any:
        """Runs no constructor: the fields already hold what it worked out."""
        pairs = zip(self.keys, values, strict=True)
        if self.kind in (list, dict):
            return dict(pairs) if self.kind is dict else [value for _, value in pairs]
        base: Any = types.SimpleNamespace if issubclass(self.kind, types.SimpleNamespace) else object
        record, slots = base.__new__(self.kind), set(slot_names(self.kind))
        for name, value in pairs:
            if name in slots:
                base.__setattr__(record, name, value)
            else:
                vars(record)[name] = value
        return record


@jax.tree_util.register_pytree_with_keys_class
@dataclass(eq=False)
class Record:
    """A record, a list or a dictionary as a pytree that keeps its fields in order."""

    layout: RecordLayout
    values: tuple[Any, ...]

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], RecordLayout]:
        kind = self.layout.kind
        key = SequenceKey if kind is list else DictKey if kind is dict else GetAttrKey
        return list(zip(map(key, self.layout.keys), self.values, strict=True)), self.layout

    @classmethod
    def tree_unflatten(cls, layout: RecordLayout, values: Iterable[Any]) -> "Record":
        return cls(layout, tuple(values))


def has_sortable_keys(mapping: dict[Any, Any]) -> bool:
    """JAX takes no other dictionary for a pytree. The members of a plain enum have no order."""
    try:
        sorted(mapping)
    except TypeError:
        return False
    return True
