"""The labels of a batch, in the shape of the output that they are for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np

from convertor.core.errors import about
from convertor.data.batch import Span
from convertor.data.dataset import DataSet
from convertor.data.labels import LabelMatcher
from convertor.dialects.cntk.evaluation.packing import Packed
from convertor.ir import Array
from convertor.passes.tuning.minibatches import Part


class Labels:
    def __init__(self, names: Sequence[str], data: DataSet) -> None:
        self._names, self._data, self._matcher = names, data, LabelMatcher(data.label_names, data.report)

    def of(self, part: Part, outputs: Mapping[int, Packed]) -> tuple[int, Array]:
        """The position of the output, and a row of labels for each of its rows."""
        found, first = [], 0
        for stream, group in groupby((each.labels for each in part.entries if each.labels), lambda span: span.stream):
            _, starts, lengths = zip(*group, strict=True)
            span = Span(stream, np.concatenate(starts), np.concatenate(lengths))
            own = {self._names[n]: _entries(each, first, len(starts)) for n, each in outputs.items()}
            first += len(starts)
            with about(self._data.name):
                found.append(self._matcher.targets(span, own))
        return self._names.index(self._matcher.output), np.concatenate(found)


def _entries(output: Packed, first: int, count: int) -> Packed:
    if output.lengths is None:
        return Packed(output.rows[first : first + count])
    start, lengths = output.lengths[:first].sum(), output.lengths[first : first + count]
    return Packed(output.rows[start : start + lengths.sum()], lengths)
