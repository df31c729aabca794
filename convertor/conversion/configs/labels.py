"""Decides which of a config's streams a model needs, and which one holds its labels."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from convertor.conversion.evaluation import prediction_runner
from convertor.core.configs import ConfigData
from convertor.core.errors import ConvertorError, listing
from convertor.core.report import Report
from convertor.data.binding import is_named_like_labels
from convertor.data.spec import ArraySpec, is_recurrent
from convertor.ir import Model

# CNTK's image reader insists on a stream of classes, even where the targets come from another file.
_DUMMY = re.compile(r"(?i)ignore|dummy|unused")


@dataclass(frozen=True)
class Ports:
    """The prediction's inputs and outputs, and the names of the inputs that only training used."""

    inputs: Sequence[ArraySpec]
    outputs: Sequence[ArraySpec]
    training_inputs: frozenset[str]

    @classmethod
    def of(cls, model: Model, outputs: str | Sequence[str]) -> Ports:
        with prediction_runner(model.copy(), outputs=outputs) as runner:
            inputs = [spec for spec in runner.inputs if not spec.lengths_of]
            others = {value.name.casefold() for value in model.graph.inputs} - {spec.name.casefold() for spec in inputs}
            return cls(inputs, runner.outputs, frozenset(others))

    @property
    def output_sizes(self) -> set[int]:
        return {spec.sample_size for spec in self.outputs}

    @property
    def needs_sequences(self) -> bool:
        return any(spec.timed or is_recurrent(spec.value) for spec in self.inputs)

    def fed(self, streams: Sequence[str], asked: Mapping[str, str]) -> dict[str, str]:
        """The inputs that --stream or their names give a stream. CNTK ignored the letter case of names."""
        named = {name.casefold(): name for name in streams} | {name: name for name in streams}
        found = {
            spec.name: asked.get(spec.name)
            or asked.get(spec.value.uid)
            or named.get(spec.name)
            or named.get(spec.name.casefold())
            for spec in self.inputs
        }
        return {input: stream for input, stream in found.items() if stream}

    def are_all_fed(self, fed: Mapping[str, str]) -> bool:
        return all(spec.name in fed or spec.optional for spec in self.inputs)


def labels_for(data: ConfigData, ports: Ports, fed: Mapping[str, str], report: Report) -> str | None:
    """The stream that feeds no input and has an output's size. Among several, the one that the model was trained on."""
    dummies = {name for name in data.label_sizes if _DUMMY.match(name) and name.casefold() not in ports.training_inputs}
    free = {name: size for name, size in data.label_sizes.items() if name not in {*fed.values(), *dummies}}
    fitting = [name for name, size in free.items() if size in ports.output_sizes]
    unfed = {spec.sample_size for spec in ports.inputs if spec.name not in fed and not spec.optional}
    # A stream that could also feed an input counts only by its name.
    fitting = [name for name in fitting if free[name] not in unfed or is_named_like_labels(name)]
    fitting = [name for name in fitting if name.casefold() in ports.training_inputs] or fitting
    if len(fitting) > 1:
        raise ConvertorError(
            f"{data.origin}: it is not clear which stream has the labels: {listing(map(repr, fitting))}",
            "say which with --labels",
        )
    if not fitting and (others := [name for name in free if free[name] not in unfed]):
        report.warn(f"no errors are counted: no output has the size of {listing(map(repr, others))}; see --labels")
    return fitting[0] if fitting else None
