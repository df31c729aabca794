"""Decides which stream each input of a model takes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Protocol

from convertor.core.errors import ConvertorError, listing, suggestion
from convertor.core.report import Report
from convertor.data.options import DataOptions
from convertor.data.spec import ArraySpec
from convertor.dialects.ports import lengths_name

Binding = dict[ArraySpec, str]


class Interface(Protocol):
    """A model's inputs and outputs, as a runner has them."""

    @property
    def inputs(self) -> Sequence[ArraySpec]: ...
    @property
    def outputs(self) -> Sequence[ArraySpec]: ...


class Binder:
    """`fit(input, stream)` is 2 if a stream has the input's size, 1 if it could have, and otherwise 0."""

    def __init__(
        self,
        streams: Collection[str],
        fit: Callable[[ArraySpec, str], int],
        describe: Callable[[str], str],
        options: DataOptions,
        labels: str | None,
    ) -> None:
        self._streams, self._fit, self._describe, self._labels = streams, fit, describe, labels
        self._asked, self._old_names = options.streams or {}, options.old_names

    def bind(self, models: Sequence[Interface], report: Report) -> list[Binding]:
        """Later models follow the first, so that two models that are compared never get different data by accident."""
        known = [name for model in models for spec in model.inputs for name in self._names(spec)]
        for name, stream in self._asked.items():
            if name not in known:
                hint = suggestion(name, known) or "write --stream INPUT=STREAM, with the model's input first"
                raise ConvertorError(f"--stream: the model has no input {name!r}; {_takes(models[0])}", hint)
            self.require(stream, "--stream")
        first = self._bind(models[0], {}, report)
        return [first, *(self._bind(model, first, report) for model in models[1:])]

    def require(self, stream: str, flag: str) -> None:
        if stream not in self._streams:
            streams = listing(map(repr, self._streams), 30)
            raise ConvertorError(
                f"{flag}: there is no stream {stream!r}; the streams are {streams}", suggestion(stream, self._streams)
            )

    def _names(self, spec: ArraySpec) -> list[str]:
        return [name for name in (spec.name, self._old_names.get(spec.name), spec.value.uid) if name]

    def _bind(self, model: Interface, first: Mapping[ArraySpec, str], report: Report) -> Binding:
        followed = {spec.name: stream for spec, stream in first.items()}
        binding: Binding = {}
        for position, spec in enumerate(model.inputs):
            names = self._names(spec)
            choices = [self._asked.get(name) for name in names] + [followed.get(spec.name), *names]
            if (unnamed := f"arr_{position}") != self._labels:  # As in numpy.savez(path, x, y).
                choices.append(unnamed)
            if spec.lengths_of:
                choices += [lengths_name(stream) for owner, stream in binding.items() if owner.name == spec.lengths_of]
            if stream := next((each for each in choices if each in self._streams), None):
                binding[spec] = stream
        unbound = [spec for spec in model.inputs if not (spec in binding or spec.optional or spec.lengths_of)]
        taken = {*binding.values(), self._labels, *(lengths_name(stream) for stream in self._streams)}
        free = [stream for stream in self._streams if stream not in taken]
        if first and (shared := [stream for stream in first.values() if stream in free]):
            free = shared
        by_size = self._by_size(unbound, free)
        if len(by_size) < len(unbound) == len(free) and (first or len(unbound) == 1):
            # With no choice left, a stream that does not fit gets an error that names the line.
            by_size = dict(zip(unbound, free, strict=True))
        if unclear := [repr(spec.name) for spec in unbound if spec not in by_size]:
            streams = listing(map(self._describe, self._streams), 30) or "none"
            raise ConvertorError(
                f"it is not clear which stream feeds {listing(unclear)}: {_takes(model)}; the streams are {streams}",
                "say which with --stream INPUT=STREAM",
            )
        if len(free) > 1 and not first:
            for spec, stream in by_size.items():
                report.note(f"input {spec.name!r} takes the stream {stream!r}, the only one that fits it")
        binding |= by_size
        return {spec: binding[spec] for spec in model.inputs if spec in binding}

    def _by_size(self, unbound: list[ArraySpec], free: list[str]) -> Binding:
        found = {}
        for spec in unbound:
            fits = {stream: self._fit(spec, stream) for stream in free}
            best = [stream for stream, fit in fits.items() if fit and fit == max(fits.values())]
            if len(best) == 1:
                found[spec] = best[0]
        return {spec: stream for spec, stream in found.items() if list(found.values()).count(stream) == 1}


def _takes(model: Interface) -> str:
    return f"the model takes {listing((str(spec) for spec in model.inputs if not spec.lengths_of), 30) or 'no input'}"
