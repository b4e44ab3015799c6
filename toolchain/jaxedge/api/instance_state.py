"""The state of an instance as Python sees it: its pytrees, and the present sizes of its dynamic arrays."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxedge.api.calls import marked_like, outline
from jaxedge.base.errors import InputError
from jaxedge.device.kept_state import KeptState, Shape
from jaxedge.frontend import Traced
from jaxedge.frontend.shared_state import Argument, initial_value
from jaxedge.frontend.tracing.arguments import restore
from jaxedge.frontend.tracing.values import stored_shape, to_array, to_python
from jaxedge.link import Build


def initial_arrays(build: Build, called: Mapping[str | None, Traced]) -> dict[str, np.ndarray]:
    """By name, as the binary holds them."""
    return {
        entry.state[position]: entry.signature.inputs[position].quantize(initial_value(called[entry.name], position))
        for entry in build.entries
        for position in entry.signature.state
    }


class StateShapes:
    """Each array has the shape that it was last written with."""

    def __init__(self, build: Build, called: Mapping[str | None, Traced]) -> None:
        self._names = {entry.name: entry.state for entry in build.entries}
        self._initial = {leaf.name: leaf.initial_shape or leaf.largest_shape for leaf in build.state}
        dynamic = [leaf.name for leaf in build.state if leaf.is_dynamic]
        arrays = initial_arrays(build, called) if dynamic else {}
        self._initially_uniform = {name for name in dynamic if np.unique(arrays[name]).size <= 1}
        self.reset()

    def reset(self) -> None:
        self._shapes, self._uniform = dict(self._initial), set(self._initially_uniform)

    def of(self, entry: str | None) -> dict[int, Shape]:
        return {position: self._shapes[name] for position, name in self._names[entry].items()}

    def check(self, entry: str | None, inputs: Sequence[np.ndarray]) -> None:
        """Arrays are dense, so rows of another length would mix up their elements."""
        for position, name in self._names[entry].items():
            present, wanted = self._shapes[name], inputs[position].shape
            if present[1:] != wanted[1:] and name not in self._uniform:
                raise InputError(
                    f"the state {name} has the shape {list(present)}, but this call needs {list(wanted)}",
                    hint="only its first axis can change by itself; assign instance.state[...] at the new size first",
                )

    def keep(self, entry: str | None, written: Mapping[int, np.ndarray]) -> None:
        for position, array in written.items():
            self._shapes[self._names[entry][position]] = array.shape
            self._uniform.discard(self._names[entry][position])


class InstanceState(Mapping[str, Any]):
    """The pytree of each argument that is state, by its name. Reading one copies it out of the binary."""

    def __init__(self, kept: KeptState, shapes: StateShapes, arguments: Mapping[str, Argument]) -> None:
        self._kept, self._shapes, self._arguments = kept, shapes, arguments

    def __iter__(self) -> Iterator[str]:
        return iter(self._arguments)

    def __len__(self) -> int:
        return len(self._arguments)

    def __contains__(self, name: object) -> bool:
        return name in self._arguments

    def _argument(self, name: str) -> Argument:
        if name not in self._arguments:
            raise KeyError(f"{name!r} is not in the state, which has {', '.join(self) or 'nothing'}")
        return self._arguments[name]

    def __getitem__(self, name: str) -> Any:
        argument = self._argument(name)
        traced, shapes = argument.entry.traced, self._shapes.of(argument.entry.name)
        arrays = self._kept.read(argument.entry.name, {at: shapes[at] for at in argument.positions})
        leaves = (
            to_python(traced.signature.inputs[at].dequantize(array), traced.input_types[at])
            for at, array in zip(argument.positions, arrays, strict=True)
        )
        return restore(argument.tree, leaves)

    def __setitem__(self, name: str, value: Any) -> None:
        argument = self._argument(name)
        traced, (leaves, tree) = argument.entry.traced, jax.tree.flatten(marked_like(argument, value))
        if tree != argument.tree:
            raise InputError(f"the state {name} is {outline(argument.tree)}, but was given {outline(tree)}")
        given, labels = (dict(zip(argument.positions, each, strict=True)) for each in (leaves, argument.labels))
        inputs = traced.signature.inputs
        shapes = {at: stored_shape(leaf, traced.input_types[at], inputs[at]) for at, leaf in given.items()}
        named = [f"the state {labels.get(at)}" for at in range(len(inputs))]
        types = traced.input_types_at(traced.signature.solve(shapes, named))
        arrays = {at: inputs[at].quantize(to_array(leaf, types[at], labels[at])) for at, leaf in given.items()}
        self._kept.write(argument.entry.name, arrays)
        self._shapes.keep(argument.entry.name, arrays)
