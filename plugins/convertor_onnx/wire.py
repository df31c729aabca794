"""Just enough of protobuf's wire format to recognize a model, and to find and exchange its tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

from convertor import ConvertorError

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5

# For each message, the fields that lead to tensors.
_PATHS = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor"},
    "function": {7: "node", 11: "attribute"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
}
_MAX_DEPTH = 100  # Protobuf's own limit
_IR_VERSION, _GRAPH = 1, 7
_MODEL_FIELDS = {1: VARINT, 5: VARINT} | dict.fromkeys((2, 3, 4, 6, 7, 8, 14, 20, 25, 26), DELIMITED)
_FIELDS_TO_TRY = 256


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


def looks_like_onnx(data: memoryview) -> bool:
    """Whether it has a ModelProto's IR version and graph. A CNTK v2 file starts alike, but has fields 1 and 2 only."""
    position, versioned, has_graph = 0, False, False
    try:
        for _ in range(_FIELDS_TO_TRY):
            number, kind, _, position = field_at(data, position, len(data))
            if _MODEL_FIELDS.get(number) != kind:
                break
            versioned |= number == _IR_VERSION
            has_graph |= number == _GRAPH
            if versioned and has_graph:
                return True
    except ConvertorError:
        pass
    return False


def header(number: int, length: int) -> memoryview:
    """The tag and length that precede the content of a length-delimited field."""
    encoded = bytearray()
    for rest in (number << 3 | DELIMITED, length):
        while rest >= 0x80:
            encoded.append(rest & 0x7F | 0x80)
            rest >>= 7
        encoded.append(rest)
    return memoryview(encoded)


def exchange_tensors(
    data: memoryview, wanted: Callable[[int, int], bool], exchange: Callable[[int, int], list[memoryview | Piece]]
) -> list[memoryview | Piece]:
    """Split a serialized model into pieces, with each tensor replaced by the result of `exchange(start, stop)`.

    A message is left as it is, with all that it contains, unless `wanted(start, stop)`.
    """

    def rewrite(message: str, begin: int, end: int, depth: int) -> list[memoryview | Piece]:
        if message == "tensor":
            return exchange(begin, end)
        if depth > _MAX_DEPTH:
            raise ConvertorError(f"byte {begin}: graphs are nested too deeply")
        pieces: list[memoryview | Piece] = []
        paths, copied = _PATHS[message], begin
        for position, number, kind, start, stop in fields(data, begin, end):
            if kind == DELIMITED and number in paths and wanted(start, stop):
                inner = rewrite(paths[number], start, stop, depth + 1)
                pieces += [data[copied:position], header(number, sum(piece.nbytes for piece in inner)), *inner]
                copied = stop
        return [*pieces, data[copied:end]]

    return rewrite("model", 0, len(data), 0)
