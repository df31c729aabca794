"""Reads the utterances of a script file. A line is a path, `name=path`, or `name=path[first,last]`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np

from convertor import ConvertorError, DataSource, Samples
from convertor.ir import Array
from convertor_htk.features import read_frames
from convertor_htk.mlf import Mlf, key_of, open_mlf

_SPAN = re.compile(r"\[ *([0-9]{1,18}) *, *([0-9]{1,18}) *\]$")
_CHUNK_BYTES = 1 << 22


class _Utterance(NamedTuple):
    line: int
    key: str
    frames: Array


def read(source: DataSource) -> Iterator[dict[str, Samples]]:
    return _chunks(source, (_utterance(source, number, line) for number, line in source.lines()))


def read_one(source: DataSource) -> Iterator[dict[str, Samples]]:
    return _chunks(source, [_Utterance(0, key_of(source.path.as_posix()), read_frames(source.path))])


def _utterance(source: DataSource, number: int, line: str) -> _Utterance:
    if line == "#!MLF!#":
        raise ConvertorError(
            "it is an MLF, which holds only labels", "give the script as the data, and this with --labels"
        )
    span = _SPAN.search(line)
    name, _, listed = (part.strip() for part in line[: span.start() if span else None].partition("="))
    try:
        frames = read_frames(source.locate(listed or name), (int(span[1]), int(span[2])) if span else None)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise ConvertorError(f"line {number}: cannot read {listed or name}: {reason}") from error
    except ConvertorError as error:
        raise ConvertorError(f"line {number}: {error.message}") from error
    return _Utterance(number, key_of(name), frames)


def _chunks(source: DataSource, utterances: Iterable[_Utterance]) -> Iterator[dict[str, Samples]]:
    held: list[_Utterance] = []
    size, width = 0, 0
    with open_mlf(Path(source.labels), source.label_names) if source.labels else nullcontext() as mlf:
        for each in utterances:
            if each.frames.shape[1] != (width := width or each.frames.shape[1]):
                raise ConvertorError(f"line {each.line}: its frames have the size {each.frames.shape[1]}, not {width}")
            held.append(each)
            if (size := size + each.frames.nbytes) >= _CHUNK_BYTES:
                yield _streams(source, held, mlf)
                held, size = [], 0
        if held:
            yield _streams(source, held, mlf)


def _streams(source: DataSource, utterances: list[_Utterance], mlf: Mlf | None) -> dict[str, Samples]:
    numbers, keys, frames = zip(*utterances, strict=True)
    lengths = np.array([len(each) for each in frames])
    lines = np.repeat(numbers, lengths) if numbers[0] else None
    streams = {"features": Samples(np.concatenate(frames), lengths=lengths, kind="frames", lines=lines, names=keys)}
    if mlf and source.labels:
        classes = []
        for each in utterances:
            if (found := mlf.classes(each.key, len(each.frames))) is None:
                raise ConvertorError(f"line {each.line or 1}: {source.labels} has no labels for {each.key!r}")
            classes.append(found)
        streams[source.labels] = Samples(np.concatenate(classes), lengths=lengths, lines=lines)
    return streams
