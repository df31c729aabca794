"""The precision rules of the `onnx` dialect."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from onnx import TensorProto

from convertor.core.formats import Format
from convertor.core.report import Report
from convertor.dialects.onnx.fields import PRIVATE
from convertor.dialects.onnx.functions import inline_functions
from convertor.dialects.onnx.inference import constant_of, infer_types
from convertor.dialects.onnx.matmul_ranks import equalize_matmul_ranks
from convertor.dialects.onnx.precision_groups import (
    control_ports,
    groups_of,
    onnx_name,
    ports_of,
    signature_of,
    value_at,
)
from convertor.dialects.onnx.runtime_gaps import may_lack_kernels, without_kernel
from convertor.dialects.onnx.types import code_of, dtype_of
from convertor.dialects.precision import TypeGroup, float_of, is_cast, is_untyped, leaf_types, with_dtype
from convertor.ir import DType, Model, Node, SparseTensor, Tensor, TensorType, Value, sorted_nodes

_TYPE_ATTRIBUTES = ("dtype", "output_datatype", "output_dtype")
_FLOAT32_BY_DEFAULT = ("Constant", "ConstantOfShape", "RandomNormal", "RandomUniform")
_INTEGER_OR_TEXT = {"value_int", "value_ints", "value_string", "value_strings"}


class OnnxPrecision:
    def __init__(self, model: Model, format: Format, report: Report) -> None:
        self._model = model
        self._report = report
        self._for_onnx_runtime = bool(format.for_onnx_runtime)

    @property
    def _opset(self) -> int:
        return self._model.opsets.get("", 0)

    def float_types(self) -> set[DType]:
        graphs = [self._model.graph, *(function.body for function in self._model.functions)]
        stated = {dtype for graph in graphs for node in graph.all_nodes() for dtype in _attribute_types(node)}
        return leaf_types(self._model.graph) | stated

    def may_lack_kernels(self) -> bool:
        return self._for_onnx_runtime and may_lack_kernels(self._model)

    def prepare(self, *, retyping: bool) -> None:
        model = self._model
        if retyping and model.functions:
            inline_functions(model)  # Each call may need other types.
            self._report.note("the model's functions were inlined, since each call may need other types")
        interface = {value: value.type for value in model.graph.outputs if not is_untyped(value)}
        infer_types(model)
        for value, type in interface.items():
            if not isinstance(type, TensorType) or type.shape is not None:
                value.type = type
        for graph in model.graph.all_graphs():
            for node in sorted_nodes(graph.nodes):
                if not node.domain:
                    self._complete_types(node)
                    if retyping and node.op == "CastLike" and len(node.operands) == 2:
                        self._replace_cast_like(node)
        # A model of only other domains' operators needs this once it has casts.
        model.opsets.setdefault("", 13)

    def _complete_types(self, node: Node) -> None:
        """Inference stops at an unknown operator, but a later node's schema may still imply its element types."""
        signature = signature_of(node.op, self._opset)
        if signature is None or not any(map(is_untyped, (*node.operands, *node.results))):
            return
        if is_cast(node) and node.results and (code := _code(node.attributes.get("to"))):
            node.output.type = with_dtype(node.output.type, dtype_of(code))
        peers: dict[str | int | None, list[Value]] = {}
        if node.op in ("If", "Loop", "Scan"):
            peers.update(enumerate([*map(value_at, ports)] for ports in control_ports(node, self._opset)))
        for declared, port in ports_of(node, signature):
            if declared.variable:
                peers.setdefault(declared.variable, []).append(value_at(port))
        for values in peers.values():
            known = [each for each in values if not is_untyped(each)]
            if known and known[0].dtype:
                for value in filter(is_untyped, values):
                    value.type = with_dtype(value.type, known[0].dtype)

    def _replace_cast_like(self, node: Node) -> None:
        if dtype := node.operands[1].dtype:
            node.op, node.inputs = "Cast", node.inputs[:1]
            node.attributes["to"] = code_of(dtype)

    def groups(self, node: Node) -> list[TypeGroup]:
        groups = groups_of(node, self._opset)
        for group in groups if self._for_onnx_runtime else ():
            group.without_kernel = without_kernel(node, self._opset)
        return groups

    def constant(self, node: Node) -> Tensor | SparseTensor | None:
        if node.domain or node.op not in ("Constant", "ConstantOfShape") or not node.results:
            return None
        held = node.attributes.get("value", node.attributes.get("sparse_value"))
        if isinstance(held, Tensor | SparseTensor):
            return held
        return constant_of(node.output, self._model.graph) if node.op == "Constant" else Tensor(np.zeros(1, np.float32))

    def cast(self, value: Value, result: Value) -> Node:
        node = Node("Cast", [value], [result], name=f"{result.name}/Cast")
        self.retype(node)
        if self._opset < 6:  # Such a Cast has no inference, so the file has to state its type.
            result.private[PRIVATE] = {"value_info": None}
        return node

    def retype(self, node: Node) -> None:
        dtype, signature = float_of(node.output.type), signature_of(node.op, self._opset)
        if dtype is None or signature is None:
            return
        if is_cast(node):
            node.attributes["to"] = code_of(dtype) if self._opset >= 6 else onnx_name(dtype)
        elif isinstance(held := self.constant(node), SparseTensor):
            node.attributes = {"sparse_value": replace(held, values=held.values.astype(dtype))}
        elif held is not None:
            node.attributes = {"value": held.astype(dtype)}
        elif node.op == "Optional" and "type" in node.attributes:
            node.attributes["type"] = with_dtype(node.attributes["type"], dtype)
        elif name := next((each for each in _TYPE_ATTRIBUTES if each in signature.attributes), None):
            node.attributes[name] = code_of(dtype)

    def make_identity(self, node: Node) -> None:
        node.op, node.attributes = "Identity", {}

    def finish(self) -> None:
        """Nothing to do: the writer's strict inference checks the new types."""

    def avoid_runtime_faults(self) -> None:
        if self._for_onnx_runtime:
            equalize_matmul_ranks(self._model)


def _attribute_types(node: Node) -> set[DType]:
    """The floating-point types that a node's attributes name, hold or imply."""
    found = {each.dtype for each in node.attributes.values() if isinstance(each, Tensor | SparseTensor)}
    if not node.domain:
        codes = (_code(node.attributes.get(name)) for name in ("to", *_TYPE_ATTRIBUTES))
        found |= {dtype_of(code) for code in codes if code}
        if node.op in _FLOAT32_BY_DEFAULT and not (found or _INTEGER_OR_TEXT & node.attributes.keys()):
            found.add(DType.FLOAT32)
    return {dtype for dtype in found if dtype.is_float}


def _code(stated: object) -> int | None:
    """Before opset 6, a Cast gives the name of the type."""
    if isinstance(stated, str):
        return dict(TensorProto.DataType.items()).get(stated)
    return stated if isinstance(stated, int) else None
