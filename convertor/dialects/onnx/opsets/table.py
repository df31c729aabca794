"""What each new version of an operator changed. A version that is not in this table is never passed through."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

from convertor.core.errors import ConvertorError
from convertor.ir import Node, Value

if TYPE_CHECKING:
    from convertor.dialects.onnx.opsets.editor import Editor

Result: TypeAlias = Value | Sequence[Value | None] | None
Rule: TypeAlias = Callable[["Editor", Node], Result]
"""A rule edits the node in place and returns None, or builds other nodes and returns what replaces its outputs."""
Direction: TypeAlias = Literal["down", "up"]

RULES: dict[tuple[Direction, str, int], Rule] = {}
"""Going "down", a rule gets a node as that version defines it. Going "up", as the version before it does."""

EXPERIMENTAL = 0
"""The version to register a rule under if its operator is in no opset any more."""

REDUCTIONS = (
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare ReduceSum"
)

# These versions kept the meaning of every older node, and only added element types, attributes, inputs or outputs.
# Going up needs nothing. Going down, `schemas.fit` compares the node with the older schema. A rule overrides an entry.
_EXTENDED = {
    3: "GRU",
    6: """Abs Add BatchNormalization Ceil Clip Div Dropout Elu Exp Floor Gemm HardSigmoid InstanceNormalization
        LeakyRelu Log Max Mean Min Mul Neg PRelu Reciprocal Relu Sigmoid Sqrt Sub Sum Tanh""",
    7: "AveragePool",
    8: "Max MaxPool Mean Min Sum",
    9: "BatchNormalization Cast Constant Flatten Gemm Greater Less MatMul PRelu",
    10: "AveragePool MaxPool",
    11: f"""ArgMax ArgMin AveragePool Compress Concat Constant Conv ConvTranspose DepthToSpace Equal Flatten Gather Gemm
        Hardmax If LogSoftmax Loop LpPool MaxPool MaxUnpool NonMaxSuppression OneHot Scan Slice Softmax Split Squeeze
        TopK Unsqueeze {REDUCTIONS}""",
    12: "ArgMax ArgMin Clip Constant GatherND Max MaxPool Min Pow ReduceMax ReduceMin",
    13: f"""Abs Add ArgMax ArgMin Cast Ceil Clip Concat Constant DepthToSpace DequantizeLinear Div Dropout Equal Erf Exp
        Expand Flatten Floor Gather GatherElements GatherND Gemm Greater Identity If IsNaN LRN Less Log Loop MatMul Max
        Mean MeanVarianceNormalization Min Mod Mul Neg NegativeLogLikelihoodLoss NonZero Pad Pow QuantizeLinear
        Reciprocal Relu Reshape ScatterElements ScatterND Shape Sigmoid Sign Size Slice SoftmaxCrossEntropyLoss
        SpaceToDepth Sqrt Sub Sum Tanh Tile Transpose {REDUCTIONS.removesuffix("ReduceSum")}""",
    14: "Add CumSum Div GRU Identity LSTM Mul RNN Relu Reshape Sub",
    15: "BatchNormalization Pow Shape",
    16: "GreaterOrEqual Identity If LeakyRelu LessOrEqual Loop PRelu Scan ScatterElements ScatterND Where",
    18: "LpPool OptionalGetElement OptionalHasElement Pad Resize ScatterElements ScatterND",
    19: """AveragePool Cast CastLike Constant DequantizeLinear Equal Identity If Loop Pad QuantizeLinear Reshape Resize
        Scan Shape Size""",
    20: "ConstantOfShape IsInf IsNaN ReduceMax ReduceMin",
    21: """Cast CastLike Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop Pad QLinearMatMul
        QuantizeLinear Reshape Scan Shape Size Squeeze Transpose Unsqueeze""",
    22: """Acos Acosh Asin Asinh Atan Atanh Bernoulli Conv ConvTranspose Cos Cosh DeformConv Det Dropout Elu EyeLike GRU
        GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample HardSigmoid HardSwish InstanceNormalization LSTM
        LpNormalization LpPool MaxRoiPool MaxUnpool Mish Multinomial NegativeLogLikelihoodLoss RNN RandomNormal
        RandomNormalLike RandomUniform RandomUniformLike RoiAlign Round Selu Sin Sinh Softplus Softsign Tan
        ThresholdedRelu""",
    23: """Cast CastLike Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop Pad QuantizeLinear Reshape
        Scan Shape Size Squeeze Transpose Unsqueeze""",
    24: """Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop Pad QuantizeLinear Reshape Scan Shape Size
        SplitToSequence Squeeze TopK Transpose Unsqueeze""",
    25: """Cast CastLike Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop Pad QuantizeLinear Reshape
        Scan Shape Size Squeeze Transpose Unsqueeze""",
    27: "Range",
    28: """BitShift Cast Celu Compress DepthToSpace DequantizeLinear Einsum Mod OneHot Optional OptionalGetElement
        OptionalHasElement QuantizeLinear ReduceLogSum ReduceLogSumExp ReverseSequence SpaceToDepth Unique""",
    29: "GatherND Gemm ScatterElements ScatterND",
}
EXTENDED = {(op, version) for version, ops in _EXTENDED.items() for op in ops.split()}


def down(version: int, ops: str) -> Callable[[Rule], Rule]:
    """Register the rule that takes these operators from `version` to the opset before it."""
    return _registrar("down", version, ops)


def up(version: int, ops: str) -> Callable[[Rule], Rule]:
    """Register the rule that takes these operators to `version` from the opset before it."""
    return _registrar("up", version, ops)


def _registrar(direction: Direction, version: int, ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update({(direction, op, version): rule for op in ops.split()})
        return rule

    return register


def require(condition: object, reason: str) -> None:
    """Refuse the node. `reason` follows its name in the message."""
    if not condition:
        raise ConvertorError(reason)
