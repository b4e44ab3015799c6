"""Links a model's library with the runner, into a static executable."""

from collections.abc import Mapping
from pathlib import Path

from jaxedge.base.errors import UnsupportedError
from jaxedge.base.interface import EntryInterface, Field, Interface, round_up
from jaxedge.base.parameter_block import FILE_HEADER_BYTES
from jaxedge.base.signature import Leaf
from jaxedge.base.sizes import Size
from jaxedge.hardware import Target
from jaxedge.link.build_folder.record import Sizes
from jaxedge.link.c_api.size_code import c_expression
from jaxedge.link.c_api.thread_hook import hook_prototype
from jaxedge.link.toolchain import runtime, tools
from jaxedge.link.toolchain.elf import ElfFile

MODEL_SECTION = ".text.model"
"""Holds the library's code and nothing else, so that an instruction's address says whether it is the model's."""

_GUARD_BYTES = 64
_RUNNER_STACK_BYTES = 16384
_RUNNER_BYTES = 65536
# The largest page size, and also the lowest address that Linux maps.
_LINUX_PAGE_BYTES = 0x10000
# Code reaches its data by signed 32-bit offsets.
_LINUX_MEMORY_BYTES = 2**31 - 2**24


def npy_type(leaf: Leaf) -> str:
    """As numpy.save writes it, which is as raw bytes for types such as bfloat16."""
    return leaf.dtype.str


def _kept_sizes(field: Field) -> str:
    return f"jaxedge_state_{field.position}_sizes"


class _EntryTable:
    """What `runner.h` declares for one entry, with every buffer between guard bytes in one array.

    Entries take turns, so all start at the beginning of that array. What they share comes first: the state, and the
    room for a parameter file.
    """

    def __init__(self, interface: EntryInterface, number: int, state_bytes: int, block_bytes: int | None) -> None:
        self.interface, self.symbol, self.bytes = interface, f"jaxedge_entry{number}", 0
        self._buffers: list[str] = []
        self.state = self._place("its state", state_bytes, poisoned=False)
        self._parameter_file = "0, 0, 0, 0"
        if block_bytes is not None:
            size = FILE_HEADER_BYTES + block_bytes
            file = self._place("its parameters", size, poisoned=False)
            if interface.signature.parameters:
                self._parameter_file = f"{file}, {size}u, &jaxedge_block, jaxedge_load"
        self._workspace = self._place("its workspace", interface.workspace_bytes, poisoned=True)
        self._inputs = self._place_fields("input", interface.inputs)
        self._outputs = self._place_fields("output", interface.outputs)
        self._inputs |= {position: f"{self.state} + {offset}" for position, offset in interface.state_offsets.items()}
        self._outputs |= {output: self._inputs[position] for position, output in interface.signature.state.items()}

    def _place(self, description: str, size: int, poisoned: bool) -> str:
        address = f"memory + {self.bytes + _GUARD_BYTES}u"
        self.bytes += round_up(size, _GUARD_BYTES) + 2 * _GUARD_BYTES
        self._buffers.append(f'{{"{description}", {address}, {size}u, {int(poisoned)}}},')
        return address

    def _place_fields(self, kind: str, fields: tuple[Field, ...]) -> dict[int, str]:
        return {
            field.position: self._place(f"{kind} {field.leaf.name}", field.bytes, poisoned=kind == "output")
            for field in fields
        }

    def _sizes(self, kind: str, position: int) -> str:
        return f"{self.symbol}_{kind}_{position}_sizes"

    def _arrays(
        self, kind: str, leaves: tuple[Leaf, ...], addresses: dict[int, str], state: Mapping[int, Field]
    ) -> str:
        rows = []
        for position, leaf in enumerate(leaves):
            if position not in addresses:
                continue  # A parameter.
            largest = ", ".join(map(str, leaf.largest_shape))
            axes = f"{self._sizes(kind, position)}, (const int32_t[]){{{largest}}}" if leaf.is_dynamic else "0, 0"
            kept = _kept_sizes(state[position]) if leaf.is_dynamic and position in state else "0"
            rows.append(
                f'{{"{kind} {leaf.name}, {leaf.type_name}", "{npy_type(leaf)}", "{leaf.largest_shape}",'
                f" {addresses[position]}, {leaf.largest_bytes}u, {int(position in state)},"
                f" {leaf.dtype.itemsize}, {len(leaf.shape)}, {axes}, {kept}}},"
            )
        return "\n".join(rows)

    def _dynamic_sizes(self) -> str:
        """The sizes of the dynamic arrays, and the function that gets from those of the inputs to all others."""
        interface, signature = self.interface, self.interface.signature
        members, dims = interface.dimension_members, f"{self.symbol}_sizes"

        def code(size: Size) -> str:
            return c_expression(size, lambda symbol: f"{dims}.{members[symbol]}")

        def refuse_if(condition: str, position: int, detail: str) -> str:
            leaf = signature.inputs[position]
            return f'if ({condition}) return "input {leaf.name}, {leaf.type_name}, {detail}";'

        declarations = [f"static {interface.prefix}_dims {dims};"] if members else []
        steps = [f"{dims}.{members[each.name]} = {each.low};" for each in signature.dimensions]
        for equation in signature.equations():
            each, given = equation.dimension, f"{self._sizes('input', equation.position)}[{equation.axis}]"
            value = f"{dims}.{members[each.name]}"
            steps.append(f"{value} = ({given} - {code(equation.rest)}) / {equation.factor};")
            outside = f"{value} < {each.low} || {value} > {each.high}"
            steps.append(refuse_if(outside, equation.position, f"needs {each.low} <= {each} <= {each.high}"))
        for kind, leaves in (("input", signature.inputs), ("output", signature.outputs)):
            for position, leaf in enumerate(leaves):
                if not leaf.is_dynamic:
                    continue
                declarations.append(f"static int32_t {self._sizes(kind, position)}[{len(leaf.shape)}];")
                for axis, size in enumerate(leaf.shape):
                    slot = f"{self._sizes(kind, position)}[{axis}]"
                    detail = f"has a size on axis {axis} that is not {size}"
                    if kind == "output":
                        steps.append(f"{slot} = {code(size)};")
                        continue
                    if position in interface.state:
                        steps.append(f"if (keeps_state) {slot} = {code(size)};")
                    steps.append(refuse_if(f"{slot} != {code(size)}", position, detail))
        start = f"static const char *{self.symbol}_solve(bool keeps_state) {{ (void)keeps_state;"
        return "\n".join([*declarations, start, *steps, "return 0;", "}"])

    def source(self) -> str:
        interface, symbol, signature = self.interface, self.symbol, self.interface.signature
        inputs = ", ".join(f"(void *)({self._inputs[field.position]})" for field in interface.inputs) or "0"
        outputs = ", ".join(f"(void *)({self._outputs[field.position]})" for field in interface.outputs) or "0"
        arguments = [
            f"(void *)({self._workspace})",
            *([f"(void *)({self.state})"] if interface.state else []),
            *(["jaxedge_block"] if signature.parameters else []),
            *([f"&{symbol}_sizes"] if signature.dimensions else []),
        ]
        buffers = "\n".join(self._buffers)
        overwritten = {output: interface.state[position] for position, output in signature.state.items()}
        return f"""\
{self._dynamic_sizes()}
static int32_t {symbol}_call(void) {{
    static const {interface.prefix}_inputs in = {{{inputs}}};
    static const {interface.prefix}_outputs out = {{{outputs}}};
    return {interface.function}({", ".join(arguments)}, &in, &out);
}}
static const jaxedge_runner_entry {symbol} = {{
"{interface.name or ""}",
(const jaxedge_runner_buffer[]){{
{buffers} {{0}}}},
(const jaxedge_runner_array[]){{
{self._arrays("input", signature.inputs, self._inputs, interface.state)} {{0}}}},
(const jaxedge_runner_array[]){{
{self._arrays("output", signature.outputs, self._outputs, overwritten)} {{0}}}},
{symbol}_solve, {symbol}_call, {{{self._parameter_file}}}}};
"""


class _Table:
    """The C source that `runner.h` declares."""

    def __init__(self, interface: Interface, worker_stack_bytes: int) -> None:
        self.interface, self._worker_stack_bytes = interface, worker_stack_bytes
        block_bytes = interface.parameters.bytes if interface.parameters else None
        self._entries = [
            _EntryTable(each, i, interface.state_bytes, block_bytes) for i, each in enumerate(interface.entries)
        ]
        self.bytes = max(entry.bytes for entry in self._entries)

    def _parameters(self) -> str:
        interface, struct = self.interface, f"{self.interface.name}_parameters"
        if not (block := interface.parameters):
            return ""
        offsets = " && ".join(
            [f"sizeof({struct}) == {block.bytes}u"]
            + [
                f"offsetof({struct}, {each.name}) == {block.fields[each.leaf.name]}u"
                for each in interface.parameter_fields
            ]
        )
        return f"""\
_Static_assert({offsets}, "the layout of the parameters");
_Static_assert(JAXEDGE_RUNNER_FILE_HEADER_BYTES == {FILE_HEADER_BYTES}, "the start of the block");
static const void *jaxedge_block = &{interface.defaults_symbol};
static int32_t jaxedge_load(const void *file, size_t bytes) {{
    const {struct} *checked;
    return {interface.load_function}(file, bytes, &checked);
}}
"""

    def _threads(self) -> str:
        count, each = self.interface.threads, self._worker_stack_bytes
        if count == 1:
            return ""
        return f"""\
{hook_prototype(self.interface)} {{
    static _Alignas({_GUARD_BYTES}) uint8_t stacks[{max((count - 1) * each, 1)}u];
    static const jaxedge_runner_workers workers = {{{count}, stacks, {each}u}};
    jaxedge_runner_pieces(&workers, work, context, pieces);
}}
"""

    def source(self) -> str:
        interface, name = self.interface, self.interface.name
        check = f'_Static_assert(sizeof({name}_state) == {interface.state_bytes}, "the layout of the state");'
        hook = f"void {interface.write_function}(const char *text, size_t length) {{ runner_print(text, length); }}"
        reset = f"{name}_init((void *)({self._entries[0].state}));"
        kept_sizes = ""
        for field in interface.state:
            if field.leaf.is_dynamic and (shape := field.leaf.initial_shape):
                kept_sizes += f"static int32_t {_kept_sizes(field)}[{len(shape)}];\n"
                reset += "".join(f" {_kept_sizes(field)}[{axis}] = {size};" for axis, size in enumerate(shape))
        return f"""\
#include "library.h"
#include <runner.h>
_Static_assert(JAXEDGE_RUNNER_GUARD_BYTES == {_GUARD_BYTES}, "the room between buffers");
{check if interface.state else ""}
static _Alignas({_GUARD_BYTES}) uint8_t memory[{self.bytes}u];
{hook if interface.prints else ""}
{self._parameters()}
{self._threads()}
{kept_sizes}{"".join(entry.source() for entry in self._entries)}
const jaxedge_runner_entry *const jaxedge_runner_entries[] = {{{"".join(f"&{e.symbol}, " for e in self._entries)}0}};
void jaxedge_runner_reset(void) {{ {reset if interface.state else ""} }}
const char *jaxedge_runner_message(int32_t status) {{ return {interface.message_function}(status); }}
"""


def _linker_script(target: Target, stack_bytes: int) -> str:
    if machine := target.emulator.machine:
        # In a segment of its own, or the file would hold the whole gap up to the code.
        segments = "vectors PT_LOAD; code PT_LOAD; data PT_LOAD;"
        start = f".vectors {machine.vectors_address} : {{ KEEP(*(.vectors)) }} :vectors"
        if machine.memory_address != machine.vectors_address:
            start += f"\n  . = {machine.memory_address};"
        gap, stack = 0, f".stack (NOLOAD) : ALIGN(16) {{ . += {round_up(stack_bytes, 16)}; stack_top = .; }}"
    else:
        # Without a stack segment, Linux makes all readable memory executable.
        segments = "code PT_LOAD FILEHDR PHDRS FLAGS(5); data PT_LOAD; stack PT_GNU_STACK FLAGS(6);"
        start, gap, stack = f". = {_LINUX_PAGE_BYTES} + SIZEOF_HEADERS;", _LINUX_PAGE_BYTES, ""
    return f"""\
ENTRY(_start)
PHDRS {{ {segments} }}
SECTIONS {{
  {start}
  {MODEL_SECTION} : {{ library.o(.text .text.*) }} :code
  .text : {{ *(.text .text.*) }}
  .rodata : {{ *(.rodata .rodata.* .srodata .srodata.* .data.rel.ro .data.rel.ro.* .got) }}
  . += {gap};
  .data : {{ *(.data .data.* .sdata .sdata.*) }} :data
  .bss : {{ *(.sbss .sbss.* .bss .bss.*) }} :data
  {stack}
  /DISCARD/ : {{ *(.ARM.exidx*) *(.ARM.extab*) *(.eh_frame) *(.comment) }}
}}
"""


def link_executable(
    folder: Path, output: str, interface: Interface, target: Target, sizes: Sizes, progress: runtime.Progress
) -> None:
    """`folder` holds library.h and library.o."""
    stack_bytes = sizes.stack + _RUNNER_STACK_BYTES
    worker_stack_bytes = round_up(stack_bytes, _GUARD_BYTES) if target.platform.linux_machines else 0
    table = _Table(interface, worker_stack_bytes)
    stacks = stack_bytes + (interface.threads - 1) * worker_stack_bytes
    needed = sizes.code + sizes.constants + table.bytes + stacks + _RUNNER_BYTES
    available = target.emulator.machine.memory_bytes if target.emulator.machine else _LINUX_MEMORY_BYTES
    if needed > available:
        raise UnsupportedError(
            f"the model needs {needed:,} bytes with its inputs and outputs, and {target.name} has {available:,}",
            hint="use smaller arrays",
        )
    (folder / "table.c").write_text(table.source(), encoding="utf-8")
    (folder / "link.ld").write_text(_linker_script(target, stack_bytes), encoding="utf-8")
    tools.compile_c(folder, target, "table.c", "table.o", "-disable-llvm-passes")
    objects: list[str | Path] = ["library.o", "table.o", runtime.runner_object(target, progress)]
    objects += [runtime.threads_object(target)] if interface.threads > 1 else []
    if any(entry.signature.dimensions for entry in interface.entries):
        # Solving for the dimensions divides, which some cores cannot. The runner has the memory routines.
        arithmetic = {name for name in ElfFile(folder / "table.o").undefined() if name.startswith("__")}
        objects += [routines.path for routines in runtime.routines_for(arithmetic, target, progress)[1:]]
    flags = ("--threads=1", "-static", "--gc-sections", "--discard-locals", "-z", "norelro")
    tools.zig(folder, "ld.lld", *flags, "-T", "link.ld", *objects, "-o", output)
