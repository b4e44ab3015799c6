"""Run a graph in NumPy, for calibration, for what depends on no input, and as the reference for a quantized model."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxedge.base.errors import RunError, UnsupportedError
from jaxedge.base.interface import PRINT_PREFIX
from jaxedge.base.sizes import Shape, Variable, counter, flatten
from jaxedge.graph.builder import GraphBuilder, type_of
from jaxedge.graph.elements import Elements, Index
from jaxedge.graph.factors import compute_factorization
from jaxedge.graph.folding import evaluate
from jaxedge.graph.loops import static_trips
from jaxedge.graph.nodes import (
    FACTORIZATIONS,
    PACKED_LAYER,
    REDUCTIONS,
    STORED,
    Block,
    Node,
    Value,
    Window,
    combining_op,
    values_read,
)
from jaxedge.graph.numpy_views import box, view_of
from jaxedge.graph.packed_weights import compute_packed_layer
from jaxedge.graph.sort_keys import sort_keys
from jaxedge.graph.updates import UPDATES, update_of
from jaxedge.ir.arithmetic import ELEMENTWISE, compute
from jaxedge.ir.dtypes import FLOAT64, INT64, is_float
from jaxedge.ir.evaluation import Evaluation
from jaxedge.ir.expression import Expression, constant_buffer, load, register

_UFUNCS = {"add": np.add, "max": np.maximum, "min": np.minimum}
_LOGICAL_UFUNCS = {"or": np.logical_or, "and": np.logical_and}
# A unit of work takes about as long as one call of NumPy on a tiny array.
_ELEMENTS_PER_UNIT = 1000
_PRODUCTS_PER_UNIT = 20_000
_UNITS_PER_RULE = 12


def _for_sums(*arrays: np.ndarray) -> list[np.ndarray]:
    """float64 is fast, and exact for the products of small integers."""
    is_exact = all(is_float(array.dtype) or np.abs(array.astype(INT64)).max(initial=0) < 2**16 for array in arrays)
    return [array.astype(FLOAT64 if is_exact else INT64) for array in arrays]


def _narrowed(sums: np.ndarray, like: np.ndarray) -> np.ndarray:
    return np.asarray(sums if is_float(like.dtype) else sums.astype(INT64)).astype(like.dtype)


def _tap_span(window: Window, offset: int, extent: int, count: int) -> tuple[slice, slice]:
    """Along one axis, the pixels that a tap reads, and the results that it adds to. Both are evenly spaced."""
    assert isinstance(window.low, int)
    places = np.arange(count) * window.stride + offset * window.dilation - window.low
    places, between = np.divmod(places, window.input_dilation)
    targets = np.flatnonzero((between == 0) & (places >= 0) & (places < extent))

    def span(indices: np.ndarray) -> slice:
        step = indices[1] - indices[0] if len(indices) > 1 else 1
        return slice(indices[0], indices[-1] + 1, step) if len(indices) else slice(0)

    return span(places[targets]), span(targets)


def convolve(
    image: np.ndarray, kernel: np.ndarray, windows: Sequence[Window], groups: int, shape: Sequence[int]
) -> np.ndarray:
    """The `convolution` op, for windows of known sizes and a result of this shape."""
    pixels, weights = _for_sums(image, kernel)
    pixels = pixels.reshape(*image.shape[:-1], groups, -1)
    weights = weights.reshape(*kernel.shape[:-1], groups, -1)
    sums = np.zeros((*shape[:-1], *weights.shape[-2:]), pixels.dtype)
    axes = zip(windows, kernel.shape, image.shape[1:], shape[1:], strict=False)
    spans = [[_tap_span(window, offset, *sizes) for offset in range(taps)] for window, taps, *sizes in axes]
    for tap in np.ndindex(*kernel.shape[:-2]):
        own = [along[offset] for along, offset in zip(spans, tap, strict=True)]
        taken = pixels[:, *(source for source, _ in own)]
        if groups == 1:
            products = np.tensordot(taken, weights[tap][:, 0], 1)
        elif taken.shape[-1] == 1:
            products = taken * weights[tap][0]
        else:
            products = np.einsum("...gi,igo->...go", taken, weights[tap])
        sums[:, *(target for _, target in own)] += products
    return _narrowed(sums.reshape(shape), image)


def _window(array: np.ndarray, starts: Sequence[np.ndarray], sizes: Sequence[int]) -> np.ndarray:
    bounds = zip(array.shape, starts, sizes, strict=True)
    return box(
        array, [min(max(int(start), 0), extent - size) for extent, start, size in bounds], [1] * len(sizes), sizes
    )


def last_reads(block: Block) -> dict[Node, list[Value]]:
    """For each node, the results of the block's nodes that nothing needs once it has run."""
    last: dict[Value, Node] = {}
    for node in block.nodes:
        last.update((value, node) for value in values_read(node) if value in last)
        last.update((value, node) for value in node.results)
    finished: dict[Node, list[Value]] = {}
    for value, node in last.items():
        if value not in block.results:
            finished.setdefault(node, []).append(value)
    return finished


class Interpreter:
    def __init__(
        self,
        dimensions: Mapping[Variable, int],
        observe: Callable[[Value, np.ndarray], None] = lambda *_: None,
        most_steps: float = math.inf,
        most_work: float = math.inf,
    ) -> None:
        self.dimensions, self.observe, self.most_steps, self.most_work = dimensions, observe, most_steps, most_work
        self.work = 0
        """One for each op, and more for large and slow ones. Unlike a time, it is the same on every machine."""
        self.steps = 0
        """Of all loops together."""
        self.arrays: dict[Value, np.ndarray] = {}
        self._last_reads: dict[Block, dict[Node, list[Value]]] = {}

    def run(self, block: Block, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        if block not in self._last_reads:
            self._last_reads[block] = last_reads(block)
        self._define(block.parameters, arguments)
        for node in block.nodes:
            self.run_node(node)
            for value in self._last_reads[block].get(node, ()):
                del self.arrays[value]
        return [self.arrays[result] for result in block.results]

    def run_node(self, node: Node) -> None:
        with np.errstate(all="ignore"):
            self._define(node.results, self._results(node, self.operands(node)))

    def _spend(self, units: int, node: Node, foreseen: int = 0) -> None:
        self.work += units
        if self.work + max(foreseen, 0) > self.most_work:
            raise RunError(f"it takes more than {self.most_work} operations", where=node.where)

    def operands(self, node: Node) -> list[np.ndarray]:
        return [self.arrays[operand] for operand in node.operands]

    def _define(self, values: Sequence[Value], arrays: Sequence[np.ndarray]) -> None:
        for value, array in zip(values, arrays, strict=True):
            self.arrays[value] = array
            self.observe(value, array)

    def _sizes(self, shape: Shape) -> list[int]:
        return [size if isinstance(size, int) else int(Evaluation(self.dimensions).size(size)) for size in shape]

    def _read(self, value: Value, index: Index) -> Expression:
        # The constants inside a comparator or a combiner are never run.
        array = self.arrays[value] if value.data is None else value.data
        return load(constant_buffer(array), flatten(index, value.shape))

    def _results(self, node: Node, arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        match node.op:
            case "while":
                trips, begun = static_trips(node) if self.most_work < math.inf else 0, self.work
                done = 0
                while self.run(node.regions[0], arrays)[0]:
                    self.steps += 1
                    # A loop that is on course to pass the limit is given up early.
                    self._spend(1, node, (self.work - begun) * (trips - done) // done if done >= 4 else 0)
                    done += 1
                    if self.steps > self.most_steps:
                        raise RunError(f"a loop has not ended after {self.most_steps} steps", where=node.where)
                    arrays = self.run(node.regions[1], arrays)
                return arrays
            case "case":
                if length := node.attributes.get("length"):
                    self.dimensions = {**self.dimensions, length: int(arrays[0])}
                return self.run(node.regions[int(arrays[0]) if 0 <= arrays[0] < len(node.regions) else -1], [])
            case "check" if arrays[0]:
                raise RunError(f"a check of the model's failed: {node['message']}", where=node.where)
            case "check" | "call" if not node.results:
                return []
            case "call" if node["symbol"].startswith(PRINT_PREFIX):
                # Its results are only scratch space.
                return [np.zeros(self._sizes(result.shape), result.dtype) for result in node.results]
            case "call":
                raise UnsupportedError(
                    f"the C function {node['symbol']} cannot be run at compile time", where=node.where
                )
        shape, dtype = self._sizes(node.results[0].shape), node.results[0].dtype
        self._spend(1 + (0 if node.op in STORED else math.prod(shape) // _ELEMENTS_PER_UNIT), node)
        if 0 in shape:
            return [np.zeros(shape, result.dtype) for result in node.results]
        if node.op in ELEMENTWISE:
            return [compute(node.op, dtype, *arrays)]
        if (moved := self._moved(node, arrays, shape)) is not None:
            return [moved]
        if node.op in FACTORIZATIONS:
            self._spend(math.prod(shape) * shape[-2] // _PRODUCTS_PER_UNIT, node)
            return compute_factorization(node, arrays)
        if node.op == PACKED_LAYER:
            self._spend(math.prod(shape) * node["format"].terms // _PRODUCTS_PER_UNIT, node)
            return [compute_packed_layer(arrays, node["format"], self._windows(node), shape)]
        if node.op in UPDATES:
            return self._update(node, arrays)
        if node.op in REDUCTIONS:
            terms = self._terms(node, arrays)
            self._spend(terms * math.prod(shape) // _PRODUCTS_PER_UNIT, node)
        match node.op:
            case "constant":
                return [node["data"]]
            case "derived":
                return [node["array"].data]
            case "reshape" | "broadcast":
                return [view_of(node, arrays[0], self._sizes)]
            case "dot":
                return [self._dot(node, *arrays)]
            case "convolution" if arrays[0].size:
                return [convolve(arrays[0], arrays[1], self._windows(node), node["groups"], shape)]
            case "reduce" if (op := combining_op(node.regions[0])) in _UFUNCS and dtype.kind in "fiu":
                return [np.asarray(_UFUNCS[op].reduce(arrays[0], node["axes"], dtype, initial=arrays[1]))]
            case "reduce" if (op := combining_op(node.regions[0])) in _LOGICAL_UFUNCS and dtype.kind == "b":
                return [np.asarray(_LOGICAL_UFUNCS[op].reduce(arrays[0], node["axes"], initial=arrays[1]))]
            case "cumulative":
                return self._cumulative(node, arrays)
            case "argsort":
                return [self._argsort(node, arrays)]
        steps = terms * (1 + math.prod(shape) // _ELEMENTS_PER_UNIT) if node.op in REDUCTIONS else 0
        self._spend(_UNITS_PER_RULE * (1 + steps), node)
        return evaluate(node, self._read, self.dimensions)

    def _windows(self, node: Node) -> list[Window]:
        return [Window(**{**vars(each), "low": self._sizes((each.low,))[0]}) for each in node["windows"]]

    def _terms(self, node: Node, arrays: Sequence[np.ndarray]) -> int:
        """Of each result of a reduction."""
        if node.op in ("reduce", "dot"):
            axes = node["axes"] if node.op == "reduce" else [axis for axis, _ in node["contracted"]]
            return math.prod(arrays[0].shape[axis] for axis in axes)
        return math.prod(self._sizes(Elements(self._read).fold(node, (0,) * node.results[0].rank).extents))

    def _moved(self, node: Node, arrays: Sequence[np.ndarray], shape: Sequence[int]) -> np.ndarray | None:
        """The ops that loops run most often, which NumPy does many times faster than their rule for an element."""
        match node.op:
            case "slice":
                return view_of(node, arrays[0], self._sizes)
            case "dynamic_slice":
                return _window(arrays[0], arrays[1:], shape)
            case "update_slice":
                result = np.array(arrays[0])
                _window(result, arrays[2:], arrays[1].shape)[...] = arrays[1]
                return result
            case "concatenate":
                return np.concatenate(arrays, node["axis"])
        return None

    @staticmethod
    def _dot(node: Node, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        labels = [list(range(left.ndim)), list(range(left.ndim, left.ndim + right.ndim))]
        pairs = [*node["batch"], *node["contracted"]]
        for first, second in pairs:
            labels[1][second] = first
        free = [label for label in labels[0] + labels[1] if label not in dict(pairs)]
        a, b = _for_sums(left, right)
        is_large = a.size * b.size > _PRODUCTS_PER_UNIT  # Planning takes longer than a small product does.
        return _narrowed(np.einsum(a, labels[0], b, labels[1], [*dict(node["batch"]), *free], optimize=is_large), left)

    def _function(self, region: Block) -> Callable[..., list[Any]]:
        parameters = [register(parameter.dtype) for parameter in region.parameters]
        results = Elements(self._read).call(region, parameters)
        return lambda *arrays: list(
            map(Evaluation(self.dimensions, dict(zip(parameters, arrays, strict=True))), results)
        )

    def _cumulative(self, node: Node, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        count, combine = len(node.results), self._function(node.regions[0])
        results = [np.array(array) for array in arrays[:count]]
        rows, totals = [np.moveaxis(result, node["axis"], 0) for result in results], arrays[count:]
        self._spend(len(rows[0]) * (1 + len(node.regions[0].nodes)), node)
        for position in range(len(rows[0]))[:: -1 if node["reverse"] else 1]:
            totals = combine(*totals, *(each[position] for each in rows))
            for each, total in zip(rows, totals, strict=True):
                each[position] = total
        return results

    def _argsort(self, node: Node, arrays: Sequence[np.ndarray]) -> np.ndarray:
        if sort_by := sort_keys(node.regions[0]):
            graph = GraphBuilder()
            block = graph.block(
                [type_of(operand) for operand in node.operands],
                lambda *values: [key.of(graph, values[key.operand]) for key in reversed(sort_by)],
            )
            numbers = Interpreter(self.dimensions).run(block, arrays)
            self._spend(_UNITS_PER_RULE * (len(numbers) + arrays[0].size // _ELEMENTS_PER_UNIT), node)
            return np.lexsort(numbers, node["axis"]).astype(np.int32)
        self._spend(arrays[0].size * arrays[0].shape[node["axis"]].bit_length() * len(node.regions[0].nodes), node)
        is_less, order = self._function(node.regions[0]), np.zeros(arrays[0].shape, np.int32)
        *keys, rows = (np.moveaxis(array, node["axis"], -1) for array in (*arrays, order))

        def compare(row: tuple[int, ...], a: int, b: int) -> int:
            return -1 if is_less(*(key[row][position] for key in keys for position in (a, b)))[0] else 0

        for row in np.ndindex(*rows.shape[:-1]):
            rows[row] = sorted(range(rows.shape[-1]), key=functools.cmp_to_key(functools.partial(compare, row)))
        return order

    def _update(self, node: Node, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        update, results = (
            update_of(Elements(self._read), node),
            [np.array(array) for array in arrays[: len(node.results)]],
        )
        rows, window = ([counter(extent) for extent in extents] for extents in (update.rows, update.window))
        row, offset = (tuple(axis.as_size() for axis in axes) for axes in (rows, window))
        old = [register(result.dtype) for result in results]
        (applies, index), values = update.place(row, offset), update.values(row, offset, old)
        offsets = dict(zip(window, np.ix_(*map(range, self._sizes(update.window))), strict=True))
        self._spend(_UNITS_PER_RULE * (2 + math.prod(self._sizes(update.rows))), node)
        for point in itertools.product(*map(range, self._sizes(update.rows) if arrays[-1].size else [0])):
            evaluation = Evaluation({**self.dimensions, **offsets, **dict(zip(rows, point, strict=True))})
            if evaluation(applies):
                place = tuple(map(evaluation.size, index))
                evaluation.known.update(zip(old, [result[place] for result in results], strict=True))
                for result, new in zip(results, [evaluation(value) for value in values], strict=True):
                    result[place] = np.reshape(new, ()) if np.size(new) == 1 else new
        return results
