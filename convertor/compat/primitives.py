"""Where CNTK's API differs from the graph's operators: in their names, and in the order of their inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from convertor.compat.to_graph import Operation
    from convertor.compat.variables import Variable

_NAMES = {
    "Cosine": "Cos",
    "DiagTimes": "ElementTimes",
    "ExponentialLinearUnit": "ELU",
    "If": "Select",
    "MaxUnpooling": "Unpooling",
    "NDCG1Eval": "NDCG",
    "OneHot": "OneHotOp",
    "Padding": "Pad",
    "RectifiedLinear": "ReLU",
    "RowStack": "Splice",
    "SquareError": "SquaredError",
    "SumElements": "SumAll",
    "ToBatchAxisNode": "ToBatchAxis",
    "ToSequence": "ToSequenceOp",
    "ToSequenceLike": "ToSequenceLikeOp",
    "TransposeDimensions": "TransposeAxes",
    "UnpackSequence": "UnpackSequenceOp",
}
_SWAPPED = "ClassificationError CrossEntropyWithSoftmax GatherPacked LambdaRank Logistic NDCG1Eval OptimizedRNNStack"
_ORDERS = dict.fromkeys(_SWAPPED.split(), (1, 0)) | {"Clip": (2, 0, 1), "ScatterPacked": (2, 1, 0)}


def api_name(op: str) -> str:
    return _NAMES.get(op, op)


def in_api_order(operation: Operation | None, operands: Sequence[Variable], as_written: bool) -> list[Variable]:
    """With `as_written`, a product's inputs come as in Python's `times(x, W)`."""
    if operation is None or operation.formula or operation.domain:
        return list(operands)
    order = (1, 0) if as_written and operation.op in ("Times", "TransposeTimes") else _ORDERS.get(operation.op, ())
    return [*(operands[position] for position in order), *operands[len(order) :]]
