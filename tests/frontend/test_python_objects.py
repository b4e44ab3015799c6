"""Enums, `match`, records and other objects as run-time state, against plain Python on NumPy arrays."""

import dataclasses
import enum
import runpy
import types
from typing import NamedTuple

import jax
import numpy as np
import pytest

import jaxedge
import jaxedge.testing
from jaxedge.frontend.autograph import convert
from support import Groups

GENERATOR = np.random.default_rng(0)
CASES = [(GENERATOR.standard_normal(24).astype(np.float32), np.int32(n)) for n in (0, 1, 2, 3, 7)]
GROUPS = Groups()
case = GROUPS.case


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


def next_mode(mode, value):
    if mode == Mode.IDLE and value > 0:
        return Mode.COOLING
    return Mode.IDLE if value < 0 else Mode(mode)


@case("enums")
def members_in_arrays(x, n):
    mode, log = Mode.IDLE, np.zeros(24, np.int32)
    for i, value in enumerate(x):
        log[i] = mode = next_mode(mode, value)
    return log, x[mode], jax.numpy.zeros(3).at[mode].set(mode)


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


@case("programs")
def filters(x, n):
    tasks = [Task(3, 1, due=n), Task(2, 5, due=2 * n), Task(4, 3, due=4)]
    for now in range(10):
        if ready := [task for task in tasks if task.due <= now]:
            task = max(ready, key=lambda task: task.priority)
            task.runs, task.due = task.runs + len(ready), now + task.period
    return (
        [task.period for task in sorted(tasks, key=lambda task: task.runs)],
        next((task.priority for task in tasks if task.due > 11), -1),
        sum(value for value in x[:4] if value > 0),
        min((value for value in x[:3] if value > 0), default=9.0),
        all(value < 1 for value in x[:3] if value > 0),
    )


class Parser:
    def __init__(self):
        self.receive, self.packet, self.count = self.wait, np.zeros(2, np.int32), 0

    def wait(self, byte):
        if byte == 3:
            self.receive, self.count = self.collect, 0

    def collect(self, byte):
        self.packet[self.count] = byte
        self.count += 1
        if self.count == 2:
            self.receive = self.wait
            return self.packet.copy()
        return None


@case("programs")
def parser(x, n):
    port, total, state, counts = Parser(), np.zeros(2, np.int32), 0, [0, 0, 0]
    for byte in (abs(x) * 5 + n).astype(np.int32) % 4:
        if (packet := port.receive(byte)) is not None:
            total = total + packet
        state = [[0, 1], [2, 1], [0, 0]][state][byte % 2]
        counts[state] += 1
    return total, counts


@case("programs")
def set_by_break(x, n):
    for i, value in enumerate(x):
        if 0.2 < value < 0.5 < n:
            found = Estimate(value, i)
            break
    else:
        found = Estimate()
    while True:
        i += 1
        if x[i % 24] > 1:
            peak = x[i % 24]
            break
    for k in range(n):
        if x[k] > 0.5:
            break
    else:
        return found.mean, peak
    return found.mean + k, peak


@case("match")
def covered_without_wildcard(x, n):
    match Light(n % 3 + 1), bool(x[0] > 0):
        case Light.RED, True:
            return 1
        case Light.RED, False:
            return 2
        case Light.GREEN | Light.YELLOW, _:
            return 3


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


def test_a_long_match_is_not_nested_too_deep(tmp_path):
    cases = "".join(f"        case {k}:\n            return {k * k}\n" for k in range(36))
    (tmp_path / "model.py").write_text(f"def model(n):\n    match n:\n{cases}    return -1\n")
    program = jaxedge.compile(runpy.run_path(tmp_path / "model.py")["model"], 0, target="host", autograph=True)
    assert [program(n) for n in range(-1, 37)] == [-1, *(k * k for k in range(36)), -1]


@pytest.mark.parametrize("function", [traffic_light, parser])
def test_state_machines_stay_loops(function):
    short, long = (len(str(jax.make_jaxpr(convert(function))(np.ones(size, np.float32), 1))) for size in (30, 90))
    assert long < 1.1 * short


def test_an_option_that_the_first_trip_sets_does_not_limit_the_trips():
    def model(n):
        previous, total = None, 0
        for i in range(n):
            if previous is not None:
                total += i % 3 - previous
            previous = n % 2
        return total, previous is None

    program = jaxedge.compile(model, 1, target="host", autograph=True)
    assert [program(n) for n in (0, 1, 5001)] == [model(n) for n in (0, 1, 5001)]


@dataclasses.dataclass
class Crossing:
    light: Light
    pid: Pid
    faults: Fault
    name: str = "north"


def step(crossing, event, error):
    crossing.light = TRANSITIONS.get((crossing.light, event), crossing.light)
    if error > 1:
        crossing.faults |= Fault.HOT
    return crossing.pid.update(error), "wait" if crossing.light.stops else "go", crossing


def new_crossing():
    crossing = Crossing(Light.RED, Pid(0.5, 2.0), Fault.COLD)
    crossing.pid.previous = 0.0
    return crossing


def test_objects_as_arguments_results_and_state():
    arguments = new_crossing(), Event.LOW, 0.0
    program = jaxedge.compile(step, *arguments, target="cortex-m4f", autograph=True, donate_argnums=0)
    assert [leaf.name for leaf in program.inputs][:2] == ["crossing_light", "crossing_pid_gain"]
    crossing = new_crossing()
    with program.instance() as instance:
        for event, error in [(Event.HIGH, 0.5), (Event.HIGH, 2.0), (Event.LOW, -1.0)]:
            assert_same(instance(event, error)[:2], step(crossing, event, error)[:2], "step")
        state = instance.state["crossing"]
    assert (state.light, state.faults, state.name) == (Light.YELLOW, Fault.HOT | Fault.COLD, "north")
    assert state.pid.integral == pytest.approx(crossing.pid.integral)
    assert program(new_crossing(), 1, 0.0)[2].light is Light.GREEN
    for wrong in (Light.RED, 2):
        with pytest.raises(jaxedge.JaxEdgeError, match="no member of Event"):
            program(new_crossing(), wrong, 0.0)
    jaxedge.testing.assert_program_matches_jax(program, *arguments, trials=3)


def test_state_cannot_change_a_none():
    with pytest.raises(jaxedge.JaxEdgeError, match="donated Pid comes back with another"):
        jaxedge.compile(lambda pid: (pid.update(1.0), pid), Pid(1, 2), target="host", autograph=True, donate_argnums=0)


def test_the_model_stops_where_python_raises():
    def model(n):
        limit = None if n == 1 else 2
        return {Mode.IDLE: 5, Mode.HEATING: 6, Mode.FAULT: 7}[Mode(n)] + limit, [Light.RED][n]

    program = jaxedge.compile(model, 0, target="host", autograph=True)
    assert program(0) == (7, Light.RED)
    for n, error in [(3, ValueError), (2, KeyError), (1, TypeError), (7, IndexError)]:
        with pytest.raises(error):
            model(n)
        with pytest.raises(jaxedge.RunError, match=error.__name__):
            program(n)


def optional_result(x, n):  # here
    return x if n else None


def formatted(x, n):
    return len(f"{Light(n)}")  # here


def caught(x, n):
    try:
        return Mode(n)  # here
    except ValueError:
        return Mode.IDLE


def lost_identity(x, n):
    first = task = Task(1, 1)
    if n:
        task = Task(2, 2)
    return task is first  # here


def shared_and_replaced(x, n):
    first = task = Task(1, 1)
    for i in range(n):
        task.runs += 1
        if x[i] > 0:
            task = Task(2, 2)
    return first.runs  # here


def unknown_length(x, n):
    return np.array([value for value in x[:2] if value > 0])  # here


def stopping(tasks):
    for task in tasks:
        if task.due is Light.RED:  # here
            yield task


def in_generator(x, n):
    return len(list(stopping([Task(1, 1, due=Light(n))])))


def unset_by_walrus(x, n):
    if n > 0 and (y := x[0]) > 0:  # here
        x = -x
    return y


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (optional_result, "the result is .* or None"),
        (formatted, "chosen only at run time"),
        (caught, "has a try"),
        (lost_identity, "which Task this is"),
        (shared_and_replaced, "changed through another name"),
        (unknown_length, "length of this comprehension"),
        (in_generator, "control flow depends"),
        (unset_by_walrus, "y is set in one branch only"),
    ],
)
def test_refusals_say_where_and_what_to_do(function, message):
    with pytest.raises(jaxedge.JaxEdgeError, match=message) as caught:
        jaxedge.compile(function, *CASES[0], target="host", autograph=True)
    assert caught.value.hint
    assert caught.value.where.text.endswith("# here")
