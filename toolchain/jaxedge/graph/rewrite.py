"""The frame of every graph pass: copy a block, letting a subclass replace nodes on the way."""

from collections.abc import Sequence

from jaxedge.graph.builder import GraphBuilder, Type, type_of
from jaxedge.graph.nodes import Block, Node, Value, values_read


class Replacements(dict[Value, Value]):
    """A value that has none stays as it is."""

    def __missing__(self, value: Value) -> Value:
        return value


class Rewrite(GraphBuilder):
    def __init__(self) -> None:
        super().__init__()
        self.new: dict[Value, Value] = {}

    def run(self, block: Block, types: Sequence[Type] | None = None) -> Block:
        types = [type_of(parameter) for parameter in block.parameters] if types is None else types
        return self.block(types, lambda *parameters: self.inline(block, parameters))

    def inline(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        self.new.update(zip(block.parameters, arguments, strict=True))
        for node in block.nodes:
            self.where = node.where
            operands = [self.new[operand] for operand in node.operands]
            self.new.update(zip(node.results, self.visit(node, operands), strict=True))
        return [self.new[result] for result in block.results]

    def visit(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        """The values that stand for the results of `node`, given those that stand for its operands."""
        regions = [self.run(region) for region in node.regions]
        return self.add(node.op, operands, [type_of(result) for result in node.results], regions, **node.attributes)


def remove_dead_nodes(block: Block) -> Block:
    needed = set(block.results)
    kept = []
    for node in reversed(block.nodes):
        if node.is_needed(needed):
            for region in node.regions:
                remove_dead_nodes(region)
            needed.update(values_read(node))
            kept.append(node)
    block.nodes = kept[::-1]
    return block
