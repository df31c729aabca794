"""The user's own inputs as a trial."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from convertor.comparison.pairing import refit, vocabulary
from convertor.comparison.streams import Side, Trial
from convertor.core.errors import ConvertorError, about
from convertor.data.spec import ArraySpec
from convertor.running.binding import bind
from convertor.running.npz import Data, read_inputs
from convertor.running.runner import Result


def trial_from(data: Data, first: Side, second: Side) -> Trial:
    """The arrays may be those that either model takes. A stream is given as whole sequences."""
    positional, named = read_inputs(data, {slot.name for side in (first, second) for slot in side.runner.inputs})
    errors = []
    with about("the data" if isinstance(data, Mapping) else data):
        for side in (first, second):
            lengths = [replace(slot, optional=True) for slot in side.lengths.values()]
            try:
                feeds = bind([*side.inputs, *lengths], positional, named)
                break
            except ConvertorError as error:
                errors.append(error)
        else:
            takes_ids = any(vocabulary(form, slot) for slot, form in second.forms.items())
            raise errors[takes_ids]
        axes = {
            _axis(slot): feeds.get(side.lengths[slot.name].name) for slot in side.inputs if slot.name in side.lengths
        }
        trial = {
            form: Result(
                feeds[slot.name] if form is slot else refit(feeds[slot.name], slot, form),
                axes.get(_axis(slot)) if slot.timed or form.timed else None,
            )
            for slot, form in side.forms.items()
        }
        for each in (first, second):
            if missing := [form.name for form in each.forms.values() if form not in trial]:
                raise ConvertorError(f"only one of the models has the input {missing[0]!r}", "leave out --data")
            feeds = each.feeds(trial)
            if not each.streams:
                bind(each.runner.inputs, (), feeds)
            elif each.chunk_size and any(np.shape(trial[f].array)[1] % each.chunk_size for f in trial if f.timed):
                raise ConvertorError(f"the sequences are no whole number of chunks of {each.chunk_size} steps")
    return trial


def _axis(slot: ArraySpec) -> object:
    return (slot.shape or ())[1:2]
