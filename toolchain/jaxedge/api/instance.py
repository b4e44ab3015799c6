"""A running copy of a program, whose state stays in the binary between calls."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import jax
import numpy as np

from jaxedge.api.calls import checked_arguments
from jaxedge.api.instance_state import InstanceState, StateShapes
from jaxedge.base.entry_names import choose_entry
from jaxedge.device.kept_state import KeptState, Shape
from jaxedge.frontend import Traced
from jaxedge.frontend.shared_state import TracedEntry, arguments_of
from jaxedge.frontend.tracing.arguments import restore
from jaxedge.frontend.tracing.values import stored_shape, to_array, to_python
from jaxedge.link import Build


class _Entry:
    def __init__(self, build: Build, traced: Traced) -> None:
        self.built, self.traced = build.entry, traced
        arguments = list(arguments_of(TracedEntry(self.built.name, traced)))
        self.state = [each for each in arguments if any(position in self.built.state for position in each.positions)]
        self._passed = [at for at in range(len(traced.input_types)) if at not in self.built.state]
        self._stateless = self._without_state([at for at, each in enumerate(arguments) if each not in self.state])

    def _without_state(self, kept: list[int]) -> Traced:
        """As if the function had only these positional arguments. It serves only to check a call."""
        traced, places = self.traced, {old: new for new, old in enumerate(self._passed)}
        parameters, signature = traced.parameters, traced.signature
        args, kwargs = traced.input_tree.children()
        tuple_of = jax.tree_util.treedef_tuple
        static = frozenset(map(kept.index, parameters.static_positions))
        return replace(
            traced,
            parameters=replace(parameters, names=tuple(parameters.names[at] for at in kept), static_positions=static),
            input_tree=tuple_of([tuple_of([args.children()[at] for at in kept]), kwargs]),
            input_types=tuple(traced.input_types[at] for at in places),
            default_parameters={places[at]: value for at, value in traced.default_parameters.items()},
            signature=replace(
                signature,
                inputs=tuple(signature.inputs[at] for at in places),
                parameters={places[at]: name for at, name in signature.parameters.items()},
            ),
        )

    def inputs(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], state: Mapping[int, Shape]) -> list[np.ndarray]:
        """Blanks stand for the state, at the shapes that it has in this call. `state` has those that it had before."""
        traced, leaves = self.traced, self.traced.signature.inputs
        arguments = checked_arguments(self._stateless, args, kwargs)
        given, labels = (dict(zip(self._passed, each, strict=True)) for each in (arguments.leaves, arguments.labels))
        shapes = {at: stored_shape(value, traced.input_types[at], leaves[at]) for at, value in given.items()}
        named = [
            f"argument {labels[at]}" if at in given else f"the state {leaf.name}" for at, leaf in enumerate(leaves)
        ]
        values = traced.signature.solve({**shapes, **state}, named, keeps_state=True)
        return [
            to_array(given[at], value_type, labels[at])
            if at in given
            else np.broadcast_to(np.zeros((), leaves[at].dtype), leaves[at].shape_at(values))
            for at, value_type in enumerate(traced.input_types_at(values))
        ]

    def results(self, outputs: Mapping[int, np.ndarray]) -> Any:
        traced = self.traced
        arrays = traced.signature.results([outputs.get(at, np.empty(0)) for at in range(len(traced.signature.outputs))])
        leaves = [
            to_python(array, traced.output_types[at]) if at in outputs else None for at, array in enumerate(arrays)
        ]
        return restore(traced.output_tree, leaves)


class Instance:
    """What `Program.instance` returns. Call it, or `instance[name]`, without the arguments that are state.

    The results have None in place of each array that went into the state.
    """

    def __init__(
        self,
        build: Build,
        called: Mapping[str | None, Traced],
        kept: KeptState,
        timeout: Callable[[], float | None],
    ) -> None:
        self._name, self._kept, self._timeout = build.name, kept, timeout
        self._entries = {name: _Entry(build[name], traced) for name, traced in called.items()}
        donated = (each for entry in self._entries.values() for each in entry.state if each.is_donated)
        self._shapes = StateShapes(build, called)
        self.state = InstanceState(kept, self._shapes, {each.name: each for each in donated})

    def __getitem__(self, name: str | None) -> Callable[..., Any]:
        return partial(self._call, choose_entry(self._name, list(self._entries), name))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self[None](*args, **kwargs)

    def _call(self, name: str | None, /, *args: Any, **kwargs: Any) -> Any:
        entry = self._entries[name]
        inputs = entry.inputs(args, kwargs, self._shapes.of(name))
        self._shapes.check(name, inputs)
        outputs = self._kept.call(name, inputs, self._timeout())
        self._shapes.keep(name, {position: inputs[position] for position in entry.built.signature.state})
        return entry.results(outputs)

    def reset(self) -> None:
        """Sets the state to the values that the model was compiled with."""
        self._kept.reset()
        self._shapes.reset()

    def close(self) -> None:
        """Ends its process, which also ends with the instance itself."""
        self._kept.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
