"""Reads the chunks. Each has a word for every sequence, and then stream by stream a record for every sequence.

A dense record is the number of samples and the values. A sparse one is the numbers of samples and of values, the
values, their indices, and each sample's number of values.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from convertor import ConvertorError, DataSource, Samples, in_chunks
from convertor.ir import Array
from convertor_cbf.header import WORD, Chunk, Stream, damaged, read_header

_CHUNK_BYTES = 1 << 22


def read(source: DataSource) -> Iterator[dict[str, Callable[[], Samples]]]:
    streams, chunks = read_header(source.path)
    filled = (each for each in chunks if each.sequences and streams)
    for group in in_chunks(filled, lambda each: each.end - each.start, _CHUNK_BYTES):
        region = _Region(source, group)
        starts = region.record_starts(streams)
        sizes = sum(region.sizes(stream, own) for stream, own in zip(streams, starts, strict=True))
        cuts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // (_CHUNK_BYTES // WORD), prepend=-1))
        for first, last in pairwise([*cuts, None]):
            yield {
                stream.name: partial(region.samples, stream, own[first:last])
                for stream, own in zip(streams, starts, strict=True)
            }
        source.progress(group[-1].end, chunks[-1].end)


class _Region:
    """Neighbouring chunks as words. They are mapped, not read, since one chunk may be the whole file."""

    def __init__(self, source: DataSource, chunks: list[Chunk]) -> None:
        self._chunks, self._offset = chunks, chunks[0].start
        count = (chunks[-1].end - self._offset) // WORD
        self._words: Array = np.asarray(np.memmap(source.path, np.uint32, "r", self._offset, (count,)))

    def _byte(self, word: int) -> int:
        return self._offset + WORD * int(word)

    def record_starts(self, streams: list[Stream]) -> list[Array]:
        found = [array("q") for _ in streams]
        for chunk in self._chunks:
            words = self._words[: (chunk.end - self._offset) // WORD].data
            position = (chunk.start - self._offset) // WORD + chunk.sequences
            for stream, starts in zip(streams, found, strict=True):
                before, position = position, _walk(words, position, chunk.sequences, stream, starts.append)
                if position > len(words):
                    last = max([before, *(each for each in starts[-2:] if each < len(words))])
                    raise damaged(self._byte(last), f"stream {stream.name!r} runs past the end of its chunk")
            if position < len(words):
                raise damaged(self._byte(position), "the chunk goes on after its last sequence")
        return [np.frombuffer(each, np.int64) for each in found]

    def _at(self, positions: Array) -> Array:
        return self._words[positions].astype(np.int64)

    def sizes(self, stream: Stream, starts: Array) -> Array:
        """About how many words each record has."""
        return 1 + (2 * self._at(starts + 1) if stream.is_sparse else stream.size * self._at(starts))

    def samples(self, stream: Stream, starts: Array) -> Samples:
        lengths, width = self._at(starts), stream.words_per_value
        if not lengths.all():
            raise ConvertorError(f"byte {self._byte(starts[lengths.argmin()])}: a sequence lacks {stream.name!r}")
        if not stream.is_sparse:
            values = self._runs(starts + 1, lengths * (stream.size * width)).view(f"f{WORD * width}")
            return Samples(values.reshape(-1, stream.size), lengths=lengths)
        totals = self._at(starts + 1)
        values = self._runs(starts + 2, totals * width).view(f"f{WORD * width}")
        indices = self._runs(starts + 2 + totals * width, totals)
        counts = self._runs(starts + 2 + totals * (width + 1), lengths).astype(np.int64)
        if (wrong := np.add.reduceat(counts, np.cumsum(lengths) - lengths) != totals).any():
            raise damaged(self._byte(starts[wrong.argmax()]), f"the counts of values in {stream.name!r} do not add up")
        if (wrong := indices >= stream.size).any():
            start = starts[np.searchsorted(np.cumsum(totals), wrong.argmax(), side="right")]
            problem = f"stream {stream.name!r} has the size {stream.size}, but the index {indices[wrong.argmax()]}"
            raise damaged(self._byte(start), problem)
        return Samples(values, lengths=lengths, counts=counts, indices=indices.astype(np.int64), size=stream.size)

    def _runs(self, starts: Array, sizes: Array) -> Array:
        """So many words from each start, end to end."""
        if sizes.min() == sizes.max():
            return sliding_window_view(self._words, sizes[0])[starts].ravel()
        return self._words[np.arange(sizes.sum()) + (starts - np.cumsum(sizes) + sizes).repeat(sizes)]


def _walk(words: memoryview, position: int, count: int, stream: Stream, found: Callable[[int], None]) -> int:
    """Reports where each of `count` records starts, and returns where the last one ends."""
    step = stream.words_per_value + 1 if stream.is_sparse else stream.words_per_value * stream.size
    try:
        if stream.is_sparse:
            for _ in range(count):
                found(position)
                position += 2 + words[position] + step * words[position + 1]
        else:
            for _ in range(count):
                found(position)
                position += 1 + step * words[position]
    except (IndexError, OverflowError):
        return len(words) + 1
    return position
