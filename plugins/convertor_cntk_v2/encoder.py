"""Encodes Python values as the protobuf messages of CNTK's dictionaries. `wire.py` decodes them."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from convertor import ConvertorError
from convertor_cntk_v2.wire import ARRAY, AXIS, BOOL, DICTIONARY, DOUBLE, FLOAT, INT, SHAPE, SIZE, STRING, VECTOR, Axis

_VERSION = b"\x08\x02"
_ELEMENT_FIELDS = {2: 5, 5: 6, 6: 7}
"""The field of an array's elements, by element type. The other types use field 4."""


class Size(int):
    """CNTK's `size_t`. A plain int is written as its `int`, and CNTK does not take one for the other."""


class Float32(float):
    """A plain float is written as a double."""


def varint(number: int) -> bytes:
    if 0 <= number < 0x80:
        return bytes((number,))
    number, encoded = number % 2**64, bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def field(number: int, content: bytes | memoryview, following: int = 0) -> bytes:
    """A length-delimited field. With `following`, that many bytes of its content are left for the caller to write."""
    return bytes((number << 3 | 2,)) + varint(len(content) + following) + content


def typed(kind: int, content: bytes, following: int = 0) -> bytes:
    """A dictionary value that holds a message or a string."""
    return _VERSION + bytes((0x10, kind)) + field(kind + 2, content, following)


def entry(key: str, encoded: bytes | memoryview, following: int = 0) -> bytes:
    return field(2, _key(key) + field(2, encoded, following), following)


@lru_cache(maxsize=256)
def _key(key: str) -> bytes:
    return field(1, key.encode())


def dictionary(entries: Mapping[str, Any]) -> bytes:
    return _VERSION + b"".join([entry(key, value(item)) for key, item in entries.items()])


def value(item: Any) -> bytes | memoryview:
    """A tuple is a row-major shape and a list is a vector. A memoryview is a value that is encoded already."""
    match item:
        case memoryview():
            return item
        case str():
            return typed(STRING, _text(item))
        case int():
            kind = BOOL if isinstance(item, bool) else SIZE if isinstance(item, Size) else INT
            if kind == INT and not -(2**31) <= item < 2**31:
                raise ConvertorError(f"CNTK cannot store {item} in an integer attribute")
            return _VERSION + bytes((0x10, kind, (kind + 2) << 3)) + varint(item)
        case Float32():
            return _VERSION + bytes((0x10, FLOAT, (FLOAT + 2) << 3 | 5)) + struct.pack("<f", item)
        case float():
            return _VERSION + bytes((0x10, DOUBLE, (DOUBLE + 2) << 3 | 1)) + struct.pack("<d", item)
        case tuple():
            return typed(SHAPE, _shape(item))
        case list():
            return typed(VECTOR, b"".join([field(1, value(each)) for each in item]))
        case Axis(index, name, ordered):
            return typed(AXIS, (b"\x08" + varint(index)) * bool(index) + field(2, _text(name)) + b"\x18\x01" * ordered)
    return typed(DICTIONARY, dictionary(item))


def array_start(element_type: int, shape: tuple[int, ...], size: int) -> bytes:
    """A value that holds an array, up to its `size` bytes of elements. With 0, it is complete and has none."""
    elements = field(_ELEMENT_FIELDS.get(element_type, 4), field(1, b"", size), size) if size else b""
    return typed(ARRAY, bytes((0x08, element_type)) + field(3, _shape(shape)) + elements, size)


def _shape(shape: tuple[int, ...]) -> bytes:
    return field(1, b"".join(map(varint, reversed(shape)))) if shape else b""


def _text(text: str) -> bytes:
    # CNTK cuts a name at a NUL, and UTF-8 has no lone surrogates.
    if "\0" in text or not (text.isascii() or text.encode(errors="ignore").decode() == text):
        raise ConvertorError(f"a CNTK v2 file cannot hold the name {text!r}", "choose another with --rename")
    return text.encode()
