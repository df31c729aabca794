"""Asks ONNX about a single node: the types of its outputs, and the function that defines its operator."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from onnx import (
    AttributeProto,
    FunctionProto,
    NodeProto,
    TypeProto,
    checker,
    defs,
    helper,
    numpy_helper,
    shape_inference,
)

from convertor.dialects.onnx.attributes import kind_of, schema_kinds
from convertor.dialects.onnx.constants import Constants
from convertor.dialects.onnx.decoding import Decoder
from convertor.dialects.onnx.types import read_type, write_type
from convertor.ir import Function, Node, Tensor, TensorType


def infer_node(node: Node, opset: int, constants: Constants) -> None:
    """Type the outputs of a node without subgraphs, as far as its inputs' types and small constants allow."""
    if any(node.subgraphs()) or not all(value.type for value in node.operands):
        return
    message = _message(node, opset)
    arrays = {f"in{position}": constants.of(value) for position, value in enumerate(node.inputs) if value}
    data = {name: numpy_helper.from_array(array) for name, array in arrays.items() if array is not None}
    types = {f"in{position}": type for position, type in enumerate(_input_types(node))}
    with suppress(shape_inference.InferenceError, checker.ValidationError, defs.SchemaError, ValueError):
        inferred = shape_inference.infer_node_outputs(defs.get_schema(node.op, opset, ""), message, types, data)
        for name, value in zip(message.output, node.outputs, strict=True):
            if value is not None and name in inferred:
                value.type = read_type(inferred[name]) or value.type
    if node.op in ("ConstantOfShape", "Reshape") and isinstance(type := node.output.type, TensorType):
        sizes = constants.partly(node.operands[-1])
        if sizes is not None and sizes.dtype == object:
            node.output.type = TensorType(type.dtype, tuple(None if size in (0, -1) else size for size in sizes))


def definition(node: Node, opset: int) -> Function | None:
    """The function by which ONNX defines the node in terms of other operators, if there is one."""
    schema: Any = defs.get_schema(node.op, opset, "")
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
    del body.output[len(node.outputs) :]  # It lists the optional outputs that it does not compute.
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
        content: Any = numpy_helper.from_array(value.numpy()) if isinstance(value, Tensor) else value
        content = float(content) if kind == AttributeProto.FLOAT else content
        message.attribute.append(helper.make_attribute(name, content, attr_type=kind if content == () else None))
    return message
