"""The numbers, strings and lists of a v1 file, each as a codec that reads and writes."""

from __future__ import annotations

import re
import struct
from codecs import utf_16_le_decode, utf_16_le_encode
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

from convertor import ConvertorError

_TWO_ZEROS = re.compile(b"\0\0\0?")
_ZERO = re.compile(b"\0")

UNPACKABLE = (struct.error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What `Codec.pack` raises for a value that its field cannot hold."""


class Malformed(ConvertorError):
    """Bytes that are not what the format has at that place."""

    def __init__(self, offset: int, reason: str) -> None:
        super().__init__(f"byte {offset}: {reason}")
        self.offset = offset
        self.reason = reason


class Cursor:
    """A read position in a file. Nothing is read, or allocated, beyond the bytes that remain."""

    __slots__ = ("data", "offset")

    def __init__(self, data: memoryview, offset: int = 0) -> None:
        self.data = data
        self.offset = offset

    def need(self, size: int, what: str) -> None:
        remaining = len(self.data) - self.offset
        if size > remaining:
            raise Malformed(self.offset, f"{what} needs {size} bytes, {remaining} remain; is the file truncated?")

    def take(self, size: int, what: str) -> memoryview:
        self.need(size, what)
        self.offset += size
        return self.data[self.offset - size : self.offset]

    def text(self) -> str:
        start = self.offset
        end = start - 1
        while (end - start) % 2:
            zeros = _TWO_ZEROS.search(self.data, end + 1)
            if zeros is None:
                raise Malformed(start, "a string has no end; is the file truncated?")
            end, stop = zeros.span()
            end += (end - start) % 2 and stop - end == 3  # The first zero was the upper half of a letter.
        self.offset = end + 2
        try:
            return utf_16_le_decode(self.data[start:end], None, True)[0]
        except UnicodeDecodeError:
            raise Malformed(start, "a string is not UTF-16") from None

    def skips(self, marker: str) -> bool:
        """Skip the marker if it comes next, and say whether it did."""
        spelled = _pack_marker(marker)
        found = self.data[self.offset : self.offset + len(spelled)] == spelled
        self.offset += len(spelled) * found
        return found

    def expect(self, marker: str) -> None:
        if not self.skips(marker):
            self.need(2 * len(marker) + 2, f"the marker {marker}")
            raise Malformed(self.offset, f"the marker {marker} is missing; the file is damaged")


class Codec(NamedTuple):
    """`lossy` says that different bytes can read as the same value, so that `pack` may not give back the same bytes."""

    read: Callable[[Cursor], Any]
    pack: Callable[[Any], bytes]
    lossy: bool = False


def pack_text(text: str) -> bytes:
    if "\0" in text:
        raise ValueError
    return utf_16_le_encode(text + "\0")[0]


_pack_marker = cache(pack_text)


def number(code: str) -> Codec:
    layout = struct.Struct(f"<{code}")

    def read(cursor: Cursor) -> Any:
        try:
            (value,) = layout.unpack_from(cursor.data, cursor.offset)
        except struct.error:
            cursor.need(layout.size, "a number")
            raise
        cursor.offset += layout.size
        return value

    # Widening a float32 can change the bits of a NaN.
    return Codec(read, layout.pack, lossy=code == "f")


def mapped(codec: Codec, decode: Callable[[Any], Any], encode: Callable[[Any], Any], *, lossy: bool = False) -> Codec:
    """`codec` with its value translated. `decode` refuses a stored value with a ValueError that gives the reason."""

    def read(cursor: Cursor) -> Any:
        start = cursor.offset
        stored = codec.read(cursor)
        try:
            return decode(stored)
        except ValueError as error:
            raise Malformed(start, str(error)) from None

    return Codec(read, lambda value: codec.pack(encode(value)), lossy or codec.lossy)


def choice(codec: Codec, what: str, meanings: Mapping[Any, Any]) -> Codec:
    def decode(stored: Any) -> Any:
        if stored not in meanings:
            raise ValueError(f"{stored!r} is no {what}")
        return meanings[stored]

    return mapped(codec, decode, {meaning: stored for stored, meaning in meanings.items()}.__getitem__)


def row(*codecs: Codec) -> Codec:
    """One of each codec, as a tuple."""
    return Codec(
        lambda cursor: tuple([codec.read(cursor) for codec in codecs]),
        lambda values: b"".join([codec.pack(value) for codec, value in zip(codecs, values, strict=True)]),
        any(codec.lossy for codec in codecs),
    )


def counted(count: Codec, item: Codec, most: int | None = None) -> Codec:
    def read(cursor: Cursor) -> tuple[Any, ...]:
        start = cursor.offset
        length = count.read(cursor)
        if most is not None and length > most:
            raise Malformed(start, f"a list of {length} axes is too long; the file is damaged")
        cursor.need(length, f"a list of {length} items")
        return tuple([item.read(cursor) for _ in range(length)])

    return Codec(read, lambda values: count.pack(len(values)) + b"".join(map(item.pack, values)), item.lossy)


def _read_bytes(cursor: Cursor) -> bytes:
    end = _ZERO.search(cursor.data, cursor.offset)
    if end is None:
        raise Malformed(cursor.offset, "a string has no end; is the file truncated?")
    return bytes(cursor.take(end.end() - cursor.offset, "a string")[:-1])


U8, I32, U32, I64, U64, F32, F64 = map(number, "BiIqQfd")
BOOL = mapped(U8, bool, int, lossy=True)
TEXT = Codec(Cursor.text, pack_text)
BYTES = Codec(_read_bytes, lambda value: bytes(value) + b"\0")
NAMES = counted(U64, TEXT)
