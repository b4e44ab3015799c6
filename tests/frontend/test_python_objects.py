"""Enums, `match`, records and other objects as run-time state, against plain Python on NumPy arrays."""

import dataclasses
import enum
import types
from typing import NamedTuple

import jax
import numpy as np
import pytest

import jaxedge

GENERATOR = np.random.default_rng(0)
CASES = [(GENERATOR.standard_normal(24).astype(np.float32), np.int32(n)) for n in (0, 1, 2, 3, 7)]
GROUPS = {}


def case(group):
    def register(function):
        GROUPS.setdefault(group, []).append(function)
        return function

    return register


class Mode(enum.IntEnum):
    IDLE = 0
    HEATING = 1
    COOLING = 2
    FAULT = 7


class Light(enum.Enum):
    RED = enum.auto()
    GREEN = enum.auto()
    YELLOW = enum.auto()

    def following(self):
        return Light(self.value % 3 + 1)

    @property
    def stops(self):
        return self is not Light.GREEN


class Event(enum.Enum):
    LOW = "low"
    HIGH = "high"


class Fault(enum.Flag):
    HOT = enum.auto()
    COLD = enum.auto()
    STUCK = enum.auto()

    def is_thermal(self):
        return bool(self & (Fault.HOT | Fault.COLD))


class Status(enum.IntFlag):
    READY = 1
    ERROR = 4


SECONDS = {Light.RED: 3, Light.GREEN: 4, Light.YELLOW: 1}
TRANSITIONS = {
    (Light.RED, Event.HIGH): Light.GREEN,
    (Light.GREEN, Event.LOW): Light.YELLOW,
    (Light.YELLOW, Event.LOW): Light.RED,
}


@case("enums")
def thermostat(x, n):
    mode, total, seen = Mode.IDLE, 0.0, np.zeros(8, np.int32)
    for value in x:
        if mode == Mode.IDLE and value < -0.5:
            mode = Mode.HEATING
        elif mode in (Mode.IDLE, Mode.HEATING) and value > 0.5:
            mode = Mode.COOLING if value < 1.2 else Mode.FAULT
        elif mode >= Mode.COOLING:
            mode = Mode.IDLE
        total += value * mode + int(mode)
        seen[mode] += 1
    return mode, total, seen, mode.value, mode == n, mode.name == "IDLE", Mode(n % 3) is mode, max(mode, Mode.HEATING)


@case("enums")
def traffic_light(x, n):
    light, timer, waited = Light.RED, 0, 0
    visits = dict.fromkeys(Light, 0)
    for value in x:
        timer += 1
        if timer >= SECONDS[light] or (light is Light.RED and value > 1):
            light, timer = light.following(), 0
            visits[light] += 1
        waited += light.stops
    return light, waited, list(visits.values()), isinstance(light, Light), list(Light)[n % 3].value


@case("enums")
def transition_table(x, n):
    light, changes = Light.RED, 0
    for i in range(n + 10):
        event = Event.HIGH if x[i] > 0 else Event.LOW
        changes += (light, event) in TRANSITIONS
        light = TRANSITIONS.get((light, event), light)
    return light, changes


@case("enums")
def flags(x, n):
    faults, status, count = Fault(0), Status(n & 5), 0
    for value in x[:8]:
        if value > 0.5:
            faults |= Fault.HOT
        elif value < -0.5:
            faults = (faults | Fault.COLD) & ~Fault.HOT
        if Fault.HOT in faults or not faults:
            status ^= Status.READY
        count += faults.is_thermal() + (faults == Fault.COLD) + bool(status & Status.ERROR)
    return faults, (~faults).value, status, status + 1, count


def doubled(value):
    return value * 2 if value > 0 else 0.0


@case("choices")
def strings_and_functions(x, n):
    state, total = "idle", 0.0
    handlers = {"idle": lambda value: value, "run": doubled, "stop": abs}
    for value in x:
        if state == "idle":
            state = "run" if value > 0 else "idle"
        elif state != "stop" and value < -0.4:
            state = "stop"
        elif state in {"stop"}:
            state = "idle"
        total += handlers[state](value) + len(state)
    return total, state == "run", state.startswith("s"), [doubled, abs][n % 2](x[1]), {0: 1.5, 3: 2}.get(n, -1)


def first_above(x, limit):
    for i, value in enumerate(x):
        if value > limit:
            return i, value
    return None


@case("choices")
def none_or_value(x, n):
    best = last = None
    for value in x:
        if value > 0 and (best is None or value < best):
            best = value
    for i in range(n):
        last = x[i] if last is None else last + x[i]
    if last is None:
        last = -1.0
    found = first_above(x, n)
    if found is not None and (twice := found[1] * 2) > 0:
        position, value = found
        last += position + twice
    return best or 0.0, last, found is None


@case("match")
def literals_and_guards(x, n):
    total = 0.0
    for i in range(12):
        match (n + i) % 9:
            case 0:
                continue
            case 1 | 2 as small:
                total += small
            case 8 if x[i] > 0:
                break
            case other if other > 5 and x[i] < 0:
                total -= other
            case 3:
                if x[i] > 1:
                    return -total
    match n:
        case 7:
            return total * 2
        case _:
            return total


def power(light):
    match light:
        case Light.RED:
            return 0.0
        case Light.GREEN | Light.YELLOW:
            return 1.5


@case("match")
def pairs(x, n):
    light, total = Light.RED, 0.0
    for value in x:
        match light, Event.HIGH if value > 0 else Event.LOW:
            case Light.RED, Event.HIGH:
                light = Light.GREEN
            case (Light.GREEN, _) if value < -0.3:
                light = Light.YELLOW
            case [Light.YELLOW, event]:
                light = Light.RED if event is Event.LOW else light
        total += power(light)
    match [n, 2, 3], {"gain": x[0], "mode": n}:
        case [0, *rest], _:
            total += sum(rest)
        case (([1, k, _] | [2, _, k]), {"gain": gain, **others}):
            total += k * gain + others["mode"]
        case _, {"mode": 3}:
            total = -total
    return total, light


@dataclasses.dataclass(frozen=True)
class Move:
    distance: float
    fast: bool = False


class Turn(NamedTuple):
    angle: float


@case("match")
def commands(x, n):
    position = heading = 0.0
    for value in x:
        command = Move(value) if value > 0.2 else Turn(-value) if value < -0.2 else "wait"
        match command:
            case Move(distance, fast=False) if distance < 1:
                position += distance
            case Move():
                position += 1
            case Turn(angle=angle):
                heading += angle
            case str(text):
                heading -= len(text)
    match "static", 3:
        case str(), int(count):
            return position, heading, np.ones(count)


@dataclasses.dataclass(frozen=True, slots=True)
class Estimate:
    mean: float = 0.0
    count: int = 0

    def updated(self, value):
        return dataclasses.replace(self, mean=self.mean + (value - self.mean) / (self.count + 1), count=self.count + 1)


@dataclasses.dataclass
class Tracker:
    estimate: Estimate
    mode: Mode = Mode.IDLE
    limit: float = 1.0

    def __post_init__(self):
        if self.limit < 0.5:
            self.limit = 0.5

    @property
    def is_high(self):
        return self.estimate.count > 2 and self.estimate.mean > 0


class Point(NamedTuple):
    x: float
    light: Light


@case("records")
def records(x, n):
    tracker, point, totals = Tracker(Estimate()), Point(0.0, Light.RED), types.SimpleNamespace(low=0, high=0.0)
    for value in x:
        if abs(value) > tracker.limit + 0.5:
            tracker = Tracker(Estimate(value, 1), Mode.FAULT, value)
        else:
            tracker.estimate = tracker.estimate.updated(value)
        if tracker.is_high:
            point = point._replace(x=point.x + value, light=point.light.following())
            totals = types.SimpleNamespace(low=totals.low, high=totals.high + value)
        else:
            totals.low += 1
    estimate = Estimate()
    while estimate.count < n:
        estimate = estimate.updated(x[estimate.count])
    return (
        dataclasses.astuple(estimate),
        estimate == Estimate(),
        tracker.estimate.mean,
        tracker.mode,
        point,
        vars(totals),
    )


@case("records")
def changed_or_replaced(x, n):
    state = {"count": 1}
    if n > 1:
        state = {"count": 10}
    else:
        state["count"] += 1
    return state


class Pid:
    def __init__(self, gain, limit):
        self.gain, self.limit = gain, limit if limit > 1 else 1
        self.integral, self.previous = 0.0, None

    def update(self, error):
        slope = 0.0 if self.previous is None else error - self.previous
        self.previous = error
        output = self.gain * error + self.integral + 0.1 * slope
        if -self.limit < output < self.limit:
            self.integral += 0.3 * error
        return min(max(output, -self.limit), self.limit)


@case("programs")
def controllers(x, n):
    loops, total = [Pid(0.5, n), Pid(2.0, 1.5)], 0.0
    for value in x:
        total += loops[int(value > 0)].update(value)
    return total, [each.integral for each in loops]


@dataclasses.dataclass
class Task:
    period: int
    priority: int
    due: int = 0
    runs: int = 0
    log: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(4, np.float32))


@case("programs")
def scheduler(x, n):
    tasks, idle = [Task(3, 1), Task(n + 2, 3), Task(5, 2)], 0
    for now, value in enumerate(x):
        chosen = None
        for task in tasks:
            if task.due <= now and (chosen is None or task.priority > chosen.priority):
                chosen = task
        if chosen is None:
            idle += 1
            continue
        chosen.log[chosen.runs % 4] = value
        chosen.runs += 1
        chosen.due = now + chosen.period
    busiest = max(tasks, key=lambda task: (task.runs, task.priority))
    return idle, [(task.runs, task.log) for task in tasks], busiest.priority, busiest is tasks[0]


def assert_same(actual, expected, label):
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        if isinstance(wanted, enum.Enum | str):
            assert got == wanted, label
        else:
            np.testing.assert_allclose(np.float64(got), np.float64(wanted), rtol=1e-4, atol=1e-5, err_msg=label)


@pytest.mark.parametrize("group", GROUPS)
def test_objects_match_python(group):
    functions = GROUPS[group]
    program = jaxedge.compile(lambda x, n: [f(x, n) for f in functions], *CASES[0], target="host", autograph=True)
    for x, n in CASES:
        for function, result in zip(functions, program(x, n), strict=True):
            assert_same(result, function(x.copy(), n), function.__name__)
