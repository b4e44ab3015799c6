"""A compiled model, callable from Python."""

import copy
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxedge import device, pipeline
from jaxedge.api.calibration import listed_samples, sample_arrays
from jaxedge.api.calls import as_built, input_arrays, results
from jaxedge.api.deadlines import check_deadline
from jaxedge.api.instance import Instance
from jaxedge.api.instance_state import initial_arrays
from jaxedge.api.parameter_values import named_arrays, source_of, write_parameter_file
from jaxedge.api.prepared import PreparedEntry
from jaxedge.api.settings import Settings
from jaxedge.base.entry_names import naming_entry
from jaxedge.base.errors import InputError
from jaxedge.base.forks import new_folder
from jaxedge.base.signature import Leaf
from jaxedge.device.kept_state import KeptState, StateInProcess, StateOnHost
from jaxedge.device.remote import Remote
from jaxedge.frontend import Traced
from jaxedge.link import Build, Sizes
from jaxedge.link.build_folder.packages import write_package
from jaxedge.link.c_api.header import with_worst_case
from jaxedge.profile import Profile, count_instructions
from jaxedge.profile.worst_case import WorstCase, worst_case_of
from jaxedge.quantization import Layer, QuantizationErrors, measure
from jaxedge.verify import Examples


def _print(text: str) -> None:
    device.print_to(sys.stdout, text)


class _Library:
    """What a program and its entries share. The files last as long as it does."""

    def __init__(self, entries: Sequence[PreparedEntry], settings: Settings, progress: Callable[[str], None]) -> None:
        self._entries, self._settings = entries, settings
        self._emulated: _Library | None = None
        self.clock, self._c_cycles = settings.clock, dict(settings.request.c_cycles)
        self.worst_cases: dict[str | None, WorstCase] = {}
        """Of the entries for which one was asked for."""
        deadlines = {
            each.name: limit.cycles(self.clock) for each in entries if (limit := each.settings.request.deadline)
        }
        folder, remove = new_folder()
        weakref.finalize(self, remove)
        functions = [entry.for_pipeline() for entry in entries]
        self.compiled = pipeline.build(
            functions, settings.target, settings.options, folder, progress, settings.board, settings.app
        )
        build, self.emulator = self.compiled.build, settings.request.emulator
        for name, deadline in deadlines.items():
            progress("finding the worst case")
            with naming_entry(name):
                cycles = check_deadline(self.worst_case(name), deadline)
            header = with_worst_case(build.header.read_text(encoding="utf-8"), build.name, name, cycles, deadline)
            build.header.write_text(header, encoding="utf-8")
        self.called = {entry.name: as_built(entry.traced, build[entry.name].signature) for entry in entries}
        self.sessions = self.open_sessions()
        self.remote: Remote | None = None
        self.timeout: float | None = None

    def for_emulator(self) -> "_Library":
        if (settings := self._settings.for_emulator()) is self._settings:
            return self
        self._emulated = self._emulated or _Library(self._entries, settings, lambda _: None)
        return self._emulated

    def worst_case(self, entry: str | None) -> WorstCase:
        if entry not in self.worst_cases:
            self.worst_cases[entry] = worst_case_of(self.compiled.build[entry], self._c_cycles, self.clock)
        return self.worst_cases[entry]

    def open_sessions(self, port: str | None = None, remote: Remote | None = None) -> device.EntrySessions:
        connect = partial(device.open_session, port=port, remote=remote, emulator=self.emulator, printer=_print)
        return device.EntrySessions(self.compiled.build, connect)

    def keep_state(self) -> KeptState:
        build = self.compiled.build
        if not build.firmware:
            launcher = partial(self.remote.command, build) if self.remote else None
            return StateInProcess(build, emulator=self.emulator, printer=_print, launcher=launcher)
        return StateOnHost(build, self.sessions, initial_arrays(build, self.called))


class Program:
    """What `jaxedge.compile` returns. Its files and its process last as long as it does.

    For a dictionary of entries, `program[name]` is one of them.
    """

    def __init__(
        self, entries: Sequence[PreparedEntry], settings: Settings, progress: Callable[[str], None] = lambda _: None
    ) -> None:
        self._library = _Library(entries, settings, progress)
        self.compiled, self.emulator = self._library.compiled, self._library.emulator
        self.prepared = {entry.name: entry for entry in entries}

    def __getitem__(self, name: str | None) -> "Program":
        entry = copy.copy(self)
        entry.compiled = self.compiled[name]
        return entry

    def __iter__(self) -> Iterator[str]:
        """The names of the entries. A plain function has none."""
        return iter(self.build.entry_names)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the binary, and returns NumPy arrays in the function's pytree. Its prints go to `sys.stdout`."""
        session = self._library.sessions[self.build.entry.name]
        outputs = session.call(self._inputs(args, kwargs), self.timeout)
        return results(self.traced, self.build.signature.real_state(outputs))

    def instance(self) -> Instance:
        """A running copy of the whole library, with a state of its own that stays in the binary between calls."""
        library = self._library
        return Instance(library.compiled.build, library.called, library.keep_state(), lambda: library.timeout)

    def __repr__(self) -> str:
        entries = f" ({', '.join(self)})" if self.build.entry_names else ""
        return f"<jaxedge.Program {self.build.name}{entries} for {self.build.destination}>"

    @property
    def build(self) -> Build:
        return self.compiled.build

    @property
    def timeout(self) -> float | None:
        """The seconds that one call may take, of any entry."""
        return self._library.timeout

    @timeout.setter
    def timeout(self, seconds: float | None) -> None:
        self._library.timeout = seconds

    @property
    def traced(self) -> Traced:
        return self.prepared[self.build.entry.name].traced

    def _inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[NDArray[Any]]:
        arrays = input_arrays(self._library.called[self.build.entry.name], args, kwargs)
        return self.build.signature.stored_state(arrays)

    @property
    def sizes(self) -> Sizes:
        """`code`, `constants`, `workspace` and `stack`, in bytes."""
        return self.build.sizes

    @property
    def inputs(self) -> tuple[Leaf, ...]:
        """Each has a `name`, `shape` and `dtype`. With `int8_io`, see its `scale`, `zero_point` and `quantize`."""
        return self.build.signature.inputs

    @property
    def outputs(self) -> tuple[Leaf, ...]:
        """Like `inputs`. `dequantize` turns an int8 result into real numbers. Lengths that depend on data come last."""
        return self.build.signature.outputs

    @property
    def quantized_layers(self) -> Sequence[Layer]:
        """What `compile` lists: each layer's `number`, `kind`, `where` and `type`, and why it `stays_float`."""
        return self.compiled.quantized.layers if self.compiled.quantized else ()

    def quantization_errors(self, samples: Iterable[Any] | None = None) -> QuantizationErrors:
        """Against the float model, layer by layer. `samples` are like `calibration`.

        They default to a few of those, or else to random inputs.
        """
        if not (quantized := self.compiled.quantized):
            raise InputError("the program is not quantized", hint='compile it with quantize="int8"')
        arrays = quantized.judged_samples if samples is None else sample_arrays(self.traced, listed_samples(samples))
        if not arrays:
            known = [self.traced.default_parameters.get(position) for position in range(len(self.inputs))]
            arrays = [Examples(self.traced, known).given_inputs(np.random.default_rng(0))]
        return measure(quantized, arrays)

    def save(self, folder: str | Path, *, package: str | None = None) -> list[Path]:
        """Writes NAME.h, libNAME.a, NAME.elf, NAME.json, CMakeLists.txt and a board's firmware, or else none of them.

        A `package` also lays it out for "arduino", "esp-idf", "platformio" or "zephyr". Returns the model's files.
        """
        packaged = [] if package is None else write_package(self._library.compiled.build, package, Path(folder))
        return [*(Path(folder, file.name) for file in self.build.save(folder).files), *packaged]

    def save_parameters(
        self, path: str | Path, values: Mapping[str, Any] | None = None, *, calibration: Any = None
    ) -> Path:
        """Writes a parameter file, without compiling. `values` has new pytrees by the names of their arguments.

        The others keep their defaults. `calibration` replaces the data that the int8 scales are worked out from.
        For a library it may be a dictionary, with the samples of some entries.
        """
        traced, plans = {name: each.traced for name, each in self.prepared.items()}, source_of(self.build).recipe.plans
        if calibration is not None and not isinstance(calibration, Mapping):
            calibration = {next(iter(plans)) if len(plans) == 1 else self.build.entry.name: calibration}
        samples = {}
        for name, given in (calibration or {}).items():
            entry = self._library.compiled.build[name].entry.name
            with naming_entry(entry):
                samples[entry] = sample_arrays(traced[entry], listed_samples(given))
        arrays = {} if values is None else named_arrays(traced.values(), values)
        write_parameter_file(self.build, Path(path), arrays, samples)
        return Path(path)

    def connect(self, *, port: str | Path | None = None, host: str | None = None) -> None:
        """Sends later calls to a flashed board on a serial `port`, or to a Linux board at `[user@]name[:port]`.

        With neither, it lets go of the board, and calls go to the emulator again.
        """
        remote = None if host is None else Remote.parse(host)
        sessions = self._library.open_sessions(None if port is None else str(port), remote)
        self._library.sessions.close()
        self._library.sessions, self._library.remote = sessions, remote

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Counts the instructions of one call and estimates its cycles, kernel by kernel, always in the emulator."""
        inputs = self._inputs(args, kwargs)
        build = self._library.for_emulator().compiled.build[self.build.entry.name]
        profile = count_instructions(build, inputs, self.timeout, emulator=self.emulator)
        return replace(profile, clock=self._library.clock)

    @property
    def worst_case(self) -> WorstCase:
        """A bound on the `cycles` of a call, for any input and any allowed size. It is worked out on first use."""
        return self._library.worst_case(self.build.entry.name)

    @property
    def known_worst_cases(self) -> Mapping[str | None, WorstCase]:
        """By entry: those that a deadline or `worst_case` has asked for."""
        return self._library.worst_cases
