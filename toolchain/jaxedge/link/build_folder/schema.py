"""The keys of NAME.json. They are spelled out here, so that no change to a class can change what users have stored."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from jaxedge.base.options import Options
from jaxedge.base.outline import BufferOutline, FixedLoop, KernelOutline, LayerOutline, Line, OpenLoop, Outline
from jaxedge.base.signature import CutAxis
from jaxedge.base.sizes import Variable
from jaxedge.hardware import Caches, Emulator, Machine, Target, VectorUnit
from jaxedge.link.build_folder.record import Image, MemoryUse, Sizes


@dataclass(frozen=True)
class Stored:
    """How one kind of value is read from JSON, and written to it."""

    read: Callable[[Any], Any]
    write: Callable[[Any], Any]
    is_required: bool = True


def _plain(*types: type) -> Stored:
    def read(value: Any) -> Any:
        if type(value) not in types:
            raise TypeError(f"{value!r:.60} is no {types[0].__name__}")
        return value

    return Stored(read, lambda value: value)


def _optional(kind: Stored) -> Stored:
    return Stored(
        lambda value: None if value is None else kind.read(value),
        lambda value: None if value is None else kind.write(value),
    )


def _list(kind: Stored) -> Stored:
    return Stored(lambda items: tuple(map(kind.read, items)), lambda items: [kind.write(item) for item in items])


def _added(kind: Stored) -> Stored:
    """Of a key that earlier folders lack. It is left out when empty, which is its attribute's default."""
    return replace(kind, is_required=False)


def _object(make: Callable[..., Any], **keys: Stored | tuple[str, Stored]) -> Stored:
    """A key holds the attribute of its own name, or the one that is named beside its kind."""
    fields = [(key, *(kind if isinstance(kind, tuple) else (key, kind))) for key, kind in keys.items()]

    def read(stored: Any) -> Any:
        present = [(key, attribute, kind) for key, attribute, kind in fields if kind.is_required or key in stored]
        return make(**{attribute: kind.read(stored[key]) for key, attribute, kind in present})

    def write(value: Any) -> Any:
        written = [(key, kind, kind.write(getattr(value, attribute))) for key, attribute, kind in fields]
        return {key: stored for key, kind, stored in written if kind.is_required or stored}

    return Stored(read, write)


TEXT, NUMBER, SWITCH = _plain(str), _plain(int), _plain(bool)
MESSAGES = NAMES = _list(TEXT)
OPTIONS = _object(
    Options,
    name=TEXT,
    optimize=TEXT,
    assume_finite=SWITCH,
    tuned=SWITCH,
    debug=SWITCH,
    quantize=_optional(TEXT),
    keep_float=_list(_plain(int, str)),
    int8_io=SWITCH,
    quantize_state=_added(SWITCH),
    max_error=_added(_optional(_plain(float))),
    max_workspace=_added(_optional(NUMBER)),
    threads=_added(Stored(NUMBER.read, lambda threads: threads if threads > 1 else None)),
)
DIMENSIONS = _list(_object(Variable, name=TEXT, min=("low", NUMBER), max=("high", NUMBER)))
CUT_AXES = _list(_object(CutAxis, output=NUMBER, axis=NUMBER, length=NUMBER))
SIZES = _object(Sizes, code=NUMBER, constants=NUMBER, workspace=NUMBER, stack=NUMBER)
_PARTS = Stored(lambda parts: {part: NUMBER.read(size) for part, size in parts.items()}, dict)
_MEMORY = _object(
    MemoryUse, name=TEXT, kind=TEXT, origin=NUMBER, size=NUMBER, wait_states=NUMBER, used=NUMBER, parts=_PARTS
)
IMAGE = _optional(
    _object(
        Image, model_hash=TEXT, flash_bytes=NUMBER, ram_bytes=NUMBER, serves=SWITCH, memories=_added(_list(_MEMORY))
    )
)

_VECTOR = _object(VectorUnit, bits=NUMBER, registers=NUMBER, max_group=NUMBER, scalar_operand=TEXT, float64=SWITCH)
_MACHINE = _object(Machine, name=TEXT, vectors_address=NUMBER, memory_address=NUMBER, memory_bytes=NUMBER)
TARGET = _object(
    Target,
    name=TEXT,
    triple=TEXT,
    cpu=TEXT,
    features=_list(TEXT),
    float_abi=TEXT,
    pointer_bits=NUMBER,
    hardware_float_bits=NUMBER,
    fused_multiply_add=SWITCH,
    integer_registers=NUMBER,
    float_registers=NUMBER,
    vector=_optional(_VECTOR),
    architecture=TEXT,
    enabled_features=Stored(frozenset, sorted),
    emulator=_object(Emulator, program=TEXT, cpu=_optional(TEXT), machine=_optional(_MACHINE), native=SWITCH),
    description=TEXT,
    caches=_added(_optional(_object(Caches, level1=NUMBER, level2=NUMBER))),
)

_LINE = _object(Line, file=TEXT, number=NUMBER, text=TEXT)
_LAYER = _object(
    LayerOutline, name=TEXT, lines=_list(_LINE), shapes=TEXT, regions=_list(NUMBER), data_dependence=_list(TEXT)
)
_KERNEL = _object(
    KernelOutline,
    function=TEXT,
    kind=TEXT,
    lines=_list(_LINE),
    multiply_adds=NUMBER,
    varies=SWITCH,
    calls=_optional(NUMBER),
    writes=TEXT,
    layers=_added(_list(_LAYER)),
    is_split=_added(SWITCH),
)
_BUFFER = _object(
    BufferOutline,
    dtype=TEXT,
    elements=NUMBER,
    bytes=NUMBER,
    offset=NUMBER,
    first_step=NUMBER,
    last_step=NUMBER,
    line=_optional(_LINE),
    layer=_added(TEXT),
    shape=_added(TEXT),
)
OUTLINE = _object(
    Outline,
    kernels=_list(_KERNEL),
    entry_lines=_list(_LINE),
    buffers=_list(_BUFFER),
    entry_layer=_added(_optional(_LAYER)),
    fixed_loops=_added(_list(_object(FixedLoop, body=NUMBER, within=NUMBER, trips=NUMBER))),
    open_loops=_added(_list(_object(OpenLoop, line=_LINE, functions=NAMES, may_count=SWITCH))),
    c_functions=_added(NAMES),
)
