"""An entry that is traced, with the settings that it is to be compiled with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from jaxedge import pipeline
from jaxedge.api.calibration import sample_arrays
from jaxedge.api.settings import Settings
from jaxedge.base.entry_names import naming_entry
from jaxedge.frontend.imports.stand_ins import as_stand_ins
from jaxedge.frontend.shared_state import TracedEntry
from jaxedge.frontend.tracing.arguments import unflatten


@dataclass(frozen=True, kw_only=True)
class PreparedEntry(TracedEntry):
    settings: Settings
    example_args: Sequence[Any] = ()

    def example_values(self) -> list[NDArray[Any] | None]:
        """For each input. None where only its type is known."""
        traced = self.traced
        typed_args, typed_kwargs = unflatten(traced.input_tree, traced.input_types)
        examples = as_stand_ins(tuple(self.example_args), traced.input_tree.children()[0])
        return traced.to_arrays(traced.parameters.flatten(examples or typed_args, typed_kwargs))

    def for_pipeline(self) -> pipeline.Function:
        with naming_entry(self.name):
            samples = sample_arrays(self.traced, self.settings.samples)
        return pipeline.Function(self.name, self.traced, self.where, options=self.settings.options, samples=samples)
