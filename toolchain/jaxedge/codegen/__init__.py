"""From a planned program to MLIR, and from there to LLVM IR."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from mlir import ir
from mlir.dialects import llvm
from mlir.passmanager import PassManager

from jaxedge.base.interface import PRINT_PREFIX, EntryNeeds, Interface
from jaxedge.base.lowered import LoweredModel, constants_symbol, entry_symbol
from jaxedge.base.options import Options
from jaxedge.base.outline import Outline
from jaxedge.base.signature import Leaf, Signature
from jaxedge.codegen.c_api import ApiBuilder
from jaxedge.codegen.contraction import fix_contractions
from jaxedge.codegen.entry import EntryPoint
from jaxedge.codegen.isa import emitter_of
from jaxedge.codegen.llvm_dialect import symbol_name
from jaxedge.codegen.maths import lower_maths
from jaxedge.codegen.module import ModuleBuilder
from jaxedge.codegen.outlining import outline_of
from jaxedge.codegen.passes import refuse_leftovers, run_passes
from jaxedge.codegen.units import split_off_units
from jaxedge.hardware.target import Target
from jaxedge.ir.expression import Buffer
from jaxedge.ir.program import Call, Check, Kernel, Step, all_steps, buffers_needed, buffers_written
from jaxedge.memory import MemoryPlan
from jaxedge.parameters import ParameterPool

_TO_LLVM = (
    "convert-linalg-to-loops",
    "expand-strided-metadata",
    "lower-affine",
    "convert-scf-to-cf",
    "convert-func-to-llvm{use-bare-ptr-memref-call-conv}",
    "convert-to-llvm{dynamic=true}",
    "reconcile-unrealized-casts",
)


@dataclass(frozen=True)
class PlannedEntry:
    name: str | None
    signature: Signature
    plan: MemoryPlan
    state: Mapping[int, int]
    """For each input that lies in the state, the number of its field."""


@dataclass(frozen=True)
class Generated:
    module: ir.Module
    interface: Interface
    constants: bytes
    outlines: tuple[Outline, ...]
    messages: tuple[str, ...] = ()
    long_entries: Collection[str | None] = ()
    callees: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The entries, their parts and their kernels, each with those of them that it calls."""


def generate(
    entries: Sequence[PlannedEntry],
    state: Sequence[Leaf],
    target: Target,
    options: Options,
    parameters: ParameterPool | None = None,
) -> Generated:
    """The entries have one pool of constants."""
    calls = [step for entry in entries for step in all_steps(entry.plan.program.steps) if isinstance(step, Call)]
    prints = any(call.symbol.startswith(PRINT_PREFIX) for call in calls)
    # Quantization may have given a leaf integers.
    built = {number: entry.signature.inputs[at] for entry in entries for at, number in entry.state.items()}
    state = [
        replace(built[number], name=leaf.name, initial_shape=leaf.initial_shape) for number, leaf in enumerate(state)
    ]
    block = parameters.block if parameters else None
    interface = Interface(options.name, list(map(_needs, entries)), state, prints, block, options.threads)
    context = ir.Context()
    context.enable_multithreading(False)
    context.load_all_available_dialects()
    with context, ir.Location.unknown():
        library = ModuleBuilder(
            entries[0].plan.program.constants, target, interface, parameters.offsets if parameters else {}
        )
        points = [
            EntryPoint(library, entry.plan, declared, options.debug)
            for entry, declared in zip(entries, interface.entries, strict=True)
        ]
        run_passes(library.module, options.passes)
    outlines = tuple(outline_of(point.plan, point.kernels, point.parts, target) for point in points)
    long_entries = {entry.name for entry, point in zip(entries, points, strict=True) if point.is_long}
    messages = tuple(library.statuses)
    return Generated(library.module, interface, library.constants, outlines, messages, long_entries, library.callees)


def _needs(entry: PlannedEntry) -> EntryNeeds:
    plan = entry.plan

    def state_among(used: Callable[[Step], Sequence[Buffer]]) -> frozenset[int]:
        buffers = {plan.resolve(buffer) for step in all_steps(plan.program.steps) for buffer in used(step)}
        return frozenset(position for position in entry.state if plan.program.inputs[position] in buffers)

    reads, writes = state_among(_buffers_read), state_among(buffers_written)
    return EntryNeeds(entry.name, entry.signature, plan.workspace_bytes, entry.state, reads, writes)


def _buffers_read(step: Step) -> Sequence[Buffer]:
    if isinstance(step, Kernel):
        return step.reads
    return [step.failed] if isinstance(step, Check) else buffers_needed(step)


def lower(
    generated: Generated,
    initial_state: Sequence[np.ndarray],
    target: Target,
    options: Options,
    default_parameters: bytes = b"",
    rounds_alike: bool = False,
) -> LoweredModel:
    """`initial_state` has a value for each field of the state. `rounds_alike` asks for the same bits on other cores."""
    module, interface = generated.module, generated.interface
    with module.context, ir.Location.unknown():
        parts = {each.function for outline in generated.outlines for each in outline.kernels if each.kind == "entry"}
        if target.caches:
            kernels = {each.function for outline in generated.outlines for each in outline.kernels}
            fix_contractions(module, None if rounds_alike else kernels - parts)
        lower_maths(module, target, options, parts)
        emitter_of(target).repair(module, target)
        module.operation.verify()
        passes = PassManager.parse(f"builtin.module({','.join(_TO_LLVM)})")
        passes.enable_verifier(False)
        passes.run(module.operation)
        if options.passes:
            refuse_leftovers(module)
        functions = [each for each in module.body.operations if each.operation.name == "llvm.func"]
        procedures = frozenset(filter(None, map(_users_procedure, functions))) - {interface.pieces_function}
        most_arguments = max(map(_argument_count, functions))

        api = ApiBuilder(module, target.pointer_bits)
        api.add_data(constants_symbol(interface.name), generated.constants, target.constant_alignment)
        entries = [entry_symbol(entry.prefix) for entry in interface.entries]
        # A pass may have added calls and variables, so its module stays whole.
        others = [] if options.passes else split_off_units(module, generated.callees, entries)
        for entry in interface.entries:
            api.add_run(entry, passes_structs=entry.name in generated.long_entries)
        if interface.prints:
            api.add_write(interface.write_function)
        api.add_messages(interface.message_function, interface.fixed_messages, generated.messages)
        if interface.parameters:
            api.add_data(interface.defaults_symbol, default_parameters)
        if interface.state:
            stored = [each.leaf.quantize(value) for each, value in zip(interface.state, initial_state, strict=True)]
            api.add_init(interface, stored)
        for unit in (module, *others):
            _choose_scheduler(unit, target)
        units = tuple(llvm.translate_module_to_llvmir(unit.operation) for unit in (module, *others))
    return LoweredModel(interface, units, api.files, procedures, most_arguments, generated.messages, generated.outlines)


def _choose_scheduler(unit: ir.Module, target: Target) -> None:
    """On Arm, LLVM ignores `tune-cpu`. The instructions stay the core's own, since each feature is set by name."""
    if target.hardware_float_bits and target.timing and (cpu := target.timing.scheduled_as):
        for each in unit.body.operations:
            if each.operation.name == "llvm.func":
                each.attributes["target_cpu"] = ir.StringAttr.get(cpu)


def _users_procedure(function: ir.OpView) -> str | None:
    """Its name, if the user's C must define it. Those functions return nothing, unlike the routines for arithmetic."""
    name = symbol_name(function.operation)
    is_procedure = str(function.attributes["function_type"]).startswith("!llvm.func<void ")
    is_ours = len(function.regions[0].blocks) or name.startswith(("llvm.", PRINT_PREFIX))
    return name if is_procedure and not is_ours else None


def _argument_count(function: ir.OpView) -> int:
    blocks = function.regions[0].blocks
    return len(blocks[0].arguments) if len(blocks) else 0
