"""Finds what a piece of Python code changed, and undoes it, by comparing all that it can reach."""

import contextlib
import enum
import functools
import logging
import types
from collections import deque
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxedge.base.user_code import is_user_file, is_user_module
from jaxedge.frontend.autograph.control.choices import Held
from jaxedge.frontend.autograph.tracking.session import side_effect
from jaxedge.frontend.autograph.tracking.values import UNSET, Sealed, Varying, same
from jaxedge.frontend.records import Record, slot_names

_ATOMS = (int, float, complex, str, bytes, type(None), np.generic, jax.Array, logging.Logger)
_ARRAY_HINT = "make an array beforehand, and assign to its elements"


@dataclass(frozen=True)
class Slot:
    """A variable, an item or an attribute."""

    owner: Any = field(compare=False)
    key: Any
    identity: int
    is_item: bool
    name: str = field(compare=False)

    @staticmethod
    def variable(cell: types.CellType, name: str) -> "Slot":
        return Slot(cell, "cell_contents", id(cell), False, name)

    @staticmethod
    def item(owner: Any, key: Any) -> "Slot":
        return Slot(owner, key, id(owner), True, f"[{key!r}]")

    @staticmethod
    def attribute(owner: Any, name: str) -> "Slot":
        return Slot(owner, name, id(owner), False, f".{name}")

    @staticmethod
    def read_by(reader: Any) -> "Slot":
        """The variable in `lambda: variable`."""
        if reader.__closure__:
            return Slot.variable(reader.__closure__[0], reader.__code__.co_freevars[0])
        return Slot.item(reader.__globals__, reader.__code__.co_names[0])

    @property
    def is_variable(self) -> bool:
        return isinstance(self.owner, types.CellType)

    def get(self) -> Any:
        if isinstance(self.owner, dict):
            return self.owner.get(self.key, UNSET)
        if isinstance(self.owner, type):
            return vars(self.owner).get(self.key, UNSET)
        try:
            return self.owner[self.key] if self.is_item else object.__getattribute__(self.owner, self.key)
        except (AttributeError, IndexError, ValueError):
            return UNSET

    def set(self, value: Any) -> None:
        base: Any = type if isinstance(self.owner, type) else object
        if value is UNSET:
            with contextlib.suppress(AttributeError, KeyError):
                self.owner.__delitem__(self.key) if self.is_item else base.__delattr__(self.owner, self.key)
        elif self.is_item:
            self.owner[self.key] = value
        else:
            base.__setattr__(self.owner, self.key, value)


class Snapshot:
    def __init__(self, *roots: Any, without: Container[int] = ()) -> None:
        self.objects: dict[int, Any] = {}
        self._slots: dict[Slot, Any] = {}
        self._copies: list[tuple[Any, Any]] = []
        pending = list(roots)
        while pending:
            value = pending.pop()
            if id(value) not in self.objects and id(value) not in without:
                self.objects[id(value)] = value
                if not isinstance(value, _ATOMS):
                    pending += self._visit(value)

    def changes(self) -> dict[Slot, Any]:
        """The new value of each slot that changed. Raises where a change is more than that."""
        changes = {slot: now for slot, before in self._slots.items() if not same(now := slot.get(), before)}
        for value, copy in self._copies:
            if isinstance(value, dict):
                keys = [key for key in (*copy, *value) if not same(value.get(key, UNSET), copy.get(key, UNSET))]
                changes |= {Slot.item(value, key): value.get(key, UNSET) for key in keys}
            elif isinstance(value, list | deque):
                if len(value) != len(copy):
                    raise side_effect(f"a {type(value).__name__} changes its length", _ARRAY_HINT)
                changes |= {Slot.item(value, i): now for i, now in enumerate(value) if not same(now, copy[i])}
            elif _differs(value, copy):
                raise side_effect(f"a Python {type(value).__name__} is changed in place", _ARRAY_HINT)
        return changes

    def original(self, slot: Slot) -> Any:
        if slot in self._slots:
            return self._slots[slot]
        return Slot.item(next(copy for value, copy in self._copies if value is slot.owner), slot.key).get()

    def slots(self) -> Iterator[tuple[Slot, Any]]:
        """Each with the value that it had at the start."""
        yield from self._slots.items()
        for value, copy in self._copies:
            if isinstance(value, dict | list | deque):
                items = copy.items() if isinstance(copy, dict) else enumerate(copy)
                yield from ((Slot.item(value, key), each) for key, each in items)

    def restore(self) -> None:
        for slot, before in self._slots.items():
            if slot.get() is not before:
                slot.set(before)
        for value, copy in self._copies:
            if isinstance(value, np.ndarray):
                if _differs(value, copy):
                    value[...] = copy
            elif _identities(value) != _identities(copy):
                value.clear()
                (value.update if isinstance(value, dict | set) else value.extend)(copy)

    def _watch(self, slot: Slot) -> Any:
        return self._slots.setdefault(slot, slot.get())

    def _visit(self, value: Any) -> Iterator[Any]:
        if isinstance(value, np.ndarray):
            if value.flags.writeable:
                self._copies.append((value, value.copy()))
        elif isinstance(value, dict):
            self._copies.append((value, dict(value)))
            yield from (*value, *value.values())
        elif isinstance(value, list | deque | set | bytearray):
            self._copies.append((value, value.copy()))
            yield from value
        elif isinstance(value, tuple | frozenset):
            yield from value
        elif isinstance(value, Varying | Sealed | Record | Held):
            yield from vars(value).values()
        elif isinstance(value, types.FunctionType):
            yield from self._visit_function(value)
        elif isinstance(value, types.MethodType | types.BuiltinMethodType):
            yield from (value.__self__, getattr(value, "__func__", None))
        elif isinstance(value, functools.partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, staticmethod | classmethod | property):
            yield getattr(value, "fget", None) or getattr(value, "__func__", None)
        elif isinstance(value, types.ModuleType):
            if is_user_module(value.__name__):
                yield from (self._watch(Slot.item(vars(value), name)) for name in vars(value) if name[:2] != "__")
        elif isinstance(value, enum.Enum):
            yield type(value)
            yield from (self._watch(Slot.item(vars(value), name)) for name in vars(value) if not _is_pythons(name))
        elif isinstance(value, type):
            if is_user_module(value.__module__):
                yield from value.__bases__
                yield from (self._watch(Slot.attribute(value, name)) for name in vars(value) if not _is_pythons(name))
                yield from (method for method in vars(value).values() if isinstance(method, types.FunctionType))
        elif str(type(value).__module__).partition(".")[0] not in ("jax", "jaxlib", "jaxedge", "builtins"):
            yield from (type(value), getattr(value, "__dict__", None))
            yield from (self._watch(Slot.attribute(value, name)) for name in slot_names(type(value)))

    def _visit_function(self, function: types.FunctionType) -> Iterator[Any]:
        if not is_user_file(function.__code__.co_filename):
            yield getattr(function, "__wrapped__", None)
            return
        yield from (function.__defaults__, function.__kwdefaults__, function.__dict__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            yield self._watch(Slot.variable(cell, name))
        for name in _global_names(function.__code__):
            yield self._watch(Slot.item(function.__globals__, name))


def _is_pythons(name: str) -> bool:
    """Enums keep their caches under names such as `_inverted_`."""
    return name[:2] == "__" or name[0] == name[-1] == "_"


def _global_names(code: types.CodeType) -> set[str]:
    inner = (_global_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*inner)


def _differs(value: Any, copy: Any) -> bool:
    return bool(value.tobytes() != copy.tobytes() if isinstance(value, np.ndarray) else value != copy)


def _identities(container: Any) -> list[int]:
    return list(map(id, (*container, *container.values()) if isinstance(container, dict) else container))
