"""Join a scan to the one whose outputs it reads, so that each row goes from one to the other in registers."""

from collections import Counter
from collections.abc import Sequence

from jaxedge.base.sizes import Size
from jaxedge.graph.axes import operand_axes
from jaxedge.graph.builder import type_of
from jaxedge.graph.loops import counted_trips, linear_in, overwritten_state, remove_unused_results
from jaxedge.graph.nodes import CONTROL_FLOW, REDUCTIONS, Block, Node, Value, behind_views, count_uses, values_read
from jaxedge.graph.rewrite import Replacements, Rewrite
from jaxedge.graph.scan_forms import ScanForms, is_stream, stage_loops
from jaxedge.graph.simplify import simplify
from jaxedge.graph.verifier import graph_pass
from jaxedge.ir.arithmetic import ELEMENTWISE, FUNCTIONS
from jaxedge.ir.dtypes import INT32, is_float

# A loop with larger steps than these spends its time in kernels, and gains nothing.
_MAX_ROW = 64
_MAX_BODY_NODES = 160
_MAX_CANDIDATES = 8
_MAX_DEPTH = 32
# Of state and coefficients. The cores have 32 float registers, and a step needs a few for itself.
_MAX_HELD = 30


@graph_pass
def fuse_scans(block: Block, has_vectors: bool) -> Block:
    stages, original = stage_loops(block), block
    if stages or sum(is_stream(node) and _is_light_scan(node) for node in block.walk()) > 1:
        block = _tidied(ScanForms(stages).run(block))
    return _tidied(block) if _fuse_in(block, count_uses(block), has_vectors) or stages else original


def _tidied(block: Block) -> Block:
    return remove_unused_results(simplify(remove_unused_results(block)))


def _fuse_in(block: Block, uses: Counter[Value], has_vectors: bool) -> bool:
    changed = False
    nodes: list[Node] = []
    scans: list[Node] = []
    for node in block.nodes:
        for region in node.regions if node.op in CONTROL_FLOW else ():
            changed |= _fuse_in(region, uses, has_vectors)
        nodes.append(node)
        if not _is_light_scan(node):
            continue
        for first in reversed(scans[-_MAX_CANDIDATES:]):
            start = nodes.index(first)
            if joined := _join(first, nodes[start + 1 : -1], node, uses, has_vectors):
                nodes[start:], changed = joined, True
                scans.remove(first)
                scans.append(first)
                break
        else:
            scans.append(node)
    block.nodes = nodes
    return changed


def _is_light_scan(node: Node) -> bool:
    if node.op != "while" or node.has_effects or not counted_trips(node):
        return False
    for inner in node.regions[1].nodes:
        if inner.op in CONTROL_FLOW:
            return False
        worked_on = inner.operands if inner.op in REDUCTIONS else inner.results if inner.op in ELEMENTWISE else ()
        if any(value.capacity > _MAX_ROW for value in worked_on):
            return False
    return True


def _held(loop: Node, counter: Value) -> set[Value]:
    """What it would keep in registers from trip to trip."""
    body, outputs = loop.regions[1], overwritten_state(loop)
    own = {*body.parameters, *(result for node in body.nodes for result in node.results)}
    read = {value for node in body.nodes if node.op in ELEMENTWISE for value in node.operands}
    read = {behind_views(value) if behind_views(value).capacity == 1 else value for value in read}
    coefficients = {value for value in read if is_float(value.dtype) and (value not in own or value.data is not None)}
    return coefficients | {
        value for i, value in enumerate(body.parameters) if i not in outputs and value is not counter
    }


def _join(
    first: Node, between: Sequence[Node], second: Node, uses: Counter[Value], has_vectors: bool
) -> list[Node] | None:
    """The nodes that replace all these, with `first` grown to do the work of `second` too."""
    own, other = counted_trips(first), counted_trips(second)
    assert own and other
    (test, body), second_body = first.regions, second.regions[1]
    if own[1] != other[1] or own[0].dtype != other[0].dtype:
        return None
    if len(body.nodes) + len(second_body.nodes) > _MAX_BODY_NODES:
        return None
    if sum(value.capacity for value in _held(first, own[0]) | _held(second, other[0])) > _MAX_HELD:
        return None
    late, before, after = set(first.results), list[Node](), list[Node]()
    for node in between:
        if late.isdisjoint(values_read(node)) and not (node.has_effects and after):
            before.append(node)
        else:
            late.update(node.results)
            after.append(node)
    if not late.isdisjoint(second.operands) or late.isdisjoint(values_read(second)):
        return None
    rows = _RowForwarding(first, own[0], other[0], late, uses, has_vectors)
    parameters = [Value(*type_of(value)) for value in second.results]
    arguments = [
        own[0] if old is other[0] else new for old, new in zip(second_body.parameters, parameters, strict=True)
    ]
    if not late.isdisjoint(second_body.results):
        return None
    try:
        results = rows.inline(second_body, arguments)
    except _NeedsWholeArray:
        return None
    test.parameters += tuple(Value(*type_of(value)) for value in second.results)
    body.parameters, body.results = (*body.parameters, *parameters), (*body.results, *results)
    body.nodes += rows.nodes
    first.operands, first.results = first.operands + second.operands, first.results + second.results
    for result in second.results:
        result.node = first
    return [*before, first, *after]


class _NeedsWholeArray(Exception):
    """The second loop reads more than the first has made by the same trip."""


class _RowForwarding(Rewrite):
    """Copies the second body. `late` has the values that exist only once the first loop has ended."""

    def __init__(
        self,
        first: Node,
        first_counter: Value,
        second_counter: Value,
        late: set[Value],
        uses: Counter[Value],
        has_vectors: bool,
    ) -> None:
        super().__init__()
        self.new = Replacements()
        self.counter, self.late, self.uses, self.has_vectors = second_counter, late, uses, has_vectors
        self.rows: dict[tuple[Value, int, tuple[int, Size] | None], Value] = {}
        """By the array, the axis, and the position along it as a function of the counter."""
        for position in overwritten_state(first):
            update = first.regions[1].results[position].node
            assert update
            self.rows[first.results[position], 0, linear_in(update.operands[2], first_counter)] = update.operands[1]

    def visit(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        late = [value for value in values_read(node) if value in self.late]
        if not late:
            return super().visit(node, operands)
        array = node.operands[0]
        if node.op != "dynamic_slice" or late != [array] or node.result.shape != (1, *array.shape[1:]):
            raise _NeedsWholeArray
        return [self._row(array, 0, node.operands[1], 0)]

    def _row(self, value: Value, axis: int, position: Value, depth: int) -> Value:
        """`value` at `position` along `axis`, which stays as an axis of length 1."""
        key = (value, axis, linear_in(position, self.counter))
        if key not in self.rows:
            self.rows[key] = self._new_row(value, axis, position, depth)
        return self.rows[key]

    def _new_row(self, value: Value, axis: int, position: Value, depth: int) -> Value:
        shape, node = (*value.shape[:axis], 1, *value.shape[axis + 1 :]), value.node
        if value not in self.late and not value.made_by("broadcast"):
            starts = [self.new[position] if each == axis else self.constant(0, INT32) for each in range(value.rank)]
            return self.one("dynamic_slice", [value, *starts], shape, value.dtype)
        assert node
        # A function of whole arrays can use vectors, and is not worth computing twice.
        is_costly = node.op in (*FUNCTIONS, "div", "sqrt", "rsqrt") and (self.has_vectors or self.uses[value] > 1)
        sources = operand_axes(node, axis)
        if is_costly or not sources or depth > _MAX_DEPTH or Value(shape, value.dtype).capacity > _MAX_ROW:
            raise _NeedsWholeArray
        operands = []
        for operand, source in zip(node.operands, sources, strict=True):
            if source is None and operand in self.late:
                raise _NeedsWholeArray
            operands.append(operand if source is None else self._row(operand, source, position, depth + 1))
        self.where = node.where
        regions = [self.run(region) for region in node.regions]
        return self.add(node.op, operands, [(shape, value.dtype)], regions, **node.attributes)[0]
