"""The labels of a batch, in the shape of the output that they are for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby
from types import SimpleNamespace
from typing import Any

import numpy as np

from convertor.core.errors import about
from convertor.data.accuracy import AccuracyMeter
from convertor.data.batch import Span
from convertor.data.dataset import DataSet
from convertor.data.feeder import dense_rows
from convertor.dialects.cntk.evaluation.packing import Packed
from convertor.ir import Array
from convertor.passes.tuning.minibatches import Part


class Labels:
    def __init__(self, names: Sequence[str], data: DataSet) -> None:
        self._names, self._data, self._meter = names, data, AccuracyMeter(data.report)

    def of(self, part: Part, outputs: Mapping[int, Packed]) -> tuple[int, Array]:
        """The position of the output, and a row of labels for each of its rows."""
        meter, found, first = self._meter, [], 0
        for stream, group in groupby((each.labels for each in part.entries if each.labels), lambda span: span.stream):
            _, starts, lengths = zip(*group, strict=True)
            span = Span(stream, np.concatenate(starts), np.concatenate(lengths))
            own = {self._names[n]: _entries(each, first, len(starts)) for n, each in outputs.items()}
            first += len(starts)
            with about(self._data.name):
                batch: Any = SimpleNamespace(labels=span, label_names=self._data.label_names)
                meter.output = meter.output or meter._choose(batch, own)
                output = own[meter.output]
                scores = output.rows.reshape(len(output.rows), -1)
                stream, rows = meter._label_rows(span, output)
                classes = meter._classes(stream, rows, scores)
            size = scores.shape[1]
            dense = classes[:, None] == np.arange(size) if meter._are_numbered else dense_rows(stream, rows, size)
            found.append(dense.astype(scores.dtype).reshape(output.rows.shape))
        return self._names.index(meter.output), np.concatenate(found)


def _entries(output: Packed, first: int, count: int) -> Packed:
    if output.lengths is None:
        return Packed(output.rows[first : first + count])
    start, lengths = output.lengths[:first].sum(), output.lengths[first : first + count]
    return Packed(output.rows[start : start + lengths.sum()], lengths)
