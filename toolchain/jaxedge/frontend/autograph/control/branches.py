"""Stages a branch as `lax.cond`. Python's values stay Python's: each becomes a `Static` that chooses a side."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxedge.base.errors import UnsupportedError
from jaxedge.frontend.autograph.arrays.operations import MOST_CHOICES, applied, beside, lowered, negate, possible, truth
from jaxedge.frontend.autograph.control.choices import (
    Cases,
    Choice,
    cases_of,
    implied,
    in_common,
    is_among,
    is_test,
    narrowed,
    noted,
    tested,
    together,
)
from jaxedge.frontend.autograph.control.heap import Slot
from jaxedge.frontend.autograph.control.joins import Blank, Join, Path, alone, is_changeable, opened
from jaxedge.frontend.autograph.control.regions import Region, unusable, usable
from jaxedge.frontend.autograph.numbers.booleans import python_bool
from jaxedge.frontend.autograph.numbers.stand_ins import static_type
from jaxedge.frontend.autograph.numbers.tables import sample, size_of
from jaxedge.frontend.autograph.source.jumps import is_result
from jaxedge.frontend.autograph.tracking import values
from jaxedge.frontend.autograph.tracking.session import TooBigError, session
from jaxedge.frontend.autograph.tracking.static import Axis, Static, choices_in, choose, in_order, is_static
from jaxedge.frontend.autograph.tracking.values import UNSET, MismatchError, Recording, Sealed, Unusable
from jaxedge.frontend.records import RecordLayout, fields_of

_MOST_CASES = 1 << 14

Block = Callable[[], Any]


@dataclass
class _Side:
    condition: Static
    by_data: bool
    path: Path
    outcome: dict[Slot | None, Any] = field(default_factory=dict)
    positions: dict[Axis, Any] = field(default_factory=dict)
    """Of the branches and loops inside it that its outcome depends on."""


def branch(
    test: Any,
    then: Block,
    otherwise: Block,
    dead: Collection[str] = (),
    reaches: Collection[Any] = (),
    *,
    is_expression: bool = False,
) -> Any:
    """`reaches` holds what is behind blocks that are the runtime's own. A block that never ends returns UNSET.

    In an expression such as `ready and (x := read()) > 0`, a variable may be set on one side only.
    """
    test = tested(test)
    if isinstance(test, Static) and (outcomes := possible(test)) is not None and len(set(outcomes)) < 2:
        with session.guarded(known=together(session.known, implied(test, any(outcomes)))):
            return narrowed(then() if any(outcomes) else otherwise())
    if isinstance(test, bool):
        return then() if test else otherwise()
    start = Axis(2, lowered(test), chosen_by_data=True)
    condition = test if isinstance(test, Static) else truth(Static.along(start))
    region = Region((then, otherwise, *reaches), dead)
    stale_before = session.aliases.stale
    recordings, taken = [], []
    for block, holds in ((then, True), (otherwise, False)):
        session.aliases.stale = stale_before
        path = Path(region.snapshot.objects, known=together(session.known, implied(test, holds)))
        taken.append(_Side(condition if holds else negate(condition), bool(choices_in(condition)), path))
        recordings.append(Recording(partial(_run, region, block, taken[-1], start)))
    slots: list[Slot | None] = [*(taken[0].outcome | taken[1].outcome)]
    sides = []
    for side in taken:
        outcome, session.aliases.stale = side.outcome, dict(side.path.stale)
        sides.append([outcome[slot] if slot in outcome else usable(slot, slot and slot.get()) for slot in slots])
    session.aliases.stale = {**taken[0].path.stale, **taken[1].path.stale}

    pairs = zip(slots, *sides, strict=True)
    plans = [_plan(taken, slot, first, second, is_expression=is_expression) for slot, first, second in pairs]
    results = _merge(start.position, recordings, taken, plans)
    session.aliases.merged(results, [[plan.sides[side] for plan in plans] for side in (0, 1)])
    _note_tests(test, taken, plans, results)
    results = [opened(result) if plan.is_joined else result for plan, result in zip(plans, results, strict=True)]
    for slot, result in zip(slots, results, strict=True):
        if slot:
            slot.set(result)
    return results[0]


def each(cases: Cases, function: Callable[[Any], Any], *reaches: Any) -> Any:
    """Calls `function` on the outcome that the program has chosen, and on no other."""
    numbers = sorted(cases.outcomes)
    if len(numbers) == 1:
        return function(cases.outcomes[numbers[0]])
    halves = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
    parts = (Cases(cases.number, {number: cases.outcomes[number] for number in half}) for half in halves)
    then, otherwise = ((lambda part=part: each(part, function, *reaches)) for part in parts)
    return branch(is_among(cases, halves[0]), then, otherwise, reaches=[(cases.outcomes, reaches)])


def copier(existing: Collection[int]) -> Callable[[Choice], Any]:
    """What merges the objects of a choice that are not among `existing`, field by field."""

    def copied(option: Any) -> Any:
        if id(option) in existing or not is_changeable(option):
            return option
        fields = fields_of(option)
        copy = RecordLayout(type(option), tuple(fields)).build(fields.values())
        session.aliases.view(copy, option)
        return copy

    return lambda choice: each(cases_of(choice), copied)


def _run(region: Region, block: Block, side: _Side, start: Axis) -> list[Any]:
    with session.guarded(side.condition, by_data=side.by_data, known=side.path.known), region.opened():
        result = block()
        session.aliases.check_all(result)
        side.outcome = {None: result} | region.changes()
        outputs = list(side.path.leaves(list(side.outcome.values()), copier(region.snapshot.objects), set()))
    side.path.changes, side.path.stale = side.outcome, session.aliases.stale
    side.positions = {axis: axis.position for leaf in outputs for axis in choices_in(leaf, start)}
    return [outputs, list(side.positions.values())]


@dataclass
class _JoinPlan:
    sides: tuple[Any, Any]
    example: Any
    kept: list[Any] | None = None
    """For each leaf, its value after the branch, or UNSET if that is a run-time value. None keeps `example` whole."""
    varying: list[tuple[tuple[Any, Any], jax.ShapeDtypeStruct]] = field(default_factory=list)
    is_joined: bool = False


def _plan(taken: list[_Side], slot: Slot | None, first: Any, second: Any, *, is_expression: bool) -> _JoinPlan:
    sides = first, second
    if first is second and id(first) in taken[0].path.existing and not isinstance(first, Unusable):
        return _JoinPlan(sides, first)
    is_expression = is_expression and slot is not None and slot.is_variable
    broken = next((side for side in sides if isinstance(side, Unusable)), None)
    if broken and (not is_expression or all(map(values.is_missing, sides))):
        return _JoinPlan(sides, unusable(slot, broken))
    try:
        if is_expression and values.is_missing(first) != values.is_missing(second):
            broken = broken or unusable(slot, "is set in one branch only, depending on a run-time condition")
            first, second = (broken if values.is_missing(side) else side for side in sides)
        joined, is_joined = _joined(taken, slot, first, second)
        if not is_joined and first is second and not any(map(values.is_traced, values.leaves(first))):
            return _JoinPlan(sides, first)
        pairs = _pairs(slot, *joined)
        kept = [_kept(taken[0].condition, *pair) for pair in pairs]
        varying = [(pair, _common_type(*pair)) for pair, leaf in zip(pairs, kept, strict=True) if leaf is UNSET]
    except MismatchError as mismatch:
        return _JoinPlan(sides, unusable(slot, f"{mismatch}, depending on a run-time condition"))
    except UnsupportedError as error:
        if isinstance(error, TooBigError):
            raise
        return _JoinPlan(sides, unusable(slot, Unusable(error)))
    return _JoinPlan(joined, joined[joined[0] is UNSET], kept, varying, is_joined)


def _joined(taken: list[_Side], slot: Slot | None, first: Any, second: Any) -> tuple[tuple[Any, Any], bool]:
    """The two values in one structure, and whether that took more than they are."""
    paths = [side.path for side in taken]
    if slot and is_result(slot.name):
        paths = [replace(path, stale={}) for path in paths]
    if isinstance(first, Sealed) or isinstance(second, Sealed) or (first is UNSET and second is UNSET):
        return (first, second), False
    if first is UNSET or second is UNSET:
        only, is_needed = alone(paths[first is UNSET], second if first is UNSET else first)
        joined = (UNSET, only) if first is UNSET else (only, UNSET)
    else:
        join = Join(*paths, has_fallback=bool(session.attempts and not (taken[0].by_data or session.data_guards)))
        joined, is_needed = join(first, second), join.is_needed
    return joined if is_needed else (first, second), is_needed


def _note_tests(test: Any, taken: list[_Side], plans: list[_JoinPlan], results: list[Any]) -> None:
    """Works out what a test that the branch returns, such as `x is not None and x > 0`, tells of the choices."""
    found = [(results[0], *plans[0].sides)]
    if plans[0].kept is not None and all(type(each) is tuple for each in found[0]):
        found = list(zip(*found[0], strict=True))
    merged = [*found, *((result, *plan.sides) for plan, result in zip(plans, results, strict=True))]
    ways = [dict(side.path.known or {}) for side in taken]
    for result, *sides in merged:
        if all(isinstance(each, Choice) for each in (result, *sides)):
            for way, side in zip(ways, sides, strict=True):
                if type(side.option_code) is int and type(result.option_code) is not int:
                    way[id(result.option_code)] = frozenset([side.option_code])
    for result, *sides in found:
        if is_test(result) and not any(result is side for side in sides):
            sides = [not i if side is test else side for i, side in enumerate(sides)]
            if_true, if_false = (
                in_common(
                    together(way, implied(side, holds))
                    for way, side in zip(ways, sides, strict=True)
                    if side is not (not holds)
                )
                for holds in (True, False)
            )
            noted(result, if_true, if_false, results)


def _merge(test: Any, recordings: list[Recording], taken: list[_Side], plans: list[_JoinPlan]) -> list[Any]:
    varying = [each for plan in plans for each in plan.varying]
    positions = taken[0].positions | taken[1].positions
    needed = in_order(
        {axis for plan in plans for leaf in plan.kept or () for axis in choices_in(leaf) if axis in positions}
    )

    def replay(side: int) -> tuple[list[Any], list[Any]]:
        replayed, own = recordings[side].replay(), taken[side].positions
        for axis, position in own.items():
            axis.position = replayed(position)
        with session.guarded(taken[side].condition, by_data=taken[side].by_data):
            results = [values.cast(beside(replayed(pair[side]), kind.dtype), kind) for pair, kind in varying]
        return results, [values.like_python(axis.position if axis in own else 0) for axis in needed]

    results, exported = jax.lax.cond(test, lambda: replay(0), lambda: replay(1))
    for axis, position in zip(needed, exported, strict=True):
        axis.position = position
    merged = (python_bool(result, pair) for result, (pair, _) in zip(results, varying, strict=True))
    return [
        plan.example
        if plan.kept is None
        else values.rebuild(plan.example, [next(merged) if leaf is UNSET else leaf for leaf in plan.kept])
        for plan in plans
    ]


def _kept(condition: Static, first: Any, second: Any) -> Any:
    """The value after the branch, or UNSET if it has to be a run-time value."""
    if first is UNSET or second is UNSET:
        only = second if first is UNSET else first
        return only if is_static(only) or not values.is_numeric(only) else UNSET
    if values.same(first, second):
        return first
    if not (is_static(first) and is_static(second)):
        return UNSET
    choices = {axis for each in (condition, first, second) for axis in choices_in(each)}
    if choices:
        shapes = {np.shape(sample(each)) for each in (first, second)}
        if shapes != {()} or len(choices) > MOST_CHOICES or size_of(choices) > _MOST_CASES:
            return UNSET
    return applied(choose, condition, first, second)


def _pairs(slot: Slot | None, first: Any, second: Any) -> list[tuple[Any, Any]]:
    if first is not UNSET and second is not UNSET:
        values.check_structures(first, second)
        leaves = (
            [UNSET if isinstance(leaf, Blank) else leaf for leaf in values.leaves(side)] for side in (first, second)
        )
        return list(zip(*leaves, strict=True))
    if slot and not is_result(slot.name):
        raise MismatchError("is set in one branch only")
    # The side that has not returned yet will set the value later.
    if first is UNSET:
        return [(UNSET, leaf) for leaf in values.leaves(second)]
    return [(leaf, UNSET) for leaf in values.leaves(first)]


def _common_type(first: Any, second: Any) -> jax.ShapeDtypeStruct:
    first, second = (static_type(each) if isinstance(each, Static) else each for each in (first, second))
    return values.common_type(second if first is UNSET else first, first if second is UNSET else second)
