"""`MinibatchSourceFromData`: cuts a program's own arrays into minibatches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from convertor.compat.errors import require_defaults
from convertor.compat.io.deserializers import StreamInformation
from convertor.compat.io.sources import INFINITELY_REPEAT, Source
from convertor.compat.values import MinibatchData, Value, is_sparse
from convertor.compat.variables import Record, Variable


class MinibatchSourceFromData(Source):
    """A stream is an array or a sparse matrix of samples, or `(list of those, Sequence[...])`."""

    def __init__(self, data_streams: Mapping[str, Any], max_samples: int = INFINITELY_REPEAT) -> None:
        self._data: dict[StreamInformation, Any] = {}
        for number, (name, given) in enumerate(data_streams.items()):
            data = given[0] if isinstance(given, tuple) else given
            rows = data[0] if isinstance(data, list) else data
            storage = "sparse" if is_sparse(rows) else "dense"
            self._data[StreamInformation(name, number, storage, rows.dtype, rows.shape[1:])] = data
        self.streams = Record({each.name: each for each in self._data})
        self._lengths = {stream: _lengths(data) for stream, data in self._data.items()}
        self._count, *others = {len(each) for each in self._lengths.values()}
        if others or not self._count:
            raise ValueError("all streams need the same number of sequences, and at least one")
        self._most, self._cursor, self._given = max_samples, 0, 0

    def get_checkpoint_state(self) -> dict[str, int]:
        return {"cursor": self._cursor, "total_num_samples": self._given}

    def restore_from_checkpoint(self, checkpoint: Mapping[str, int]) -> None:
        self._cursor, self._given = checkpoint["cursor"], checkpoint["total_num_samples"]

    def next_minibatch(
        self, num_samples: int, number_of_workers: int = 1, worker_rank: int = 0, device: Any = None
    ) -> dict[Any, MinibatchData]:
        """Whole sequences, up to that many samples and to the end of the data."""
        require_defaults("next_minibatch", number_of_workers=(number_of_workers, 1))
        if self._given >= self._most:
            return {}
        start = stop = self._cursor
        counts = dict.fromkeys(self._data, 0)
        while stop < self._count:
            more = {stream: count + self._lengths[stream][stop] for stream, count in counts.items()}
            if stop > start and max(more.values()) > min(num_samples, self._most - self._given):
                break
            counts, stop = more, stop + 1
        self._cursor, self._given = stop % self._count, self._given + max(counts.values())
        ends_sweep = stop == self._count or self._given >= self._most
        return {
            stream: MinibatchData(_value(stream, data[start:stop]), stop - start, counts[stream], ends_sweep)
            for stream, data in self._data.items()
        }


def _lengths(data: Any) -> list[int]:
    return [each.shape[0] for each in data] if isinstance(data, list) else [1] * int(data.shape[0])


def _value(stream: StreamInformation, data: Any) -> Value:
    return Value.create(Variable(stream.sample_shape, stream.dtype), data) if isinstance(data, list) else Value(data)
