"""Random libraries: a few entries on one state and one set of weights, called in a random order.

The values are small whole numbers, so JAX's answers must come out exactly.
"""

import random
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.experimental import checkify

import jaxedge
from fuzzing.checking import NAMES, table
from fuzzing.reproducers import failing_seeds
from fuzzing.threaded_programs import HAND_OVERS
from fuzzing.workspace_limits import within_workspace
from jaxedge.ir import splitting

_SLOTS = 5
_CALLS = 8
_STEPS = {
    "": (
        *("x @ square", "x @ square.T", "jax.nn.relu(x @ up) @ down", "(x @ down.T) @ up.T", "x * square[0]"),
        *("x + jnp.take(square, x[:, 0].astype(int), 0, mode='wrap')", "jnp.cumsum(x, 0)", "x - x.max(0)"),
        "lax.conv_general_dilated(x[None], taps, (1,), 'SAME', dimension_numbers=('NWC', 'WIO', 'NWC'))[0]",
        "jnp.matmul(x.astype('int8'), square.astype('int8'), preferred_element_type='int32').astype('float32')",
        "lax.fori_loop(0, 2, lambda _, x: wrap(x @ square), x)",
    ),
    "gains": ("x @ gains", "x + gains[1]"),
    "ring": ("(x @ ring['rows'].T) @ ring['rows']", f"x + ring['rows'][ring['count'] % {_SLOTS}]"),
    "level": ("x - level", "jnp.where(level > 0, x, -x)"),
    "memory": ("x @ memory", "x @ memory.T + memory[0]"),
}
_UPDATES = {
    "ring": (
        f"dict(rows=ring['rows'].at[ring['count'] % {_SLOTS}].set(x[-1]), count=ring['count'] + 1)",
        "dict(rows=jnp.concatenate([ring['rows'][1:], x[:1]]), count=ring['count'])",
    ),
    "level": ("wrap(level + x.sum(0))", "level[::-1]", "lax.cond(x[0, 0] > 0, lambda: x[0], lambda: level)"),
    "memory": ("wrap(memory + x.T @ x)", "memory.T", "memory.at[:, 0].set(x[0])", "wrap(memory @ square)"),
}


@dataclass(frozen=True)
class _Function:
    name: str
    source: str
    arguments: list[str]
    """Those before `x`."""
    donated: list[str]
    rows: int
    is_dynamic: bool


def _function(draw: random.Random, name: str) -> _Function:
    arguments = draw.sample(["gains", *_UPDATES], draw.randint(1, 4))
    donated = [each for each in arguments if each in _UPDATES and draw.random() < 0.6]
    steps = [step for each in ("", *arguments) for step in _STEPS[each]]
    lines = [f"x = wrap({draw.choice(steps)})" for _ in range(draw.randint(1, 4))]
    lines += [f"{each} = {draw.choice(_UPDATES[each])}" for each in donated]
    lines += ["checkify.check(x.sum() % 3 != 0, 'a multiple of three')"] * (draw.random() < 0.3)
    draw.shuffle(lines)
    result = draw.choice(["x", "x.sum(0)", "x.max()"])
    lines.append(f"return {''.join(f'{each}, ' for each in donated)}{result}.astype('int16'),")
    source = "\n    ".join([f"def {name}({', '.join(arguments)}, x):", *lines])
    return _Function(name, source, arguments, donated, draw.choice([1, 1, 2, 7, 24, 61]), draw.random() < 0.25)


def _functions(seed: int) -> list[_Function]:
    draw = random.Random(seed)
    return [_function(draw, name) for name in ("first", "second", "third")[: draw.randint(2, 3)]]


def _assert_equal(actual: Any, expected: Any, what: str) -> None:
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(got, wanted, err_msg=what)


def check(seed: int, target: str) -> None:
    functions, draw = _functions(seed), random.Random(~seed)
    width, hidden = draw.choice([3, 8, 13, 32]), draw.choice([4, 19, 48])

    def floats(*shape: int) -> np.ndarray:
        return table(shape, "float32", draw.getrandbits(32))

    weights = {"square": floats(width, width), "up": floats(width, hidden), "down": floats(hidden, width)}
    names = NAMES | weights | {"taps": floats(3, width, width), "checkify": checkify}
    values = {"gains": floats(width, width), "level": floats(width), "memory": floats(width, width)}
    values["ring"] = {"rows": floats(_SLOTS, width) * draw.choice([0, 1]), "count": np.int32(0)}
    state = {name for each in functions for name in each.donated}
    parameters = draw.choice([[], ["gains"]])

    def entry(function: _Function) -> jaxedge.Entry:
        exec(function.source, names)
        arguments = function.arguments
        options: dict[str, Any] = {"donate_argnums": tuple(map(arguments.index, function.donated))}
        options["parameter_argnums"] = tuple(at for at, name in enumerate(arguments) if name in parameters)
        if function.is_dynamic:
            options |= {"shapes": (*[None] * len(arguments), "n, _"), "max_dims": {"n": function.rows}}
        return jaxedge.Entry(names[function.name], *map(values.get, arguments), floats(function.rows, width), **options)

    options = draw.choice([{}, {}, {"optimize": "size"}, {"assume_finite": True}, {"tuned": False}])
    build: Callable[..., jaxedge.Program] = partial(
        jaxedge.compile, {each.name: entry(each) for each in functions}, target=target, **options
    )
    with (
        mock.patch.object(splitting, "HAND_OVER_OPERATIONS", draw.choice(HAND_OVERS)),
        warnings.catch_warnings(action="ignore", category=jaxedge.JaxEdgeWarning),
    ):
        limit = draw.choice([None, 2 * width * max(each.rows for each in functions)])
        program = within_workspace(partial(build, threads=draw.choice([1, 1, 2, 3])), limit)

    references = {each.name: jax.jit(checkify.checkify(names[each.name])) for each in functions}
    with program.instance() as instance:
        for number, function in enumerate(draw.choices(functions, k=_CALLS)):
            what = f"call {number}, of {function.name}"
            x = floats(draw.choice([1, function.rows // 2 + 1]) if function.is_dynamic else function.rows, width)
            error, (*updated, expected) = references[function.name](*map(values.get, function.arguments), x)
            try:
                result = instance[function.name](*(values[each] for each in function.arguments if each not in state), x)
            except jaxedge.RunError as failure:
                assert error.get() and failure.message in error.get(), f"{what} fails: {failure}"
            else:
                assert not error.get(), f"{what} passes a check that JAX fails"
                _assert_equal(result, expected, what)
                values.update(zip(function.donated, updated, strict=True))
            for name in sorted(state):
                _assert_equal(instance.state[name], values[name], f"{name} after {what}")


def _lines(seed: int) -> list[str]:
    return [line for each in _functions(seed) for line in each.source.splitlines()]


failures = partial(failing_seeds, check, describe=_lines)
