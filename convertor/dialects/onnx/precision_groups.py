"""Which operands of an ONNX node share a type, from its schema, and what its numbers mean."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from onnx import defs

from convertor.dialects.onnx.runtime_gaps import without_kernel
from convertor.dialects.onnx.types import code_of
from convertor.dialects.precision import Read, Role, Slot, float_of, is_untyped, role_table
from convertor.ir import DType, Graph, Node, TensorType, Value

_ROLES = role_table(
    {
        Role.MOVE: """Cast CenterCropPad Compress Concat ConcatFromSequence Constant ConstantOfShape DepthToSpace Expand
            Flatten Gather GatherElements GatherND Identity Optional OptionalGetElement Pad Reshape ReverseSequence
            SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert Slice SpaceToDepth Split
            SplitToSequence Squeeze Tile Transpose Trilu Unsqueeze Where""",
        Role.LIMIT: "Clip Max Min Relu",
        Role.ARITHMETIC: """Abs Add AffineGrid Ceil Div Floor Mean Mod Neg Range Reciprocal ReduceMax ReduceMean
            ReduceMin Round Scatter ScatterElements ScatterND Sqrt Sub Sum TopK Unique""",
        Role.SUM: "CumSum ReduceSum",
        Role.PRODUCT: "Mul Pow ReduceL2 ReduceProd ReduceSumSquare",
        Role.COMPARISON: "Equal Greater GreaterOrEqual Less LessOrEqual",
        Role.BOUNDED: """Atan Attention BatchNormalization Cos Erf Exp GRU GroupNormalization HardSigmoid Hardmax
            InstanceNormalization LSTM LayerNormalization Log LpNormalization MeanVarianceNormalization OneHot
            RMSNormalization Sigmoid Sign Sin Softmax Softsign Tanh""",
    }
)
_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Mul"}
_INDEX_INPUTS = {
    "GridSample": (1,),
    "MaxRoiPool": (1,),
    "NonMaxSuppression": (0,),
    "OneHot": (0, 1),
    "Range": (0, 1, 2),
    "Resize": (1, 2),
    "RoiAlign": (1,),
    "Upsample": (1,),
}
# Inputs that the schema would let share the type of the data, but that runtimes take in float32.
_FLOAT32_INPUTS = {"Resize": 1, "Dropout": 1}
# Rounding a scale would move every quantized value.
_QUANTIZERS = {"DequantizeLinear", "DequantizePacked", "QLinearMatMul", "QuantizeLinear"}
_SHAPE_READERS = {"OptionalHasElement", "SequenceLength", "Shape", "Size"}
_FLOAT32 = frozenset({DType.FLOAT32})


class Formal(NamedTuple):
    """An input or output of a schema. Those with one `variable` have one type; a variadic mixture has none."""

    variable: str | None
    allowed: frozenset[DType]


class Signature(NamedTuple):
    inputs: list[Formal]
    outputs: list[Formal]
    attributes: frozenset[str]


@cache
def signature_of(op: str, opset: int) -> Signature | None:
    try:
        schema: Any = defs.get_schema(op, opset, "")
    except (defs.SchemaError, TypeError):  # TypeError: a version beyond 32 bits
        return None
    constraints = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}

    def formal(parameter: Any) -> Formal:
        names = " ".join(constraints.get(parameter.type_str, [parameter.type_str]))
        allowed = frozenset(dtype for dtype in DType if dtype.is_float and f"({onnx_name(dtype).lower()})" in names)
        return Formal(parameter.type_str if parameter.is_homogeneous else None, allowed)

    return Signature([*map(formal, schema.inputs)], [*map(formal, schema.outputs)], frozenset(schema.attributes))


@cache
def onnx_name(dtype: DType) -> str:
    from onnx import TensorProto

    names = {code: name for name, code in TensorProto.DataType.items()}
    return names.get(code_of(dtype), dtype.name)


def ports_of(node: Node, signature: Signature) -> Iterator[tuple[Formal, Read | Value]]:
    for position, value in enumerate(node.inputs):
        if value is not None and signature.inputs:
            yield signature.inputs[min(position, len(signature.inputs) - 1)], Read(node, position)
    for position, value in enumerate(node.outputs):
        if value is not None and signature.outputs:
            yield signature.outputs[min(position, len(signature.outputs) - 1)], value


def value_at(port: Read | Value) -> Value:
    return port.value if isinstance(port, Read) else port


def slots_of(node: Node, opset: int) -> list[Slot]:
    signature = None if node.domain else signature_of(node.op, opset)
    if signature is None or node.op in ("BitCast", "CastLike"):
        return []
    if node.op in ("If", "Loop", "Scan", "SequenceMap"):
        return [slot for ports in control_ports(node, opset) if (slot := _control_slot(node, ports))]
    ports = list(ports_of(node, signature))
    if node.op == "Cast":
        return _cast_slots(node, ports)
    if any(formal.allowed and is_untyped(value_at(port)) for formal, port in ports):
        return []
    # Runtimes have few kernels that mix precisions, so what has one type now keeps having one.
    slots: dict[tuple[DType, frozenset[DType]], Slot] = {}
    for formal, port in ports:
        if dtype := float_of(value_at(port).type):
            apart = isinstance(port, Read) and port.position == _FLOAT32_INPUTS.get(node.op)
            allowed = _FLOAT32 if apart or node.op in _QUANTIZERS else formal.allowed
            key = (dtype, allowed & {DType.FLOAT16, DType.FLOAT32, DType.FLOAT64})
            slot = slots.setdefault(key, Slot(dtype, _role(node), node, allowed=allowed))
            slot.allowed = allowed & (slot.allowed or allowed)
            _enter(slot, port)
    for slot in slots.values():
        _describe(slot, node, opset)
    return list(slots.values())


def _enter(slot: Slot, port: Read | Value) -> None:
    if isinstance(port, Read):
        slot.reads.append(port)
    else:
        slot.results.append(port)


def _role(node: Node) -> Role:
    left = node.operands[0].type if node.op == "MatMul" and node.operands else None
    if isinstance(left, TensorType) and left.shape and left.shape[-1] == 1:  # An outer product, as of positions.
        return Role.PRODUCT
    return _ROLES.get(node.op, Role.LAYER)


def _describe(slot: Slot, node: Node, opset: int) -> None:
    slot.without_kernel = without_kernel(node, opset)
    slot.adapts = node.op in ("Constant", "ConstantOfShape") or node.op in _SHAPE_READERS
    slot.indices = [read.value for read in slot.reads if read.position in _INDEX_INPUTS.get(node.op, ())]
    if node.op in _SHAPE_READERS:
        slot.layouts = slot.operands
    elif node.op in _PRODUCTS:
        slot.factors = node.operands[:2]
    elif node.op == "Range":
        slot.indices += slot.results
    elif node.op == "BatchNormalization" and len(node.operands) > 4:
        slot.variance = node.operands[4]


def _cast_slots(node: Node, ports: list[tuple[Formal, Read | Value]]) -> list[Slot]:
    if len(ports) != 2:
        return []
    source, result = (value_at(port) for _, port in ports)
    given, made = float_of(source.type), float_of(result.type)
    if not (dtype := made or given):
        return []
    slot = Slot(dtype, Role.MOVE, node, [Read(node, 0)] if given else [], [result] if made else [], adapts=True)
    slot.allowed = ports[1][0].allowed
    other = getattr((source if made else result).type, "dtype", None)
    if other is DType.BOOL:
        slot.flags = slot.results
    elif other and "int" in other and (given or other.bits > 8):  # Any type holds every byte.
        slot.indices = [source if given else result]
    return [slot]


def control_ports(node: Node, opset: int) -> list[list[Read | Value]]:
    """For each value that a node hands to its subgraphs, carries or gets back, the places where it shows."""
    bodies: list[Graph] = list(node.subgraphs())
    # A Loop's count and condition, and the lengths of the first Scan, come before the values.
    outer, inner, returned = (2, 2, 1) if node.op == "Loop" else (int(node.op == "Scan" and opset < 9), 0, 0)
    entering: list[list[Read | Value]] = [
        [Read(node, position), *(each for body in bodies for each in body.inputs[inner + position - outer :][:1])]
        for position in range(outer, len(node.inputs))
        if node.op != "If" and node.inputs[position]
    ]
    leaving: list[list[Read | Value]] = [
        [*(Read(body, returned + at) for body in bodies if returned + at < len(body.outputs)), *filter(None, [value])]
        for at, value in enumerate(node.outputs)
    ]
    scanned = node.attributes.get("num_scan_inputs", 0)
    carried = len(entering) - scanned if node.op in ("Loop", "Scan") and isinstance(scanned, int) else 0
    states = [first + second for first, second in zip(entering[:carried], leaving, strict=False)]
    return states + entering[len(states) :] + leaving[len(states) :]


def _control_slot(node: Node, ports: list[Read | Value]) -> Slot | None:
    dtypes = {float_of(value_at(port).type) for port in ports}
    if len(dtypes) != 1 or not (dtype := dtypes.pop()):
        return None
    slot = Slot(dtype, Role.MOVE, node)
    for port in ports:
        _enter(slot, port)
    return slot
