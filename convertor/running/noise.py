"""Where two correct implementations of a node may round differently."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from convertor.dialects.cntk.operator import Operator
from convertor.ir import Array

_EXACT = {
    *("Abs", "Negate", "RectifiedLinear", "If", "Clip", "Pass", "StopGradient", "Dropout", "ConstantOp", "Gather"),
    *("Reshape", "Squeeze", "TransposeDimensions", "Slice", "RowStack", "RowRepeat", "Padding", "Crop", "TopK"),
    *("UnpackBatchAxis", "ToBatchAxisNode", "MaxUnpooling", "ROIPooling", "ReconcileDynamicAxis", "PastValue"),
    *("FutureValue", "GatherPacked", "UnpackSequence", "ToSequence", "ToSequenceLike"),
}
_SATURATING = {"Sigmoid", "StableSigmoid", "Tanh", "OptimizedRNNStack"}
_SUMMING = {"Times", "TransposeTimes", "Convolution", "BatchNormalization", "SumColumnElements", "CosDistance"}


def error_scale(operator: Operator, rows: Array, magnitudes: Callable[[Array], Array]) -> Array | float | None:
    """What the rounding error of each element is proportional to; None if the node only moves or picks elements."""
    attributes = operator.node.attributes
    if operator.op in _EXACT or attributes.get("kind") == "max" or attributes.get("reduction") in ("Max", "Min"):
        return None
    if operator.op in _SATURATING:  # Runtimes approximate these to an absolute error.
        return 0.25
    scale = magnitudes(rows)
    if operator.op in _SUMMING:  # A sum that happens to be small has the error of its neighbours.
        return scale + (scale > 0) * scale.mean(tuple(range(1, rows.ndim)) or 0, np.float64, keepdims=True)
    return scale
