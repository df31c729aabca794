"""The sigmoid. ONNX Runtime's has an absolute error of 1e-7 and is 0 from -18 down, which a logarithm would show."""

from __future__ import annotations

from convertor.dialects.cntk.operator import Operator
from convertor.dialects.cntk.operators import elementwise as cntk
from convertor.ir import Node
from convertor.translate.to_onnx.lowering import Lowering, lowers
from convertor.translate.to_onnx.operand import Operand

_MAGNIFYING = {"Log", "Reciprocal", "Pow", "Sqrt", "CosDistance", "CrossEntropy", "Logistic"}
_KEEPING_SMALL = {
    *("Pass", "Dropout", "StopGradient", "Cast", "Reshape", "Squeeze", "TransposeDimensions", "Slice", "RowStack"),
    *("Plus", "Minus", "Negate", "Abs", "ElementTimes", "Clip", "If", "ReduceElements", "SumColumnElements", "Pooling"),
    *("PastValue", "FutureValue", "GatherPacked", "UnpackSequence", "ReconcileDynamicAxis", "convertor::SequenceSlice"),
}
_MOST_VISITED = 64


@lowers(cntk.Sigmoid, cntk.StableSigmoid)
def sigmoid(b: Lowering, op: Operator, x: Operand) -> Operand:
    if _is_magnified(op.node):
        return b.elementwise(lambda x: b.Reciprocal(b.Add(b.Exp(b.Neg(x)), 1)), x)
    return b.elementwise(b.Sigmoid, x)


def _is_magnified(node: Node) -> bool:
    """Whether a node nearby tells one tiny result from another."""
    visited = [node]
    for each in visited:
        for reader, _ in each.output.uses:
            if reader.op in _MAGNIFYING:
                return True
            if reader.op in _KEEPING_SMALL and len(visited) < _MOST_VISITED and reader not in visited:
                visited.append(reader)
    return False
