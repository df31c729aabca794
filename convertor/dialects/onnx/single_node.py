"""Asks ONNX about a single node: the types of its outputs, and the function that defines its operator."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

from onnx import (
    AttributeProto,
    FunctionProto,
    NodeProto,
    SparseTensorProto,
    TypeProto,
    checker,
    defs,
    helper,
    numpy_helper,
    shape_inference,
)

from convertor.dialects.onnx.attributes import kind_of, schema_kinds
from convertor.dialects.onnx.decoding import Decoder
from convertor.dialects.onnx.tensors import write_sparse_tensor
from convertor.dialects.onnx.types import read_type, write_type
from convertor.ir import Array, Function, Node, SparseTensor, Tensor, Type


def output_types(node: Node, opset: int, constants: Sequence[Array | None]) -> list[Type | None]:
    """The type of each output of a node without subgraphs, as far as its inputs' types and `constants` tell."""
    message = _message(node, opset)
    data = {f"in{at}": numpy_helper.from_array(array) for at, array in enumerate(constants) if array is not None}
    types = {f"in{position}": type for position, type in enumerate(_input_types(node))}
    try:
        inferred = shape_inference.infer_node_outputs(defs.get_schema(node.op, opset, ""), message, types, data)
    except (shape_inference.InferenceError, checker.ValidationError, defs.SchemaError, ValueError):
        inferred = {}
    return [read_type(inferred[name]) if name in inferred else None for name in message.output]


@cache
def input_position(op: str, name: str) -> int | None:
    """Where the newest version of the operator takes the input of this name. No version has moved one but Resize."""
    inputs = [each.name.lower() for each in defs.get_schema(op).inputs] if defs.has(op) else []
    return inputs.index(name.lower()) if name.lower() in inputs else None


@cache
def operators_with_functions() -> frozenset[str]:
    schemas: Any = defs.get_all_schemas()
    return frozenset(
        each.name for each in schemas if not each.domain and (each.has_function or each.has_context_dependent_function)
    )


def definition(node: Node, opset: int) -> Function | None:
    """The function by which ONNX defines the node in terms of other operators, if there is one."""
    schema: Any = defs.get_schema(node.op, opset, "")
    if any(node.subgraphs()):
        return None
    if versions := schema.context_dependent_function_opset_versions:
        types = [type.SerializeToString() for type in _input_types(node)]
        version, message = min(versions), _message(node, opset).SerializeToString()
        try:
            encoded = schema.get_context_dependent_function_with_opset_version(version, message, types)
        except (ValueError, RuntimeError):
            return None
    elif versions := schema.function_opset_versions:
        encoded = schema.get_function_with_opset_version(version := min(versions))
    else:
        return None
    if not encoded:
        return None
    body = FunctionProto.FromString(encoded)
    # It lists optional outputs that it does not compute. Nothing reads what stands in for those.
    computed = {name for each in body.node for name in each.output}
    body.output[:] = [name if name in computed else body.input[0] for name in body.output]
    function = Decoder(lambda entries, size: memoryview(b"")).function(body)
    function.opsets.setdefault("", version)
    return function


def _input_types(node: Node) -> list[TypeProto]:
    types = [TypeProto() for _ in node.inputs]
    for value, type in zip(node.inputs, types, strict=True):
        write_type(value.type if value else None, type)
    return types


def _message(node: Node, opset: int) -> NodeProto:
    message = NodeProto(
        op_type=node.op,
        input=[f"in{position}" if value else "" for position, value in enumerate(node.inputs)],
        output=[f"out{position}" if value else "" for position, value in enumerate(node.outputs)],
    )
    kinds = schema_kinds(node.op, "", opset)
    for name, value in node.attributes.items():
        kind: Any = kind_of(value, kinds.get(name))
        content = float(value) if kind == AttributeProto.FLOAT else _content(value)
        message.attribute.append(helper.make_attribute(name, content, attr_type=kind if content == () else None))
    return message


def _content(attribute: Any) -> Any:
    if isinstance(attribute, Tensor):
        return numpy_helper.from_array(attribute.numpy())
    if isinstance(attribute, SparseTensor):
        write_sparse_tensor(attribute, sparse := SparseTensorProto())
        return sparse
    if isinstance(attribute, Type):
        write_type(attribute, type := TypeProto())
        return type
    return attribute
