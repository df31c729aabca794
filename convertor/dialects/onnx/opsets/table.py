"""What each new version of an operator changed. A version that is not in this table is never passed through."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

from onnx.defs import onnx_opset_version

from convertor.dialects.onnx import operators
from convertor.ir import Node, Rule, Rules, Value

if TYPE_CHECKING:
    from convertor.dialects.onnx.opsets.editor import Editor

LOWEST_OPSET = 7
"""The lowest that is written. Older ones are only read."""
NEWEST_OPSET = min(29, onnx_opset_version())
"""The newest that both this table and the installed onnx know."""

Result: TypeAlias = Value | Sequence[Value | None] | None
Change: TypeAlias = Callable[["Editor", Node], Result]
"""It edits the node in place and returns None, or builds other nodes and returns what replaces its outputs."""
Direction: TypeAlias = Literal["down", "up"]

RULES: defaultdict[tuple[Direction, int], Rules] = defaultdict(Rules)
"""Going "down", a rule gets a node as that version defines it. Going "up", as the version before it does."""

EXPERIMENTAL = 0
"""The version to register a rule under if its operator is in no opset any more."""
EXPERIMENTAL_RULES = RULES["up", EXPERIMENTAL]

REDUCTIONS = " ".join(operators.REDUCTIONS)
LATE_REDUCTIONS = " ".join(op for op in operators.REDUCTIONS if op != "ReduceSum")
"""Those whose axes became an input in opset 18, and not in 13."""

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
        SpaceToDepth Sqrt Sub Sum Tanh Tile Transpose {LATE_REDUCTIONS}""",
    14: "Add CumSum Div GRU Identity LSTM Mul RNN Relu Reshape Sub",
    15: "BatchNormalization Pow Shape",
    16: "GreaterOrEqual Identity If LeakyRelu LessOrEqual Loop PRelu Scan ScatterElements ScatterND Where",
    18: "LpPool OptionalGetElement OptionalHasElement Pad Resize ScatterElements ScatterND",
    19: """AveragePool Cast CastLike Constant DequantizeLinear Equal Identity If Loop Pad QuantizeLinear Reshape Resize
        Scan Shape Size""",
    20: "ConstantOfShape IsInf IsNaN ReduceMax ReduceMin",
    21: """Cast CastLike Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop Pad QLinearMatMul
        QuantizeLinear Reshape Scan Shape Size Squeeze Transpose Unsqueeze""",
    22: """AveragePool MaxPool
        Acos Acosh Asin Asinh Atan Atanh Bernoulli Conv ConvTranspose Cos Cosh DeformConv Det Dropout Elu EyeLike GRU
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


def down(version: int, ops: str) -> Callable[[Change], Change]:
    """Register the rule that takes these operators from `version` to the opset before it."""
    return _registrar("down", version, ops)


def up(version: int, ops: str) -> Callable[[Change], Change]:
    """Register the rule that takes these operators to `version` from the opset before it."""
    return _registrar("up", version, ops)


def _registrar(direction: Direction, version: int, ops: str) -> Callable[[Change], Change]:
    def register(change: Change) -> Change:
        RULES[direction, version].add(as_rule(change), *ops.split())
        return change

    return register


def as_rule(change: Change) -> Rule:
    """A node's inputs differ from version to version, so a change reads them from the node."""
    return Rule(lambda b, node, *_: change(b, node))
