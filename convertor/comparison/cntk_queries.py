"""What a comparison needs to know of `cntk` nodes."""

from __future__ import annotations

from convertor.comparison.node_queries import SMALL, Meaning, NodeQueries, size_along
from convertor.dialects.cntk.binding import traits_of
from convertor.dialects.cntk.loops import data_inputs, is_delay
from convertor.ir import Node, Value


class CntkQueries(NodeQueries):
    def meaning(self, node: Node, position: int) -> Meaning | None:
        match node.op, position:
            case "Gather", 0:
                return Meaning("ids", size_along(node.operands[1], 0))
            case "OneHot", 0:
                return Meaning("ids", node.attributes["classes"])
            case "PackedIndex", 1:
                return Meaning("ids", SMALL)
            case "Where" | "If", 0:
                return Meaning("flags", 2)
            case ("ToSequence", 1) | ("ClassificationError", 2):
                return Meaning("lengths", size_along(node.operands[0], 0))
            case "ROIPooling", 1 if node.attributes.get("relative"):
                return Meaning("relative boxes")
            case "ROIPooling", 1:
                side = min(size_along(node.operands[0], axis) for axis in (1, 2))
                return Meaning("boxes", int(side / node.attributes.get("scale", 1)))
        return None

    def passes_on(self, node: Node, position: int) -> bool:
        traits = traits_of(node)
        is_data = position not in (*traits.index_inputs, *traits.layout_inputs)
        return (traits.moves_elements and is_data) or node.op in ("Cast", "Floor")

    def data_inputs(self, node: Node) -> list[Value]:
        return data_inputs(node)

    def delay(self, node: Node) -> int:
        return node.attributes.get("steps", 1) if is_delay(node) else 0

    def has_ties(self, node: Node) -> bool:
        return traits_of(node).compares

    def is_random(self, node: Node) -> bool:
        return not traits_of(node).deterministic
