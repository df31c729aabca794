"""What a comparison needs to know of `onnx` nodes."""

from __future__ import annotations

import numpy as np

from convertor.comparison.node_queries import SMALL, Meaning, NodeQueries, size_along
from convertor.core.errors import ConvertorError
from convertor.dialects.onnx.facts import Facts
from convertor.dialects.onnx.operators import traits_of
from convertor.dialects.onnx.types import code_of
from convertor.ir import DType, Model, Node, Value
from convertor.ir.walk import reads

_TIME_AXIS = 1
# A bound of a Slice beyond this means "to the end".
_ENDLESS = 1 << 30


class OnnxQueries(NodeQueries):
    def __init__(self, model: Model) -> None:
        self._facts = Facts(model)

    def meaning(self, node: Node, position: int) -> Meaning | None:
        match node.op, position:
            case "Gather" | "GatherElements", 1:
                return Meaning("ids", size_along(node.operands[0], node.attributes.get("axis", 0)))
            case "OneHot", 0:
                return Meaning("ids", SMALL)
            case ("LSTM" | "GRU" | "RNN", 4) | ("ReverseSequence", 1):
                return Meaning("lengths", size_along(node.operands[0], 0))
        return None

    def passes_on(self, node: Node, position: int) -> bool:
        traits = traits_of(node)
        return (traits.moves_elements and position in traits.data) or node.op in ("Cast", "Floor")

    def data_inputs(self, node: Node) -> list[Value]:
        return [] if traits_of(node).reads_only_type else reads(node)

    def delay(self, node: Node) -> int:
        """ONNX has no delay operator. A delay is a Pad or Slice along axis 1, or a queue of steps in a loop's state."""
        return sum(map(self._shift, _with_subgraphs(node)))

    def has_ties(self, node: Node) -> bool:
        return any(traits_of(each).compares for each in _with_subgraphs(node))

    def is_random(self, node: Node) -> bool:
        return any(traits_of(each).random for each in _with_subgraphs(node))

    def inner_dtypes(self, node: Node) -> list[DType | None]:
        nodes = _with_subgraphs(node)
        casts = [each.attributes.get("to") for each in nodes if each.op == "Cast"]
        cast_to = [dtype for to in casts for dtype in DType if to in (dtype, code_of(dtype))]
        return [*cast_to, *(value.dtype for each in nodes[1:] for value in each.results)]

    def _shift(self, node: Node) -> int:
        if node.op == "Pad":
            pads, axes = self._integers(node, "pads"), self._integers(node, "axes")
            pairs = zip(axes or range(len(pads) // 2), pads, pads[len(pads) // 2 :], strict=False)
            return max((max(before, after, 0) for axis, before, after in pairs if axis == _TIME_AXIS), default=0)
        if node.op == "Slice":
            starts, ends, axes = (self._integers(node, name) for name in ("starts", "ends", "axes"))
            for axis, start, end in zip(axes or range(len(starts)), starts, ends, strict=False):
                # Other slices with two fixed bounds split features, such as the gates of a cell.
                if axis == _TIME_AXIS and (start == 1 or not 0 <= end < _ENDLESS):
                    return max((abs(bound) for bound in (start, end) if abs(bound) < _ENDLESS), default=0)
        return 0

    def _integers(self, node: Node, name: str) -> list[int]:
        """Empty if they are left out, or computed at run time."""
        try:
            return [int(each) for each in np.ravel(self._facts.argument(node, name, ()))]
        except ConvertorError:
            return []


def _with_subgraphs(node: Node) -> list[Node]:
    return [node, *(inner for body in node.subgraphs() for inner in body.all_nodes())]
