"""Decodes CNTK's nested dictionaries from protobuf bytes. Protobuf's own parser would copy every tensor.

A vector becomes a list, and a shape a row-major tuple. Equal entries share one object: do not change the result.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any

from convertor import ConvertorError, Report

MAX_DEPTH = 100
MAX_RANK = 32
_MEMO_BYTES = 1024
_ITEMS_PER_UPDATE = 1000
FRAME, FRAME_MAGIC = struct.Struct("<4sI"), b"ktnc"
Range = tuple[int, int]

# A field's tag is its number, times 8, plus its wire type.
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_NUMBER_1, _NUMBER_2, _NUMBER_3 = (number << 3 | _VARINT for number in (1, 2, 3))
_BYTES_1, _BYTES_2, _BYTES_3 = (number << 3 | _DELIMITED for number in (1, 2, 3))
NONE, BOOL, INT, SIZE, FLOAT, DOUBLE, STRING, SHAPE, AXIS, VECTOR, DICTIONARY, ARRAY = range(12)
_WIRE_TYPES = {FLOAT: _FIXED32, DOUBLE: _FIXED64} | dict.fromkeys((BOOL, INT, SIZE), _VARINT)
_VALUE_TAGS = {kind: (kind + 2) << 3 | _WIRE_TYPES.get(kind, _DELIMITED) for kind in range(BOOL, ARRAY + 1)}
_REALS = {FLOAT: struct.Struct("<f"), DOUBLE: struct.Struct("<d")}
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


def message_range(data: memoryview) -> Range:
    """Where the file's dictionary lies. Files over 2 GB have a frame: a header before it, and the tensors after it."""
    if bytes(data[:4]) != FRAME_MAGIC:
        return 0, len(data)
    start = FRAME.size
    end = start + (FRAME.unpack_from(data)[1] if len(data) >= start else 0)
    if end > len(data):
        raise ConvertorError(f"byte 4: the graph ends at byte {end}, but the file at {len(data)}; is it truncated?")
    return start, end


def decode(data: memoryview, start: int, end: int, report: Report) -> dict[str, Any]:
    """The dictionary in `data[start:end]`."""
    return _Decoder(data, report).dictionary(start, end, 0)


def split_dictionary(data: memoryview, start: int, end: int) -> dict[str, Range]:
    """The byte range of each value of the dictionary in `data[start:end]`. The values are not decoded."""
    return _Decoder(data, Report()).entry_ranges(start, end)


def split_dictionaries(data: memoryview, start: int, end: int) -> dict[str, dict[str, Range]]:
    """Splits each dictionary of the vector value in `data[start:end]`, and returns them by their "uid" entries."""
    decoder, found = _Decoder(data, Report()), {}
    position = decoder.content(VECTOR, start, end)
    while position < end:
        first, position = decoder.span(_BYTES_1, position, end)
        ranges = decoder.entry_ranges(decoder.content(DICTIONARY, first, position), position)
        found[decoder.value(*ranges["uid"], 0)] = ranges
    return found


def _damaged(position: int, what: str) -> ConvertorError:
    return ConvertorError(f"byte {position}: {what}; the file is damaged")


def _expect_end(position: int, end: int) -> None:
    if position != end:
        raise _damaged(min(position, end), "a message does not end where its length says")


def _signed(number: int) -> int:
    return number - (1 << 64) if number >> 63 else number


class _Decoder:
    """Each method takes the range of bytes that holds one message, whose fields come in the order of their numbers.

    The inline tests for one-byte lengths are there for speed; the general case always follows them.
    """

    def __init__(self, data: memoryview, report: Report) -> None:
        self.data = data
        self.report = report
        # Most entries recur byte for byte: versions, types, axes, shapes and whole sets of attributes.
        self.entries: dict[bytes, tuple[str, Any]] = {}

    def overrun(self, position: int, what: str, end: int) -> ConvertorError:
        if end < len(self.data):
            return _damaged(position, what)
        return ConvertorError(f"byte {position}: {what}; is the file truncated?")

    def varint(self, start: int, end: int) -> tuple[int, int]:
        if start < end and (number := self.data[start]) < 0x80:
            return number, start + 1
        number = shift = 0
        for position in range(start, min(end, start + 10)):
            byte = self.data[position]
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number & 0xFFFF_FFFF_FFFF_FFFF, position + 1
            shift += 7
        raise self.overrun(start, "a number does not end", end)

    def number(self, tag: int, position: int, end: int) -> tuple[int, int]:
        """The varint field at `position`, which is left out if it is 0, and the position after it."""
        if position < end and self.data[position] == tag:
            return self.varint(position + 1, end)
        return 0, position

    def span(self, tag: int, position: int, end: int) -> tuple[int, int]:
        """The range of the bytes of the delimited field at `position`."""
        data, first = self.data, position + 2
        if first > end:
            raise self.overrun(position, "a field is cut off", end)
        if data[position] != tag:
            raise _damaged(position, f"field {tag >> 3} should start here")
        size = data[position + 1]
        if size >= 0x80:
            if first < end and data[first] < 0x80:
                size, first = size & 0x7F | data[first] << 7, first + 1
            else:
                size, first = self.varint(position + 1, end)
        if size > end - first:
            raise self.overrun(position, f"a field needs {size} bytes, but {end - first} remain", end)
        return first, first + size

    def last_span(self, tag: int, position: int, end: int) -> int:
        """Where the bytes start of the delimited field that ends a message."""
        if 1 < end - position < 0x82 and self.data[position + 1] == end - position - 2 and self.data[position] == tag:
            return position + 2
        first, last = self.span(tag, position, end)
        _expect_end(last, end)
        return first

    def dictionary(self, start: int, end: int, depth: int) -> dict[str, Any]:
        data, entries, result = self.data, self.entries, {}
        _, position = self.number(_NUMBER_1, start, end)
        while position < end:
            first = position + 2
            if first < end and data[position] == _BYTES_2 and (size := data[first - 1]) < 0x80 and first + size <= end:
                position = first + size
            else:
                first, position = self.span(_BYTES_2, position, end)
            if position - first > _MEMO_BYTES:
                entry = self.entry(first, position, depth)
            elif (known := entries.get(content := data[first:position].tobytes())) is not None:
                entry = known
            else:
                entry = entries[content] = self.entry(first, position, depth)
            result[entry[0]] = entry[1]
        return result

    def entry_ranges(self, start: int, end: int) -> dict[str, Range]:
        ranges, (_, position) = {}, self.number(_NUMBER_1, start, end)
        while position < end:
            first, position = self.span(_BYTES_2, position, end)
            first, last = self.span(_BYTES_1, first, position)
            ranges[self.string(first, last)] = self.last_span(_BYTES_2, last, position), position
        return ranges

    def content(self, kind: int, start: int, end: int) -> int:
        """Where the message starts that a value of this kind holds."""
        _, position = self.number(_NUMBER_2, self.number(_NUMBER_1, start, end)[1], end)
        return self.last_span(_VALUE_TAGS[kind], position, end)

    def entry(self, start: int, end: int, depth: int) -> tuple[str, Any]:
        first, last = self.span(_BYTES_1, start, end)
        return self.string(first, last), self.value(self.last_span(_BYTES_2, last, end), end, depth)

    def value(self, start: int, end: int, depth: int) -> Any:
        data = self.data
        if end - start > 4 and data[start] == _NUMBER_1 and data[start + 2] == _NUMBER_2:
            kind, position = data[start + 3], start + 4
        else:
            kind, position = self.number(_NUMBER_2, self.number(_NUMBER_1, start, end)[1], end)
        if not STRING <= kind <= ARRAY:
            return self.scalar(kind, position, end)
        first = self.last_span(_VALUE_TAGS[kind], position, end)
        if kind == STRING:
            return self.string(first, end)
        if kind in (DICTIONARY, VECTOR):
            if depth >= MAX_DEPTH:
                raise _damaged(start, f"values are nested more than {MAX_DEPTH} deep")
            return (self.dictionary if kind == DICTIONARY else self.vector)(first, end, depth + 1)
        return (self.shape if kind == SHAPE else self.axis if kind == AXIS else self.array)(first, end)

    def scalar(self, kind: int, position: int, end: int) -> bool | int | float | None:
        if kind == NONE and position == end:
            return None
        if position == end or self.data[position] != _VALUE_TAGS.get(kind):
            raise _damaged(position, f"a value does not hold what its type, {kind}, says")
        if kind in _REALS:
            _expect_end(position + 1 + _REALS[kind].size, end)
            return float(_REALS[kind].unpack_from(self.data, position + 1)[0])
        number, position = self.varint(position + 1, end)
        _expect_end(position, end)
        return bool(number) if kind == BOOL else _signed(number)  # The first betas keep negative indices in sizes.

    def vector(self, position: int, end: int, depth: int) -> list[Any]:
        items = []
        while position < end:
            first, position = self.span(_BYTES_1, position, end)
            items.append(self.value(first, position, depth))
            if len(items) % _ITEMS_PER_UPDATE == 0:
                self.report.progress("reading", position, len(self.data))
        return items

    def string(self, start: int, end: int) -> str:
        try:
            return self.data[start:end].tobytes().decode()
        except UnicodeDecodeError:
            raise _damaged(start, "a string is not UTF-8") from None

    def packed(self, start: int, end: int) -> int:
        """Where the items start of a message that is one packed list."""
        return self.last_span(_BYTES_1, start, end) if start < end else end

    def shape(self, start: int, end: int) -> tuple[int, ...]:
        sizes: list[int] = []
        position = self.packed(start, end)
        while position < end:
            if len(sizes) == MAX_RANK:
                raise _damaged(start, f"a shape has more than {MAX_RANK} axes")
            size, position = self.varint(position, end)
            sizes.append(_signed(size))
        return tuple(reversed(sizes))

    def axis(self, start: int, end: int) -> Axis:
        index, first = self.number(_NUMBER_1, start, end)
        position = first
        if first < end and self.data[first] == _BYTES_2:
            first, position = self.span(_BYTES_2, first, end)
        ordered, last = self.number(_NUMBER_3, position, end)
        _expect_end(last, end)
        return Axis(_signed(index), self.string(first, position), bool(ordered))

    def array(self, start: int, end: int) -> StoredArray:
        element_type, position = self.number(_NUMBER_1, start, end)
        storage, position = self.number(_NUMBER_2, position, end)
        shape: tuple[int, ...] = ()
        if position < end and self.data[position] == _BYTES_3:
            first, position = self.span(_BYTES_3, position, end)
            shape = self.shape(first, position)
        if position < end:
            if self.data[position] not in _ELEMENT_TAGS:
                raise _damaged(position, "a tensor's elements should start here")
            position = self.packed(self.last_span(self.data[position], position, end), end)
        return StoredArray(element_type, storage, shape, self.data[position:end])
