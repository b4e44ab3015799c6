"""The options of `compile` and `jit`, with the hardware and the data that they name loaded."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from jaxedge.api.calibration import listed_samples
from jaxedge.base.errors import InputError, JaxEdgeWarning
from jaxedge.base.option_kinds import PARTS
from jaxedge.base.options import Options, Request, checked_keywords
from jaxedge.frontend import Source, Traced, trace_source
from jaxedge.frontend.tracing.dimensions import DynamicAxes, checked_bounds
from jaxedge.hardware import Board, Target, load_board, load_target, with_float_abi
from jaxedge.hardware.native import within_emulator


@dataclass(frozen=True)
class Settings:
    request: Request = field(repr=False)
    options: Options
    target: Target
    board: Board | None
    app: Path | None
    max_dims: Mapping[str, int]
    dynamic_axes: DynamicAxes | None
    samples: tuple[Any, ...] = field(repr=False)
    """Of calibration, as they were given. Only a traced model can check them."""

    @staticmethod
    def of(keywords: Mapping[str, Any]) -> "Settings":
        request, options = checked_keywords(keywords)
        max_dims = checked_bounds(request.max_dims)
        board = None if request.board is None else load_board(request.board)
        target = _target(request.target, board)
        if request.float_abi:
            target = with_float_abi(target, request.float_abi)
            board = board and replace(board, target=target)
        _check_places(dict(options.place), board)
        return Settings(
            request=request,
            target=target,
            board=board,
            app=None if request.app is None else _checked_app(request.app, board),
            max_dims=max_dims,
            dynamic_axes=None if request.shapes is None else DynamicAxes(request.shapes, max_dims),
            options=_with_usable_name(options, board),
            samples=() if request.calibration is None else listed_samples(request.calibration),
        )

    @property
    def clock(self) -> int | None:
        return self.request.clock or (self.board.clock if self.board else None)

    def for_emulator(self) -> "Settings":
        """These, unless they are for this computer and QEMU cannot run its best code."""
        if (target := within_emulator(self.target)) is self.target:
            return self
        reason = f"QEMU lacks this computer's {self.target.family.unemulated()}, so it runs a build for AVX2"
        warnings.warn(reason, JaxEdgeWarning, stacklevel=3)
        return replace(self, target=target)

    def with_dynamic_axes(self, args: Sequence[Any]) -> Sequence[Any]:
        return self.dynamic_axes.apply(args) if self.dynamic_axes else args

    def trace(self, source: Source, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> Traced:
        if self.dynamic_axes and not callable(source):
            raise InputError("shapes cannot change a model that is already StableHLO", hint="leave it out")
        traced = trace_source(
            source,
            self.with_dynamic_axes(args),
            self.request.static_argnums,
            self.request.donate_argnums,
            kwargs,
            max_dims=self.max_dims,
            autograph=self.request.autograph,
            parameter_argnums=self.request.parameter_argnums,
        )
        if not (self.dynamic_axes and traced.initial_state):
            return traced
        # `shapes` made types of the examples, whose values are still the initial state.
        given = traced.parameters.flatten(args, kwargs or {})
        leaves = [
            each if at in traced.initial_state else traced.input_types[at] for at, each in enumerate(given.leaves)
        ]
        arrays = traced.to_arrays(replace(given, leaves=tuple(leaves)))
        examples = {position: array for position, array in enumerate(arrays) if array is not None}
        return replace(traced, initial_state=traced.initial_state | examples)


def merged(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A target or a board that is given takes the place of either one among the defaults."""
    dropped = {"target", "board"} if {"target", "board"} & given.keys() else set()
    if dropped and "board" not in given:
        dropped.add("app")
    if any(defaults.get(key) not in (None, given.get(key)) for key in dropped & {"target", "board"}):
        # They were chosen for the hardware that is replaced.
        dropped |= {"float_abi", "place"}
    return {**{key: value for key, value in defaults.items() if key not in dropped}, **given}


def _with_usable_name(options: Options, board: Board | None) -> Options:
    name = options.name
    # Some file systems ignore case.
    if name.lower() in ("stdbool", "stddef", "stdint"):
        reason = f"its header would hide <{name.lower()}.h>"
    elif name.startswith("jaxedge_") or (name == "board" and board and board.memory):
        reason = f"symbols that start with {name.partition('_')[0]}_ belong to the runtime"
    else:
        return options
    raise InputError(f"the name {name!r} cannot be used: {reason}", hint="choose another with name= or --name")


def _target(named: str | Path | None, board: Board | None) -> Target:
    if named is None:
        return board.target if board else load_target("riscv64")
    target = load_target(named)
    if board and target != board.target:
        raise InputError(
            f"the board {board.name} has the target {board.target.name}, not {target.name}", hint="leave the target out"
        )
    return target


def _check_places(places: Mapping[str, str], board: Board | None) -> None:
    for part, name in places.items():
        if not board or not board.memory:
            hint = "name one with --board, or see docs/memories.md for a linker script of your own"
            raise InputError("place needs a bare-metal board", hint=hint)
        if objection := board.memory.named(name).objection(PARTS[part]):
            able = [memory.name for memory in board.memory.memories if not memory.objection(PARTS[part])]
            raise InputError(f"{name} cannot hold the {part}: {objection}", hint=f"use {' or '.join(able)}")


def _checked_app(value: Any, board: Board | None) -> Path:
    if not board or not board.memory:
        raise InputError("an app needs a bare-metal board", hint="name one from `jaxedge boards` with --board")
    if not isinstance(value, str | Path) or not Path(value).is_file():
        raise InputError(f"the app {value} is not a file", hint="name the C file that defines main")
    return Path(value).absolute()
