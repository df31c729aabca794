"""Recognizes an ONNX model by its content."""

from __future__ import annotations

from convertor import ConvertorError
from convertor_onnx.wire import DELIMITED, VARINT, field_at

_IR_VERSION, _GRAPH = 1, 7
_MODEL_FIELDS = {1: VARINT, 5: VARINT} | dict.fromkeys((2, 3, 4, 6, 7, 8, 14, 20, 25, 26), DELIMITED)
_FIELDS_TO_TRY = 256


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
