"""What an input's numbers mean, as far as the nodes that read them show it."""

from __future__ import annotations

from typing import Literal, NamedTuple

from convertor.ir import Dim, Node, Shape, TensorType, Value

_SMALL = 3
# The operators of both dialects that hand on the numbers in their first input.
_CARRIERS = {
    *("Reshape", "Squeeze", "Slice", "Cast", "Floor", "Pass", "StopGradient", "TransposeDimensions"),
    *("ReconcileDynamicAxis", "PastValue", "FutureValue", "UnpackSequence", "ToSequence", "UnpackBatchAxis"),
    *("Identity", "Unsqueeze", "Flatten", "Transpose", "Expand"),
}


class Role(NamedTuple):
    """Ids lie below `limit`, lengths reach up to it, and boxes lie within that many pixels."""

    kind: Literal["plain", "one-hot", "ids", "flags", "lengths", "boxes", "relative boxes"]
    limit: int = 0


PLAIN = Role("plain")


def role_of(input: Value, dialect: str) -> Role:
    if isinstance(input.type, TensorType) and input.type.sparse:
        return Role("one-hot")
    found, seen, pending = [], {input}, [input]
    while pending:
        for node, position in pending.pop().uses:
            if role := (_in_cntk if dialect == "cntk" else _in_onnx)(node, position):
                found.append(role)
            elif _carries(node, position) and node.output not in seen:
                seen.add(node.output)
                pending.append(node.output)
    return min(found, key=lambda role: role.limit, default=PLAIN)


def _carries(node: Node, position: int) -> bool:
    return (node.op in _CARRIERS and position == 0) or node.op in ("RowStack", "Concat", "GatherPacked")


def _in_cntk(node: Node, position: int) -> Role | None:
    match node.op, position:
        case "Gather", 0:
            return Role("ids", _size(node.operands[1], 0))
        case "OneHot", 0:
            return Role("ids", node.attributes["classes"])
        case "PackedIndex", 1:
            return Role("ids", _SMALL)
        case "Where" | "If", 0:
            return Role("flags", 2)
        case ("ToSequence", 1) | ("ClassificationError", 2):
            return Role("lengths", _size(node.operands[0], 0))
        case "ROIPooling", 1 if node.attributes.get("relative"):
            return Role("relative boxes")
        case "ROIPooling", 1:
            side = min(_size(node.operands[0], axis) for axis in (1, 2))
            return Role("boxes", int(side / node.attributes.get("scale", 1)))
    return None


def _in_onnx(node: Node, position: int) -> Role | None:
    match node.op, position:
        case "Gather" | "GatherElements", 1:
            return Role("ids", _size(node.operands[0], node.attributes.get("axis", 0)))
        case "OneHot", 0:
            return Role("ids", _SMALL)
        case ("LSTM" | "GRU" | "RNN", 4) | ("ReverseSequence", 1):
            return Role("lengths", _size(node.operands[0], 0))
    return None


def _size(value: Value, axis: int) -> int:
    type = value.tensor.type if value.tensor else value.type
    shape: Shape = (type.shape or ()) if isinstance(type, TensorType) else ()
    size: Dim = shape[axis] if -len(shape) <= axis < len(shape) else None
    return size if isinstance(size, int) and size > 0 else _SMALL
