"""Bytes → CNTK's nested dictionaries. Protobuf's own parser would copy every tensor, so the wire is walked here.

A vector becomes a list, and a shape a row-major tuple. Equal entries share one object: do not change the result.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any

from convertor import ConvertorError

MAX_DEPTH = 100
MAX_RANK = 32
_MEMO_BYTES = 1024
_FRAME = struct.Struct("<4sI")

# A field's tag is its number, times 8, plus its wire type.
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_NUMBER_1, _NUMBER_2, _NUMBER_3 = (number << 3 | _VARINT for number in (1, 2, 3))
_BYTES_1, _BYTES_2, _BYTES_3 = (number << 3 | _DELIMITED for number in (1, 2, 3))
_NONE, _BOOL, _INT, _SIZE, _FLOAT, _DOUBLE, _STRING, _SHAPE, _AXIS, _VECTOR, _DICTIONARY, _ARRAY = range(12)
_WIRE_TYPES = {_FLOAT: _FIXED32, _DOUBLE: _FIXED64} | dict.fromkeys((_BOOL, _INT, _SIZE), _VARINT)
_VALUE_TAGS = {kind: (kind + 2) << 3 | _WIRE_TYPES.get(kind, _DELIMITED) for kind in range(_BOOL, _ARRAY + 1)}
_ELEMENT_TAGS = {number << 3 | _DELIMITED for number in range(4, 8)}


@dataclass(frozen=True, slots=True)
class Axis:
    """A static axis's column-major index, or a sentinel. `name` and `ordered` matter for dynamic axes only."""

    index: int
    name: str
    ordered: bool


@dataclass(frozen=True, slots=True)
class StoredArray:
    """A tensor as the message describes it. In a framed file, `elements` is empty."""

    element_type: int
    storage: int
    shape: tuple[int, ...]
    elements: memoryview


def decode(data: memoryview) -> tuple[dict[str, Any], memoryview | None]:
    """The file's dictionary and, if the file is framed as those over 2 GB are, the tensor bytes that follow it."""
    if bytes(data[:4]) != b"ktnc":
        return _Decoder(data).dictionary(0, len(data), 0), None
    start = _FRAME.size
    end = start + (_FRAME.unpack_from(data)[1] if len(data) >= start else 0)
    if end > len(data):
        raise ConvertorError(f"byte 4: the graph ends at byte {end}, but the file at {len(data)}; is it truncated?")
    return _Decoder(data).dictionary(start, end, 0), data[end:]


def _damaged(position: int, what: str) -> ConvertorError:
    return ConvertorError(f"byte {position}: {what}; the file is damaged")


def _signed(number: int) -> int:
    return number - (1 << 64) if number >> 63 else number


class _Decoder:
    """Each method takes the range of bytes that holds one message."""

    def __init__(self, data: memoryview) -> None:
        self.data = data
        # Most entries recur byte for byte: versions, types, axes, shapes and whole sets of attributes.
        self.entries: dict[bytes, tuple[str, Any]] = {}

    def overrun(self, position: int, what: str, end: int) -> ConvertorError:
        if end < len(self.data):
            return _damaged(position, what)
        return ConvertorError(f"byte {position}: {what}; is the file truncated?")

    def varint(self, start: int, end: int) -> tuple[int, int]:
        number = shift = 0
        for position in range(start, min(end, start + 10)):
            byte = self.data[position]
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number & 0xFFFF_FFFF_FFFF_FFFF, position + 1
            shift += 7
        raise self.overrun(start, "a number does not end", end)

    def fields(self, position: int, end: int) -> list[tuple[int, int, int]]:
        """For each field its tag, its number or else where its bytes start, and where it ends."""
        data, found = self.data, []
        while position < end:
            tag = data[position]
            wire_type = tag & 7
            position += 1
            if tag < 8 or tag >= 0x80:  # No message of CNTK's has a field beyond 15.
                raise _damaged(position - 1, f"no field starts with {tag:#04x}")
            if wire_type in (_DELIMITED, _VARINT):
                if position < end and (number := data[position]) < 0x80:
                    position += 1
                else:
                    number, position = self.varint(position, end)
                if wire_type == _VARINT:
                    found.append((tag, number, position))
                    continue
            elif wire_type in (_FIXED32, _FIXED64):
                number = 4 if wire_type == _FIXED32 else 8
            else:
                raise _damaged(position - 1, f"no field starts with {tag:#04x}")
            if number > end - position:
                raise self.overrun(position, f"a field needs {number} bytes, but {end - position} remain", end)
            found.append((tag, position, position + number))
            position += number
        return found

    def dictionary(self, start: int, end: int, depth: int) -> dict[str, Any]:
        data, entries, result = self.data, self.entries, {}
        for tag, first, last in self.fields(start, end):
            if tag != _BYTES_2:
                if tag != _NUMBER_1:
                    raise _damaged(start, f"a dictionary has no field {tag >> 3} of wire type {tag & 7}")
                continue
            if last - first > _MEMO_BYTES:
                entry = self.entry(first, last, depth)
            elif (known := entries.get(content := data[first:last].tobytes())) is not None:
                entry = known
            else:
                entry = entries[content] = self.entry(first, last, depth)
            result[entry[0]] = entry[1]
        return result

    def entry(self, start: int, end: int, depth: int) -> tuple[str, Any]:
        key, value = "", None
        for tag, first, last in self.fields(start, end):
            if tag == _BYTES_1:
                key = self.string(first, last)
            elif tag == _BYTES_2:
                value = self.value(first, last, depth)
            else:
                raise _damaged(start, "an entry holds more than a key and a value")
        return key, value

    def value(self, start: int, end: int, depth: int) -> Any:
        kind, found, first, last = _NONE, None, 0, 0
        for field in self.fields(start, end):
            if field[0] == _NUMBER_2:
                kind = field[1]
            elif field[0] != _NUMBER_1:
                found, first, last = field
        if found != _VALUE_TAGS.get(kind) or kind > _ARRAY:
            raise _damaged(start, f"a value does not hold what its type, {kind}, says")
        if kind == _STRING:
            return self.string(first, last)
        if kind in (_DICTIONARY, _VECTOR):
            if depth >= MAX_DEPTH:
                raise _damaged(start, f"values are nested more than {MAX_DEPTH} deep")
            return (self.dictionary if kind == _DICTIONARY else self.vector)(first, last, depth + 1)
        if kind in (_INT, _SIZE):  # The first betas keep negative indices in sizes.
            return _signed(first)
        if kind in (_FLOAT, _DOUBLE):
            return struct.unpack_from("<f" if kind == _FLOAT else "<d", self.data, first)[0]
        if kind in (_NONE, _BOOL):
            return None if kind == _NONE else bool(first)
        return (self.shape if kind == _SHAPE else self.axis if kind == _AXIS else self.array)(first, last)

    def repeated(self, start: int, end: int) -> list[tuple[int, int, int]]:
        """The fields of a message that has nothing but a delimited field 1."""
        fields = self.fields(start, end)
        for tag, _, _ in fields:
            if tag != _BYTES_1:
                raise _damaged(start, "a list holds something other than its items")
        return fields

    def vector(self, start: int, end: int, depth: int) -> list[Any]:
        return [self.value(first, last, depth) for _, first, last in self.repeated(start, end)]

    def string(self, start: int, end: int) -> str:
        try:
            return str(self.data[start:end], "utf-8")
        except UnicodeDecodeError:
            raise _damaged(start, "a string is not UTF-8") from None

    def shape(self, start: int, end: int) -> tuple[int, ...]:
        sizes: list[int] = []
        for _, position, last in self.repeated(start, end):
            while position < last:
                if len(sizes) == MAX_RANK:
                    raise _damaged(start, f"a shape has more than {MAX_RANK} axes")
                size, position = self.varint(position, last)
                sizes.append(_signed(size))
        return tuple(reversed(sizes))

    def axis(self, start: int, end: int) -> Axis:
        index, name, ordered = 0, "", False
        for tag, first, last in self.fields(start, end):
            if tag == _NUMBER_1:
                index = _signed(first)
            elif tag == _BYTES_2:
                name = self.string(first, last)
            elif tag == _NUMBER_3:
                ordered = bool(first)
            else:
                raise _damaged(start, "an axis has an unknown field")
        return Axis(index, name, ordered)

    def array(self, start: int, end: int) -> StoredArray:
        element_type, storage, elements = 0, 0, self.data[:0]
        shape: tuple[int, ...] = ()
        for tag, first, last in self.fields(start, end):
            if tag == _NUMBER_1:
                element_type = first
            elif tag == _NUMBER_2:
                storage = first
            elif tag == _BYTES_3:
                shape = self.shape(first, last)
            elif tag in _ELEMENT_TAGS:
                for _, begin, stop in self.repeated(first, last):
                    elements = self.data[begin:stop]
            else:
                raise _damaged(start, "a tensor has an unknown field")
        return StoredArray(element_type, storage, shape, elements)
