"""One of the two models, fed with a trial that is the same for both."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from convertor.comparison.pairing import refit
from convertor.dialects.cntk.evaluation.packing import Packed, live_steps
from convertor.errors import ConvertorError
from convertor.ir import Array, Value
from convertor.running.runner import Noise, Result, Runner, Slot

Trial = Mapping[Slot, Result]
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
        self.partners: dict[Slot, Slot] = {}
        self.lengths = {slot.lengths_of: slot for slot in runner.inputs if slot.lengths_of}

    def feeds(self, trial: Trial) -> dict[str, Any]:
        feeds = {}
        for slot, form in self.forms.items():
            array, lengths = trial[form]
            feeds[slot.name] = array if form is slot else refit(array, form, slot)
            if slot.name in self.lengths:
                feeds[self.lengths[slot.name].name] = (
                    np.full(len(array), array.shape[1]) if lengths is None else lengths
                )
            elif lengths is not None and not self.lengths and (lengths != array.shape[1]).any():
                raise ConvertorError("the sequences differ in length, which one model cannot take", "add --ragged")
        return feeds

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
        return next((size for size in self._time_sizes if isinstance(size, int)), None) if self.takes_chunks else None

    @property
    def takes_chunks(self) -> bool:
        """Whether it is known where each step of a chunk's output belongs in the whole."""
        axes = {_time_of(form) for form in self.forms.values() if form.timed} or self._time_sizes
        made = {_time_of(slot) for slot in self.partners.values() if slot.timed}
        return self.streams and len(axes) == 1 and made <= axes

    @property
    def _sequences(self) -> list[Slot]:
        known = [slot for slot, form in self.forms.items() if slot.timed or form.timed]
        return known or [slot for slot in self.inputs if _time_of(slot) == "time"]

    @property
    def _time_sizes(self) -> set[object]:
        return {_time_of(slot) for slot in self._sequences}

    def _run_chunks(self, feeds: dict[str, Any], noise: Noise | None) -> dict[Value, Result]:
        whole = {slot.name: feeds[slot.name] for slot in self._sequences}
        batch, width = next(iter(whole.values())).shape[:2]
        lengths = next((feeds[slot.name] for slot in self.lengths.values()), np.full(batch, width))
        count = max(width // self.chunk_size, 1) if self.chunk_size else min(CHUNKS, lengths.min())
        stepped = [
            slot.value for slot in self.outputs if self.partners.get(slot, slot).timed or _time_of(slot) == "time"
        ]
        joined: dict[Value, Array] = {}
        for chunk in range(count):
            begin, end = lengths * chunk // count, lengths * (chunk + 1) // count
            place = live_steps(end, width) & ~live_steps(begin, width)
            feeds |= {name: Packed(x[place], end - begin).padded(0, self.chunk_size or 0) for name, x in whole.items()}
            feeds |= {slot.name: end - begin for slot in self.lengths.values()}
            results = self.runner.run(feeds, [slot.value for slot in self.runner.outputs], noise)
            feeds |= {slot.name: results[following.value].array for slot, following in self._states.items()}
            feeds[_START] = np.zeros(batch, bool)
            for value in stepped:
                steps = Result(results[value].array, end - begin).live
                joined.setdefault(value, np.zeros((batch, width, *steps.shape[1:]), steps.dtype))[place] = steps
        return results | {value: Result(array, lengths) for value, array in joined.items()}


def _time_of(slot: Slot) -> object:
    return next(iter((slot.shape or ())[1:]), None)


def _sample(slot: Slot) -> list[int]:
    return [size if isinstance(size, int) else 1 for size in (slot.shape or ())[1:]]
