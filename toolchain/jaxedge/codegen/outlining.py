"""Records which layers and Python lines each function and each buffer of the workspace belongs to."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from jaxedge.base.errors import SourceLine
from jaxedge.base.outline import BufferOutline, FixedLoop, KernelOutline, LayerOutline, Line, OpenLoop, Outline
from jaxedge.base.sizes import variables_of
from jaxedge.hardware.target import Target
from jaxedge.ir.data_dependence import DataDependence
from jaxedge.ir.expression import Buffer, runtime_values, walk
from jaxedge.ir.program import Call, Kernel, Loop, Step, While, all_statements, all_steps, nested_steps
from jaxedge.memory import MemoryPlan


def outline_of(
    plan: MemoryPlan, callees: Mapping[Kernel, str], parts: Mapping[str, Sequence[Step]], target: Target
) -> Outline:
    """`callees` has the function of each kernel that has one. `parts` has the functions of a long entry."""
    sharing: dict[str, list[Kernel]] = {}
    for kernel, function in callees.items():
        sharing.setdefault(function, []).append(kernel)
    unconditional, layers = set(plan.program.steps), _Layers(plan, target)
    kernels = [
        KernelOutline(
            function,
            sites[0].kind,
            _lines(site.where for site in sites),
            sites[0].multiply_adds,
            _varies(sites[0]),
            len(sites) if unconditional.issuperset(sites) else None,
            ", ".join(f"{buffer.dtype.name}[{buffer.capacity}]" for buffer in _results(sites[0])),
            layers.of_kernels(sites),
            bool(sites[0].split_loops),
        )
        for function, sites in sharing.items()
    ]
    for function, steps in parts.items():
        layer = layers.of_straight_line([step for step in all_steps(steps) if step not in callees], steps[0])
        calls = 1 if steps[0] in unconditional else None
        kernels.append(KernelOutline(function, "entry", layer.lines, 0, False, calls, "", (layer,)))
    in_parts = {step for steps in parts.values() for step in all_steps(steps)}
    own = [step for step in all_steps(plan.program.steps) if step not in callees and step not in in_parts]
    entry = layers.of_straight_line(own, None)
    every_step = list(all_steps(plan.program.steps))
    return Outline(
        tuple(kernels),
        entry.lines,
        _buffers(plan),
        entry,
        layers.fixed_loops(),
        tuple(_open_loops(every_step, callees)),
        tuple(sorted({step.symbol for step in every_step if isinstance(step, Call)})),
    )


def _open_loops(steps: Iterable[Step], callees: Mapping[Kernel, str]) -> Iterator[OpenLoop]:
    for loop in steps:
        if isinstance(loop, While) and loop.fixed_trips is None and loop.where:
            inside = {callees[step] for step in all_steps([loop]) if isinstance(step, Kernel) and step in callees}
            tested = walk(store.value for step in loop.test if isinstance(step, Kernel) for store in step.stores)
            compared = (each.arguments[0].dtype for each in tested if each.op in ("lt", "le", "gt", "ge"))
            yield OpenLoop(Line.of(loop.where), tuple(sorted(inside)), any(dtype.kind in "iu" for dtype in compared))


class _Layers:
    def __init__(self, plan: MemoryPlan, target: Target) -> None:
        steps = plan.program.steps
        regions = [steps, *(region for step in all_steps(steps) for region in nested_steps(step))]
        self._regions = {step: number for number, region in enumerate(regions) for step in region}
        self._reasons = DataDependence(plan.program, plan.resolve, target).reasons

    def fixed_loops(self) -> tuple[FixedLoop, ...]:
        return tuple(
            FixedLoop(self._regions[step.body[0]], region, step.fixed_trips)
            for step, region in self._regions.items()
            if isinstance(step, While) and step.body and step.fixed_trips is not None
        )

    def of_kernels(self, kernels: Sequence[Kernel]) -> tuple[LayerOutline, ...]:
        """Of those that share a function."""
        layers: dict[tuple[str, SourceLine | None, str], list[Kernel]] = {}
        for kernel in kernels:
            shapes = ", ".join(buffer.type_name for buffer in _results(kernel))
            layers.setdefault((_layer(kernel.where), kernel.where, shapes), []).append(kernel)
        return tuple(
            LayerOutline(name, _lines([where]), shapes, tuple(map(self._regions.__getitem__, sites)), self._why(sites))
            for (name, where, shapes), sites in layers.items()
        )

    def of_straight_line(self, steps: Sequence[Step], first: Step | None) -> LayerOutline:
        places = [buffer.where for step in steps if isinstance(step, Kernel) for buffer in step.writes]
        names = dict.fromkeys(map(_layer, [*places, *(step.where for step in steps)]))
        lines, region = _lines(step.where for step in steps), self._regions[first] if first else 0
        return LayerOutline(", ".join(filter(None, names)), lines, "", (region,), self._why(steps))

    def _why(self, steps: Sequence[Step]) -> tuple[str, ...]:
        return tuple(sorted({reason for step in steps for reason in self._reasons.get(step, ())}))


def _layer(where: SourceLine | None) -> str:
    return where.layer if where else ""


def _lines(places: Iterable[SourceLine | None]) -> tuple[Line, ...]:
    return tuple(Line.of(where) for where in dict.fromkeys(places) if where)


def _varies(kernel: Kernel) -> bool:
    loops = [statement for statement in all_statements(kernel.body) if isinstance(statement, Loop)]
    bounds = [bound for loop in loops for bound in (loop.start, loop.stop)]
    counters = {loop.counter for loop in loops}
    return any(runtime_values(bound) or variables_of(bound) - counters for bound in bounds)


def _results(kernel: Kernel) -> list[Buffer]:
    """Without its scratch, which it reads back and which holds no array of the graph."""
    return [buffer for buffer in kernel.writes if buffer.shape is not None or buffer not in kernel.reads]


def _buffers(plan: MemoryPlan) -> tuple[BufferOutline, ...]:
    written: dict[Buffer, tuple[SourceLine | None, Buffer]] = {}
    for step in all_steps(plan.program.steps):
        if isinstance(step, Kernel) and step.where:
            for buffer in step.writes:
                written.setdefault(plan.resolve(buffer), (step.where, buffer))

    def outline(buffer: Buffer) -> BufferOutline:
        life, (where, first_form) = plan.lifetimes[buffer], written.get(buffer, (buffer.where, buffer))
        return BufferOutline(
            buffer.dtype.name,
            buffer.capacity,
            plan.bytes_of(buffer),
            plan.offsets[buffer],
            life.first,
            life.last,
            Line.of(where) if where else None,
            _layer(where),
            first_form.type_name,
        )

    return tuple(outline(buffer) for buffer in plan.offsets if buffer.bytes)
