"""Random integer formulas over the whole range of each type, as fixed-point signal processing writes them.

LLVM has an instruction and a pattern for many of these on each core, and small numbers would never reach their edges.
"""

import numpy as np

from fuzzing.operations import Array, Choices, Step, rule

_INTEGERS = ("int32", "int16", "int8", "uint32", "uint16", "uint8")
_FORMS = (
    *("{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} & {b}", "{a} | {b}", "{a} ^ {b}", "~{a}", "-{a}", "abs({a})"),
    *("{a} >> {k}", "{a} << {k}", "{a} + {c}", "{a} * {c}", "{a} & {c}", "{a} // {c}", "{a} % {c}"),
    *("{a} >> ({b} & 7)", "({a} << {k}) | ({a} >> {bits} - {k})", "({a} + {p} // 2) >> {k}", "lax.clz({a})"),
    *("jnp.minimum({a}, {b})", "jnp.maximum({a}, {c})", "jnp.clip({a}, 0, {p} - 1)", "jnp.where({a} < {c}, {b}, {a})"),
    "jnp.where({a} >= {b}, {a} - {b}, {b} - {a})",
    "{other}.astype({dtype!r})",
    "({other} >> {other_k}).astype({dtype!r})",
    "({other}.astype('float32') / {p}).astype({dtype!r})",
    "jnp.round({other}.astype('float32') / {p}).astype({dtype!r})",
    "({other}.astype('float32') * {p}).astype({dtype!r})",
)
_WIDENED_FORMS = (
    *("{a} + {b}", "{a} - {b}", "abs({a} - {b})", "{a} + {b} >> 1", "{a} + {b} + 1 >> 1", "{a} << {k}"),
    *("{a} * {b} >> {bits}", "{a} * {b} >> {bits} - 1", "{a} * {b} + {p} // 2 >> {k}", "{a} * {c} + {b}"),
)


def _formula(choose: Choices, x: str, dtype: str, depth: int) -> str:
    if not depth:
        return f"spread({x}, {dtype!r}, {choose.number(0, 2)})"
    limits, k = np.iinfo(dtype), choose.number(1, np.iinfo(dtype).bits - 2)
    widens = limits.bits < 32 and choose.number(0, 2) == 2
    form = choose.pick(_WIDENED_FORMS if widens else _FORMS)
    wide = f".astype('{choose.pick(['int32', f'int{2 * limits.bits}'])}')" if widens else ""
    operands = {
        name: f"({_formula(choose, x, kind, choose.number(0, depth - 1))}){wide}"
        for name, kind in (("a", dtype), ("b", dtype), ("other", choose.pick(_INTEGERS)))
        if f"{{{name}}}" in form
    }
    constant = choose.pick([2**k, 2**k - 1, 2**k + 1, k, 13, limits.max // 2])
    source = form.format(**operands, dtype=dtype, bits=limits.bits, k=k, other_k=k % 8, p=2**k, c=constant)
    if not widens:
        return source
    saturated = f"jnp.clip({source}, {limits.min}, {limits.max})"
    return f"({choose.pick([saturated, source])}).astype({dtype!r})"


@rule(weight=4)
def fixed_point(choose: Choices, x: Array) -> Step:
    source = f"({_formula(choose, x.name, choose.pick(_INTEGERS), 3)})"
    reductions = [".sum(-1)", ".max(-1)", ".min()"] if x.rank else []
    return source + choose.pick(["", "", "", *reductions]), 2**32
