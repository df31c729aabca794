"""Decides which stream each input of a model takes."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from enum import IntEnum
from typing import Protocol

from convertor.core.errors import ConvertorError, listing, suggestion
from convertor.core.report import Report
from convertor.data.options import DataOptions
from convertor.data.spec import ArraySpec
from convertor.dialects.ports import lengths_name

Binding = dict[ArraySpec, str]

_NAME_OF_LABELS = re.compile(r"(?i).*(label|target).*|(.*[\W_])?(class|classes|lbl|tags?|y)([\W\d_].*)?")


class Fit(IntEnum):
    """How a stream's rows suit an input. Sparse rows do not state their size, so they are at best possible."""

    NO = 0
    POSSIBLE = 1
    EXACT = 2


class Interface(Protocol):
    """A model's inputs and outputs, as a runner has them."""

    @property
    def inputs(self) -> Sequence[ArraySpec]: ...
    @property
    def outputs(self) -> Sequence[ArraySpec]: ...


class Binder:
    """An input takes the stream that the user gives it, or that has its name, or else that alone has its size."""

    def __init__(
        self,
        streams: Collection[str],
        fit: Callable[[ArraySpec, str], Fit],
        describe: Callable[[str], str],
        options: DataOptions,
        labels: str | None,
    ) -> None:
        self._streams, self._fit, self._describe, self._labels = streams, fit, describe, labels
        self._asked, self._old_names = options.streams or {}, options.old_names

    def bind(self, models: Sequence[Interface], report: Report) -> list[Binding]:
        """Later models follow the first, so that two models that are compared never get different data by accident."""
        known = [name for model in models for spec in model.inputs for name in _names(spec, self._old_names)]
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

    def _bind(self, model: Interface, first: Mapping[ArraySpec, str], report: Report) -> Binding:
        binding = self._by_name(model, {spec.name: stream for spec, stream in first.items()})
        required = _required(model)
        unbound = [spec for spec in required if spec not in binding]
        taken = {*binding.values(), self._labels, *(lengths_name(stream) for stream in self._streams)}
        free = [stream for stream in self._streams if stream not in taken]
        if shared := [stream for stream in first.values() if stream in free]:
            guessed = self._shared_out(unbound, shared)
        else:
            guessed = _one_to_one({spec: self._by_size(spec, free, is_alone=len(required) == 1) for spec in unbound})
        if unclear := [repr(spec.name) for spec in unbound if spec not in guessed]:
            streams = listing(map(self._describe, self._streams), 30) or "none"
            raise ConvertorError(
                f"it is not clear which stream feeds {listing(unclear)}: {_takes(model)}; the streams are {streams}",
                "say which with --stream INPUT=STREAM",
            )
        if len(free) > 1 and not first:
            for spec, stream in guessed.items():
                report.note(f"input {spec.name!r} takes the stream {stream!r}, the only one that fits it")
        binding |= guessed
        return {spec: binding[spec] for spec in model.inputs if spec in binding}

    def _by_name(self, model: Interface, followed: Mapping[str, str]) -> Binding:
        binding: Binding = {}
        for position, spec in enumerate(model.inputs):
            names, unnamed = _names(spec, self._old_names), f"arr_{position}"  # As in numpy.savez(path, x, y).
            choices = [self._asked.get(name) for name in names] + [followed.get(spec.name), *names]
            if spec.lengths_of:
                choices += [lengths_name(stream) for owner, stream in binding.items() if owner.name == spec.lengths_of]
            if stream := next((each for each in choices if each in self._streams), None):
                binding[spec] = stream
            elif unnamed in self._streams and unnamed not in (self._labels, *self._asked.values()):
                if spec.optional:
                    raise ConvertorError(
                        f"it is not clear whether {unnamed!r} holds labels, or feeds the input {spec}",
                        f"add --labels {unnamed}, or --stream {spec.name}={unnamed}",
                    )
                binding[spec] = unnamed
        return binding

    def _by_size(self, spec: ArraySpec, free: list[str], *, is_alone: bool) -> list[str]:
        """The streams that are likely to be meant for an input. `is_alone` says that the model needs no other."""
        free = [stream for stream in free if not is_named_like_labels(str(stream))]
        if is_alone and len(free) == 1:  # If it does not fit, the error then names the line.
            return free
        is_one_number = spec.shape is not None and math.prod(spec.sizes_from(1)) == 1
        if is_one_number and not is_alone:  # A class, a target, a weight and a length all have that size.
            return []
        fits = {stream: self._fit(spec, stream) for stream in free}
        if Fit.EXACT not in fits.values():
            return []
        least = Fit.POSSIBLE if is_one_number or spec.is_sparse else Fit.EXACT
        return [stream for stream, fit in fits.items() if fit >= least]

    def _shared_out(self, unbound: list[ArraySpec], streams: list[str]) -> Binding:
        """Gives the first model's streams to inputs of other names: by size, or else in order."""
        found = _one_to_one({spec: [each for each in streams if self._fit(spec, each)] for spec in unbound})
        return dict(zip(unbound, streams, strict=True)) if len(found) < len(unbound) == len(streams) else found


def wanted_streams(model: Interface, options: DataOptions) -> dict[str, int]:
    """The name of the stream that each required input would take first, and the size of its samples."""
    asked, wanted = options.streams or {}, {}
    for spec in _required(model):
        names = _names(spec, options.old_names)
        own = options.old_names.get(spec.name, spec.name)
        wanted[next((asked[name] for name in names if name in asked), own)] = spec.sample_size
    return wanted


def _required(model: Interface) -> list[ArraySpec]:
    return [spec for spec in model.inputs if not (spec.optional or spec.lengths_of)]


def _names(spec: ArraySpec, old_names: Mapping[str, str]) -> list[str]:
    return [name for name in (spec.name, old_names.get(spec.name), spec.value.uid) if name]


def is_named_like_labels(stream: str) -> bool:
    return _NAME_OF_LABELS.fullmatch(stream) is not None


def _one_to_one(candidates: Mapping[ArraySpec, list[str]]) -> Binding:
    """The inputs that have one candidate, which is no other input's."""
    claims = Counter(stream for streams in candidates.values() for stream in streams)
    return {spec: streams[0] for spec, streams in candidates.items() if len(streams) == 1 == claims[streams[0]]}


def _takes(model: Interface) -> str:
    return f"the model takes {listing((str(spec) for spec in model.inputs if not spec.lengths_of), 30) or 'no input'}"
