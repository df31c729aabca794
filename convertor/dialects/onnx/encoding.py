"""Graphs and functions → their messages. Nothing in the IR is changed."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, ValueInfoProto

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.dialects.onnx.attributes import FIELDS, ITEM_KINDS, kind_of, schema_kinds
from convertor.dialects.onnx.fields import PRIVATE, write_notes, write_opsets
from convertor.dialects.onnx.names import node_names, value_names
from convertor.dialects.onnx.tensors import write_sparse_tensor, write_tensor
from convertor.dialects.onnx.types import ir_version_of, read_type, write_type
from convertor.ir import AttributeRef, Function, Graph, Node, SparseTensor, Tensor, UniqueNames, Value, sorted_nodes


class Encoder:
    """Writes one graph, or one function's body, and the graphs nested in it.

    Large tensors go to `left_out`. An inner value's type is written only if its file stated it or no inference could
    find it; with `all_types`, every known type is. `ir_version` is the lowest that supports what was written.
    """

    def __init__(
        self,
        root: Graph,
        opsets: Mapping[str, int],
        left_out: dict[str, Tensor],
        report: Report,
        *,
        siblings_share: bool = False,
        all_types: bool = False,
    ) -> None:
        self.names = value_names(root, siblings_share=siblings_share)
        self.ir_version = 3
        self._root = root
        self._opsets = opsets
        self._left_out = left_out
        self._report = report
        self._all_types = all_types

    @cached_property
    def taken(self) -> UniqueNames:
        return UniqueNames(self.names.values())

    def graph(self, graph: Graph, message: GraphProto) -> None:
        message.name = graph.name or ("main" if graph is self._root else "body")
        write_notes(graph, message)
        for value in graph.inputs:
            self.declare(value, message.input.add(), "input")
        for value in graph.parameters:
            self._initializer(value, message)
        if graph is not self._root and set(graph.parameters) - set(graph.inputs):
            self._needs(4)
        self._nodes(graph, message)
        own = dict.fromkeys(graph.values())
        for value in graph.outputs:
            self.declare(value, output := message.output.add(), "output")
            if value not in own:  # A subgraph may read an outer value, but not return it.
                output.name = self.taken.claim(self.names[value])
                message.node.add(op_type="Identity", input=[self.names[value]], output=[output.name])
        self._inner_types(graph, message, {*graph.inputs, *graph.outputs})
        if PRIVATE in graph.private:
            self._unattached_types(graph, message)
            self._annotations(graph.private[PRIVATE], message)

    def function(self, function: Function, message: FunctionProto) -> None:
        body = function.body
        message.name, message.domain = function.name, function.domain
        if function.overload:
            message.overload = function.overload
        write_notes(body, message)
        write_opsets(self._opsets, message)
        message.input.extend(self.names[value] for value in body.inputs)
        message.output.extend(self.names[value] for value in body.outputs)
        message.attribute.extend(name for name, default in function.attributes.items() if default is None)
        defaults = {name: default for name, default in function.attributes.items() if default is not None}
        self._attributes(defaults, message.attribute_proto, {}, body.private.get(PRIVATE))
        self._needs(10 if function.overload else 9 if defaults else 8)
        for value in body.parameters:  # A function has no initializers.
            constant = message.node.add(op_type="Constant", output=[self.names[value]])
            name = "sparse_value" if isinstance(value.tensor, SparseTensor) else "value"
            self._attributes({name: value.tensor}, constant.attribute, {}, None)
        self._nodes(body, message)
        self._inner_types(body, message, set())

    def declare(self, value: Value, message: ValueInfoProto, role: str) -> None:
        """Describe the value as an "input", an "output" or a "value_info"."""
        stated = value.private.get(PRIVATE, {}).get(role)
        if stated is not None and stated.type == value.type and not self._all_types:
            message.CopyFrom(stated.message)
        else:
            write_type(value.type or (value.tensor.type if value.tensor else None), message.type)
            write_notes(value, message)
        message.name = self.names[value]
        self._needs(ir_version_of(value.type))

    def _left_out_for(self, tensor: Tensor) -> dict[str, Tensor] | None:
        return None if self._opsets.get("", 0) < 11 and tensor in self._one_hot_indices else self._left_out

    @cached_property
    def _one_hot_indices(self) -> set[object]:
        """Before opset 11, OneHot's shape inference reads its indices, and fails if they are external data."""
        values = [value for node in self._root.all_nodes() if node.op == "OneHot" for value in node.operands[:1]]
        return {value.producer.attributes.get("value") if value.producer else value.tensor for value in values}

    def _needs(self, ir_version: int) -> None:
        self.ir_version = max(self.ir_version, ir_version)

    def _initializer(self, value: Value, graph: GraphProto) -> None:
        if value.tensor is None:
            raise ConvertorError(f"parameter {value.label!r} has no data")
        if isinstance(value.tensor, SparseTensor):
            write_sparse_tensor(value.tensor, sparse := graph.sparse_initializer.add())
            sparse.values.name = self.names[value]
        else:
            write_tensor(value.tensor, dense := graph.initializer.add(), self._left_out_for(value.tensor))
            dense.name = self.names[value]
        self._needs(ir_version_of(value.tensor.type))

    def _inner_types(self, graph: Graph, message: GraphProto | FunctionProto, interface: set[Value]) -> None:
        for value in graph.values():
            stated = "value_info" in value.private.get(PRIVATE, ())
            if stated or (value not in interface and self._worth_stating(value)):
                self.declare(value, message.value_info.add(), "value_info")

    def _worth_stating(self, value: Value) -> bool:
        if value.producer and value.type and (self._all_types or value.producer.domain):
            return True
        return bool(value.doc or value.metadata) and PRIVATE not in value.private

    def _unattached_types(self, graph: Graph, message: GraphProto) -> None:
        """Write back the source's `value_info` for outer or unknown values, unless a change has made it wrong."""
        own = set(graph.values())
        captured = {self.names[value]: value for node in graph.nodes for value in node.operands if value not in own}
        for info in graph.private[PRIVATE].value_info:
            value = captured.get(info.name)
            still_true = value is not None and value.type in (None, read_type(info.type))
            if info.name not in self.taken or (still_true and not self._all_types):
                message.value_info.append(info)

    def _annotations(self, rest: GraphProto, message: GraphProto) -> None:
        for annotation in rest.quantization_annotation:
            names = [annotation.tensor_name, *(entry.value for entry in annotation.quant_parameter_tensor_names)]
            if all(name in self.taken for name in names):
                message.quantization_annotation.append(annotation)
            else:
                self._report.warn(
                    f"left out the quantization annotation of {names[0]!r}: it names a value that is gone"
                )

    def _nodes(self, graph: Graph, message: GraphProto | FunctionProto) -> None:
        nodes = sorted_nodes(graph.nodes)
        for node, name in zip(nodes, node_names(nodes), strict=True):
            try:
                self._node(node, name, message.node.add(op_type=node.op))
            except ConvertorError as error:
                error.message = f"node {node.label!r}: {error.message}"
                raise

    def _node(self, node: Node, name: str, message: NodeProto) -> None:
        for value in node.operands:
            if value not in self.names:
                raise ConvertorError(f"its input {value.label!r} is not in the graph")
        message.input.extend([self.names[value] if value else "" for value in node.inputs])
        message.output.extend([self.names[value] if value else "" for value in node.outputs])
        if name:
            message.name = name
        if node.domain:
            message.domain = node.domain
        write_notes(node, message)
        rest = node.private.get(PRIVATE)
        if rest is not None:
            message.MergeFrom(rest)
            message.ClearField("attribute")
        if node.attributes:
            kinds = schema_kinds(node.op, node.domain, self._opsets.get(node.domain, 0))
            self._attributes(node.attributes, message.attribute, kinds, rest)

    def _attributes(
        self, attributes: Mapping[str, Any], messages: Any, kinds: Mapping[str, int], rest: NodeProto | None
    ) -> None:
        stated = {} if rest is None else {each.name: each for each in rest.attribute}
        for name, value in attributes.items():
            message = messages.add(name=name)
            if name in stated:
                message.MergeFrom(stated[name])
            try:
                message.type = kind_of(value, message.type or kinds.get(name))
                self._attribute(value, message)
            except ConvertorError as error:
                error.message = f"attribute {name!r}: {error.message}"
                raise

    def _attribute(self, value: Any, message: AttributeProto) -> None:
        kind = message.type
        field = FIELDS[kind]
        if isinstance(value, AttributeRef):
            message.ref_attr_name = value.name
        elif kind in _SCALARS:
            setattr(message, field, _SCALARS[kind](value))
        elif kind not in ITEM_KINDS:
            self._item(value, getattr(message, field))
        elif ITEM_KINDS[kind] in _SCALARS:
            getattr(message, field).extend(map(_SCALARS[ITEM_KINDS[kind]], value))
        else:
            for item in value:
                self._item(item, getattr(message, field).add())

    def _item(self, item: Any, message: Any) -> None:
        if isinstance(item, Graph):
            self.graph(item, message)
        elif isinstance(item, Tensor):
            write_tensor(item, message, self._left_out_for(item))
        elif isinstance(item, SparseTensor):
            write_sparse_tensor(item, message)
        else:
            write_type(item, message)
        if not isinstance(item, Graph):
            self._needs(ir_version_of(item.type if isinstance(item, Tensor | SparseTensor) else item))


_SCALARS: dict[int, Any] = {
    AttributeProto.INT: int,
    AttributeProto.FLOAT: float,
    AttributeProto.STRING: lambda value: value.encode() if isinstance(value, str) else value,
}
