"""Finds from an ONNX node's schema which of its operands share a type, and notes which are indices, scales or flags."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from onnx import TensorProto, defs

from convertor.dialects.onnx.operators import traits_of
from convertor.dialects.onnx.types import code_of
from convertor.dialects.precision import Effect, Read, TypeGroup, declared_effect, effect_table, float_of, is_untyped
from convertor.ir import DType, Graph, Node, Value

# The effects that do not follow from an operator's traits.
_EFFECTS = effect_table(
    {
        Effect.MOVE: """Cast ConcatFromSequence Constant ConstantOfShape Optional OptionalGetElement SequenceAt
            SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SplitToSequence""",
        Effect.LIMIT: "Clip Max Min Relu",
        Effect.ARITHMETIC: """Abs Add AffineGrid Ceil Div Floor Mean Mod Neg Range Reciprocal ReduceMax ReduceMean
            ReduceMin Round Scatter ScatterElements ScatterND Sqrt Sub Sum TopK Unique""",
        Effect.SUM: "CumSum ReduceSum",
        Effect.PRODUCT: "Mul Pow ReduceL2 ReduceProd ReduceSumSquare",
        Effect.BOUNDED: """Atan Attention BatchNormalization Cos Erf Exp GRU GroupNormalization HardSigmoid Hardmax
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


class SchemaPort(NamedTuple):
    """An input or output of a schema. Those with the same type `variable` share a type; None means mixed types."""

    variable: str | None
    allowed: frozenset[DType]


class Signature(NamedTuple):
    inputs: list[SchemaPort]
    outputs: list[SchemaPort]
    attributes: frozenset[str]


@cache
def signature_of(op: str, opset: int) -> Signature | None:
    try:
        schema: Any = defs.get_schema(op, opset, "")
    except (defs.SchemaError, TypeError):  # TypeError: a version beyond 32 bits
        return None
    constraints = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}

    def declared(parameter: Any) -> SchemaPort:
        names = " ".join(constraints.get(parameter.type_str, [parameter.type_str]))
        allowed = frozenset(dtype for dtype in DType if dtype.is_float and f"({onnx_name(dtype).lower()})" in names)
        return SchemaPort(parameter.type_str if parameter.is_homogeneous else None, allowed)

    return Signature([*map(declared, schema.inputs)], [*map(declared, schema.outputs)], frozenset(schema.attributes))


@cache
def onnx_name(dtype: DType) -> str:
    names = {code: name for name, code in TensorProto.DataType.items()}
    return names.get(code_of(dtype), dtype.name)


def ports_of(node: Node, signature: Signature) -> Iterator[tuple[SchemaPort, Read | Value]]:
    for position, value in enumerate(node.inputs):
        if value is not None and signature.inputs:
            yield signature.inputs[min(position, len(signature.inputs) - 1)], Read(node, position)
    for position, value in enumerate(node.outputs):
        if value is not None and signature.outputs:
            yield signature.outputs[min(position, len(signature.outputs) - 1)], value


def value_at(port: Read | Value) -> Value:
    return port.value if isinstance(port, Read) else port


def groups_of(node: Node, opset: int) -> list[TypeGroup]:
    signature = None if node.domain else signature_of(node.op, opset)
    if signature is None or node.op in ("BitCast", "CastLike"):
        return []
    if node.op in ("If", "Loop", "Scan", "SequenceMap"):
        return [group for ports in control_ports(node, opset) if (group := _control_group(node, ports))]
    ports = list(ports_of(node, signature))
    if node.op == "Cast":
        return _cast_groups(node, ports)
    if any(declared.allowed and is_untyped(value_at(port)) for declared, port in ports):
        return []
    # Runtimes have few kernels that mix precisions, so operands that share a type now go on sharing one.
    groups: dict[tuple[DType, frozenset[DType]], TypeGroup] = {}
    for declared, port in ports:
        if dtype := float_of(value_at(port).type):
            apart = isinstance(port, Read) and port.position == _FLOAT32_INPUTS.get(node.op)
            allowed = _FLOAT32 if apart or node.op in _QUANTIZERS else declared.allowed
            key = (dtype, allowed & {DType.FLOAT16, DType.FLOAT32, DType.FLOAT64})
            group = groups.setdefault(key, TypeGroup(dtype, _effect(node), node, allowed=allowed))
            group.allowed = allowed & (group.allowed or allowed)
            _add_port(group, port)
    for group in groups.values():
        _describe(group, node)
    return list(groups.values())


def _add_port(group: TypeGroup, port: Read | Value) -> None:
    if isinstance(port, Read):
        group.reads.append(port)
    else:
        group.results.append(port)


def _effect(node: Node) -> Effect:
    left = node.operands[0].shape if node.op == "MatMul" and node.operands else None
    if left and left[-1] == 1:  # An outer product, as of positions.
        return Effect.PRODUCT
    return _EFFECTS.get(node.op) or declared_effect(traits_of(node))


def _describe(group: TypeGroup, node: Node) -> None:
    group.takes_any_type = node.op in ("Constant", "ConstantOfShape") or node.op in _SHAPE_READERS
    group.indices = [read.value for read in group.reads if read.position in _INDEX_INPUTS.get(node.op, ())]
    if node.op in _SHAPE_READERS:
        group.layouts = group.operands
    elif node.op in _PRODUCTS:
        group.factors = node.operands[:2]
    elif node.op == "Range":
        group.indices += group.results
    elif node.op == "BatchNormalization" and len(node.operands) > 4:
        group.variance = node.operands[4]


def _cast_groups(node: Node, ports: list[tuple[SchemaPort, Read | Value]]) -> list[TypeGroup]:
    if len(ports) != 2:
        return []
    source, result = (value_at(port) for _, port in ports)
    given, made = float_of(source.type), float_of(result.type)
    if not (dtype := made or given):
        return []
    group = TypeGroup(
        dtype, Effect.MOVE, node, [Read(node, 0)] if given else [], [result] if made else [], takes_any_type=True
    )
    group.allowed = ports[1][0].allowed
    other = (source if made else result).dtype
    if other is DType.BOOL:
        group.flags = group.results
    elif other and "int" in other and (given or other.bits > 8):  # Every float type represents 8-bit integers.
        group.indices = [source if given else result]
    return [group]


def control_ports(node: Node, opset: int) -> list[list[Read | Value]]:
    """For each value that If, Loop or Scan passes into or out of its body, the inputs and outputs that carry it."""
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


def _control_group(node: Node, ports: list[Read | Value]) -> TypeGroup | None:
    dtypes = {float_of(value_at(port).type) for port in ports}
    if len(dtypes) != 1 or not (dtype := dtypes.pop()):
        return None
    group = TypeGroup(dtype, Effect.MOVE, node)
    for port in ports:
        _add_port(group, port)
    return group
