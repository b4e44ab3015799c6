"""Finds the variables that a node needs the values of."""

from collections.abc import Iterable

from jaxedge.base.sizes import Polynomial, Variable
from jaxedge.graph.nodes import Node, Value, Window


def variables_in(attribute: object) -> frozenset[Variable]:
    if isinstance(attribute, Window):
        attribute = tuple(vars(attribute).values())
    if isinstance(attribute, tuple):
        return frozenset[Variable]().union(*map(variables_in, attribute))
    return attribute.variables if isinstance(attribute, Polynomial) else frozenset()


def in_shapes(values: Iterable[Value]) -> frozenset[Variable]:
    return variables_in(tuple(value.shape for value in values))


def mentioned(node: Node) -> frozenset[Variable]:
    """With those of its regions, but without one that the node itself gives a value to there."""
    inside = frozenset[Variable]().union(
        *(mentioned(inner) for region in node.regions for inner in region.nodes),
        *(in_shapes(region.results) for region in node.regions),
    )
    own = in_shapes((*node.operands, *node.results)) | variables_in(tuple(node.attributes.values()))
    return own | inside - {node.attributes.get("length")}
