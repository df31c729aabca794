"""The traits of the `cntk` operators."""

from __future__ import annotations

from convertor.comparison.node_queries import SMALL, Role, Traits, size_along
from convertor.dialects.cntk.binding import declaration_of
from convertor.dialects.cntk.loops import data_inputs, is_delay
from convertor.ir import Node, Value

_PASS_ON_FIRST = {
    *("Reshape", "Squeeze", "Slice", "Cast", "Floor", "Pass", "StopGradient", "TransposeDimensions"),
    *("ReconcileDynamicAxis", "PastValue", "FutureValue", "UnpackSequence", "ToSequence", "UnpackBatchAxis"),
}
_WITH_TIES = {"Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "StraightThrough", "Pow"}


class CntkTraits(Traits):
    def role(self, node: Node, position: int) -> Role | None:
        match node.op, position:
            case "Gather", 0:
                return Role("ids", size_along(node.operands[1], 0))
            case "OneHot", 0:
                return Role("ids", node.attributes["classes"])
            case "PackedIndex", 1:
                return Role("ids", SMALL)
            case "Where" | "If", 0:
                return Role("flags", 2)
            case ("ToSequence", 1) | ("ClassificationError", 2):
                return Role("lengths", size_along(node.operands[0], 0))
            case "ROIPooling", 1 if node.attributes.get("relative"):
                return Role("relative boxes")
            case "ROIPooling", 1:
                side = min(size_along(node.operands[0], axis) for axis in (1, 2))
                return Role("boxes", int(side / node.attributes.get("scale", 1)))
        return None

    def passes_on(self, node: Node, position: int) -> bool:
        return (node.op in _PASS_ON_FIRST and position == 0) or node.op in ("RowStack", "GatherPacked")

    def data_inputs(self, node: Node) -> list[Value]:
        return data_inputs(node)

    def delay(self, node: Node) -> int:
        return node.attributes.get("steps", 1) if is_delay(node) else 0

    def has_ties(self, node: Node) -> bool:
        return node.op in _WITH_TIES

    def is_random(self, node: Node) -> bool:
        declaration = declaration_of(node)
        return declaration is not None and not declaration.deterministic
