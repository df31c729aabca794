"""Cuts the labels of a batch into those of its entries, and joins entries again in the shape of the output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from convertor.core.errors import about
from convertor.data.batch import Span
from convertor.data.dataset import DataSet
from convertor.data.labels import LabelMatcher
from convertor.data.samples import Samples, Stream, concatenated
from convertor.dialects.cntk.evaluation.packing import Packed
from convertor.ir import Array


class Labels:
    """`outputs` are the names of the model's outputs."""

    def __init__(self, outputs: Sequence[str], data: DataSet) -> None:
        self._outputs, self._source, self._matcher = outputs, data.name, LabelMatcher(data.label_names, data.report)
        self._whole: Stream | None = None

    def of_entries(self, span: Span) -> list[Samples]:
        """They are copies, so that an entry which is held back does not keep its chunk of the data in memory."""
        whole = span.stream
        if whole is not self._whole:  # An entry may be one step of a sequence.
            self._whole, self._rows = whole, Stream("", replace(whole.samples, lengths=None, names=None, keys=None))
        found = [self._rows.take(start + np.arange(n)) for start, n in zip(span.starts, span.lengths, strict=True)]
        if whole.samples.lengths is None:
            return found
        return [replace(each, lengths=np.array([n])) for each, n in zip(found, span.lengths, strict=True)]

    def for_output(self, entries: Sequence[Samples], outputs: Mapping[int, Packed]) -> tuple[int, Array]:
        """The position of the output that the labels are for, and a row of labels for each of its rows."""
        assert self._whole is not None
        stream = Stream(self._whole.name, concatenated(entries), self._whole.origin)
        named = {self._outputs[position]: each for position, each in outputs.items()}
        with about(self._source):
            rows = self._matcher.targets(Span(stream, stream.starts, stream.lengths), named)
        return self._outputs.index(self._matcher.output), rows
