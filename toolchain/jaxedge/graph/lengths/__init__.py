"""Sizes that depend on the data.

The reader leaves a `length` op where a variable gets its value. No other pass knows that op: here it becomes a mask on
whole arrays if only reductions follow, and otherwise a `case` with one branch, whose index is the variable's value.
"""

from collections.abc import Sequence

from jaxedge.base.sizes import Variable
from jaxedge.graph.lengths.masking import mask_reductions
from jaxedge.graph.lengths.regions import enclose_lengths, measure_where_read
from jaxedge.graph.nodes import Block
from jaxedge.graph.rewrite import remove_dead_nodes
from jaxedge.graph.verifier import graph_pass


@graph_pass
def bind_lengths(block: Block, lengths: Sequence[Variable]) -> Block:
    block = remove_dead_nodes(measure_where_read(remove_dead_nodes(block), lengths))
    return remove_dead_nodes(enclose_lengths(mask_reductions(block), lengths))
