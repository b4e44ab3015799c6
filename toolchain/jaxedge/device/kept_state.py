"""Calls of a library's entries on one state, which the caller passes to none of them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from jaxedge.base.errors import RunError
from jaxedge.base.signature import Leaf
from jaxedge.device.connection import EntrySessions
from jaxedge.device.session import CallLayout, Client, Runner, npy_header, parameter_block
from jaxedge.link import Build

_CHOOSE_ENTRY, _RESET, _GET, _SET, _FAILED = b"E", b"R", b"G", b"S", b"F"

Shape = tuple[int, ...]


class KeptState(Protocol):
    """An array of the state goes by an entry that has it, and by its position among that entry's inputs."""

    def call(self, entry: str | None, inputs: Sequence[np.ndarray], timeout: float | None) -> dict[int, np.ndarray]:
        """Of the inputs that are state it reads only the shapes. Returns the outputs that are not, by position."""

    def read(self, entry: str | None, shapes: Mapping[int, Shape]) -> list[np.ndarray]:
        """`shapes` has those that the arrays were last written with."""

    def write(self, entry: str | None, arrays: Mapping[int, np.ndarray]) -> None: ...

    def reset(self) -> None: ...

    def close(self) -> None: ...


def _command(letter: bytes, number: int) -> bytes:
    return letter + number.to_bytes(4, "little")


class StateInProcess(Client):
    """It stays in one process of the executable, and is lost if that ends."""

    def __init__(self, build: Build, **options: Any) -> None:
        super().__init__(build, ["--commands"], **options)
        self._entries = {entry.name: build[entry.name] for entry in build.entries}
        self._layouts: dict[str | None, CallLayout] = {}
        self._has_begun = False

    def _start(self) -> Runner:
        if self._has_begun:
            raise RunError(
                "the state was lost when its process ended", hint="reset() starts again from the initial one"
            )
        self._has_begun = True
        return super()._start()

    @contextmanager
    def _choosing(self, entry: str | None, timeout: float | None = None) -> Iterator[tuple[Runner, float | None]]:
        with self._exchange(timeout) as (process, deadline):
            process.send(_command(_CHOOSE_ENTRY, list(self._entries).index(entry)), deadline)
            yield process, deadline

    def call(self, entry: str | None, inputs: Sequence[np.ndarray], timeout: float | None) -> dict[int, np.ndarray]:
        build, layout = self._entries[entry], self._layouts.get(entry)
        if layout is None or layout.shapes != [array.shape for array in inputs]:
            layout = self._layouts[entry] = CallLayout(build, inputs, with_state=False)
        request, block = layout.encode(inputs), parameter_block(build, inputs)
        with self._choosing(entry, timeout) as (process, deadline):
            process.send((self._trigger(process, block) if build.signature.parameters else b"\n") + request, deadline)
            if (start := process.receive_text(self._printer, deadline)) != _FAILED:
                outputs = layout.decode(start + process.receive(layout.reply_bytes - 1, deadline))
                return dict(zip(layout.output_positions, outputs, strict=True))
            status = int.from_bytes(process.receive(4, deadline), "little")
        # The process goes on, as a failed check leaves the state as it was.
        raise RunError(build.messages[status - 1], status=status)

    def _argument(self, entry: str | None, position: int) -> int:
        """The executable does not count parameters."""
        return position - sum(other < position for other in self._entries[entry].signature.parameters)

    def _leaf(self, entry: str | None, position: int, shape: Shape) -> Leaf:
        return replace(self._entries[entry].signature.inputs[position], shape=shape)

    def read(self, entry: str | None, shapes: Mapping[int, Shape]) -> list[np.ndarray]:
        arrays = []
        with self._choosing(entry) as (process, _):
            for position, shape in shapes.items():
                leaf = self._leaf(entry, position, shape)
                process.send(_command(_GET, self._argument(entry, position)), None)
                process.receive(len(npy_header(leaf)), None)
                arrays.append(np.ndarray(leaf.largest_shape, leaf.dtype, process.receive(leaf.largest_bytes, None)))
        return arrays

    def write(self, entry: str | None, arrays: Mapping[int, np.ndarray]) -> None:
        with self._choosing(entry) as (process, _):
            for position, array in arrays.items():
                header = npy_header(self._leaf(entry, position, array.shape))
                process.send(_command(_SET, self._argument(entry, position)) + header + array.tobytes(), None)

    def reset(self) -> None:
        self._has_begun = False
        with self._exchange(None) as (process, _):
            self._has_begun = True
            process.send(_RESET, None)


class StateOnHost:
    """For firmware, whose protocol takes the state with each call. `initial` has its arrays by name.

    A dynamic one has its largest shape there. As in C, a call uses the start of it.
    """

    def __init__(self, build: Build, sessions: EntrySessions, initial: Mapping[str, np.ndarray]) -> None:
        self._build, self._sessions, self._initial = build, sessions, initial
        self.reset()

    def _part(self, entry: str | None, position: int, shape: Shape) -> np.ndarray:
        return self._rooms[self._build[entry].entry.state[position]][: math.prod(shape)].reshape(shape)

    def call(self, entry: str | None, inputs: Sequence[np.ndarray], timeout: float | None) -> dict[int, np.ndarray]:
        built = self._build[entry].entry
        filled = [self._part(entry, at, each.shape) if at in built.state else each for at, each in enumerate(inputs)]
        outputs = dict(enumerate(self._sessions[entry].call(filled, timeout)))
        self.write(entry, {position: outputs.pop(output) for position, output in built.signature.state.items()})
        return outputs

    def read(self, entry: str | None, shapes: Mapping[int, Shape]) -> list[np.ndarray]:
        return [self._part(entry, position, shape).copy() for position, shape in shapes.items()]

    def write(self, entry: str | None, arrays: Mapping[int, np.ndarray]) -> None:
        for position, array in arrays.items():
            self._part(entry, position, array.shape)[...] = array

    def reset(self) -> None:
        self._rooms = {name: array.flatten() for name, array in self._initial.items()}

    def close(self) -> None:
        """The line to the board stays the program's."""
