"""Turns what JAX raises into one error at the user's line."""

import inspect
import itertools
import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.extend.core import JaxprEqn

from jaxedge.base.errors import InputError, JaxEdgeError, SourceLine, UnsupportedError
from jaxedge.base.limits import MAX_NESTING
from jaxedge.base.user_code import TRACER_FILE, is_user_file, raising_line, summarize
from jaxedge.frontend.effects.checks import equinox_role
from jaxedge.frontend.public_functions import names_of
from jaxedge.frontend.refusals import CALLBACK_FUNCTIONS, CALLBACKS, COLLECTIVES
from jaxedge.frontend.symbolic_sizes import has_run_time_length, is_dynamic

NESTING_MESSAGE = f"loops and branches are nested more than {MAX_NESTING} deep"
NESTING_HINT = "flatten them, for example into one loop, jax.lax.switch or jnp.select"
_CONTROL_FLOW = {"scan", "while_loop", "cond", "switch", "for_loop", "branch"}
"""The functions of JAX and of autograph that open a loop or a branch."""
_NEEDS_A_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerIntegerConversionError,
)
_USE_AUTOGRAPH = (
    "compile with autograph=True (--autograph), use jnp.where, jax.lax.cond or jax.lax.while_loop, "
    "or fix the value with static_argnums"
)
_ABOUT_SYMBOLS = re.compile(r"_DimExpr|[Ss]hape polymorphism|[Ss]ymbolic dimension|non-constant")
_MISMATCH = re.compile(r"[Ii]ncompatible shapes|equal (output )?types|same shape|shapes? that differ")
_FIX_THE_SIZE = (
    "pad the array to a fixed size and mask the rest; if only some sizes are the trouble, rule them out with a shape "
    "such as '3<=n<=256' or '2*n' (docs/dynamic-shapes.md)"
)
_NOT_CONVERTED = (
    "autograph does not convert libraries, methods that they call, generators, or "
    "the filters of sets, dictionaries and outer loops in comprehensions: use jnp.where or jax.lax.cond here"
)


def tracing_error(error: Exception, function: Callable[..., Any], *, converted: bool = False) -> JaxEdgeError:
    """`converted` says that autograph is on."""
    where = raising_line(error) or definition_line(function)
    converted = converted or _passed_through_autograph(error)
    if isinstance(error, RecursionError):
        return _depth_error(error, where)
    if isinstance(error, jax.errors.TracerBoolConversionError):
        return InputError(
            "Python control flow depends on a value that is known only at run time",
            where=where,
            hint=_NOT_CONVERTED if converted else _USE_AUTOGRAPH,
        )
    if not converted and isinstance(error, jax.errors.TracerIntegerConversionError) and _is_in(where, r"\brange\("):
        return InputError("Python needs a value that is known only at run time", where=where, hint=_USE_AUTOGRAPH)
    if not converted and isinstance(error, TypeError) and "JAX arrays are immutable" in str(error):
        hint = "write x = x.at[index].set(value), or compile with autograph=True (--autograph)"
        return InputError("a JAX array cannot be assigned to in place", where=where, hint=hint)
    if "Reverse-mode differentiation does not work for lax.while_loop" in str(error):
        hint = "use jaxedge.grad or jaxedge.value_and_grad"
        return InputError("JAX cannot reverse a loop whose trip count depends on the data", where=where, hint=hint)
    if isinstance(error, jax.errors.TracerArrayConversionError):
        return InputError(
            "NumPy was given an array that is known only at run time", where=where, hint="use jax.numpy in its place"
        )
    if isinstance(error, jax.errors.NonConcreteBooleanIndexError):
        return InputError(
            "a boolean mask makes the size of an array depend on its values", where=where, hint="use jnp.where"
        )
    if isinstance(error, _NEEDS_A_VALUE):
        return InputError(
            "Python needs a value that is known only at run time",
            where=where,
            hint="keep the value in JAX operations, or fix it with static_argnums",
        )
    if isinstance(error, NameError) and (axis := re.search(r"unbound axis name: (\w+)", str(error))):
        return COLLECTIVES.error(f"the collective over the axis {axis[1]!r}", where)
    if returned := re.search(r"returned a value of type <class '(.+?)'>", str(error)):
        return InputError(f"the function returns a {returned[1]}, and only arrays can be returned", where=where)
    return InputError(summarize(error), where=where)


@dataclass(frozen=True)
class FailedCall:
    """Of one of JAX's public functions."""

    name: str
    arguments: Sequence[Any]

    def error(self, where: SourceLine | None) -> UnsupportedError:
        shapes = dict.fromkeys(_shape_text(each.shape) for each in self.arguments if getattr(each, "shape", ()))
        given = f": it got the shape{'s' * (len(shapes) > 1)} {' and '.join(shapes)}" if shapes else ""
        return UnsupportedError(f"{self.name} does not work on a dynamic size{given}", where=where, hint=_FIX_THE_SIZE)


def _shape_text(shape: Sequence[Any]) -> str:
    return f"[{', '.join('?' if has_run_time_length(size) else str(size) for size in shape)}]"


def _outermost_public(frames: Iterable[tuple[str, str, Any]], where: SourceLine | None) -> tuple[str, Any] | None:
    """Of the frames inside the user's innermost line. Each is a file, a function and anything, from the inside out."""
    found = None
    for file, function, frame in itertools.takewhile(lambda each: not is_user_file(each[0]), frames):
        if names := names_of(file, function):
            written = (name for name in names if _is_in(where, rf"\b{name.rpartition('.')[2]}\b"))
            found = next(written, names[0]), frame
    return found


def failed_call(error: Exception) -> FailedCall | None:
    """It must be asked inside the traced function. Further out, JAX has removed its own frames."""
    frames = reversed([frame for frame, _ in traceback.walk_tb(error.__traceback__)])
    found = _outermost_public(((f.f_code.co_filename, f.f_code.co_name, f) for f in frames), raising_line(error))
    if not found:
        return None
    name, frame = found
    parameters = inspect.getargvalues(frame)
    values = [parameters.locals.get(each or "") for each in (*parameters.args, parameters.varargs, parameters.keywords)]
    return FailedCall(name, jax.tree.leaves(values))


def dynamic_size_error(
    error: Exception, call: FailedCall | None, at_fixed_sizes: Iterable[Callable[[], Any]]
) -> JaxEdgeError | None:
    """A dynamic size is to blame if JAX says so, or if one of its functions gets by at a fixed size."""
    where = raising_line(error)
    is_blamed = isinstance(error, jax.errors.InconclusiveDimensionOperation) or _ABOUT_SYMBOLS.search(str(error))
    if call and is_blamed:
        return call.error(where)
    if not call and isinstance(error, jax.errors.TracerBoolConversionError):
        return None
    if not is_blamed and (call or _was_raised_by_jax(error)) and any(_gets_past(where, f) for f in at_fixed_sizes):
        call = call or FailedCall("this operation", ())
        return _mismatch_error(error, call.name, where) or call.error(where)
    if call and is_dynamic(call.arguments) and isinstance(error, _NEEDS_A_VALUE):
        hint = "give it a fixed value or its option size, if it has one, or keep the shape with jnp.where"
        return InputError(f"{call.name} needs a value that is known only at run time", where=where, hint=hint)
    if is_blamed and (compared := re.search(r"comparison '(.+?)' (\S+) '(.+?)' is inconclusive", str(error))):
        return InputError(
            f"whether {' '.join(compared.groups())} depends on the sizes of a call",
            where=where,
            hint="give the dimension a range that decides it, as in '3<=n<=256'; use jax.core.min_dim and max_dim for "
            "min and max, and jnp.where(jnp.asarray(n) > 3, ...) or autograph=True for a branch",
        )
    if is_blamed:
        hint = "write jax.lax.scan or fori_loop for a loop, and jax.numpy for NumPy, or compile with autograph=True"
        return InputError("Python needs a fixed number here, and the size is dynamic", where=where, hint=hint)
    return None


def _was_raised_by_jax(error: Exception) -> bool:
    """JAX leaves a note where it has removed its frames."""
    return any("JAX has removed" in note for note in getattr(error, "__notes__", ()))


def _mismatch_error(error: Exception, name: str, where: SourceLine | None) -> JaxEdgeError | None:
    """For operands, branches and loop state whose shapes are equal only at some sizes."""
    if not _MISMATCH.search(text := str(error)):
        return None
    shapes = dict.fromkeys(re.findall(r"\w+\d\[[^][]+\]|(?<!\w)\((?:[^()]|\([^()]*\))*,(?:[^()]|\([^()]*\))*\)", text))
    return InputError(
        f"{name} needs shapes that agree at every size{', and got ' * bool(shapes)}{' and '.join(shapes)}",
        where=where,
        hint="cut or pad one array to the other's size, or narrow the dimension's range, as in '3<=n<=256'",
    )


def _gets_past(where: SourceLine | None, trace: Callable[[], Any]) -> bool:
    try:
        trace()
    except JaxEdgeError as error:
        return error.where != where
    return True


def _depth_error(error: RecursionError, where: SourceLine | None) -> JaxEdgeError:
    """Python's stack can run out before the graph gets to count the levels."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if error.__traceback__:
        frames += [frame for frame, _ in traceback.walk_stack(error.__traceback__.tb_frame)]
    codes = (frame.f_code for frame in frames)
    if sum(code.co_name in _CONTROL_FLOW and not is_user_file(code.co_filename) for code in codes) > MAX_NESTING:
        return UnsupportedError(NESTING_MESSAGE, where=where, hint=NESTING_HINT)
    hint = "turn the recursion into a loop, and end it on a Python value"
    return UnsupportedError("calls, loops and branches are nested too deep for Python's stack", where=where, hint=hint)


def _passed_through_autograph(error: Exception) -> bool:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(module.startswith("jaxedge.frontend.autograph") for module in modules)


def _is_in(where: SourceLine | None, pattern: str) -> bool:
    return bool(where and re.search(pattern, where.text))


def lowering_error(error: Exception, jaxpr: Any) -> JaxEdgeError:
    if isinstance(error, RecursionError):
        return UnsupportedError(NESTING_MESSAGE, where=next(_primitives(jaxpr, None))[1], hint=NESTING_HINT)
    missing = re.search(r"rule for primitive '([^']+)' not found", str(error))
    for name, where in _primitives(jaxpr, None):
        calls_python = name in CALLBACK_FUNCTIONS or name.endswith("callback")
        if calls_python and (not missing or name == missing[1]):
            return CALLBACKS.error(CALLBACK_FUNCTIONS.get(name, name), where)
        if name == "shard_map" and not missing:
            return COLLECTIVES.error("jax.shard_map", where)
        if missing and name == missing[1]:
            return UnsupportedError(
                f"the JAX primitive {name} is not supported", where=where, hint="write it with other JAX operations"
            )
    if call_error := _dynamic_equation_error(error):
        return call_error
    return UnsupportedError(f"JAX cannot lower the program: {summarize(error)}")


def _dynamic_equation_error(error: Exception) -> JaxEdgeError | None:
    """For the innermost of the user's equations that JAX was lowering, if it has a dynamic size."""
    values = [value for frame, _ in traceback.walk_tb(error.__traceback__) for value in frame.f_locals.values()]
    for equation in reversed([value for value in values if isinstance(value, JaxprEqn)]):
        frames = _frames_of(equation)
        inside = itertools.takewhile(lambda frame: frame.file_name != TRACER_FILE, frames)
        where = next((SourceLine(f.file_name, f.line_num) for f in inside if is_user_file(f.file_name)), None)
        types = [each.aval for each in (*equation.invars, *equation.outvars) if hasattr(each.aval, "shape")]
        if where and is_dynamic([each.shape for each in types]):
            found = _outermost_public(((f.file_name, f.function_name, f) for f in frames), where)
            return FailedCall(found[0] if found else f"the JAX primitive {equation.primitive}", types).error(where)
    return None


def definition_line(function: Callable[..., Any]) -> SourceLine | None:
    code = getattr(getattr(function, "__wrapped__", function), "__code__", None)
    return SourceLine(code.co_filename, code.co_firstlineno) if code and is_user_file(code.co_filename) else None


def _frames_of(equation: Any) -> Sequence[Any]:
    return equation.source_info.traceback.frames if equation.source_info.traceback else ()


def _primitives(jaxpr: Any, caller: SourceLine | None) -> Iterator[tuple[str, SourceLine | None]]:
    for equation in jaxpr.eqns:
        frames = _frames_of(equation)
        where = next((SourceLine(f.file_name, f.line_num) for f in frames if is_user_file(f.file_name)), caller)
        if not equinox_role(equation.params):
            yield equation.primitive.name, where
        for parameter in equation.params.values():
            for inner in parameter if isinstance(parameter, tuple) else (parameter,):
                if hasattr(inner, "eqns"):
                    yield from _primitives(inner, where)
