"""Runs the trials on a binary, and sums up what they show."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from jaxedge import device
from jaxedge.base.errors import RunError
from jaxedge.base.signature import DimensionValues
from jaxedge.frontend import Traced
from jaxedge.pipeline import Compiled
from jaxedge.quantization import LARGE_ERROR, excess
from jaxedge.quantization.calibration import MOST_SAMPLES
from jaxedge.quantization.runs import OutputDifferences, Run
from jaxedge.quantization.weights_planning import error_limit_of
from jaxedge.verify.comparison import Comparison
from jaxedge.verify.jax_reference import ReferenceCheckError
from jaxedge.verify.parameter_trials import ParameterTrials
from jaxedge.verify.quantized_reference import QuantizedReference
from jaxedge.verify.reference import Reference
from jaxedge.verify.tolerance import Arrays, is_inexact
from jaxedge.verify.trials import Examples, Trial, planned_trials, random_trial, spare_trials


@dataclass(frozen=True)
class JudgedTrial:
    """What came of one trial."""

    label: str
    reference: str
    matches: bool
    comparisons: Sequence[Comparison] = ()
    check: str | None = None
    """The message of the check that stopped the binary."""
    reference_check: str | None = None
    blank: frozenset[str] = frozenset()
    """The float outputs that have no finite element."""
    is_conclusive: bool = True
    outputs: Arrays = field(default=(), repr=False, compare=False)
    """The binary's, if it finished."""

    @property
    def stopped(self) -> bool:
        return self.check is not None or self.reference_check is not None

    @property
    def problems(self) -> list[str]:
        if self.stopped and not self.matches:
            messages = (self.check, self.reference_check)
            model, other = ("finishes" if message is None else f"stops with {message!r}" for message in messages)
            return [f"the model {model}, and {self.reference} {other}"]
        return [str(comparison) for comparison in self.comparisons if comparison.wrong]


@dataclass
class Verdict:
    cases: list[JudgedTrial] = field(default_factory=list)
    float_errors: dict[str, float] = field(default_factory=dict)
    """Of a quantized model: the error of each of the binary's outputs against the float model."""
    notes: list[str] = field(default_factory=list)
    """What was not checked, and why."""
    max_error: float = LARGE_ERROR
    samples: Sequence[Arrays] = field(default=(), repr=False)
    """Those on which the float errors were measured."""

    @property
    def failed(self) -> list[JudgedTrial]:
        return [case for case in self.cases if not case.matches]

    @property
    def reference(self) -> str:
        return " and ".join(dict.fromkeys(case.reference for case in self.cases))

    @property
    def is_inconclusive(self) -> bool:
        return not self.failed and not any(case.is_conclusive for case in self.cases)

    @property
    def unchecked(self) -> list[str]:
        """The outputs that were blank in every trial that finished."""
        blank = [case.blank for case in self.cases if not case.stopped]
        return sorted(frozenset.intersection(*blank)) if blank else []

    @property
    def losses(self) -> list[str]:
        return [
            f"{name} has {excess(error, self.max_error)}"
            for name, error in self.float_errors.items()
            if error > self.max_error
        ]

    @property
    def matches(self) -> bool:
        return not (self.failed or self.losses or self.is_inconclusive)


INCONCLUSIVE = "every float output is NaN or infinite in every trial; give inputs on which the model is defined"


def reference_of(traced: Traced, compiled: Compiled) -> Reference | QuantizedReference:
    quantized, build = compiled.quantized, compiled.build
    return QuantizedReference(quantized.block, build.signature, build.parameters) if quantized else Reference(traced)


class Verifier:
    """`timeout` is in seconds for each call of the binary."""

    def __init__(
        self, traced: Traced, compiled: Compiled, session: device.Session | device.BoardSession, timeout: float | None
    ) -> None:
        self._traced, self._compiled, self._build = traced, compiled, compiled.build
        self._session, self._timeout = session, timeout
        self._reference = reference_of(traced, compiled)
        self._parameters = ParameterTrials(self._build)

    def verify(
        self, examples: Examples, count: int, seed: int, report: Callable[[JudgedTrial], None] = lambda _: None
    ) -> Verdict:
        """All the checks, with `count` random trials. `report` gets each case as soon as it is judged."""
        verdict = Verdict(max_error=error_limit_of(self._build.options))
        generator = np.random.default_rng(seed)
        quantized, parameters = self._compiled.quantized, self._parameters

        def trials() -> Iterator[Trial]:
            for trial in planned_trials(examples, quantized.plan.calibration if quantized else (), count, generator):
                yield parameters.holding(trial, examples.values)
            for trial in spare_trials(examples, generator) if count else ():
                if verdict.unchecked and not verdict.failed:
                    yield parameters.holding(trial, examples.values)
            if count and parameters.has_own_trial:
                trial = self._random_trial(examples, "random inputs and weights", generator, {})
                yield from [trial] if parameters.can_try(trial) else []

        tried = []
        for trial in trials():
            verdict.cases.append(self.judge(trial))
            report(verdict.cases[-1])
            tried += [] if verdict.cases[-1].stopped else [trial.inputs]
        notes = self._reference.notes
        if quantized and parameters.knows_floats:
            float_model = Reference(self._traced)
            samples = [parameters.held(sample, examples.values) for sample in quantized.judged_samples]
            # Weights alone have no range that an input could leave, and a trained model clips in float too.
            is_uncalibrated = not quantized.plan.calibration
            verdict.samples = tried[:MOST_SAMPLES] if is_uncalibrated else samples
            errors = self._float_errors(float_model, verdict.samples)
            # On made-up inputs, a class or a token may well be a near tie.
            exact = {leaf.name for leaf in quantized.signature.outputs if is_uncalibrated and leaf.dtype.kind in "biu"}
            verdict.float_errors = {name: error for name, error in errors.items() if name not in exact}
            notes = float_model.notes
        verdict.notes = list(dict.fromkeys([*notes, *parameters.notes]))
        if verdict.unchecked and verdict.matches:
            verdict.notes.append(f"no trial gave a finite value for {', '.join(verdict.unchecked)}")
        return verdict

    def random_trial(
        self, examples: Examples, label: str, generator: np.random.Generator, wanted: DimensionValues
    ) -> Trial:
        return self._parameters.holding(self._random_trial(examples, label, generator, wanted), examples.values)

    def _random_trial(
        self, examples: Examples, label: str, generator: np.random.Generator, wanted: DimensionValues
    ) -> Trial:
        if (quantized := self._compiled.quantized) and (samples := quantized.plan.calibration):
            examples = replace(examples, values=samples[int(generator.integers(len(samples)))])
        return random_trial(examples, label, generator, wanted)

    def judge(self, trial: Trial) -> JudgedTrial:
        reference, messages = self._reference, self._build.messages
        inputs = self._build.signature.stored_inputs(trial.inputs)
        outputs, check = self._call(inputs)
        reference_check = reference.failed_check(inputs) if messages else None
        if check is None and reference_check is None:
            try:
                return self._compared(trial.label, inputs, outputs)
            except ReferenceCheckError as error:
                reference_check = error.message
        # JAX runs independent checks in any order, so where several fail it may stop on another.
        matches = check == reference_check or {check, reference_check} <= set(messages)
        # With such lengths only Python runs, which has words of its own for each failure.
        matches |= bool(self._traced.lengths) and None not in (check, reference_check)
        return JudgedTrial(trial.label, reference.name, matches, check=check, reference_check=reference_check)

    def _compared(self, label: str, inputs: Arrays, outputs: Arrays) -> JudgedTrial:
        comparisons = self._reference.compare(inputs, outputs)
        named = zip(comparisons, outputs, strict=True)
        floats = {each.name: array for each, array in named if is_inexact(array) and array.size}
        blank = frozenset(name for name, array in floats.items() if not np.isfinite(array).any())
        matches = not any(comparison.wrong for comparison in comparisons)
        is_conclusive = not floats or len(blank) < len(floats)
        return JudgedTrial(
            label, self._reference.name, matches, comparisons, blank=blank, is_conclusive=is_conclusive, outputs=outputs
        )

    def _float_errors(self, float_model: Reference, samples: Sequence[Arrays]) -> dict[str, float]:
        """With calibration, only its samples count, since other inputs may saturate with good reason."""
        signature = self._build.signature
        differences = OutputDifferences(signature)
        for sample in samples:
            try:
                expected = float_model.results(sample)
            except ReferenceCheckError:
                continue
            outputs, check = self._call(signature.stored_inputs(sample))
            real = None
            if check is None:
                real = signature.real_outputs(outputs)
                expected = [np.broadcast_to(each, output.shape) for each, output in zip(expected, real, strict=True)]
            differences.add(Run(sample, real, seen={}, steps=0), Run(sample, expected, seen={}, steps=0))
        return {leaf.name: error or 0.0 for leaf, error in zip(signature.outputs, differences.errors, strict=True)}

    def _call(self, inputs: Arrays) -> tuple[Arrays, str | None]:
        """The outputs, or the message of the check that failed."""
        try:
            return self._session.call(inputs, self._timeout), None
        except RunError as error:
            if error.status is None:
                raise
            return [], error.message
