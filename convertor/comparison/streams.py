"""One of the two models, fed with a trial that is the same for both."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convertor.comparison.pairing import refit
from convertor.core.errors import ConvertorError
from convertor.data.spec import ArraySpec
from convertor.dialects.cntk.evaluation.packing import Packed, live_steps
from convertor.ir import DEFAULT_SEQUENCE_AXIS, Dim, Value
from convertor.running.noise import Noise
from convertor.running.runner import Result, Runner

Trial = Mapping[ArraySpec, Result]
"""An array for each input. Where both models have the input, it is in the form that the first takes."""

CHUNKS = 3
_START = "sequence_start"


def is_stream(runner: Runner) -> bool:
    names = {slot.name for slot in (*runner.inputs, *runner.outputs)}
    return runner.model.dialect == "onnx" and names >= {_START, "state_0", "next_state_0"}


class Side:
    """`inputs` and `outputs` leave out lengths, and with `streams` the state.

    `forms` gives the key in a trial for each input. `partners` is filled in with the other model's outputs.
    """

    def __init__(self, runner: Runner, *, streams: bool) -> None:
        self.runner, self.streams = runner, streams
        following = {slot.name: slot for slot in runner.outputs if re.fullmatch(r"next_state_\d+", slot.name)}
        self._states = {slot: following[key] for slot in runner.inputs if (key := f"next_{slot.name}") in following}
        hidden = {_START, *following, *(slot.name for slot in self._states)} if streams else set()
        self.inputs = [slot for slot in runner.inputs if not (slot.optional or slot.lengths_of or slot.name in hidden)]
        self.outputs = [slot for slot in runner.outputs if slot.name not in hidden]
        self.forms = {slot: slot for slot in self.inputs}
        self.partners: dict[ArraySpec, ArraySpec] = {}
        self.lengths = {slot.lengths_of: slot for slot in runner.inputs if slot.lengths_of}

    def feeds(self, trial: Trial) -> dict[str, Any]:
        feeds = {}
        for slot, form in self.forms.items():
            array, lengths = trial[form]
            feeds[slot.name] = array if form is slot else refit(array, form, self._whole(slot))
            if slot.name in self.lengths:
                feeds[self.lengths[slot.name].name] = (
                    np.full(len(array), array.shape[1]) if lengths is None else lengths
                )
            elif lengths is not None and not self.lengths and (lengths != array.shape[1]).any():
                raise ConvertorError("the sequences differ in length, which one model cannot take", "add --ragged")
        return feeds

    def _whole(self, slot: ArraySpec) -> ArraySpec:
        """The input as it would be for whole sequences, in place of chunks of a fixed size."""
        if slot.shape and self.chunk_size and slot in self._sequences:
            return replace(slot, shape=(slot.shape[0], None, *slot.shape[2:]))
        return slot

    def run(self, trial: Trial, wanted: Sequence[Value], noise: Noise | None = None) -> dict[Value, Result]:
        feeds = self.feeds(trial)
        if not self.streams:
            return self.runner.run(feeds, wanted, noise)
        batch = len(next(iter(feeds.values())))
        # The first chunk must ignore its state, so that is no zeros.
        feeds |= {slot.name: np.full((batch, *_sample(slot)), 7, str(slot.dtype)) for slot in self._states}
        feeds[_START] = np.ones(batch, bool)
        if self.takes_chunks and set(wanted) <= {slot.value for slot in self.outputs}:
            return self._run_chunks(feeds, noise)
        return self.runner.run(feeds, wanted, noise)

    @property
    def chunk_size(self) -> int | None:
        """The steps in a chunk, if --dim has fixed them."""
        sizes = map(_time_of, self._sequences if self.takes_chunks else ())
        return next((size for size in sizes if isinstance(size, int)), None)

    @property
    def takes_chunks(self) -> bool:
        """Whether it is known where each step of a chunk's output belongs in the whole."""
        axes = set(self._sequences.values())
        return (
            self.streams and bool(axes) and all(_time_of(slot) in axes for slot in self.partners.values() if slot.timed)
        )

    @property
    def _sequences(self) -> dict[ArraySpec, Dim]:
        """The inputs that have a time axis, and the name of that axis."""
        named = {slot: _time_of(form if form.timed else slot) for slot, form in self.forms.items()}
        known = {slot: axis for slot, axis in named.items() if slot.timed or self.forms[slot].timed}
        return known or {slot: axis for slot, axis in named.items() if str(axis).endswith(DEFAULT_SEQUENCE_AXIS)}

    def _run_chunks(self, whole: dict[str, Any], noise: Noise | None) -> dict[Value, Result]:
        feeds, sequences = dict(whole), self._sequences
        widths = {axis: whole[slot.name].shape[1] for slot, axis in sequences.items()}
        lengths = {axis: np.full(len(whole[_START]), width) for axis, width in widths.items()}
        given = {self.lengths[slot.name].name: axis for slot, axis in sequences.items() if slot.name in self.lengths}
        lengths |= {axis: whole[name] for name, axis in given.items()}
        size, shortest = self.chunk_size or 0, min(each.min() for each in lengths.values())
        count = max(min(widths.values()) // size, 1) if size else min(CHUNKS, shortest)
        axes = {slot.value: _time_of(other if other.timed else slot) for slot, other in self.partners.items()}
        joined: dict[Value, Result] = {}
        for chunk in range(count):
            begins, ends = ({axis: n * part // count for axis, n in lengths.items()} for part in (chunk, chunk + 1))
            steps = {axis: ends[axis] - begins[axis] for axis in lengths}
            places = {axis: live_steps(ends[axis], n) & ~live_steps(begins[axis], n) for axis, n in widths.items()}
            for slot, axis in sequences.items():
                feeds[slot.name] = Packed(whole[slot.name][places[axis]], steps[axis]).padded(width=size)
            feeds |= {name: steps[axis] for name, axis in given.items()}
            results = self.runner.run(feeds, [slot.value for slot in self.runner.outputs], noise)
            feeds |= {slot.name: results[following.value].array for slot, following in self._states.items()}
            feeds[_START] = np.zeros_like(whole[_START])
            for value, axis in axes.items():
                if axis in places:
                    rows = Result(results[value].array, steps[axis]).live
                    empty = np.zeros((*places[axis].shape, *rows.shape[1:]), rows.dtype)
                    joined.setdefault(value, Result(empty, lengths[axis])).array[places[axis]] = rows
        return results | joined


def _time_of(slot: ArraySpec) -> Dim:
    return next(iter((slot.shape or ())[1:]), None)


def _sample(slot: ArraySpec) -> list[int]:
    return [size if isinstance(size, int) else 1 for size in (slot.shape or ())[1:]]
