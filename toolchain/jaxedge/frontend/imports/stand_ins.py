"""Named tuples that stand in for the pytree types of an export which this process does not know."""

import json
import keyword
import re
from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
from jax.tree_util import DictKey, GetAttrKey, PyTreeDef, SequenceKey

from jaxedge.frontend import jax_internals

_UNKNOWN_TYPE = re.compile(r"unregistered type `(.*?)`\. ", re.DOTALL)
_KEY = re.compile(r"""\.(\w+)|\['((?:[^'\\]|\\.)*)'\]|\[[^\]]*\]""")


class StandIn(tuple[Any, ...]):
    """Its subclasses have `_fields`, which makes them named tuples to JAX. It serves itself where no name is known."""

    __slots__ = ()
    known_fields: tuple[str | None, ...] = ()


jax.tree_util.register_pytree_with_keys(
    StandIn,
    lambda node: ([(SequenceKey(index), child) for index, child in enumerate(node)], None),
    lambda _, children: StandIn(children),
)


@dataclass(frozen=True)
class _Kind:
    """All that a file says of a node's type."""

    name: str
    auxiliary: bytes
    count: int


@dataclass(frozen=True)
class _UnknownNode:
    kind: _Kind
    children: Sequence[Any]


jax.tree_util.register_pytree_node(_UnknownNode, lambda node: (node.children, node.kind), _UnknownNode)


def _unknown_node(name: str, auxiliary: bytes, children: Sequence[Any]) -> _UnknownNode:
    return _UnknownNode(_Kind(name, auxiliary, len(children)), children)


def deserialize(content: bytes) -> "jax.export.Exported":
    """Registers unknown types only for as long as it takes, so that their owner can still register them."""
    registry: dict[str, Any] = jax_internals.deserialization_registry
    added = []
    try:
        while True:
            try:
                return jax.export.deserialize(bytearray(content))
            except ValueError as error:
                if not (unknown := _UNKNOWN_TYPE.search(str(error))) or unknown[1] in registry:
                    raise
                added.append(unknown[1])
                registry[unknown[1]] = (_UnknownNode, bytes, partial(_unknown_node, unknown[1]))
    finally:
        for name in added:
            del registry[name]


def with_stand_ins(trees: Sequence[PyTreeDef], spellings: Sequence[Mapping[int, str]]) -> list[PyTreeDef]:
    """`spellings` has for each tree those leaves that the module names, as in `state.pose['x']`."""
    keys: dict[_Kind, dict[int, str | None]] = {}
    for tree, spelled in zip(trees, spellings, strict=True):
        for leaf, steps in enumerate(_ways_to_leaves(tree)):
            # A spelling starts with the name of an argument, and not with the root.
            found = [each[1] or each[2] for each in _KEY.finditer(spelled.get(leaf, ""))]
            for (kind, index), key in zip(reversed(steps), reversed(found), strict=False):
                if isinstance(kind, _Kind):
                    keys.setdefault(kind, {})[index] = key

    def replaced(node: Any) -> Any:
        if not isinstance(node, _UnknownNode):
            return node
        kind = _stand_in_type(node.kind.name, _field_names(node.kind, keys.get(node.kind, {})))
        return tuple.__new__(kind, map(rebuilt, node.children))

    def rebuilt(part: Any) -> Any:
        return jax.tree.map(replaced, part, is_leaf=lambda node: isinstance(node, _UnknownNode))

    return [
        jax.tree.structure(rebuilt(tree.unflatten(range(tree.num_leaves)))) if _holds(tree, _UnknownNode) else tree
        for tree in trees
    ]


def _holds(tree: PyTreeDef, kind: type) -> bool:
    node = tree.node_data()
    return node is not None and (issubclass(node[0], kind) or any(_holds(child, kind) for child in tree.children()))


def _ways_to_leaves(tree: PyTreeDef) -> Iterator[list[tuple[Any, int]]]:
    """For each leaf, the data of each node above it, and which child leads on."""
    if (node := tree.node_data()) is None:
        yield []
        return
    for index, child in enumerate(tree.children()):
        yield from ([(node[1], index), *rest] for rest in _ways_to_leaves(child))


def _field_names(kind: _Kind, keys: Mapping[int, str | None]) -> tuple[str | None, ...]:
    """A named tuple lists them as JSON. The data of any other type is its own, and may only happen to look so."""
    names: list[Any] = [keys.get(index) for index in range(kind.count)]
    with suppress(ValueError, RecursionError):
        listed = json.loads(kind.auxiliary)
        if isinstance(listed, list) and len(listed) == kind.count and all(listed[i] == keys[i] for i in keys):
            names = listed
    return tuple(name if _is_identifier(name) and name[0] != "_" and names.count(name) == 1 else None for name in names)


def _is_identifier(name: Any) -> bool:
    return isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)


@cache
def _stand_in_type(name: str, fields: tuple[str | None, ...]) -> type[StandIn]:
    """One for each, so that two exports can share state, and the result of one can go into the other."""
    if not any(fields):
        return StandIn
    short = last if _is_identifier(last := name.rpartition(".")[2]) else "Node"
    named = namedtuple(short, [field or f"field_{index}" for index, field in enumerate(fields)], rename=True)  # type: ignore[misc]
    return type(short, (named, StandIn), {"__slots__": (), "known_fields": fields})


def as_stand_ins(value: Any, tree: PyTreeDef) -> Any:
    """`value`, with a stand-in wherever `tree` has one and `value` has a container that fits. The caller compares."""
    node = tree.node_data()
    if node is None or not _holds(tree, StandIn):
        return value
    own: PyTreeDef
    entries, own = jax.tree_util.tree_flatten_with_path(value, is_leaf=_below_root())
    if own.node_data() is None or len(entries) != len(tree.children()):
        return value
    children = [child for _, child in entries]
    if not issubclass(node[0], StandIn):
        return own.unflatten(map(as_stand_ins, children, tree.children()))
    names = [
        key.name if isinstance(key, GetAttrKey) else key.key if isinstance(key, DictKey) else None
        for (key,), _ in entries
    ]
    fields = getattr(node[0], "_fields", ())
    if set(names) == set(fields):
        children = [children[names.index(field)] for field in fields]
    elif type(value) is dict or any(
        name and field and name != field for name, field in zip(names, node[0].known_fields, strict=False)
    ):
        return value
    return tuple.__new__(node[0], map(as_stand_ins, children, tree.children()))


def _below_root() -> Any:
    """An `is_leaf` that opens only the first node which it is asked about."""
    answers = iter([False])
    return lambda _: next(answers, True)
