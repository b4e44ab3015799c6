"""Writes a model's C header."""

import re
import textwrap
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from jaxedge.base import sizes
from jaxedge.base.entry_names import entry_function, entry_prefix
from jaxedge.base.errors import InputError
from jaxedge.base.interface import ALIGNMENT, BAD_ARGUMENT, BAD_SIZE, EntryInterface, Field, Interface
from jaxedge.base.parameter_block import FILE_FAULTS, FILE_HEADER_BYTES, ParameterBlock
from jaxedge.hardware import Target
from jaxedge.link.c_api.core_guard import core_guard
from jaxedge.link.c_api.sharing_notes import sharing_notes
from jaxedge.link.c_api.size_code import c_expression
from jaxedge.link.c_api.thread_hook import hook_declaration

_FLOAT_TYPES = {"float32": "float", "float64": "double"}
_COMMENT_WIDTH = 110
_START_OF_C = '#ifdef __cplusplus\nextern "C" {\n#endif'
_ALIGNED = f"""\
#if defined(__GNUC__) || defined(__clang__)
    __attribute__((__aligned__({ALIGNMENT})))
#elif defined(__cplusplus)
    alignas({ALIGNMENT})
#else
    _Alignas({ALIGNMENT})
#endif"""
_LENGTHS_NOTE = """\
/* The length of some outputs depends on the data. Their macros give the most that they can be, and each needs room
 * for that. It is laid out at that full shape, with the valid elements at the start of the axis and zeros after them.
 * So along axis 0 they are the first rows, and along a later axis each row keeps its full stride. */
"""
_DYNAMIC_STATE_NOTE = """\
/* A dynamic array has room for its largest size. A call takes it to be dense at the size in `dims`, and leaves the
 * rest as it is. So rows stay where they are if the first axis changes between calls, but not if another does. */
"""


def _element_type(prefix: str, field: Field) -> str:
    dtype = field.leaf.dtype
    if dtype.kind == "c":
        return f"{prefix}_{dtype.name}"
    # Booleans, and floats that C lacks, travel as their bits.
    return _FLOAT_TYPES.get(dtype.name) or f"{'int' if dtype.kind == 'i' else 'uint'}{8 * dtype.itemsize}_t"


def _macro_stems(names: Sequence[str]) -> list[str]:
    """A Kalman filter may well have both `p` and `P`."""
    spellings = Counter(name.upper() for name in names)
    return [name.upper() if spellings[name.upper()] == 1 else name for name in names]


def _shape_macros(prefix: str, fields: Sequence[Field], library: str, dimensions: Mapping[str, str]) -> list[str]:
    def define(macro: str, size: sizes.Size, largest: int) -> list[str]:
        # The parameter has a name that no member can have.
        pointer = f"{library.upper()}_DIMS"
        value = c_expression(size, lambda symbol: f"({pointer})->{dimensions[symbol]}")
        lines = [f"#define {macro}{'' if isinstance(size, int) else f'({pointer})'} {value}"]
        return [*lines, f"#define {macro}_MAX {largest}"] if dimensions else lines

    lines = []
    for field, stem in zip(fields, _macro_stems([field.name for field in fields]), strict=True):
        leaf, macro = field.leaf, f"{prefix}_{stem}"
        lines += [
            *define(f"{macro}_SIZE", sizes.product(leaf.shape), field.size),
            f"#define {macro}_RANK {len(leaf.shape)}",
        ]
        for axis, size in enumerate(leaf.shape):
            lines += define(f"{macro}_DIM{axis}", size, leaf.largest_shape[axis])
        if leaf.scale is not None:
            lines += [
                f"#define {macro}_SCALE {leaf.scale:.8e}f /* real = SCALE * (stored - ZERO_POINT) */",
                f"#define {macro}_ZERO_POINT ({leaf.zero_point})",
            ]
    return lines


def _dimensions(interface: EntryInterface) -> str:
    name, members = interface.prefix, list(interface.dimension_members.values())
    lines = ["/* The dynamic sizes of one call. The macros of sizes that vary take a pointer to this. */"]
    for stem, dimension in zip(_macro_stems(members), interface.signature.dimensions, strict=True):
        macro = f"{name.upper()}_DIM_{stem}"
        lines += [f"#define {macro}_MIN {dimension.low}", f"#define {macro}_MAX {dimension.high}"]
    lines += [f"/* They must keep {size} >= 0. */" for size in interface.signature.constraints]
    return "\n".join(
        [*lines, f"typedef struct {name}_dims {{", *(f"    int32_t {each};" for each in members), f"}} {name}_dims;"]
    )


def _struct(
    library: str,
    name: str,
    fields: Sequence[Field],
    declaration: str,
    dimensions: Mapping[str, str],
    remark: Callable[[Field], str] = lambda _: "",
    first: Sequence[str] = (),
    last: Sequence[str] = (),
) -> str:
    members = [
        f"    {declaration.format(type=_element_type(library, field), name=field.name, size=max(field.size, 1))};"
        f" /* {field.leaf.type_name}{remark(field)} */"
        for field in fields
    ]
    members = [*first, *members, *last] or ["    const void *none; /* C has no empty structs. */"]
    macros = _shape_macros(re.sub("puts$", "put", name).upper(), fields, library, dimensions)
    return "\n".join([*macros, f"typedef struct {name} {{", *members, f"}} {name};"])


def _entry_types(library: str, entry: EntryInterface) -> list[str]:
    name, macro, dimensions = entry.prefix, entry.prefix.upper(), entry.dimension_members
    return [
        f"""\
/* Scratch memory{f" of {entry.function}" if entry.name else ""}. It needs no initial value, \
and holds nothing between calls. */
#define {macro}_WORKSPACE_BYTES {entry.workspace_bytes}
#define {macro}_WORKSPACE_ALIGNMENT {ALIGNMENT}
typedef struct {name}_workspace {{
{_ALIGNED}
    uint8_t bytes[{entry.workspace_type_bytes}];
}} {name}_workspace;""",
        *([_dimensions(entry)] if dimensions else []),
        _struct(library, f"{name}_inputs", entry.inputs, "const {type} *{name}", dimensions),
        _outputs(library, entry),
    ]


def _outputs(library: str, entry: EntryInterface) -> str:
    names, cuts = {field.position: field.name for field in entry.outputs}, entry.signature.cut_axes

    def remark(field: Field) -> str:
        if counted := [names[cut.output] for cut in cuts if cut.length == field.position]:
            return f", the length of {', '.join(dict.fromkeys(counted))}"
        lengths = [f"*{names[cut.length]} along axis {cut.axis}" for cut in cuts if cut.output == field.position]
        return f" at most, with {' and '.join(lengths)}" if lengths else ""

    struct = _struct(
        library, f"{entry.prefix}_outputs", entry.outputs, "{type} *{name}", entry.dimension_members, remark
    )
    return _LENGTHS_NOTE + struct if cuts else struct


def _state(interface: Interface) -> list[str]:
    name, first = interface.name, interface.entries[0]
    is_dynamic = any(field.leaf.is_dynamic for field in interface.state)
    if first.name:
        # The macros take the `dims` of any entry that has the array.
        members = (pair for entry in interface.entries for pair in entry.dimension_members.items())
        dimensions: Mapping[str, str] = dict(members) if is_dynamic else {}
        writers = {
            field: [each.name for each in interface.entries if field in each.writes] for field in interface.state
        }
        remarks = {field: f", written by {', '.join(map(str, names)) or 'none'}" for field, names in writers.items()}
    else:
        dimensions, signature = first.dimension_members, first.signature
        results = {field: signature.outputs[signature.state[position]] for position, field in first.state.items()}
        remarks = {field: f", overwritten by {result.name}" for field, result in results.items()}
    struct = _struct(name, f"{name}_state", interface.state, "{type} {name}[{size}]", dimensions, remarks.__getitem__)
    repeated = ", repeated to fill a dynamic array" if is_dynamic else ""
    return [
        _DYNAMIC_STATE_NOTE + struct if is_dynamic else struct,
        f"/* Sets the state to the values that the model was compiled with{repeated}. */\n"
        f"void {name}_init({name}_state *state);",
    ]


def _parameters(interface: Interface, block: ParameterBlock) -> list[str]:
    name, macro, fields = interface.name, interface.name.upper(), interface.parameter_fields
    rest = "packed"
    while any(field.name == rest for field in fields):
        rest += "_"
    size = block.bytes - block.packed_offset if fields else block.bytes
    packed = [f"    uint8_t {rest}[{size}]; /* Only a parameter file can replace this. */"] if size else []
    hidden = ", ".join(leaf.name for leaf in block.leaves if leaf.name not in block.fields)
    notes = ["To change a field, copy the block, change the copy, and pass that to later calls."] if fields else []
    notes += textwrap.wrap(f"These have no field: {hidden}.", _COMMENT_WIDTH) if hidden else []
    declaration = "{type} {name}[{size}]"
    return [
        "/* "
        + "\n * ".join(["The values that change rarely. A block must stay as it is while a call reads it.", *notes])
        + " */\n"
        + _struct(name, f"{name}_parameters", fields, declaration, {}, first=[_ALIGNED], last=packed),
        "/* The values that the model was compiled with. */\n"
        f"extern const {name}_parameters {interface.defaults_symbol};",
        "\n".join(f"#define {macro}_FILE_{fault} ({status})" for fault, (status, _) in FILE_FAULTS.items()),
        f"""\
/* Checks a parameter file in memory, and points `*parameters` at the block inside it. The file's bytes must stay
 * where they are while that is in use, and `bytes` may include more after them.
 * On any status but {macro}_OK, `*parameters` is left as it was. */
#define {macro}_FILE_BYTES {FILE_HEADER_BYTES + block.bytes}
#define {macro}_FILE_ALIGNMENT {ALIGNMENT}
int32_t {interface.load_function}(const void *file, size_t bytes, const {name}_parameters **parameters);""",
    ]


def _function(interface: Interface, entry: EntryInterface, stack_bytes: int) -> str:
    name = entry.prefix
    parameters = [
        f"{name}_workspace *work",
        *([f"{'' if entry.signature.state else 'const '}{interface.name}_state *state"] if entry.state else []),
        *([f"const {interface.name}_parameters *parameters"] if entry.signature.parameters else []),
        *([f"const {name}_dims *dims"] if entry.signature.dimensions else []),
        f"const {name}_inputs *in",
        f"const {name}_outputs *out",
    ]
    notes = [
        f"Returns {interface.name.upper()}_OK on success. No array that is written may overlap another.",
        "A positive status is a failed check of the program's own, which leaves the outputs undefined.",
        *(sharing_notes(interface, entry) if entry.name else []),
    ]
    lines = ["/* " + "\n * ".join(notes) + " */", f"int32_t {entry.function}({', '.join(parameters)});"]
    if entry.name:
        lines.append(f"#define {name.upper()}_STACK_BYTES {stack_bytes} /* At most, for one call. */")
    return "\n".join(lines)


def _check_macros(text: str) -> None:
    for macro, count in Counter(re.findall(r"(?m)^#define (\w+)", text)).items():
        if count > 1:
            raise InputError(f"the header would define {macro} twice", hint="rename one of the entries or arrays")


def header_text(interface: Interface, target: Target, stacks: Sequence[int]) -> str:
    """`stacks` has the bytes of each entry."""
    name, macro, entries = interface.name, interface.name.upper(), interface.entries
    arrays = [*interface.state, *(field for entry in entries for field in (*entry.inputs, *entry.outputs))]
    used = {field.leaf.dtype.name for field in (*arrays, *interface.parameter_fields)}
    parts = [
        f"/* Generated by jaxedge for {target.triple}, {target.cpu}. Link with lib{name}.a.\n"
        " * Arrays are dense and in row-major order. */\n"
        f"#ifndef JAXEDGE_MODEL_{name}_H\n#define JAXEDGE_MODEL_{name}_H",
        "#include <stddef.h>\n" * bool(interface.prints or interface.parameters) + "#include <stdint.h>",
        *core_guard(name, target),
        _START_OF_C,
        f"#define {macro}_OK 0\n"
        f"#define {macro}_BAD_ARGUMENT ({BAD_ARGUMENT}) /* A null pointer or a misaligned workspace. */\n"
        f"#define {macro}_BAD_SIZE ({BAD_SIZE}) /* A dynamic size is out of range. */",
        *(
            f"typedef struct {name}_{dtype} {{\n    {part} real, imag;\n}} {name}_{dtype};"
            for dtype, part in (("complex64", "float"), ("complex128", "double"))
            if dtype in used
        ),
        *(part for entry in entries for part in _entry_types(name, entry)),
        *(_state(interface) if interface.state else []),
        *(_parameters(interface, interface.parameters) if interface.parameters else []),
    ]
    if interface.prints:
        parts.append(
            "/* Define this to receive what the model prints: UTF-8, in pieces, with no terminating zero.\n"
            " * Without a definition, the text is discarded. */\n"
            f"void {interface.write_function}(const char *text, size_t length);"
        )
    if interface.threads > 1:
        parts.append(hook_declaration(interface, max(stacks)))
    parts += [
        *(_function(interface, entry, stack_bytes) for entry, stack_bytes in zip(entries, stacks, strict=True)),
        "/* What any status means, as a constant string in UTF-8. */\n"
        f"const char *{interface.message_function}(int32_t status);",
        "#ifdef __cplusplus\n}\n#endif",
        "#endif\n",
    ]
    text = "\n\n".join(parts)
    if entries[0].name:
        _check_macros(text)
    return text


def with_worst_case(header: str, library: str, entry: str | None, cycles: int, deadline: int) -> str:
    """The bound comes from the linked code, so it is added to a finished header."""
    macro = entry_prefix(library, entry).upper()
    lines = f"""\
/* For one call of {entry_function(library, entry)} with any input, in jaxedge's model of the core.
 * It leaves out interrupts, and is an engineering bound and no certificate. */
#define {macro}_WORST_CASE_CYCLES {cycles}
#define {macro}_DEADLINE_CYCLES {deadline}"""
    return header.replace(_START_OF_C, f"{lines}\n\n{_START_OF_C}", 1)
