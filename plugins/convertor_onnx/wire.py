"""The field numbers that it takes to recognize a model, and to find its tensors."""

from convertor import ConvertorError
from convertor.protobuf import DELIMITED, VARINT, field_at

# For each message, the fields that lead to tensors.
TENSOR_PATHS = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor"},
    "function": {7: "node", 11: "attribute"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
}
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
