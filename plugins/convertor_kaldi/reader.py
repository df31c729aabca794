"""Gives the stream `features`, and the alignments as a stream that is named after their file."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from convertor import ConvertorError, DataSource, FrameOptions, Samples, about, in_chunks
from convertor.ir import Array
from convertor_kaldi.objects import read_alignment, read_matrix
from convertor_kaldi.tables import Entry, read_table

_CHUNK_BYTES = 1 << 22


@dataclass(frozen=True, kw_only=True)
class KaldiOptions(FrameOptions):
    """`scp_file` has the key of an utterance at the start of each line. The others are left out."""

    scp_file: str | None = None


def read(source: DataSource) -> Iterator[dict[str, Samples]]:
    alignments = _Alignments(source, source.labels) if source.labels else None
    for group in in_chunks(_utterances(source), lambda each: each[1].nbytes, _CHUNK_BYTES):
        entries, frames = zip(*group, strict=True)
        features = source.options.samples(frames, [each.key for each in entries], [each.line for each in entries])
        chunk = {"features": features}
        if alignments and source.labels:
            classes = np.concatenate([alignments.classes(entry, len(rows)) for entry, rows in group])
            chunk[source.labels] = Samples(classes, lengths=features.lengths, lines=features.lines, keys=features.keys)
        yield chunk


def _utterances(source: DataSource) -> Iterator[tuple[Entry, Array]]:
    width, chosen, missing = 0, source.options.scp_file, dict[str, int]()
    if chosen:
        with about(chosen):
            missing = {line.split()[0]: number for number, line in DataSource(path=Path(chosen)).lines()}
    for entry, frames in read_table(source, read_matrix):
        if chosen and not missing.pop(entry.key, 0):
            continue
        if not frames.size:
            raise ConvertorError(f"{entry}: {entry.key!r} has no frames")
        if frames.shape[1] != (width := width or frames.shape[1]):
            raise ConvertorError(f"{entry}: the frames of {entry.key!r} have the size {frames.shape[1]}, not {width}")
        yield entry, frames
    for key, number in missing.items():
        raise ConvertorError(f"it has no features for {key!r}, which is on line {number} of {chosen}")


class _Alignments:
    """The utterances may come in any order, so the place of each alignment is kept, but not its classes."""

    def __init__(self, source: DataSource, path: str) -> None:
        self._path = path
        with about(path):
            table = read_table(DataSource(path=Path(path), note=source.note), read_alignment)
            self._entries = {entry.key: entry for entry, _ in table}

    def classes(self, utterance: Entry, frames: int) -> Array:
        if (entry := self._entries.get(utterance.key)) is None:
            raise ConvertorError(
                f"{utterance}: {self._path} has no alignment for {utterance.key!r}",
                "list the utterances to score with --reader scpFile=FILE",
            )
        if len(classes := entry.read(read_alignment)) != frames:
            problem = f"{entry.key!r} has labels for {len(classes)} frames, but {frames} frames of features"
            raise ConvertorError(f"{self._path}: {entry}: {problem}")
        return classes.astype(np.int64)
