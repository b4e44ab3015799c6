"""A failed check leaves the state as it was. For that, updates note what they overwrite, and the failure puts it back.

A log has the old elements in runs of equal length, and the flat position of each run. It fills from its end, so one
scatter over all of it writes the oldest contents last. Unused positions are out of bounds.
"""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from jaxedge.base.sizes import largest, product, smallest
from jaxedge.graph.builder import type_of
from jaxedge.graph.in_place.versions import Following, Versions, is_large, patch_of, update_making, window_of
from jaxedge.graph.loops import counted_trips, remove_unused_results
from jaxedge.graph.nodes import Block, Indexing, Node, Value
from jaxedge.graph.simplify import simplify
from jaxedge.ir.dtypes import INT32

_RUNS = Indexing(window_axes=(1,), collapsed_axes=(), indexed_axes=(0,))


@dataclass(frozen=True, eq=False)
class _Log:
    number: int
    """Of the array, within the state."""
    versions: list[Value]
    updates: set[Node]
    runs: int
    run_length: int


def undo_at_checks(block: Block, state: Mapping[int, int]) -> Block:
    if not any(node.op == "check" for node in block.walk()):
        return block
    checked: dict[Node, float] = {}
    for node, times in reversed(list(_with_times(block.nodes, 1))):
        if checked or node.op == "check":
            checked[node] = times
    versions, logs = Versions(block), list[_Log]()
    for number, (parameter, result) in enumerate(state.items()):
        history = versions.leading_to(block.results[result], block)
        if history[0] is block.parameters[parameter] and (log := _log_of(number, history, checked)):
            logs.append(log)
    return remove_unused_results(simplify(_Undo(logs).run(block))) if logs else block


def _with_times(nodes: Sequence[Node], times: float) -> Iterator[tuple[Node, float]]:
    """The nodes with how often each may run. The checks of a loop come again after it, as they do in its next trip."""
    for node in nodes:
        yield node, times
        counted = counted_trips(node) if node.op == "while" else (None, 1)
        trips = max(largest(counted[1]), 1) if counted else math.inf
        inner = [each for region in node.regions for each in _with_times(region.nodes, times * trips)]
        yield from inner
        if node.op == "while":
            yield from [each for each in inner if each[0].op == "check"][:1]


def _run_length(update: Node) -> int:
    """How many neighbours in the patch are neighbours in the array."""
    patch, array = patch_of(update), update.result
    if update.op == "scatter":
        indexing = update["indexing"]
        if patch.rank - 1 not in indexing.window_axes or window_of(update)[-1] != patch.shape[-1]:
            return 1
        if array.rank - 1 in (*indexing.collapsed_axes, *indexing.operand_batch_axes):
            return 1
    return largest(patch.shape[-1])


def _has_fixed_places(update: Node) -> bool:
    """Only the array's first axis may be dynamic, as that leaves each element where it is."""
    array, *others = update.operands
    has_fixed_rows = all(isinstance(size, int) for size in array.shape[1:])
    return has_fixed_rows and (array.is_static or smallest(array.size) > 0) and all(each.is_static for each in others)


def _log_of(number: int, versions: list[Value], checked: Mapping[Node, float]) -> _Log | None:
    """None where no check follows an update, or a copy of the array is about as small."""
    array = versions[0]
    updates = [update for value in versions[1:] if (update := update_making(value)) in checked and update]
    if not (updates and is_large(array) and all(map(_has_fixed_places, updates))):
        return None
    length = math.gcd(*map(_run_length, updates))
    if not length:
        return None
    runs = sum(checked[update] * (patch_of(update).capacity // length) for update in updates)
    if not 0 < 2 * runs * (length * array.dtype.itemsize + INT32.itemsize) <= array.capacity * array.dtype.itemsize:
        return None
    return _Log(number, versions, set(updates), int(runs), length)


class _Undo(Following):
    def __init__(self, logs: Sequence[_Log]) -> None:
        arrays: dict[Value, Hashable] = {value: log for log in logs for value in log.versions}
        super().__init__(arrays, {log: log for log in logs})
        self.logs = logs
        self.log_of = {update: log for log in logs for update in log.updates}

    def inline(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        for log in () if self.carried else self.logs:
            contents = self.full((log.runs, log.run_length), 0, log.versions[0].dtype)
            self.carried[log] = [self.full((log.runs, 1), -1, INT32), contents, self.constant(log.runs, INT32)]
        return super().inline(block, arguments)

    def visit(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node in self.log_of:
            self._note(self.log_of[node], node, operands)
        if node.op != "check" or not (changed := [log for log in self.logs if log in self.latest]):
            return super().visit(node, operands)

        def fail() -> Sequence[Value]:
            restored, numbers = [self._restored(log) for log in changed], tuple(log.number for log in changed)
            return self.add("check", [self.constant(True), *restored], [], restores=numbers, **node.attributes)

        branches = [self.block([], lambda: []), self.block([], fail)]
        return self.add("case", [self.convert(operands[0], INT32)], [], branches)

    def _note(self, log: _Log, update: Node, operands: Sequence[Value]) -> None:
        array, patch = operands[0], patch_of(update)
        count = patch.capacity // log.run_length

        def covered(whole: Value) -> Value:
            if update.op == "scatter":
                part = self.gather(whole, operands[1], update["indexing"], window_of(update))
            else:
                part = self.one("dynamic_slice", [whole, *operands[2:]], patch.shape, whole.dtype)
            return self.reshape(part, (count, log.run_length))

        strides = [largest(product(array.shape[axis + 1 :])) for axis in range(array.rank)]
        places = self.slice(covered(self.ramp(array.shape, 0, strides, INT32)), [0, 0], (count, 1))
        positions, contents, start = self.carried[log]
        start, zero = self.apply("sub", start, count), self.constant(0, INT32)
        self.carried[log] = [
            self.one("update_slice", [positions, places, start, zero], *type_of(positions)),
            self.one("update_slice", [contents, covered(array), start, zero], *type_of(contents)),
            start,
        ]

    def _restored(self, log: _Log) -> Value:
        array, (positions, contents, _) = self.new[self.latest[log]], self.carried[log]
        flat = self.reshape(array, (array.size,))
        overwrite = self.block([((), array.dtype)] * 2, lambda _, new: [new])
        return self.add("scatter", [flat, positions, contents], [type_of(flat)], [overwrite], indexing=_RUNS)[0]
