"""Puts the results of batches back into the order of the data, to be saved, printed or compared."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.core.findings import Prediction
from convertor.core.staging import staged_files
from convertor.data.batch import Batch
from convertor.data.samples import ranges
from convertor.dialects.cntk.evaluation.packing import Packed
from convertor.dialects.cntk.shapes import text
from convertor.ir import Array


class Stretch(NamedTuple):
    """The results for consecutive entries of the data. The other fields are those of `Batch`."""

    outputs: dict[str, Packed]
    sequences: Array
    steps: Array
    names: Sequence[str]


class Reorderer:
    def __init__(self) -> None:
        self._waiting: list[tuple[Array, Stretch]] = []
        self._count = self._end = 0

    def add(self, batch: Batch, outputs: dict[str, Packed]) -> Stretch | None:
        """Returns the results that were waiting, once no earlier entry is missing."""
        self._waiting.append((batch.positions, Stretch(outputs, batch.sequences, batch.steps, batch.names)))
        self._count, self._end = self._count + batch.count, max(self._end, batch.positions.max(initial=-1) + 1)
        if self._count < self._end:
            return None
        (positions, stretches), self._waiting = zip(*self._waiting, strict=True), []
        if len(stretches) == 1:
            return stretches[0]
        order, names = np.concatenate(positions).argsort(), [name for each in stretches for name in each.names]
        return Stretch(
            {name: _reordered(joined(name, stretches), order) for name in outputs},
            np.concatenate([each.sequences for each in stretches])[order],
            np.concatenate([each.steps for each in stretches])[order],
            [names[each] for each in order] if names else (),
        )


def joined(name: str, stretches: Sequence[Stretch]) -> Packed:
    parts = [each.outputs.get(name) for each in stretches]
    if len({part and (part.rows.shape[1:], part.lengths is None) for part in parts}) > 1 or not parts[0]:
        raise ConvertorError(
            f"the output {name!r} does not have a result of one shape for each sample, so batches cannot be joined",
            "choose other outputs with --outputs",
        )
    rows = np.concatenate([part.rows for part in parts if part])
    return Packed(rows, None if parts[0].lengths is None else np.concatenate([part.counts for part in parts if part]))


def _reordered(whole: Packed, order: Array) -> Packed:
    if whole.lengths is None:
        return Packed(whole.rows[order])
    return Packed(whole.rows[ranges(whole.starts[order], whole.lengths[order])], whole.lengths[order])


class Predictions:
    """Calls `deliver` with the highest-scoring classes of each sequence, from the first output that has classes."""

    def __init__(self, label_names: Sequence[str], deliver: Callable[[Prediction], None]) -> None:
        self._label_names, self._deliver = label_names, deliver
        self._sequence, self._open = -1, Prediction("", "", [])

    def add(self, stretch: Stretch, output: str | None = None) -> None:
        output = output or self._open.output or self._choose(stretch.outputs)
        rows, lengths = stretch.outputs[output].rows, stretch.outputs[output].lengths
        scores = rows.reshape(len(rows), -1)
        values = (scores.argmax(axis=1) if scores.shape[1] > 1 else scores[:, 0]).tolist()
        if names := self._label_names:
            are_numbers = scores.shape[1] == 1 and rows.dtype.kind in "iu" and all(0 <= n < len(names) for n in values)
            if len(names) != scores.shape[1] and not are_numbers:
                raise ConvertorError(
                    f"--label-names has {len(names)} names, but the output {output!r} has the size {scores.shape[1]}"
                )
            values = [names[each] for each in values]
        start, ends = 0, range(1, len(rows) + 1) if lengths is None else np.cumsum(lengths).tolist()
        for entry, (sequence, end) in enumerate(zip(stretch.sequences.tolist(), ends, strict=True)):
            if sequence != self._sequence:
                self.finish()
                name = stretch.names[entry] if stretch.names else str(sequence)
                self._sequence, self._open = sequence, Prediction(name, output, [])
            self._open.values.extend(values[start:end])
            start = end

    def finish(self) -> None:
        if self._open.values:
            self._deliver(self._open)

    def _choose(self, outputs: Mapping[str, Packed]) -> str:
        shapes = {name: each.rows.shape[1:] for name, each in outputs.items()}
        vectors = [name for name, shape in shapes.items() if max(shape, default=1) == math.prod(shape)]
        if not vectors:
            found = ", ".join(f"{name!r} has samples of {text(shape)}" for name, shape in shapes.items())
            raise ConvertorError(f"there are no classes to print: {found or 'no output'}", "name an .npz file to write")
        return next((name for name in vectors if math.prod(shapes[name]) == len(self._label_names)), vectors[0])


def write_arrays(path: Path, arrays: Mapping[str, Any], *, force: bool) -> None:
    """Unlike `numpy.savez`, this takes any names, keeps the path as it is, and gives the same bytes each time."""
    with staged_files(path, force=force) as stage, zipfile.ZipFile(stage(path), "w") as archive:
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray) or "\0" in name:
                raise ConvertorError(f"an .npz file cannot hold the output {name!r}", "use convertor.evaluate")
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                plain = array.astype(str) if array.dtype.hasobject else array
                np.lib.format.write_array(member, plain, allow_pickle=False)
