"""Puts the nodes that need a run-time length into a region, so that no pass can move them ahead of its value."""

from collections.abc import Sequence

from jaxedge.base.errors import SourceLine
from jaxedge.base.sizes import Variable
from jaxedge.frontend.selections.lengths import escaping_length
from jaxedge.graph.builder import GraphBuilder, type_of
from jaxedge.graph.lengths.mentions import in_shapes, mentioned
from jaxedge.graph.nodes import Block, Node, Value, values_read
from jaxedge.graph.rewrite import Rewrite


def measure_where_read(block: Block, lengths: Sequence[Variable]) -> Block:
    """JAX reads all dimensions at the start of the function. A length has no value yet there."""
    return _MeasureWhereRead(lengths).run(block)


class _MeasureWhereRead(Rewrite):
    def __init__(self, lengths: Sequence[Variable]) -> None:
        super().__init__()
        self.unbound = set(lengths)
        self.deferred: set[Value] = set()

    def inline(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        self.new.update(zip(block.parameters, arguments, strict=True))
        for node in block.nodes:
            self.where = node.where
            self.unbound.discard(node.attributes.get("length"))
            if self._is_early(node):
                self.deferred.update(node.results)
            else:
                self.new.update(zip(node.results, self.visit(node, [*map(self._read, node.operands)]), strict=True))
        return list(map(self._read, block.results))

    def _is_early(self, node: Node) -> bool:
        if node.regions or node.has_effects or not all(result.is_static for result in node.results):
            return False
        if node.op == "iota":
            return not self.unbound.isdisjoint(mentioned(node))
        is_sizes = all(each in self.deferred or each.data is not None for each in node.operands)
        return is_sizes and not self.deferred.isdisjoint(node.operands)

    def _read(self, value: Value) -> Value:
        if value not in self.deferred or not value.node:
            return self.new[value]
        return self.visit(value.node, [*map(self._read, value.node.operands)])[value.node.results.index(value)]


def enclose_lengths(block: Block, lengths: Sequence[Variable]) -> Block:
    places = {node["length"]: node.where for node in block.walk() if node.op == "length"}
    _enclose_all(block)
    for node in block.nodes:
        for variable in mentioned(node).intersection(lengths):
            raise escaping_length(places.get(variable) or node.where)
    return block


def _enclose_all(block: Block) -> None:
    """From the last to the first, so that each region holds the later ones whole."""
    for node in block.nodes:
        for region in node.regions:
            _enclose_all(region)
    for position in reversed(range(len(block.nodes))):
        if (binding := block.nodes[position]).op == "length":
            before, inside, after = _split(binding, block.nodes[position + 1 :])
            read = {*block.results, *(value for node in after for value in values_read(node))}
            region = Block((), [*_positions(binding), *inside], ())
            region.results = tuple(value for node in region.nodes for value in node.results if value in read)
            case = _as_case(binding, region)
            leaving = dict(zip(region.results, case.results, strict=True))
            block.nodes[position:] = [*before, case, *after]
            _redirect(after, leaving)
            block.results = tuple(leaving.get(value, value) for value in block.results)


def _split(binding: Node, later: Sequence[Node]) -> tuple[list[Node], list[Node], list[Node]]:
    """The nodes that can run before the region, in it and after it. Effects keep their order."""
    needing = {node for node in later if binding["length"] in mentioned(node)}
    before, dependent, values, follows_effect = [], [], set(binding.results), False
    for node in later:
        if node in needing or not values.isdisjoint(values_read(node)) or (follows_effect and node.has_effects):
            dependent.append(node)
            values.update(node.results)
            follows_effect |= node.has_effects
        else:
            before.append(node)
    inside, after, values, precedes_effect = [], [], set(), False
    for node in reversed(dependent):
        if node in needing or not values.isdisjoint(node.results) or (precedes_effect and node.has_effects):
            inside.append(node)
            values.update(values_read(node))
            precedes_effect |= node.has_effects
        else:
            after.append(node)
    return before, inside[::-1], after[::-1]


def _positions(binding: Node) -> list[Node]:
    """The nodes that give its result, if it has one: the start of the positions that were found."""
    graph = _builder(binding.where)
    for column in binding.results:
        first = graph.slice(binding.operands[2], [0], column.shape[:1])
        graph.one("reshape", [first], column.shape, column.dtype)
        column.node = graph.nodes[-1]
        column.node.results = (column,)
    return graph.nodes


def _as_case(binding: Node, region: Block) -> Node:
    graph = _builder(binding.where)
    graph.add("case", binding.operands[:1], [*map(type_of, region.results)], [region], length=binding["length"])
    [case] = graph.nodes
    # An array from outside has the length of an earlier run of the same equation.
    if binding["length"] in in_shapes([*case.results, *values_read(case)]):
        raise escaping_length(binding.where)
    return case


def _builder(where: SourceLine | None) -> GraphBuilder:
    graph = GraphBuilder()
    graph.where = where
    return graph


def _redirect(nodes: Sequence[Node], new: dict[Value, Value]) -> None:
    for node in nodes:
        node.operands = tuple(new.get(value, value) for value in node.operands)
        for region in node.regions:
            _redirect(region.nodes, new)
            region.results = tuple(new.get(value, value) for value in region.results)
