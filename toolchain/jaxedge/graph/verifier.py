"""The rules that every graph obeys."""

from collections.abc import Callable, Sequence

from jaxedge.base.sizes import Shape
from jaxedge.graph.builder import GraphBuilder, Type, type_of
from jaxedge.graph.nodes import FACTORIZATIONS, PACKED_LAYER, ROW_BLOCKS, Block, Node, Value
from jaxedge.ir.arithmetic import ELEMENTWISE
from jaxedge.ir.dtypes import BFLOAT16, BOOL, FLOAT32, INT8, INT32
from jaxedge.ir.rules import BrokenRule, require, verified
from jaxedge.ir.types import fits_elementwise
from jaxedge.ir.verifier import may_be_equal


def verify_graph(block: Block) -> None:
    _verify_block(block, set(), set())


graph_pass = verified(verify_graph)


def _verify_block(block: Block, visible: set[Value], defined: set[Value]) -> None:
    own: list[Value] = []

    def define(values: Sequence[Value], node: Node | None) -> None:
        for value in values:
            require(value not in defined, "a value is defined twice")
            require(value.node is node, "a value names another node than the one that makes it")
            defined.add(value)
        visible.update(values)
        own.extend(values)

    define(block.parameters, None)
    for node in block.nodes:
        try:
            require(visible.issuperset(node.operands), "a value is read where it is not defined")
            for region in node.regions:
                _verify_block(region, visible, defined)
            define(node.results, node)
            require(_is_well_typed(node), "the types do not fit the op")
        except BrokenRule as broken:
            operands, results = ([*map(type_of, values)] for values in (node.operands, node.results))
            broken.add_note(f"in the {node.op} from {node.where}, which makes {results} of {operands}")
            raise
    require(visible.issuperset(block.results), "a value is read where it is not defined")
    visible.difference_update(own)


def _is_well_typed(node: Node) -> bool:
    if node.op in _RULES:
        return _RULES[node.op](node)
    if any(value.dtype.kind == "c" for value in (*node.operands, *node.results)):
        return True  # It has yet to be split into ops on real numbers.
    require(node.op in ELEMENTWISE, "there is no such op")
    return all(_same_shape(operand.shape, node.result.shape) for operand in node.operands) and fits_elementwise(
        node.op, node.result.dtype, [operand.dtype for operand in node.operands]
    )


def _same_shape(a: Shape, b: Shape) -> bool:
    return a == b or (len(a) == len(b) and all(map(may_be_equal, a, b)))


def _are(values: Sequence[Value], types: Sequence[Type]) -> bool:
    return len(values) == len(types) and all(
        value.dtype == dtype and _same_shape(value.shape, shape)
        for value, (shape, dtype) in zip(values, types, strict=True)
    )


def _alike(values: Sequence[Value], others: Sequence[Value]) -> bool:
    return _are(values, [*map(type_of, others)])


def _scalars(values: Sequence[Value]) -> list[Type]:
    return [((), value.dtype) for value in values]


def _keeps_dtype(node: Node, operands: int = 1) -> bool:
    return all(operand.dtype == node.result.dtype for operand in node.operands[:operands])


def _are_starts(starts: Sequence[Value], rank: int) -> bool:
    return len(starts) == rank and all(not start.rank and start.dtype.kind in "iu" for start in starts)


def _combines(node: Node) -> bool:
    """Its region takes the totals and the new elements, and gives the new totals."""
    (region,), totals = node.regions, _scalars(node.results)
    return _are(region.parameters, totals * 2) and _are(region.results, totals)


def _reduces(node: Node, build: Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]]) -> bool:
    values, initial = node.operands[: len(node.results)], node.operands[len(node.results) :]
    return (
        _are(values, [(values[0].shape, result.dtype) for result in node.results])
        and _are(initial, _scalars(node.results))
        and _combines(node)
        and _alike(node.results, build(values, initial))
    )


def _broadcast(node: Node) -> bool:
    (value,), axes, shape = node.operands, node["axes"], node.result.shape
    return (
        _keeps_dtype(node)
        and len(axes) == len(set(axes).intersection(range(len(shape)))) == value.rank
        and all(
            extent == 1 or may_be_equal(extent, shape[axis]) for extent, axis in zip(value.shape, axes, strict=True)
        )
    )


def _slice(node: Node) -> bool:
    (value,), result = node.operands, node.result
    if not (_keeps_dtype(node) and value.rank == result.rank == len(node["starts"]) == len(node["steps"])):
        return False
    return result.size == 0 or all(
        0 <= end < extent
        for start, step, count, extent in zip(node["starts"], node["steps"], result.shape, value.shape, strict=True)
        for end in (start, start + (count - 1) * step)
        if isinstance(end, int) and isinstance(extent, int)
    )


def _concatenate(node: Node) -> bool:
    axis, shape, dtype = node["axis"], node.result.shape, node.result.dtype
    pieces = [((*shape[:axis], operand.shape[axis], *shape[axis + 1 :]), dtype) for operand in node.operands]
    return _are(node.operands, pieces) and _alike(node.results, [GraphBuilder().concatenate(node.operands, axis)])


def _dot(node: Node) -> bool:
    left, right = node.operands
    return (
        _keeps_dtype(node, 2)
        and all(may_be_equal(left.shape[a], right.shape[b]) for a, b in (*node["contracted"], *node["batch"]))
        and _alike(node.results, [GraphBuilder().dot(left, right, node["contracted"], node["batch"])])
    )


def _convolution(node: Node) -> bool:
    image, kernel = node.operands
    return (
        _keeps_dtype(node, 2)
        and may_be_equal(image.shape[-1], kernel.shape[-2] * node["groups"])
        and _same_shape(kernel.shape[:-2], tuple(window.size for window in node["windows"]))
        and _alike(node.results, [GraphBuilder().convolution(image, kernel, node["windows"], node["groups"])])
    )


def _gather(node: Node) -> bool:
    value, indices = node.operands
    expected = GraphBuilder().gather(value, indices, node["indexing"], node["sizes"])
    return indices.dtype.kind in "iu" and _alike(node.results, [expected])


def _factorization(node: Node) -> bool:
    matrix, last = node.operands[0], node.operands[-1]
    rows = [(last.shape[:-1], INT32)] * 2 if node.op == "lu" else []
    is_square = _are([matrix], [((*last.shape[:-1], last.shape[-2]), last.dtype)])
    return is_square and last.is_static and _are(node.results, [type_of(last), *rows])


def _packed_layer(node: Node) -> bool:
    dtypes = [value.dtype for value in (*node.operands, node.result)]
    ranks = [value.rank for value in (*node.operands, node.result)]
    rank = len(node["windows"]) + 2
    return dtypes == [FLOAT32, INT8, BFLOAT16, INT32, FLOAT32] and ranks == [rank, 1, 1, 0, rank]


def _row_blocks(node: Node) -> bool:
    *spans, body = node.regions
    blocks, flags = body.results[: len(node.results)], body.results[len(node.results) :]
    expected = [(result.dtype, len(place.axes)) for result, place in zip(node.results, node["places"], strict=True)]
    return (
        [(block.dtype, block.rank) for block in blocks] == expected
        and [result.rank for result in node.results] == [len(place.starts) for place in node["places"]]
        and _are(flags, [((), BOOL)] * len(spans))
        and _are([result for span in spans for result in span.results], [((), INT32)] * len(node["window"]))
    )


def _while(node: Node) -> bool:
    test, body = node.regions
    state = (node.operands, test.parameters, body.parameters, body.results)
    return all(_alike(values, node.results) for values in state) and _are(test.results, [((), BOOL)])


def _case(node: Node) -> bool:
    return _are(node.operands, [((), INT32)]) and all(
        not branch.parameters and _alike(branch.results, node.results) for branch in node.regions
    )


_RULES: dict[str, Callable[[Node], bool]] = {
    "derived": lambda node: _are(node.results, [(node["array"].data.shape, node["array"].data.dtype)]),
    "constant": lambda node: _are(node.results, [(node["data"].shape, node["data"].dtype)]),
    "iota": lambda node: len(node["steps"]) == node.result.rank,
    "broadcast": _broadcast,
    "slice": _slice,
    "reshape": lambda node: _keeps_dtype(node) and may_be_equal(node.operands[0].size, node.result.size),
    "pad": lambda node: (
        _keeps_dtype(node, 2)
        and node.operands[1].rank == 0
        and node.operands[0].rank == node.result.rank == len(node["low"]) == len(node["steps"])
    ),
    "concatenate": _concatenate,
    "dynamic_slice": lambda node: _keeps_dtype(node) and _are_starts(node.operands[1:], node.result.rank),
    "update_slice": lambda node: (
        _keeps_dtype(node, 2)
        and _alike(node.operands[:1], node.results)
        and _are_starts(node.operands[2:], node.result.rank)
    ),
    "gather": _gather,
    "scatter": lambda node: _alike(node.operands[: len(node.results)], node.results) and _combines(node),
    "argsort": lambda node: (
        _are(node.results, [(node.operands[0].shape, INT32)]) and _are(node.regions[0].results, [((), BOOL)])
    ),
    "reduce": lambda node: _reduces(
        node, lambda values, initial: GraphBuilder().reduce(values, initial, node["axes"], node.regions[0])
    ),
    "reduce_window": lambda node: _reduces(
        node, lambda values, initial: GraphBuilder().reduce_window(values, initial, node["windows"], node.regions[0])
    ),
    "cumulative": lambda node: _reduces(node, lambda values, _: values),
    "dot": _dot,
    "banded_dot": lambda node: (
        _keeps_dtype(node, 2) and _same_shape(node.operands[0].shape[:-1], node.result.shape[:-1])
    ),
    "convolution": _convolution,
    **dict.fromkeys(FACTORIZATIONS, _factorization),
    PACKED_LAYER: _packed_layer,
    ROW_BLOCKS: _row_blocks,
    "while": _while,
    "case": _case,
    "length": lambda node: _are(node.operands[:1], [((), INT32)]) and len(node.operands) == 1 + 2 * len(node.results),
    "check": lambda node: (
        _are(node.operands[:1], [((), BOOL)])
        and len(node.operands) == 1 + len(node.attributes.get("restores", ()))
        and not node.results
    ),
    "call": lambda node: all(_alike([node.operands[i]], [node.results[j]]) for i, j in node["in_place"].items()),
}
"""Whether a node's types fit, for every op that is not elementwise."""
