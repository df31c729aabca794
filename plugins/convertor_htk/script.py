"""Reads the utterances of a script file. A line is a path, `name=path`, or `name=path[first,last]`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from convertor import ConvertorError, DataSource, FrameOptions, Samples, about, in_chunks
from convertor.ir import Array
from convertor_htk.features import read_frames
from convertor_htk.mlf import Mlf, key_of, open_mlf

_SPAN = re.compile(r"\[ *([0-9]{1,18}) *, *([0-9]{1,18}) *\]$")
_CHUNK_BYTES = 1 << 22


@dataclass(frozen=True, kw_only=True)
class HtkOptions(FrameOptions):
    """`prefix_path_in_scp` is a folder that goes in front of each path."""

    prefix_path_in_scp: str = ""


class _Utterance(NamedTuple):
    line: int
    key: str
    frames: Array
    is_named: bool = False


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
    prefix = source.options.prefix_path_in_scp
    path = prefix.rstrip("/\\") + "/" + (listed or name) if prefix else listed or name
    try:
        with about(f"line {number}"):
            frames = read_frames(source.locate(path), (int(span[1]), int(span[2])) if span else None)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise ConvertorError(f"line {number}: cannot read {path}: {reason}") from error
    return _Utterance(number, key_of(name), frames, bool(listed))


def _chunks(source: DataSource, utterances: Iterable[_Utterance]) -> Iterator[dict[str, Samples]]:
    with open_mlf(Path(source.labels), source.label_names) if source.labels else nullcontext() as mlf:
        for group in in_chunks(_of_one_size(utterances), lambda each: each.frames.nbytes, _CHUNK_BYTES):
            yield _streams(source, group, mlf)


def _of_one_size(utterances: Iterable[_Utterance]) -> Iterator[_Utterance]:
    width = 0
    for each in utterances:
        if each.frames.shape[1] != (width := width or each.frames.shape[1]):
            raise ConvertorError(f"line {each.line}: its frames have the size {each.frames.shape[1]}, not {width}")
        yield each


def _streams(source: DataSource, utterances: list[_Utterance], mlf: Mlf | None) -> dict[str, Samples]:
    numbers, keys, frames, are_named = zip(*utterances, strict=True)
    features = source.options.samples(frames, keys, numbers)
    if not all(are_named):  # Two streams cannot have the same paths, so these are joined by position.
        features = replace(features, keys=None)
    streams = {"features": features}
    if mlf and source.labels:
        classes = []
        for each in utterances:
            if (found := mlf.classes(each.key, len(each.frames))) is None:
                raise ConvertorError(f"line {each.line or 1}: {source.labels} has no labels for {each.key!r}")
            classes.append(found)
        streams[source.labels] = Samples(
            np.concatenate(classes), lengths=features.lengths, lines=features.lines, keys=features.keys
        )
    return streams
