"""The traits of the `onnx` operators."""

from __future__ import annotations

from convertor.comparison.node_queries import SMALL, Role, Traits, size_along
from convertor.dialects.onnx.facts import Facts
from convertor.dialects.onnx.inference import constant_of
from convertor.dialects.onnx.types import code_of
from convertor.ir import DType, Graph, Model, Node, TensorType, Value
from convertor.ir.walk import reads

_PASS_ON_FIRST = {
    *("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Expand", "Slice", "Cast", "Floor", "Identity"),
}
_RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"}
_WITH_TIES = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
_TIME_AXIS = 1
# A bound of a Slice beyond this means "to the end".
_ENDLESS = 1 << 30


class OnnxTraits(Traits):
    def __init__(self, model: Model) -> None:
        self._facts = Facts(model)

    def role(self, node: Node, position: int) -> Role | None:
        match node.op, position:
            case "Gather" | "GatherElements", 1:
                return Role("ids", size_along(node.operands[0], node.attributes.get("axis", 0)))
            case "OneHot", 0:
                return Role("ids", SMALL)
            case ("LSTM" | "GRU" | "RNN", 4) | ("ReverseSequence", 1):
                return Role("lengths", size_along(node.operands[0], 0))
        return None

    def passes_on(self, node: Node, position: int) -> bool:
        return (node.op in _PASS_ON_FIRST and position == 0) or node.op == "Concat"

    def data_inputs(self, node: Node) -> list[Value]:
        return [] if node.op in ("Shape", "Size", "EyeLike") else reads(node)

    def delay(self, node: Node) -> int:
        """ONNX has no delay operator. A delay is a Pad or Slice along axis 1, or a queue of steps in a loop's state."""
        return sum(map(_shift, _with_subgraphs(node)))

    def has_ties(self, node: Node) -> bool:
        return any(each.op in _WITH_TIES for each in _with_subgraphs(node))

    def is_random(self, node: Node) -> bool:
        return any(each.op in _RANDOM for each in _with_subgraphs(node))

    def inner_dtypes(self, node: Node) -> list[DType | None]:
        nodes = _with_subgraphs(node)
        casts = [each.attributes.get("to") for each in nodes if each.op == "Cast"]
        types = [value.type for each in nodes[1:] for value in each.results]
        cast_to = [dtype for to in casts for dtype in DType if to in (dtype, code_of(dtype))]
        return [*cast_to, *(type.dtype for type in types if isinstance(type, TensorType))]


def _with_subgraphs(node: Node) -> list[Node]:
    return [node, *(inner for body in node.subgraphs() for inner in body.all_nodes())]


def _shift(node: Node) -> int:
    if node.op == "Pad":
        pads, axes = _integers(node, "pads", 1), _integers(node, "axes", 3)
        pairs = zip(axes or range(len(pads) // 2), pads, pads[len(pads) // 2 :], strict=False)
        return max((max(before, after, 0) for axis, before, after in pairs if axis == _TIME_AXIS), default=0)
    if node.op == "Slice":
        starts, ends, axes = (_integers(node, name, 1 + at) for at, name in enumerate(("starts", "ends", "axes")))
        for axis, start, end in zip(axes or range(len(starts)), starts, ends, strict=False):
            # Other slices with two fixed bounds split features, such as the gates of a cell.
            if axis == _TIME_AXIS and (start == 1 or not 0 <= end < _ENDLESS):
                return max((abs(bound) for bound in (start, end) if abs(bound) < _ENDLESS), default=0)
    return 0


def _integers(node: Node, attribute: str, position: int) -> list[int]:
    """A constant list, which is an attribute in old opsets and an input in later ones."""
    value = node.inputs[position] if position < len(node.inputs) else None
    tensor = constant_of(value, Graph()) if value else None
    return tensor.numpy().reshape(-1).tolist() if tensor else list(node.attributes.get(attribute, ()))
