"""Runs a function that autograph converts as its author wrote it: by Python, one JAX op at a time."""

import io
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from types import FrameType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify
from numpy.typing import NDArray

from jaxedge.base.user_code import is_user_file, summarize
from jaxedge.frontend import Traced
from jaxedge.frontend.enums import CodedType
from jaxedge.frontend.jax_internals import overwrite, quiet_callbacks
from jaxedge.frontend.tracing.arguments import mark_settings, unflatten
from jaxedge.frontend.tracing.values import from_array, is_key
from jaxedge.verify.jax_reference import ReferenceCheckError
from jaxedge.verify.noise import is_float
from jaxedge.verify.tolerance import Arrays

_MOST_SECONDS = 30


class PythonCannotRunError(Exception):
    """Its text says why."""


class _Abandoned(BaseException):
    """Its text says why. The function's own `except Exception` must not catch it."""


class PythonReference:
    def __init__(self, traced: Traced, function: Callable[..., Any]) -> None:
        self._traced, self._function = traced, function
        self._disables_jit = False
        self._abandoned: str | None = None

    def run(self, inputs: Arrays) -> Arrays:
        """The outputs of the signature. They may be narrower in shape than the model's, as a `total = 0` is."""
        if self._abandoned:
            raise PythonCannotRunError(self._abandoned)
        traced = self._traced
        values = traced.signature.dimensions_for(inputs)
        try:
            return traced.signature.padded(self._call(inputs, traced.input_types_at(values)), values)
        except _Abandoned as abandoned:
            self._abandoned = str(abandoned)
        except checkify.JaxRuntimeError as error:
            raise ReferenceCheckError(str(error)) from error
        except Exception as error:
            if self._disables_jit:
                reason = summarize(error).partition("\n")[0].rstrip(".")
                if traced.lengths and not isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
                    # Such as the maximum of nothing, where the binary must stop too.
                    raise ReferenceCheckError(reason) from error
                raise PythonCannotRunError(reason) from error
            # Python's control flow has values inside `jax.jit` and `lax.scan` only if those run in Python too.
            self._disables_jit = True
        return self.run(inputs)

    def _call(self, inputs: Arrays, types: Sequence[jax.ShapeDtypeStruct]) -> Arrays:
        traced = self._traced
        with (
            jax.enable_x64(traced.wide_types),
            jax.disable_jit(self._disables_jit),
            redirect_stdout(io.StringIO()),
            np.errstate(all="ignore"),
            quiet_callbacks(),
            _assignable_arrays(),
        ):
            args, kwargs = unflatten(traced.input_tree, map(_argument, inputs, types))
            with _watched():
                result = self._function(*args, **kwargs)
            jax.effects_barrier()
            leaves = jax.tree.leaves(mark_settings(result))
            own = traced.output_types[: traced.signature.result_count]
            return [_stored(leaf, each) for leaf, each in zip(leaves, own, strict=True)]


def _argument(array: NDArray[Any], value_type: jax.ShapeDtypeStruct) -> Any:
    """A JAX array, since the function may use `.at`, and counts on JAX's types and its rules for indices."""
    if isinstance(value_type, CodedType):
        return value_type.decode(int(array))
    if value_type.weak_type and not array.shape:
        return jnp.asarray(array.item())
    return jnp.array(from_array(array, value_type))


def _stored(leaf: Any, value_type: jax.ShapeDtypeStruct) -> NDArray[Any]:
    if isinstance(value_type, CodedType):
        return np.array(value_type.encode(leaf, "the result"))
    if is_key(dtype := value_type.dtype):
        return np.array(jax.random.key_data(leaf))
    array = np.array(leaf)
    # An integer output stays as Python has it, so that a fraction or an overflow shows.
    return array.astype(dtype) if is_float(dtype) else array


@contextmanager
def _assignable_arrays() -> Iterator[None]:
    """Lets `x[i] = v` change a JAX array in place, as it does one of NumPy's. Each gets its values back afterwards."""
    kind: Any = type(jax.device_put(np.float32(0)))
    originals: dict[int, tuple[Any, Any]] = {}

    def assign(array: Any, index: Any, value: Any) -> None:
        updated = array.at[index].set(jnp.asarray(value).astype(array.dtype))
        if id(array) not in originals:
            originals[id(array)] = array, array.copy()
        overwrite(array, updated)

    refusal, kind.__setitem__ = kind.__setitem__, assign
    try:
        yield
    finally:
        kind.__setitem__ = refusal
        for array, original in originals.values():
            overwrite(array, original)


@contextmanager
def _watched() -> Iterator[None]:
    """Stops a loop that only a faulty conversion would end, and a call that would run our own compiler."""
    deadline, before = time.monotonic() + _MOST_SECONDS, sys.gettrace()

    def on_line(frame: FrameType, event: str, argument: Any) -> Any:
        if time.monotonic() > deadline:
            raise _Abandoned(f"it takes more than {_MOST_SECONDS} s")
        return on_line

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code.co_qualname == "JitFunction.__call__":
            raise _Abandoned("it calls a function under jaxedge.jit, which runs as a binary")
        return on_line if is_user_file(frame.f_code.co_filename) else None

    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(before)
