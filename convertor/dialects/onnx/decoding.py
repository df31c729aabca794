"""The messages of graphs and functions → the IR."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable
from typing import Any

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
)

from convertor.core.errors import ConvertorError
from convertor.dialects.onnx.attributes import FIELDS, ITEM_KINDS
from convertor.dialects.onnx.fields import PRIVATE, Declaration, domain_of, part_of, read_notes, read_opsets, text
from convertor.dialects.onnx.tensors import ExternalData, read_sparse_tensor, read_tensor
from convertor.dialects.onnx.types import read_type
from convertor.ir import AttributeRef, Function, Graph, Node, SparseTensor, Tensor, Value

Scope = ChainMap[str, Value]


class Decoder:
    """Subgraphs are read by recursion, which protobuf's limit on nesting keeps shallow."""

    def __init__(self, external: ExternalData) -> None:
        self._external = external

    def graph(self, message: GraphProto, outer: Scope, *, inputs_have_defaults: bool = True) -> Graph:
        """Without `inputs_have_defaults`, an input that has an initializer is only a parameter."""
        graph, scope = Graph(name=text(message.name)), outer.new_child()
        read_notes(message, graph)
        for dense in message.initializer:
            graph.parameters.append(_define(dense.name, scope, read_tensor(dense, self._external)))
        for sparse in message.sparse_initializer:
            graph.parameters.append(_define(sparse.values.name, scope, read_sparse_tensor(sparse, self._external)))
        parameters = dict(scope.maps[0])
        for info in message.input:
            value = parameters.pop(info.name, None) or _define(info.name, scope)
            if value.tensor is None or inputs_have_defaults:
                value.type = None
                graph.inputs.append(value)
            _describe(value, info, "input")
        self._nodes(message.node, graph, scope)
        for info in message.output:
            graph.outputs.append(_find(info.name, scope, "output"))
            if info.name in scope.maps[0]:
                _describe(graph.outputs[-1], info, "output")
        unattached = _describe_inner(message.value_info, scope)
        if unattached or message.quantization_annotation:
            graph.private[PRIVATE] = GraphProto(
                value_info=unattached, quantization_annotation=message.quantization_annotation
            )
        return graph

    def function(self, message: FunctionProto) -> Function:
        body, scope = Graph(name=text(message.name)), Scope()
        read_notes(message, body)
        body.inputs = [_define(name, scope) for name in message.input]
        self._nodes(message.node, body, scope)
        body.outputs = [_find(name, scope, "output") for name in message.output]
        _describe_inner(message.value_info, scope)
        if details := _details(message.attribute_proto):
            body.private[PRIVATE] = NodeProto(attribute=details)
        return Function(
            body.name,
            body,
            domain=domain_of(message.domain),
            overload=text(message.overload),
            attributes=dict.fromkeys(map(text, message.attribute)) | self._attributes(message.attribute_proto, Scope()),
            opsets=read_opsets(message.opset_import),
        )

    def _nodes(self, messages: Iterable[NodeProto], graph: Graph, scope: Scope) -> None:
        # All outputs come first, since some tools leave the nodes unsorted.
        nodes = [(each, [_define(name, scope) if name else None for name in each.output]) for each in messages]
        for message, outputs in nodes:
            try:
                graph.add(self._node(message, outputs, scope))
            except ConvertorError as error:
                label = message.name or next(iter(message.output), "") or message.op_type
                error.message = f"node {label!r}: {error.message}"
                raise

    def _node(self, message: NodeProto, outputs: list[Value | None], scope: Scope) -> Node:
        node = Node(
            text(message.op_type),
            [_find(name, scope, "input") if name else None for name in message.input],
            outputs,
            self._attributes(message.attribute, scope),
            name=text(message.name),
            domain=domain_of(message.domain),
        )
        read_notes(message, node)
        details = _details(message.attribute)
        if details or message.overload or message.device_configurations:
            node.private[PRIVATE] = part_of(message, "overload", "device_configurations")
            node.private[PRIVATE].attribute.extend(details)
        return node

    def _attributes(self, messages: Iterable[AttributeProto], scope: Scope) -> dict[str, Any]:
        attributes: dict[str, Any] = {}
        for message in messages:
            name, kind = text(message.name), message.type
            if name in attributes:
                raise ConvertorError(f"the attribute {name!r} is given twice")
            if kind not in FIELDS:
                raise ConvertorError(f"the attribute {name!r} has no known type")
            content = getattr(message, FIELDS[kind])
            if message.ref_attr_name:
                attributes[name] = AttributeRef(text(message.ref_attr_name), AttributeProto.AttributeType.Name(kind))
            elif kind in (AttributeProto.INTS, AttributeProto.FLOATS):
                attributes[name] = tuple(content)
            elif kind in ITEM_KINDS:
                attributes[name] = tuple(self._item(item, scope) for item in content)
            else:
                attributes[name] = self._item(content, scope)
        return attributes

    def _item(self, item: Any, scope: Scope) -> Any:
        match item:
            case int() | float():
                return item
            case TensorProto():
                return read_tensor(item, self._external)
            case SparseTensorProto():
                return read_sparse_tensor(item, self._external)
            case GraphProto():
                return self.graph(item, scope)
            case TypeProto():
                return read_type(item)
        try:
            return item.decode()
        except UnicodeDecodeError:
            return item


def _define(name: str, scope: Scope, tensor: Tensor | SparseTensor | None = None) -> Value:
    if not name:
        raise ConvertorError("an input or initializer has no name")
    if name in scope.maps[0]:
        raise ConvertorError(f"{name!r} is defined twice")
    value = scope[name] = Value(text(name), tensor.type if tensor else None, tensor=tensor)
    return value


def _find(name: str, scope: Scope, role: str) -> Value:
    try:
        return scope[name]
    except KeyError:
        raise ConvertorError(f"the {role} {name!r} is not defined anywhere") from None


def _describe(value: Value, info: ValueInfoProto, role: str) -> None:
    """The first ValueInfoProto sets the value's type, doc and metadata. One that differs is stored for writing."""
    try:
        type = read_type(info.type)
    except ConvertorError as error:
        error.message = f"{value.name!r}: {error.message}"
        raise
    roles = value.private.setdefault(PRIVATE, {})
    if not roles:
        value.type = value.type or type
        read_notes(info, value)
    has_notes = value.doc or value.metadata or info.doc_string or info.metadata_props
    has_negative_size = any(dim.dim_value < 0 for dim in info.type.tensor_type.shape.dim)
    differs = type != value.type or (roles and has_notes) or has_negative_size
    roles[role] = Declaration(part_of(info, "type", "doc_string", "metadata_props"), value.type) if differs else None


def _describe_inner(infos: Iterable[ValueInfoProto], scope: Scope) -> list[ValueInfoProto]:
    """Apply the `value_info` entries. Return those that name no value of this graph."""
    unattached = []
    for info in infos:
        if info.name in scope.maps[0]:
            _describe(scope[info.name], info, "value_info")
        else:
            unattached.append(info)
    return unattached


def _details(attributes: Iterable[AttributeProto]) -> list[AttributeProto]:
    """The parts of attributes that their Python values lose: doc strings, and the types of empty lists."""
    return [
        part_of(each, "name", "type", "doc_string")
        for each in attributes
        if each.doc_string or (each.type in ITEM_KINDS and not getattr(each, FIELDS[each.type]))
    ]
