"""Types and checks an `onnx` model with ONNX's own shape inference and checker."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from onnx import GraphProto, ModelProto, ValueInfoProto, shape_inference

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.dialects.onnx.checking import ONNX_ERRORS, check_message, invalid
from convertor.dialects.onnx.fields import PRIVATE, SourceFile
from convertor.dialects.onnx.model_encoding import Encoded, encode
from convertor.dialects.onnx.names import check_interface_names
from convertor.dialects.onnx.parts import parts_of
from convertor.dialects.onnx.types import read_type
from convertor.ir import Array, Graph, Model, OptionalType, SequenceType, SparseTensor, Tensor, TensorType, Type, Value

_CONSTANT_TYPES = {"value_float": np.float32, "value_int": np.int64, "value_string": np.object_}


def infer_types(model: Model) -> None:
    """Fill in the type of each value that ONNX can find, in subgraphs too.

    A type that is there already counts as true, and is only made more exact: set those that a change made stale to
    None first.
    """
    for part in parts_of(model):
        _infer_part(part)


def _infer_part(model: Model) -> None:
    encoded = encode(model, Report(), for_inference=True)
    try:
        inferred = shape_inference.infer_shapes(encoded.message, data_prop=True)
    except ONNX_ERRORS as error:
        raise invalid(error) from error
    values = {name: value for value, name in encoded.names.items()}
    symbols = {size for value in values.values() for size in _shape_within(value.type) if isinstance(size, str)}
    for info in _descriptions(inferred.graph):
        value = values.get(info.name)
        if value is not None and value.tensor is None:
            value.type = _without_new_symbols(read_type(info.type), symbols) or value.type
    for value in values.values():
        if value.type is None and value.tensor is not None:
            value.type = value.tensor.type


def check(model: Model) -> None:
    """Raise a ConvertorError unless the model passes ONNX's checker and strict shape inference."""
    _checked(model if _outputs_are_typed(model.graph) else model.copy(), None, Report())


def to_message(model: Model, report: Report) -> tuple[ModelProto, dict[str, Tensor]]:
    """The message of a model in the `onnx` dialect, once it has passed ONNX's checker and strict shape inference.

    If the model was read from an ONNX file, the faults that the file had already are warnings. The message declares
    each large tensor as external data, at a location that starts with "#"; the dictionary gives the tensor for each
    location. If an output has no type, the model's types are inferred first.
    """
    encoded = _checked(model, model.private.get(PRIVATE), report)
    return encoded.message, encoded.left_out


def _checked(model: Model, origin: SourceFile | None, report: Report) -> Encoded:
    check_interface_names(model.graph)
    if not _outputs_are_typed(model.graph):
        with suppress(ConvertorError):  # The check below reports it.
            infer_types(model)
    encoded = encode(model, report)
    check_message(encoded.message, origin, report)
    return encoded


def constant_of(value: Value, graph: Graph) -> Tensor | None:
    """The data of a parameter or of a Constant node; None for any other value.

    `graph` is the model's main graph: a parameter among its inputs is only a default, and so no constant.
    """
    node = value.producer
    if node is None:
        return None if value.tensor is None or value in graph.inputs else value.tensor.to_dense()
    if (node.op, node.domain, len(node.attributes)) != ("Constant", "", 1):
        return None
    ((name, content),) = node.attributes.items()
    if isinstance(content, Tensor | SparseTensor):
        return content.to_dense()
    dtype = _CONSTANT_TYPES.get(name.removesuffix("s"))
    if dtype is None or not isinstance(content, int | float | str | bytes | tuple):
        return None
    array: Array = np.array(content, dtype)
    if dtype is np.object_:
        array.flat[:] = [each.encode() if isinstance(each, str) else each for each in array.flat]
    return Tensor(array)


def _outputs_are_typed(graph: Graph) -> bool:
    return not any(
        value.type is None or (value.known_type and None in (value.dtype, value.shape)) for value in graph.outputs
    )


def _descriptions(root: GraphProto) -> Iterator[ValueInfoProto]:
    pending = [root]
    while pending:
        graph = pending.pop()
        for infos in (graph.value_info, graph.output, graph.input):
            yield from infos
        for node in graph.node:
            for attribute in node.attribute:
                pending += [attribute.g] if attribute.HasField("g") else attribute.graphs


def _shape_within(type: Type | None) -> tuple[int | str | None, ...]:
    while isinstance(type, SequenceType | OptionalType):
        type = type.element
    return type.shape or () if isinstance(type, TensorType) else ()


def _without_new_symbols(type: Type | None, symbols: set[str]) -> Type | None:
    """Inference makes up a name for each size that it does not know; those stay unknown here."""
    if isinstance(type, SequenceType | OptionalType):
        return replace(type, element=_without_new_symbols(type.element, symbols))
    if not isinstance(type, TensorType) or not type.shape:
        return type
    shape = tuple(None if isinstance(size, str) and size not in symbols else size for size in type.shape)
    return type if shape == type.shape else replace(type, shape=shape)
