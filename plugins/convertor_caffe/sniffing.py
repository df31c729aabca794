"""Recognizes Caffe's files, none of which has a signature."""

import json
import re

from convertor import ConvertorError
from convertor.protobuf import DELIMITED, VARINT, field_at

_NAME, _V1_LAYER, _LAYER, _V0_LAYER = 1, 2, 100, 1
_FIELDS_TO_TRY = 64
_HEAD_BYTES = 1 << 16
_BLOBS = ([(1, VARINT), (2, VARINT), (3, VARINT), (4, VARINT), (5, DELIMITED)], [(5, DELIMITED), (7, DELIMITED)])
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1f]")


def looks_like_caffemodel(data: memoryview) -> bool:
    """Whether it has at most one name, then perhaps inputs and the like, and then a layer that starts with a name."""
    position = 0
    try:
        for _ in range(_FIELDS_TO_TRY):
            is_first = position == 0
            number, kind, start, position = field_at(data, position, len(data))
            if number in (_V1_LAYER, _LAYER):
                inner, inner_kind, begin, _ = field_at(data, start, len(data))
                if (number, inner) == (_V1_LAYER, _V0_LAYER):
                    return kind == inner_kind == DELIMITED and _starts_with_text(data, begin, (1,))
                return kind == DELIMITED and _starts_with_text(data, start, (1, 2, 3, 4))
            if number == _NAME and not (is_first and _starts_with_text(data, 0, (_NAME,))):
                return False
    except ConvertorError:
        pass
    return False


def _starts_with_text(data: memoryview, position: int, numbers: tuple[int, ...]) -> bool:
    number, kind, start, stop = field_at(data, position, len(data))
    return number in numbers and kind == DELIMITED and stop - start < 1024 and not _CONTROL.search(data[start:stop])


def looks_like_blob(data: memoryview) -> bool:
    """Whether it has numbers, and either four sizes or a shape."""
    position, found = 0, list[tuple[int, int]]()
    try:
        while position < len(data) and len(found) < len(_BLOBS[0]):
            number, kind, _, position = field_at(data, position, len(data))
            found.append((number, kind))
    except ConvertorError:
        return False
    return found in _BLOBS


def text_of(data: memoryview) -> str:
    """Comments come in any code page, so their bytes must do no harm."""
    content = bytes(data)
    return content.decode(json.detect_encoding(content), "replace")


def looks_like_prototxt(data: memoryview) -> bool:
    """Whether it starts with a field of a network, and has a layer."""
    if b"y" not in (head := bytes(data[:_HEAD_BYTES])) or b"{" not in head or head[0] < 9:
        return False
    text = re.sub(r"#[^\r\n]*", "", text_of(memoryview(head)))
    starts_with_field = re.match(r"\s*(\w+\s*:|(layers?|input_shape|state)\s*\{)", text)
    return bool(starts_with_field and re.search(r"\blayers?\s*(:\s*)?\{\s*\w+\s*[:{]", text))
