"""Puts the results of batches back into the order of the data, to be saved, printed or compared."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.core.staging import staged_files
from convertor.data.batch import Batch
from convertor.data.samples import ranges
from convertor.dialects.cntk.evaluation.packing import Packed
from convertor.ir import Array

STEPS = "_steps"
STEPS_VERSION = "convertor.steps"
_MOST_GROWTH, _HARMLESS_BYTES = 10, 1 << 27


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


def sequence_arrays(name: str, sequences: Packed, report: Report) -> dict[str, Array]:
    """The sequences padded, or end to end under another name if nearly all of a large array would be padding."""
    rows, longest = sequences.rows, int(sequences.counts.max())
    growth = longest * len(sequences.counts) / len(rows)
    if growth <= _MOST_GROWTH or growth * rows.nbytes <= _HARMLESS_BYTES:
        return {name: sequences.padded()}
    report.warn(
        f"padding {name!r} to its longest sequence, of {longest} steps, would take "
        f"{growth * rows.nbytes / 1e6:,.0f} MB, so its sequences lie end to end in {name + STEPS!r}"
    )
    return {name + STEPS: rows}


def write_arrays(path: Path, arrays: Mapping[str, Any], *, force: bool) -> None:
    """Unlike `numpy.savez`, this takes any names, keeps the path as it is, and gives the same bytes each time."""
    with staged_files(path, force=force) as stage, zipfile.ZipFile(stage(path), "w") as archive:
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray) or "\0" in name:
                raise ConvertorError(f"an .npz file cannot hold the output {name!r}", "use convertor.evaluate")
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                plain = array.astype(str) if array.dtype.hasobject else array
                np.lib.format.write_array(member, plain, allow_pickle=False)
