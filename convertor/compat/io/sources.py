"""`MinibatchSource`: cuts the sequences of data files into minibatches, where CNTK cut them."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from convertor import ConvertorError, DataFile, Samples, read_data
from convertor.compat.errors import POINTER, Explained, UnsupportedError, require_defaults
from convertor.compat.io.deserializers import Deserializer, StreamInformation
from convertor.compat.io.shuffling import shuffled, shuffled_chunks
from convertor.compat.values import MinibatchData, new_value
from convertor.compat.variables import Record
from convertor.ir import Array

INFINITELY_REPEAT, FULL_DATA_SWEEP = 2**64 - 1, 2**64 - 2
DEFAULT_RANDOMIZATION_WINDOW, DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS = 2**64 - 3, 128
# CNTK shuffles chunk by chunk, and these are the most that it put into one.
_CHUNK_BYTES, _CHUNK_FRAMES = 32 << 20, 90_000
_MOST_SHUFFLED_NUMBERS = 1 << 29


class _Rows:
    """A chunk of one stream. Sparse rows become dense, or indices, only when a minibatch takes them."""

    def __init__(self, samples: Samples, stream: StreamInformation, holds_classes: bool) -> None:
        values, self._size = np.asarray(samples.values), stream.sample_shape[-1]
        self._offsets = None if samples.counts is None else np.append(0, np.cumsum(samples.counts))
        self._indices = np.asarray(samples.indices if self._offsets is not None else [], np.int64)
        self._values = values.reshape(-1).astype(np.int64) if holds_classes else values
        if holds_classes and values.max(initial=0) >= self._size:
            raise RuntimeError(f"stream {stream.name!r} has the class {values.max()}, but only {self._size} classes")
        lengths = np.ones(len(values), np.int64) if samples.lengths is None else samples.lengths
        self.bounds: list[int] = np.append(0, np.cumsum(lengths)).tolist()

    def take(self, start: int, stop: int) -> Array:
        if self._offsets is None:
            return self._values[start:stop]
        counts, entries = np.diff(self._offsets[start : stop + 1]), slice(self._offsets[start], self._offsets[stop])
        if (counts == 1).all() and (self._values[entries] == 1).all():
            return self._indices[entries]
        dense = np.zeros((stop - start, self._size), np.float32)
        np.add.at(dense, (np.arange(stop - start).repeat(counts), self._indices[entries]), self._values[entries])
        return dense


class _Sequence(NamedTuple):
    size: int
    parts: list[tuple[_Rows, int, int]]
    """For each stream, its rows from a start to a stop."""


class Source(Explained):
    """What sources of files and of arrays have in common."""

    streams: Record

    def stream_infos(self) -> list[StreamInformation]:
        return list(self.streams.values())

    def stream_info(self, name: str) -> StreamInformation:
        if name not in self.streams:
            raise RuntimeError(f"there is no stream {name!r}")
        stream: StreamInformation = self.streams[name]
        return stream

    __getitem__ = stream_info

    @property
    def is_distributed(self) -> bool:
        return False


class MinibatchSource(Source):
    def __init__(
        self,
        deserializers: Deserializer | Sequence[Deserializer],
        max_samples: int = INFINITELY_REPEAT,
        max_sweeps: int = INFINITELY_REPEAT,
        randomization_window_in_chunks: int = DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS,
        randomization_window_in_samples: int = 0,
        randomization_seed: int = 0,
        trace_level: Any = None,
        multithreaded_deserializer: Any = None,
        frame_mode: bool = False,
        truncation_length: int = 0,
        randomize: bool = True,
        max_errors: int = 0,
    ) -> None:
        require_defaults("MinibatchSource", truncation_length=(truncation_length, 0))
        self._deserializers = [deserializers] if isinstance(deserializers, Deserializer) else list(deserializers)
        for deserializer in self._deserializers:
            deserializer.check_channels()
        if max_samples != INFINITELY_REPEAT != max_sweeps:
            raise ValueError("max_samples and max_sweeps cannot both be given")
        self._window = randomization_window_in_chunks if randomize else 0
        if randomize and randomization_window_in_samples:
            raise UnsupportedError("randomization_window_in_samples")
        self._seed, self._frame_mode = randomization_seed, frame_mode
        self._sweeps = 1 if max_samples == FULL_DATA_SWEEP else max_sweeps
        self._most, self._position = max_samples, 0
        self.streams = Record({each.name: each for source in self._deserializers for each in source.streams})
        self._infos: list[StreamInformation] = list(self.streams.values())
        self._pending = self._sequences()
        self._next: tuple[_Sequence, bool] | None = None

    def get_checkpoint_state(self) -> dict[str, int]:
        return {"minibatchSourcePosition": self._position}

    def restore_from_checkpoint(self, checkpoint: Mapping[str, int]) -> None:
        self._pending, self._next, self._position = self._sequences(), None, 0
        while self._position < checkpoint["minibatchSourcePosition"] and self._take(1)[0]:
            pass

    current_position = property(get_checkpoint_state, restore_from_checkpoint)

    def next_minibatch(
        self,
        minibatch_size_in_samples: int,
        input_map: Mapping[Any, StreamInformation] | None = None,
        device: Any = None,
        num_data_partitions: int | None = None,
        partition_index: int | None = None,
    ) -> dict[Any, MinibatchData]:
        """Whole sequences, at least one, up to that many samples. It is empty after the end."""
        require_defaults("next_minibatch", num_data_partitions=(num_data_partitions or 1, 1))
        if minibatch_size_in_samples < 1:
            raise ValueError("a minibatch needs at least one sample")
        taken, ends_sweep = self._take(minibatch_size_in_samples)
        if not taken:
            return {}
        minibatch = {
            stream: _joined(stream, [each.parts[place] for each in taken], ends_sweep)
            for place, stream in enumerate(self._infos)
        }
        return {key: minibatch[stream] for key, stream in input_map.items()} if input_map else minibatch

    def _take(self, wanted: int) -> tuple[list[_Sequence], bool]:
        taken: list[_Sequence] = []
        ends_sweep = False
        while wanted > 0 and self._position < self._most:
            self._next = self._next or next(self._pending, None)
            if self._next is None or (taken and self._next[0].size > wanted):
                break
            (sequence, is_last), self._next = self._next, None
            taken.append(sequence)
            wanted -= sequence.size
            self._position += sequence.size
            ends_sweep |= is_last
        return taken, ends_sweep

    def _sequences(self) -> Iterator[tuple[_Sequence, bool]]:
        """Those of all sweeps, each with whether it is the last of its sweep."""
        for sweep in count():
            if sweep == self._sweeps:
                return
            sequences = self._shuffled(self._seed + sweep) if self._window else self._in_file_order()
            if (previous := next(sequences, None)) is None:
                raise RuntimeError("the data holds no sequence")
            for sequence in sequences:
                yield previous, False
                previous = sequence
            yield previous, True

    def _shuffled(self, seed: int) -> Iterator[_Sequence]:
        first, sequences, samples = self._deserializers[0], [], 0
        most = _MOST_SHUFFLED_NUMBERS // max(math.prod(each.sample_shape) for each in self._infos)
        if first.kind != "image-map":
            fits = first.kind == "htk" or (first.kind != "cbf" and os.path.getsize(first.files[0].path) <= _CHUNK_BYTES)
            most = (_CHUNK_FRAMES if first.kind == "htk" else INFINITELY_REPEAT) * fits
        for sequence in self._in_file_order():
            sequences.append(sequence)
            if (samples := samples + sequence.size) > most:
                raise UnsupportedError("shuffling this data (give randomize=False)")
        count = len(sequences)
        order = shuffled_chunks(count, seed, self._window) if first.kind == "image-map" else shuffled(count, seed)
        return (sequences[each] for each in order)

    def _in_file_order(self) -> Iterator[_Sequence]:
        counted = [place for place, each in enumerate(self._infos) if each.defines_mb_size] or range(len(self._infos))
        for chunk in self._chunks():
            for number in range(len(chunk[0].bounds) - 1):
                parts = [(rows, rows.bounds[number], rows.bounds[number + 1]) for rows in chunk]
                size = max(parts[place][2] - parts[place][1] for place in counted)
                if not self._frame_mode or size == 1:
                    yield _Sequence(size, parts)
                elif self._deserializers[0].kind == "htk":
                    for step in range(size):
                        yield _Sequence(1, [(rows, start + step, start + step + 1) for rows, start, _ in parts])
                else:
                    raise RuntimeError("frame_mode takes no sequences of several steps")

    def _chunks(self) -> Iterator[list[_Rows]]:
        classes = {name for each in self._deserializers for name in each.class_numbers}
        shapes = {each.name: each.sample_shape for each in self._infos if each.name not in classes}
        mean = next((each.mean for each in self._deserializers if each.mean), None)
        try:
            for chunk in read_data(self._files(), streams=list(self.streams), shapes=shapes, mean=mean):
                yield [_Rows(chunk[each.name], each, each.name in classes) for each in self._infos]
        except ConvertorError as error:
            raise ConvertorError(error.message, error.hint or POINTER) from None

    def _files(self) -> list[DataFile]:
        files = [file for each in self._deserializers if each.kind != "mlf" for file in each.files]
        scripts = [file for file in files if file.format == "htk-script"]
        for mlf in (each.files[0] for each in self._deserializers if each.kind == "mlf"):
            if not scripts:
                raise UnsupportedError("an HTKMLFDeserializer without HTK features")
            files.append(replace(scripts[0], streams=mlf.streams, labels=mlf.path, label_names=mlf.label_names))
        return files


def _joined(stream: StreamInformation, parts: list[tuple[_Rows, int, int]], ends_sweep: bool) -> MinibatchData:
    sequences = [rows.take(start, stop) for rows, start, stop in parts]
    are_ids = [each.dtype == np.int64 for each in sequences]
    if any(are_ids) and not all(are_ids):
        classes = np.arange(stream.sample_shape[-1])
        pairs = zip(sequences, are_ids, strict=True)
        sequences = [(each[:, None] == classes).astype(np.float32) if is_ids else each for each, is_ids in pairs]
    fields = {"_classes": stream.sample_shape if all(are_ids) else None, "is_sparse": stream.storage_format == "sparse"}
    value = new_value(sequences, np.float32, _from_reader=True, **fields)
    return MinibatchData(value, len(sequences), sum(map(len, sequences)), ends_sweep)
