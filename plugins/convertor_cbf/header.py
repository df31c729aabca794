"""The header, which stands at the file's end. It describes the streams and says where the chunks lie."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import IO, Any, NamedTuple

from convertor import ConvertorError
from convertor_cbf import MAGIC

WORD = 4
_VERSION, _FIRST_CHUNK = 1, 12


class Stream(NamedTuple):
    name: str
    is_sparse: bool
    words_per_value: int
    size: int


class Chunk(NamedTuple):
    start: int
    end: int
    sequences: int


def damaged(offset: int, problem: str) -> ConvertorError:
    return ConvertorError(f"byte {offset}: {problem}", "the file is cut short or damaged; make it again with ctf2bin")


def read_header(path: Path) -> tuple[list[Stream], list[Chunk]]:
    size = path.stat().st_size
    with path.open("rb") as file:
        magic, version = _fields(file, "8sI", size)
        if magic != MAGIC:
            raise ConvertorError("byte 0: it does not start as a file in CNTK's binary format does")
        if version != _VERSION:
            raise ConvertorError(f"byte 8: it has version {version} of CNTK's binary format; only {_VERSION} is known")
        end = file.seek(size - 8)
        [start] = _fields(file, "q", size)
        if not _FIRST_CHUNK <= start < end or _fields(file, "8s", end, at=start) != (MAGIC,):
            raise damaged(end, "the last 8 bytes do not point to the header")
        chunk_count, stream_count = _fields(file, "II", end)
        streams: dict[str, Stream] = {}
        for _ in range(stream_count):
            offset, stream = file.tell(), _stream(file, end)
            if streams.setdefault(stream.name, stream) is not stream:
                raise damaged(offset, f"there are two streams {stream.name!r}")
        table = file.tell()
        entries = list(struct.iter_unpack("<qI4x", _fields(file, f"{16 * chunk_count}s", end)[0]))
    ends = [offset for offset, _ in entries[1:]] + [start]
    chunks = [Chunk(offset, stop, sequences) for (offset, sequences), stop in zip(entries, ends, strict=False)]
    for number, chunk in enumerate(chunks):
        if chunk.start < _FIRST_CHUNK or chunk.start % WORD or chunk.end - chunk.start < WORD * chunk.sequences:
            raise damaged(table + 16 * number, f"chunk {number} cannot lie at the bytes {chunk.start} to {chunk.end}")
    return list(streams.values()), chunks


def _stream(file: IO[bytes], end: int) -> Stream:
    offset = file.tell()
    storage, length = _fields(file, "BI", end)
    name, precision, size = _fields(file, f"{length}sBI", end)
    if storage > 1 or precision > 1 or not size:
        raise damaged(offset, f"a stream has the storage type {storage}, element type {precision} and size {size}")
    return Stream(name.decode(errors="replace"), storage == 1, 1 + precision, size)


def _fields(file: IO[bytes], layout: str, end: int, at: int | None = None) -> tuple[Any, ...]:
    offset, size = file.tell() if at is None else file.seek(at), struct.calcsize("<" + layout)
    if offset + size > end:
        raise damaged(offset, f"the header needs {size} bytes, and {max(end - offset, 0)} remain")
    return struct.unpack("<" + layout, file.read(size))
