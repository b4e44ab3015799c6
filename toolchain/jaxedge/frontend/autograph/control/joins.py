"""Gives the values of two paths one structure, in which only numbers and arrays differ.

Where they differ otherwise, the structure has a `Choice`. Objects that existed before the paths parted keep their
identity. Those that a path made are joined field by field, and `opened` makes a new object of the result.
"""

import enum
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax

from jaxedge.frontend.autograph.control.choices import Choice, FlagBits, Held, code_of, identity, open_options, released
from jaxedge.frontend.autograph.control.heap import Snapshot
from jaxedge.frontend.autograph.tracking import values
from jaxedge.frontend.autograph.tracking.session import Known, session
from jaxedge.frontend.autograph.tracking.static import Static
from jaxedge.frontend.autograph.tracking.values import UNSET, MismatchError, Sealed, Unusable, describe
from jaxedge.frontend.records import Record, RecordLayout, fields_of, has_sortable_keys, is_record

_MOST_OPTIONS = 256
Pair = tuple[Any, Any]


@dataclass(frozen=True, eq=False)
class Blank:
    """Fills the place of a number or an array in an option that this path has not chosen."""

    like: Any


def is_changeable(value: Any) -> bool:
    return type(value) in (list, dict) or is_record(value)


def _children(value: Any) -> tuple[list[Any], Any] | None:
    """One level of a pytree."""
    if value is None or jax.tree_util.all_leaves([value]):
        return None
    children, structure = jax.tree.flatten(value, is_leaf=lambda part: part is not value)
    return children, structure


@dataclass
class Path:
    """The state of Python's objects where one path ends."""

    existing: Collection[int]
    """The objects that were there before it began."""
    changes: Mapping[Any, Any] = field(default_factory=dict)
    """By slot, what these objects hold in place of their present contents."""
    known: Known | None = None
    """None for the state of a loop, which keeps all its options."""
    stale: Mapping[int, Any] = field(default_factory=dict)
    copies: dict[int, Any] = field(default_factory=dict)
    """What takes the place of each choice among objects that the path made."""

    def leaves(self, value: Any, copy: Callable[[Choice], Any], seen: set[int]) -> Iterator[Any]:
        """Has `copy` merge the objects that must not leave the path, and so runs before the path ends."""
        if isinstance(value, Choice):
            options = open_options(value, self.known or {}).values()
            held = [each.value for each in options if isinstance(each, Held)]
            if id(value) not in self.copies and any(is_changeable(x) and id(x) not in self.existing for x in held):
                self.copies[id(value)] = copy(value)
            parts = [self.copies[id(value)]] if id(value) in self.copies else [value.option_code, *options]
        elif is_changeable(value):
            is_done = id(value) in seen or (is_record(value) and id(value) in self.existing)
            seen.add(id(value))
            parts = [] if is_done else list(fields_of(value).values())
        elif node := _children(value):
            parts = node[0]
        else:
            yield value
            return
        for part in parts:
            yield from self.leaves(part, copy, seen)

    def resolved(self, value: Any) -> Any:
        while isinstance(value, Choice | Sealed):
            if isinstance(value, Sealed):
                value = value.tree
            elif id(value) in self.copies:
                value = self.copies[id(value)]
            elif self.known is not None and len(options := open_options(value, self.known)) == 1:
                [value] = options.values()
            else:
                break
        if id(released(value)) in self.stale:
            before, session.aliases.stale = session.aliases.stale, dict(self.stale)
            try:
                session.aliases.check(released(value))
            finally:
                session.aliases.stale = before
        return released(value)

    def fields(self, value: Any) -> tuple[dict[Any, Any], bool]:
        """Those of a list, a dictionary or a record on this path, and whether the path changed them."""
        if isinstance(value, Record):
            return dict(zip(value.layout.keys, value.values, strict=True)), True
        owners = (id(value), id(getattr(value, "__dict__", value)))
        changed = {slot.key: new for slot, new in self.changes.items() if slot and slot.identity in owners}
        return {key: each for key, each in (fields_of(value) | changed).items() if each is not UNSET}, bool(changed)


def _kind(value: Any) -> Any:
    if isinstance(value, FlagBits):
        return value.flag_kind
    return value.layout.kind if isinstance(value, Record) else type(value)


class Join:
    def __init__(self, first: Path, second: Path, *, has_fallback: bool = False) -> None:
        """With `has_fallback`, the data has no say, and Python could tell the paths apart by running a loop."""
        self._paths, self._has_fallback = (first, second), has_fallback
        self.is_needed = False
        """False as long as the values themselves would do, as plain pytrees."""
        self._open: list[tuple[int, int]] = []

    def __call__(self, first: Any, second: Any) -> Pair:
        self.is_needed |= any(isinstance(each, Choice | FlagBits | Held) for each in (first, second))
        first, second = self._paths[0].resolved(first), self._paths[1].resolved(second)
        if values.is_numeric(first) and values.is_numeric(second):
            return first, second
        if first is second and is_changeable(first) and id(first) in self._paths[0].existing:
            self.is_needed = True
            return Held(first), Held(first)
        if isinstance(first, Choice) or isinstance(second, Choice) or _kind(first) is not _kind(second):
            return self._chosen(first, second)
        if issubclass(kind := _kind(first), enum.Flag) and (first is not second or isinstance(first, FlagBits)):
            if not any(isinstance(each, FlagBits) for each in (first, second)):
                self._allow_choice(first, second)
            return as_flags(first), as_flags(second)
        if all(is_record(each) and id(each) in self._paths[0].existing for each in (first, second)):
            return self._chosen(first, second)
        if isinstance(first, Record) or is_changeable(first):
            return self._by_fields(kind, first, second)
        if _children(first):
            first, second = map(self._as_changed, self._paths, (first, second))
        if (one := _children(first)) and (other := _children(second)):
            if one[1] != other[1]:
                raise MismatchError(f"is {describe(first)} whose length, keys or contents differ")
            pairs = list(map(self, one[0], other[0]))
            return one[1].unflatten([pair[0] for pair in pairs]), one[1].unflatten([pair[1] for pair in pairs])
        if identity(first) == identity(second):
            self.is_needed |= not values.same(first, second)
            return first, first
        return self._chosen(first, second)

    def _as_changed(self, path: Path, node: Any) -> Any:
        """A pytree of the user's own, as the path left it."""
        if not any(slot and slot.identity in (id(node), id(getattr(node, "__dict__", node))) for slot in path.changes):
            return node
        self.is_needed, fields = True, path.fields(node)[0]
        if isinstance(node, list | dict | deque):
            raise MismatchError(f"is {describe(node)} that is both changed and chosen")
        copy = RecordLayout(type(node), tuple(fields)).build(fields.values())
        session.aliases.view(copy, node)
        return copy

    def _by_fields(self, kind: type, first: Any, second: Any) -> Pair:
        (one, changed), (other, also_changed) = self._paths[0].fields(first), self._paths[1].fields(second)
        if one.keys() != other.keys():
            differences = "length, keys or contents" if kind in (list, dict) else "attributes"
            raise MismatchError(f"is a {kind.__name__} whose {differences} differ")
        if (id(first), id(second)) in self._open:
            raise MismatchError(f"is a new {kind.__name__} that refers to itself")
        self.is_needed |= changed or also_changed or kind not in (list, dict) or not has_sortable_keys(one)
        # A loop's state learns of each object that a trip may leave in it.
        origins = first.layout.origins if isinstance(first, Record) else {id(first): first}
        origins.update(second.layout.origins if isinstance(second, Record) else {id(second): second})
        self._open.append((id(first), id(second)))
        pairs = [self(one[key], other[key]) for key in one]
        self._open.pop()
        layout = RecordLayout(kind, tuple(one), origins)
        return Record(layout, tuple(pair[0] for pair in pairs)), Record(layout, tuple(pair[1] for pair in pairs))

    def _allow_choice(self, first: Any, second: Any) -> None:
        if self._has_fallback and not session.tries_choices:
            raise MismatchError(f"is {describe(first)} or {describe(second)}")
        session.choices_made[self._has_fallback] += 1
        self.is_needed = True

    def _chosen(self, first: Any, second: Any) -> Pair:
        if not isinstance(first, Choice) and not isinstance(second, Choice):
            self._allow_choice(first, second)
        (first_code, one), (second_code, other) = map(_options, self._paths, (first, second))
        if len(one | other) > _MOST_OPTIONS:
            raise MismatchError(f"can be more than {_MOST_OPTIONS} different objects")
        has_fallback, self._has_fallback = self._has_fallback, False
        firsts, seconds = {}, {}
        for code, option in (one | other).items():
            if isinstance(option, Held):
                firsts[code] = seconds[code] = option
            elif code in one and code in other:
                firsts[code], seconds[code] = self(one[code], other[code])
            else:
                own = alone(self._paths[code in other], option)[0]
                firsts[code], seconds[code] = (own, blanked(own)) if code in one else (blanked(own), own)
        self._has_fallback = has_fallback
        return Choice(first_code, firsts), Choice(second_code, seconds)


def alone(path: Path, value: Any) -> tuple[Any, bool]:
    """The structure of a value that the other path lacks, and whether it is needed."""
    join = Join(path, path)
    return join(value, value)[0], join.is_needed


def as_flags(value: Any) -> FlagBits:
    return value if isinstance(value, FlagBits) else FlagBits(type(value), value.value)


def blanked(tree: Any) -> Any:
    def blank(part: Any) -> Any:
        if isinstance(part, Choice):
            return Choice(next(iter(part.option_values)), blanked(part.option_values))
        return Blank(part) if values.is_numeric(part) else part

    return jax.tree.map(blank, tree, is_leaf=lambda part: isinstance(part, Choice))


def _options(path: Path, value: Any) -> tuple[Any, dict[int, Any]]:
    if isinstance(value, Choice):
        options = value.option_values if path.known is None else open_options(value, path.known)
        for option in options.values():
            if isinstance(option, Held):
                _check_lasts(path, path.resolved(option))
        return value.option_code, options
    key: Hashable
    if values.is_numeric(value):
        key = "number"
    elif issubclass(_kind(value), enum.Flag):
        key, value = _kind(value), as_flags(value)
    elif isinstance(value, Record) or (is_changeable(value) and id(value) not in path.existing):
        key = _kind(value), frozenset(path.fields(value)[0])
    elif not is_changeable(value) and (node := _children(value)):
        key = node[1]
    else:
        _check_lasts(path, value)
        key = value = Held(value)
    return code_of(key), {code_of(key): value}


def _check_lasts(path: Path, value: Any) -> None:
    if id(value) in path.existing or isinstance(value, enum.Enum | str | Unusable):
        return
    for part in Snapshot(value, without=path.existing).objects.values():
        if values.is_traced(part) or isinstance(part, Static):
            raise MismatchError(f"is {describe(value)} that holds run-time values of its own")


def opened(tree: Any) -> Any:
    """The value that the user's code sees of a joined structure."""
    if isinstance(tree, Sealed):
        return opened(tree.tree)
    if isinstance(tree, Choice):
        if type(tree.option_code) is int:
            return opened(*open_options(tree, {}).values())
        options = tree.option_values.items()
        return Choice(tree.option_code, {code: x if isinstance(x, Held) else opened(x) for code, x in options})
    if isinstance(tree, FlagBits):
        return tree.flag_kind(tree.flag_bits) if type(tree.flag_bits) is int else tree
    if isinstance(tree, Held):
        return tree.value
    if isinstance(tree, Record):
        built = tree.layout.build(map(opened, tree.values))
        session.copies[id(built)] = built
        for origin in tree.layout.origins.values():
            session.aliases.view(built, origin)
        return built
    node = _children(tree)
    return node[1].unflatten(map(opened, node[0])) if node else tree
