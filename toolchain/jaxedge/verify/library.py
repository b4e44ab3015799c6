"""Judges a library: each entry by itself, and a sequence of calls on one state."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from jaxedge import device
from jaxedge.base.errors import InputError
from jaxedge.base.signature import Signature
from jaxedge.base.sizes import variables_of
from jaxedge.pipeline import Compiled
from jaxedge.verify.trials import Examples
from jaxedge.verify.verdict import JudgedTrial, Verdict, Verifier

Report = Callable[[JudgedTrial], None]

_CALLS_PER_TRIAL = 2
"""Of each entry, in a sequence."""


def _dimensions_of(signature: Signature, state: Mapping[int, np.ndarray]) -> dict[str, int]:
    """Those that the state tells. None at all if its arrays disagree, as examples of different sizes may."""
    told = {each.name for position in state for size in signature.inputs[position].shape for each in variables_of(size)}
    try:
        values = signature.solve({position: array.shape for position, array in state.items()})
    except InputError:
        return {}
    return {name: values[name] for name in told}


class LibraryVerifier:
    """`examples` has those of each entry, by name. `report` gets each case as soon as it is judged."""

    def __init__(
        self,
        compiled: Compiled,
        examples: Mapping[str | None, Examples],
        sessions: device.EntrySessions,
        timeout: float | None,
    ) -> None:
        self._build, self._examples = compiled.build, examples
        self._verifiers = {
            entry.name: Verifier(examples[entry.name].traced, compiled[entry.name], sessions[entry.name], timeout)
            for entry in self._build.entries
        }

    def verify_entry(self, name: str | None, trials: int, seed: int, report: Report = lambda _: None) -> Verdict:
        return self._verifiers[name].verify(self._examples[name], trials, seed, report)

    def verify_sequence(self, trials: int, seed: int, report: Report = lambda _: None) -> Verdict:
        """Calls the entries in a random order, from the initial state. It ends at the first mismatch.

        The reference gets the state that the binary left, so that rounding does not add up over the calls.
        """
        verdict, generator, entries = Verdict(), np.random.default_rng(seed), self._build.entries
        state = {
            entry.state[position]: value
            for entry in entries
            for position, value in self._examples[entry.name].traced.initial_state.items()
        }
        order = generator.permutation(len(entries) * trials * _CALLS_PER_TRIAL if state else 0) % len(entries)
        for number, entry in enumerate((entries[index] for index in order), 1):
            verifier = self._verifiers[entry.name]
            own = {position: state[name] for position, name in entry.state.items()}
            label, examples = f"call {number}, {entry.name}", self._examples[entry.name]
            trial = verifier.random_trial(examples, label, generator, _dimensions_of(entry.signature, own))
            inputs = [
                own[i] if i in own and own[i].shape == each.shape else each for i, each in enumerate(trial.inputs)
            ]
            verdict.cases.append(case := verifier.judge(replace(trial, inputs=inputs)))
            report(case)
            if not case.matches:
                break
            if not case.stopped:
                outputs = entry.signature.real_state(case.outputs)
                state |= {entry.state[i]: outputs[output] for i, output in entry.signature.state.items()}
        return verdict
