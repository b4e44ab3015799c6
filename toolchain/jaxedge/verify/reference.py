"""Holds the outputs of a float model against JAX's, or under autograph against Python's."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxedge.frontend import Traced
from jaxedge.verify import decompositions, tolerance
from jaxedge.verify.comparison import Comparison
from jaxedge.verify.eager_reference import EagerReference
from jaxedge.verify.envelope import Envelope
from jaxedge.verify.jax_reference import JaxReference, ReferenceCheckError
from jaxedge.verify.python_reference import PythonCannotRunError, PythonReference
from jaxedge.verify.tolerance import Arrays

_OPEN_CHOICES = (
    "a length depends on the data, so the reference chooses its own signs and order for eigenvectors and singular "
    "vectors. A result that differs only in those is right"
)


class Reference:
    def __init__(self, traced: Traced) -> None:
        self._traced = traced
        self._by_sizes: dict[tuple[int, ...], JaxReference] = {}
        self._python = PythonReference(traced, traced.unconverted) if traced.unconverted else None
        self.name = "Python" if self._python else "JAX"
        """What gave the latest results."""
        self.notes: list[str] = []
        """What a reader of the verdict should know about the reference."""

    def compare(self, inputs: Arrays, outputs: Arrays) -> list[Comparison]:
        """Holds `outputs` against what the function makes of `inputs`. Both are in the signature's order."""
        from_python = self._run_python(inputs)
        comparisons = self._compare(inputs, outputs, from_python)
        if self._traced.lengths:
            if any(each.wrong for each in comparisons) and decompositions.has_choices(self._traced.jaxpr):
                self.notes.append(_OPEN_CHOICES)
        elif from_python is not None and any(each.wrong for each in comparisons):
            again = self._run_python(inputs)
            if again is None or any(tolerance.distance(*pair).any() for pair in zip(again, from_python, strict=True)):
                self._do_without_python("it gives other results each time")
                return self._compare(inputs, outputs, None)
        return comparisons

    def results(self, inputs: Arrays) -> Arrays:
        return self._run_python(inputs) or self._jax_for(inputs).run(inputs)

    def failed_check(self, inputs: Arrays) -> str | None:
        """The message of the check that stops the function on these inputs."""
        message = None
        try:
            if self._run_python(inputs) is not None:
                return None
        except ReferenceCheckError as error:
            message = error.message
        # Python fills in the fields of a message. JAX leaves them, as the binary does.
        try:
            self._jax_for(inputs).run(inputs)
        except ReferenceCheckError as error:
            return error.message
        return message

    def _compare(self, inputs: Arrays, outputs: Arrays, from_python: Arrays | None) -> list[Comparison]:
        from_jax = cache(lambda: self._jax_for(inputs).run(inputs))
        simulated = cache(lambda: self._jax_for(inputs).simulated_runs(inputs))

        def compare(index: int, name: str, actual: NDArray[Any], expected: NDArray[Any]) -> Comparison:
            if from_python is not None and _broadcasts(expected, actual):
                expected = np.broadcast_to(expected, actual.shape)
            if actual.shape != expected.shape:
                return Comparison.of_shapes(name, actual, expected, self.name)
            close = tolerance.is_close(actual, expected)
            rule = "rounding" if tolerance.is_inexact(actual) else "exact"
            if close.all():
                return Comparison.of(name, actual, expected, close, rule, self.name)

            own, runs = from_jax()[index], [run[index] for run in simulated()]
            if self._traced.lengths:
                own, runs = expected, [np.broadcast_to(run, actual.shape) for run in runs]
            if own.shape != actual.shape:
                return Comparison.of_shapes(name, actual, own, "JAX")
            envelope = Envelope([*runs, own], actual.dtype)
            if runs and self._jax_for(inputs).has_choices:
                without_jax = Envelope(runs, actual.dtype)
                if not without_jax.holds(own).all():
                    # JAX chose otherwise, so its distance from the other runs is no error.
                    envelope, rule, close = without_jax, "open choices", np.zeros_like(close)
            right = envelope.holds(actual)
            if from_python is not None:
                # The runs share the conversion with the binary, so they count only where they agree with Python.
                near = tolerance.distance(own, expected) <= (envelope.width if rule == "open choices" else -1)
                right = right & (envelope.holds(expected) | tolerance.is_close(own, expected) | near)
            elif rule == "open choices":
                expected = runs[0].astype(actual.dtype)
            if rule == "exact" and (right & ~close).any():
                rule = "rounding"
            return Comparison.of(name, actual, expected, np.asarray(close | right), rule, self.name)

        results = zip(self._traced.signature.outputs, outputs, from_python or from_jax(), strict=True)
        return [compare(index, leaf.name, actual, expected) for index, (leaf, actual, expected) in enumerate(results)]

    def _run_python(self, inputs: Arrays) -> Arrays | None:
        if self._python is None:
            return None
        self.name = "Python"
        if self._traced.lengths:
            return self._jax_for(inputs).run(inputs)
        try:
            return self._python.run(inputs)
        except PythonCannotRunError as error:
            self._do_without_python(str(error))
            return None

    def _do_without_python(self, reason: str) -> None:
        self.name = "JAX"
        note = (
            f"Python cannot serve as the reference: {reason}. "
            "JAX ran the converted function in its place, so autograph's conversion is not checked"
        )
        self.notes.append(note)

    def _jax_for(self, inputs: Arrays) -> JaxReference | EagerReference:
        if self._python and self._traced.lengths:
            return EagerReference(self._python.run)
        values = self._traced.signature.dimensions_for(inputs)
        if (key := tuple(values.values())) not in self._by_sizes:
            self._by_sizes[key] = JaxReference(self._traced, self._traced.input_types_at(values))
        return self._by_sizes[key]


def _broadcasts(array: NDArray[Any], onto: NDArray[Any]) -> bool:
    sizes = zip(reversed(array.shape), reversed(onto.shape), strict=False)
    return array.ndim <= onto.ndim and all(size in (1, wanted) for size, wanted in sizes)
