"""Enough of protobuf's wire format to recognize a file, and to keep its weights from the parser, which copies."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Protocol, TypeVar

from convertor.core.errors import ConvertorError

__all__ = ["DELIMITED", "VARINT", "Sized", "exchange_messages", "field_at", "fields", "header", "read_varint"]

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5

_MAX_DEPTH = 100  # Protobuf's own limit


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Piece = TypeVar("Piece", bound=Sized)


def read_varint(data: memoryview, position: int, end: int) -> tuple[int, int]:
    """The number at `position`, and the position after it."""
    if position < end and data[position] < 0x80:
        return data[position], position + 1
    number = 0
    for count, byte in enumerate(data[position : min(end, position + 10)]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, position + count + 1
    raise ConvertorError(f"byte {position}: a number does not end; is the file truncated or damaged?")


def field_at(data: memoryview, position: int, end: int) -> tuple[int, int, int, int]:
    """A field's number and wire type, and where its content starts and stops, which may be beyond `end`."""
    key, start = read_varint(data, position, end)
    number, kind = key >> 3, key & 7
    if number == 0 or kind not in (VARINT, FIXED64, DELIMITED, FIXED32):
        raise ConvertorError(f"byte {position}: no protobuf field starts here; is the file damaged?")
    if kind == DELIMITED:
        length, start = read_varint(data, start, end)
        return number, kind, start, start + length
    if kind == VARINT:
        return number, kind, start, read_varint(data, start, end)[1]
    return number, kind, start, start + (8 if kind == FIXED64 else 4)


def fields(data: memoryview, position: int, end: int) -> Iterator[tuple[int, int, int, int, int]]:
    """For each field of a message: its position, followed by the results of `field_at`."""
    while position < end:
        number, kind, start, stop = field_at(data, position, end)
        if stop > end:
            raise ConvertorError(
                f"byte {position}: a field needs {stop - start} bytes, {end - start} remain; is the file truncated?"
            )
        yield position, number, kind, start, stop
        position = stop


def header(number: int, length: int) -> memoryview:
    """The tag and length that precede the content of a length-delimited field."""
    encoded = bytearray()
    for rest in (number << 3 | DELIMITED, length):
        while rest >= 0x80:
            encoded.append(rest & 0x7F | 0x80)
            rest >>= 7
        encoded.append(rest)
    return memoryview(encoded)


def exchange_messages(
    data: memoryview,
    paths: Mapping[str, Mapping[int, str]],
    exchange: Callable[[int, int], list[memoryview | Piece]],
    wanted: Callable[[int, int], bool],
) -> list[memoryview | Piece]:
    """Split a serialized message into pieces, with some messages in it replaced by `exchange(start, stop)`.

    `paths` starts with the outermost message, and says which message each field holds: `{"net": {2: "layer"},
    "layer": {6: "weights"}}`. Those without an entry of their own are exchanged. A message is left as it is, with all
    that it contains, unless `wanted(start, stop)`.
    """

    def rewrite(message: str, begin: int, end: int, depth: int) -> list[memoryview | Piece]:
        if message not in paths:
            return exchange(begin, end)
        if depth > _MAX_DEPTH:
            raise ConvertorError(f"byte {begin}: graphs are nested too deeply")
        pieces: list[memoryview | Piece] = []
        held, copied = paths[message], begin
        for position, number, kind, start, stop in fields(data, begin, end):
            if kind == DELIMITED and number in held and wanted(start, stop):
                inner = rewrite(held[number], start, stop, depth + 1)
                pieces += [data[copied:position], header(number, sum(piece.nbytes for piece in inner)), *inner]
                copied = stop
        return [*pieces, data[copied:end]]

    return rewrite(next(iter(paths)), 0, len(data), 0)
