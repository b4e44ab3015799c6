"""From a graph to kernels: fusion, register tiles and packed weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from jaxedge.base.errors import SourceLine
from jaxedge.base.options import Options
from jaxedge.base.signature import Signature
from jaxedge.base.sizes import smallest
from jaxedge.graph.in_place import keep_in_place
from jaxedge.graph.loops import counted_trips, overwritten_state
from jaxedge.graph.nodes import FACTORIZATIONS, PACKED_LAYER, ROW_BLOCKS, Block, Node, Value, uniform_value
from jaxedge.graph.row_blocks import in_row_blocks
from jaxedge.hardware.target import Target
from jaxedge.ir.expression import Buffer, constant
from jaxedge.ir.program import Call, Case, Check, Copy, Kernel, LoopProgram, Step, Store, While, Write
from jaxedge.ir.rules import verified
from jaxedge.ir.verifier import verify_program
from jaxedge.schedule.buffers import Buffers
from jaxedge.schedule.constants import lay_out_constants
from jaxedge.schedule.fusion.choice import Fusion
from jaxedge.schedule.fusion.straight_line import Scalarizer
from jaxedge.schedule.groups import Group
from jaxedge.schedule.halfwords.product import MOST_SCRATCH_BYTES
from jaxedge.schedule.kernels import KernelMaker
from jaxedge.schedule.linalg.planning import Factorizations
from jaxedge.schedule.packed import packed_kernel
from jaxedge.schedule.row_blocks import row_blocks_kernel
from jaxedge.schedule.shared_layouts import SharedLayouts
from jaxedge.schedule.tiling.bursts import with_tabled_factors


@verified(verify_program)
def schedule(
    block: Block,
    signature: Signature,
    target: Target,
    options: Options,
    layouts: SharedLayouts | None = None,
    scratch_bytes: int = MOST_SCRATCH_BYTES,
) -> LoopProgram:
    if layouts:
        layouts.begin_entry()
    if options.tuned:
        block = keep_in_place(block, signature.state)
        if target.caches:
            block = in_row_blocks(block, signature, target.vector.bits // 32 if target.vector else 1)
    buffers = Buffers(block, signature, layouts.unpacked if layouts else ())
    fusion = fusion_of(block, buffers, target, options)

    inputs = [buffers[parameter] for parameter in block.parameters]
    outputs = [Buffer(result.dtype, result.size, shape=result.shape) for result in block.results]
    for input_position, output_position in signature.state.items():
        outputs[output_position] = inputs[input_position]
    state = [inputs[position] for position in signature.state]
    maker = KernelMaker(target, options, layouts if layouts and layouts.is_binding else None, scratch_bytes)
    steps = _Steps(fusion, maker, state).of(block, outputs)
    return LoopProgram(signature.dimensions, inputs, outputs, steps)


def fusion_of(block: Block, buffers: Buffers, target: Target, options: Options) -> Fusion:
    scalarizer = Scalarizer(buffers, target, options)
    scalarizer.visit(block)
    fusion = Fusion(scalarizer.items, buffers, Factorizations(buffers, target, options), target, options.tuned)
    fusion.visit(block)
    return fusion


def finish_schedule(
    program: LoopProgram, resolve: Callable[[Buffer], Buffer], target: Target, options: Options
) -> LoopProgram:
    """Drop each copy whose ends `resolve` gives one buffer, make kernels of the others, and lay out the constants."""
    steps = _without_copies(program.steps, resolve, KernelMaker(target, options))
    return replace(program, steps=steps, constants=lay_out_constants(steps, target))


def _without_copies(steps: Sequence[Step], resolve: Callable[[Buffer], Buffer], maker: KernelMaker) -> list[Step]:
    kept: list[Step] = []
    for step in steps:
        if isinstance(step, While):
            test, body = (_without_copies(part, resolve, maker.inside_loop()) for part in (step.test, step.body))
            kept.append(replace(step, test=test, body=body))
        elif isinstance(step, Case):
            kept.append(replace(step, branches=[_without_copies(part, resolve, maker) for part in step.branches]))
        elif not isinstance(step, Copy):
            kept.append(step)
        elif resolve(step.source) is not resolve(step.destination):
            kept.append(maker.copy(step.source, step.destination, step.where))
    return kept


class _Steps:
    """Copies are made wherever they might be needed. The memory stage removes most of them."""

    def __init__(self, fusion: Fusion, maker: KernelMaker, state: Sequence[Buffer]) -> None:
        self.fusion, self.buffers, self.maker, self.state = fusion, fusion.buffers, maker, state

    def of(self, block: Block, destinations: Sequence[Buffer]) -> list[Step]:
        steps: list[Step] = []
        for item in self.fusion.plans[block]:
            if isinstance(item, Group):
                steps += self._group(item)
            elif isinstance(item, Node):
                steps += self._node(item)
            elif item:
                steps.append(self._straight_line(item))
        where = block.nodes[-1].where if block.nodes else None
        return steps + self._move(block.results, destinations, where)

    def _group(self, group: Group) -> list[Step]:
        kernel, root = self.maker.from_group(group, self.fusion.fused, self.buffers), group.roots[0]
        bases = root.operands[: len(root.results)] if root.op in ("update_slice", "scatter") else ()
        return [*self._move(bases, [self.buffers[result] for result in root.results][: len(bases)], root.where), kernel]

    def _straight_line(self, stores: Sequence[Store]) -> Kernel:
        target = self.maker.target
        if target.pipelines_loads and self.maker.options.tuned:
            stores = with_tabled_factors(stores, target.longest_burst, target.float_registers)
        return Kernel("scalar", stores[-1].buffer.where, [Write(stores)])

    def _node(self, node: Node) -> list[Step]:
        results = [self.buffers[result] for result in node.results]
        if node.op == "reshape":
            return self._move(node.operands, results, node.where)
        if node.op in FACTORIZATIONS:
            return self.fusion.factorizations.steps[node]
        if node.op == PACKED_LAYER:
            return [packed_kernel(node, self.buffers, self.maker.target, self.maker.options, self.maker.scratch_bytes)]
        if node.op == ROW_BLOCKS:
            return [row_blocks_kernel(node, self.fusion, self.maker, lambda own: _Steps(self.fusion, own, ()).of)]
        if node.op == "call":
            return self._call(node, results)
        if node.op == "check":
            failed = Buffer(node.operands[0].dtype, 1)
            restored = [self.state[number] for number in node.attributes.get("restores", ())]
            return [
                *self._move(node.operands, [failed, *restored], node.where),
                Check(failed, node["message"], self.state, node.where, always_fails=bool(restored)),
            ]
        if node.op == "case":
            index = Buffer(node.operands[0].dtype, 1)
            branches = [self.of(region, results) for region in node.regions]
            case = Case(index, branches, node.where, node.attributes.get("length"))
            return [*self._move(node.operands, [index], node.where), case]
        inner, (test, body) = _Steps(self.fusion, self.maker.inside_loop(), self.state), node.regions
        predicate = Buffer(test.results[0].dtype, 1)
        loop = While(inner.of(test, [predicate]), predicate, inner.of(body, results), node.where)
        if (counted := counted_trips(node)) and isinstance(counted[1], int):
            loop.fixed_trips = max(counted[1], 0)
        blank = {
            i
            for i in overwritten_state(node)
            if uniform_value(node.operands[i]) is not None and smallest(results[i].size) > 0
        }
        # One store is enough to tell the memory stage where such an array's life begins.
        begun = [self._straight_line([Store(results[i], 0, constant(0, results[i].dtype))]) for i in sorted(blank)]
        others = [i for i in range(len(results)) if i not in blank]
        return [*begun, *self._move([node.operands[i] for i in others], [results[i] for i in others], node.where), loop]

    def _call(self, node: Node, results: Sequence[Buffer]) -> list[Step]:
        arguments = []
        for position, value in enumerate(node.operands):
            if position in node["in_place"]:
                arguments.append(results[node["in_place"][position]])
            elif self.buffers.is_stored(value):
                arguments.append(self.buffers[value])
            else:
                arguments.append(Buffer(value.dtype, value.size, where=node.where))
        call = Call(node["symbol"], arguments, node["by_value"], results, node.where)
        return [*self._move(node.operands, arguments, node.where), call]

    def _move(self, values: Sequence[Value], destinations: Sequence[Buffer], where: SourceLine | None) -> list[Step]:
        """All at once: a value that sits in one of the destinations is set aside first."""
        saves: list[Step] = []
        moves: list[Step] = []
        overwritten = set(destinations)
        for value, destination in zip(values, destinations, strict=True):
            if value.size == 0 or destination.is_stored:
                continue
            if (number := uniform_value(value)) is not None:
                moves.append(self.maker.fill(constant(number, value.dtype), destination, where))
            elif (source := self.buffers[value]) is not destination:
                if source in overwritten:
                    saves.append(
                        Copy(
                            source, source := Buffer(source.dtype, source.size, where=where, shape=source.shape), where
                        )
                    )
                moves.append(Copy(source, destination, where))
        return saves + moves
