"""The traits of ONNX's operators. An operator that is not listed here has none."""

from __future__ import annotations

from dataclasses import dataclass, replace

from convertor.ir import Node, Value


@dataclass(frozen=True)
class OperatorTraits:
    elementwise: bool = False
    """Each element of the result depends only on the elements at its own position, after broadcasting."""
    exact: bool = False
    """It does not round."""
    moves_elements: bool = False
    """Each element of the first result is a copy of one in the `data_inputs`, or a fill value."""
    keeps_order: bool = False
    """It changes at most the shape, as Reshape does."""
    reads_only_type: bool = False
    """The result depends on the first input's shape and element type, and not on its elements."""
    reduces: bool = False
    """It is a Reduce operator, with `axes` and `keepdims`."""
    compares: bool = False
    whole_result: bool = False
    """The result is a whole number, whatever its element type is."""
    never_negative: bool = False
    random: bool = False
    data: range = range(1 << 31)
    """The positions of the inputs that hold data. The others are indices, sizes or conditions."""


_FIRST = range(1)
_ELEMENTWISE = OperatorTraits(elementwise=True)
_EXACT_ELEMENTWISE = OperatorTraits(elementwise=True, exact=True)
_MOVING = OperatorTraits(exact=True, moves_elements=True, data=_FIRST)
_REDUCTION = OperatorTraits(reduces=True, data=_FIRST)
_DECLARED = {
    """Acos Acosh Add Asin Asinh Atan Atanh Cast CastLike Celu Cos Cosh Div Elu Erf Gelu HardSigmoid HardSwish LeakyRelu
    Log Log1p Mean Mish Mod Mul PRelu Pow Reciprocal Selu Shrink Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan
    Tanh""": _ELEMENTWISE,
    "Exp Sigmoid": replace(_ELEMENTWISE, never_negative=True),
    """And BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Clip IsInf IsNaN Max Min Neg Not Or ThresholdedRelu
    Xor""": _EXACT_ELEMENTWISE,
    "Abs Relu": replace(_EXACT_ELEMENTWISE, never_negative=True),
    "Ceil Floor Round Sign": replace(_EXACT_ELEMENTWISE, whole_result=True),
    "Equal Greater GreaterOrEqual Less LessOrEqual": replace(_EXACT_ELEMENTWISE, compares=True),
    "Identity": replace(_MOVING, keeps_order=True, elementwise=True),
    "Flatten Reshape Squeeze Unsqueeze": replace(_MOVING, keeps_order=True),
    """CenterCropPad Compress DepthToSpace Expand Gather GatherElements GatherND ReverseSequence Slice SpaceToDepth
    Split Tile Transpose Trilu""": _MOVING,
    "Concat": OperatorTraits(exact=True, moves_elements=True),
    "Pad": replace(_MOVING, data=range(0, 3, 2)),
    "Where": replace(_MOVING, elementwise=True, data=range(1, 3)),
    "ReduceL1 ReduceL2 ReduceSumSquare": replace(_REDUCTION, never_negative=True),
    "ReduceLogSum ReduceLogSumExp ReduceMean ReduceProd ReduceSum": _REDUCTION,
    "ReduceMax ReduceMin": replace(_REDUCTION, exact=True),
    "GlobalMaxPool MaxPool TopK": OperatorTraits(exact=True, data=_FIRST),
    "ArgMax ArgMin Hardmax NonZero": OperatorTraits(exact=True, whole_result=True, never_negative=True),
    "Softmax": OperatorTraits(never_negative=True),
    "EyeLike Shape Size": OperatorTraits(exact=True, reads_only_type=True, whole_result=True, never_negative=True),
    "Bernoulli Multinomial RandomNormal RandomUniform": OperatorTraits(random=True),
    "RandomNormalLike RandomUniformLike": OperatorTraits(random=True, reads_only_type=True),
}
_TRAITS = {op: traits for ops, traits in _DECLARED.items() for op in ops.split()}
_NONE = OperatorTraits()

REDUCTIONS = tuple(op for op, traits in _TRAITS.items() if traits.reduces)


def traits_of(node: Node) -> OperatorTraits:
    return _NONE if node.domain else _TRAITS.get(node.op, _NONE)


def data_inputs(node: Node) -> list[Value]:
    """The inputs that hold data, without indices, sizes and conditions."""
    positions = traits_of(node).data
    return [value for position, value in enumerate(node.inputs) if value and position in positions]
