"""Python's built-in functions, `math` and `statistics`, for run-time values. Their results have weak types."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special

from jaxedge.frontend.autograph.arrays import clipping
from jaxedge.frontend.autograph.arrays.operations import lowered, operate
from jaxedge.frontend.autograph.numbers.unsigned import as_unsigned
from jaxedge.frontend.autograph.tracking.static import parts_of
from jaxedge.frontend.autograph.tracking.values import fits, is_dynamic, is_numeric, is_traced, like_python

Twin = Callable[..., Callable[[], Any] | None]
"""Takes the arguments of a call. Returns what computes its result, or None to leave it to Python."""

_SAME_NAME = (
    "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "exp",
    "exp2", "expm1", "log2", "log10", "log1p", "sqrt", "cbrt", "pow", "fabs", "fmod", "copysign", "degrees", "radians",
    "isnan", "isinf", "isfinite",
)  # fmt: skip
_SPECIAL = {"erf": "erf", "erfc": "erfc", "gamma": "gamma", "lgamma": "gammaln"}


def _on_run_time_values(function: Callable[..., Any]) -> Twin:
    def twin(*args: Any, **kwargs: Any) -> Callable[[], Any] | None:
        given = list(parts_of((args, kwargs)))
        if not any(map(is_dynamic, given)) or not all(is_numeric(each) or isinstance(each, str) for each in given):
            return None
        return functools.partial(function, *args, **kwargs)

    return twin


def _like_python(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_like_python, value))
    if value.dtype == jnp.uint32 and not fits(2**31):
        return as_unsigned(value)
    kind = {"f": float, "i": int}.get(value.dtype.kind)
    return like_python(value, kind) if kind else value


def _real(function: Callable[..., Any]) -> Twin:
    def twin(*args: Any, **kwargs: Any) -> Any:
        numbers = (jnp.asarray(each, float).reshape(()) for each in lowered(args))
        return _like_python(function(*numbers, **lowered(kwargs)))

    return _on_run_time_values(twin)


def _whole(function: Callable[..., Any]) -> Twin:
    return _on_run_time_values(lambda *args: _like_python(function(*map(jnp.asarray, lowered(args)))))


def _of_sequence(function: Callable[..., Any]) -> Twin:
    def twin(*args: Any) -> Any:
        arrays = (each if is_traced(each) else jnp.asarray(lowered(each)) for each in args)
        return _like_python(clipping.call(function, *arrays))

    return _on_run_time_values(twin)


def _rounding(function: Callable[..., Any]) -> Twin:
    def twin(value: Any) -> Any:
        return value if jnp.issubdtype(value.dtype, jnp.integer) else function(value).astype(int)

    return _whole(twin)


def _is_close(first: Any, second: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    allowed = jnp.maximum(rel_tol * jnp.maximum(abs(first), abs(second)), abs_tol)
    return (first == second) | (jnp.isfinite(first) & jnp.isfinite(second) & (abs(first - second) <= allowed))


def _remainder(value: Any, divisor: Any) -> Any:
    """Only exact steps: what is left of two divisors tells which way a tie goes."""
    size = abs(divisor)
    rest = jnp.fmod(abs(value), 2 * size)
    rest = jnp.where(2 * rest <= size, rest, jnp.where(2 * (rest - size) < size, rest - size, rest - 2 * size))
    return jnp.where(jnp.signbit(value), -rest, rest)


def _integer_root(value: Any) -> Any:
    root = jnp.maximum(jnp.sqrt(value.astype(float)).astype(value.dtype), 1)
    # One step of Newton's method ends at the root or just above it, and dividing cannot overflow.
    root = jnp.maximum((root + value // root) // 2, 1)
    return root - (root > value // root)


def _power(base: Any, exponent: Any, *modulus: Any) -> Any:
    return pow(base, exponent, *modulus) if modulus else operate(operator.pow, base, exponent)


def _unsigned(value: Any = 0, /, *rest: Any, **options: Any) -> Callable[[], Any] | None:
    is_wide = is_traced(value) and not value.ndim and value.dtype == jnp.uint32 and not fits(2**31)
    return functools.partial(as_unsigned, value) if is_wide and not rest and not options else None


def _sorted(items: Any, *, key: Any = None, reverse: Any = False) -> Callable[[], Any] | None:
    if key is not None or isinstance(items, str | dict):
        return None
    if not is_traced(items):
        items = list(items)
        if not any(map(is_traced, items)) or not all(is_numeric(each) for each in items):
            return functools.partial(sorted, items, reverse=reverse)
    clipping.require_whole(items)
    array = jnp.asarray(lowered(items))
    return (lambda: list(jnp.sort(array, descending=reverse))) if array.ndim == 1 else None


def _sum(items: Any, /, start: Any = 0) -> Callable[[], Any] | None:
    if not is_traced(items) or not items.ndim or type(items.shape[0]) is int:
        return None
    return lambda: operate(operator.add, start, items.sum(0, dtype=jnp.result_type(0, items)))


def _from_bytes(items: Any, byteorder: str = "big", *, signed: bool = False) -> Any:
    clipping.require_whole(items)
    array = jnp.asarray(lowered(items))
    if array.ndim != 1 or not 0 < array.shape[0] <= 4 or (is_traced(items) and items.dtype.itemsize != 1):
        raise TypeError("int.from_bytes takes one to four run-time bytes")
    ordered = array.astype(jnp.uint8)[:: {"big": 1, "little": -1}[byteorder]]
    top = ordered[0].astype(jnp.int8) if signed else ordered[0]
    kind = jnp.uint32 if len(ordered) == 4 and not signed else jnp.int32
    return _like_python(functools.reduce(lambda total, byte: total << 8 | byte, ordered[1:], top.astype(kind)))


def _listed(value: Any) -> Any:
    return [_listed(each) for each in value] if value.ndim else _like_python(value)


def _bit_length(value: Any) -> Any:
    return like_python(8 * value.dtype.itemsize - jax.lax.clz(abs(value)))


METHODS: dict[str, Callable[..., Any]] = {
    "item": lambda value, *index: _like_python(
        value[index] if len(index) > 1 else value.reshape(-1 if index else ())[index]
    ),
    "tolist": _listed,
    "bit_length": _bit_length,
    "bit_count": lambda value: like_python(jnp.bitwise_count(value)),
    "is_integer": lambda value: jnp.isfinite(value) & (value == jnp.floor(value)),
}
"""Those of Python's numbers and NumPy's arrays that a run-time value lacks."""
_MATH: dict[str, Twin] = {
    **{name: _real(getattr(jnp, name)) for name in _SAME_NAME},
    **{name: _real(getattr(jax.scipy.special, twin)) for name, twin in _SPECIAL.items()},
    **{name: _rounding(getattr(jnp, name)) for name in ("floor", "ceil", "trunc")},
    "log": _real(lambda value, *base: jnp.log(value) / jnp.log(*base) if base else jnp.log(value)),
    "hypot": _real(lambda first, *others: functools.reduce(jnp.hypot, others, abs(first))),
    "isclose": _real(_is_close),
    "remainder": _real(_remainder),
    "modf": _real(jnp.modf),
    "frexp": _real(jnp.frexp),
    "ldexp": _whole(lambda value, exponent: jnp.ldexp(value.astype(float), exponent)),
    "isqrt": _whole(_integer_root),
    "gcd": _whole(lambda *numbers: functools.reduce(jnp.gcd, numbers, jnp.asarray(0))),
    "lcm": _whole(lambda *numbers: functools.reduce(jnp.lcm, numbers, jnp.asarray(1))),
    "dist": _of_sequence(lambda first, second: jnp.linalg.norm(first - second)),
    "fsum": _of_sequence(lambda items: items.astype(float).sum()),
}
TWINS: dict[tuple[str, str], Twin] = {
    **{("math", name): twin for name, twin in _MATH.items()},
    ("statistics", "fmean"): _of_sequence(jnp.mean),
    ("statistics", "median"): _of_sequence(jnp.median),
    ("builtins", "divmod"): _on_run_time_values(
        lambda *operands: (operate(operator.floordiv, *operands), operate(operator.mod, *operands))
    ),
    ("builtins", "pow"): _on_run_time_values(_power),
    ("builtins", "int"): _unsigned,
    ("builtins", "round"): _unsigned,
    ("builtins", "sorted"): _sorted,
    ("builtins", "sum"): _sum,
    ("int", "from_bytes"): _on_run_time_values(_from_bytes),
}
"""By the module or class of a function, and its name."""
