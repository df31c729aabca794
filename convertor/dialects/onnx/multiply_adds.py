"""Counts the multiply-adds in the products, convolutions and recurrent layers of an `onnx` model."""

from __future__ import annotations

import math
from dataclasses import replace

from convertor.core.errors import ConvertorError, require
from convertor.dialects.onnx.cell import RECURRENT
from convertor.dialects.onnx.einsum import einsum_labels
from convertor.dialects.onnx.facts import Facts
from convertor.dialects.onnx.functions import inline_functions
from convertor.dialects.onnx.inference import infer_types
from convertor.dialects.onnx.simplifying import fold_shapes
from convertor.ir import Graph, Model, Node, Value, downstream

_PRODUCTS = ("MatMul", "MatMulInteger", "QLinearMatMul")
_KERNEL_POSITIONS = {"Conv": 1, "ConvInteger": 1, "DeformConv": 1, "QLinearConv": 3}
_RECURRENT = (*RECURRENT, "DynamicQuantizeLSTM")
_ROUNDS = 4  # Each round finds the shapes that are computed from those of the round before.


def multiply_adds(model: Model) -> int | None:
    """For one sample, or a sequence of one step. None if free sizes or unknown operators decide it."""
    model = model.copy()
    try:
        inline_functions(model)
        batch = _take_one_step(model.graph)
        for _ in range(_ROUNDS):
            infer_types(model)
            if (total := _Counter(model).total_or_none()) is not None:
                return total // batch
            fold_shapes(model.graph)
    except (ConvertorError, LookupError):  # `inspect` also shows models with faulty nodes.
        pass
    return None


def _take_one_step(root: Graph) -> int:
    """Set the free batch and time sizes to 1. Returns the size of the batch, which may be fixed."""
    inputs = [value for value in root.inputs if value.tensor is None and value.shape]
    symbols = {size for value in inputs for size in value.tensor_type.dims[:2] if isinstance(size, str)}
    for value in (value for graph in root.all_graphs() for value in graph.values() if value.shape):
        leading = 2 * (value in inputs)
        sizes = enumerate(value.tensor_type.dims)
        shape = tuple(1 if size in symbols or (size is None and axis < leading) else size for axis, size in sizes)
        value.type = replace(value.tensor_type, shape=shape)
    firsts = {value.tensor_type.dims[0] if len(value.tensor_type.dims) > 1 else 1 for value in inputs}
    return max(int(firsts.pop() or 1), 1) if len(firsts) == 1 else 1


class _Counter:
    def __init__(self, model: Model) -> None:
        self._graph, self._facts = model.graph, Facts(model)
        given = [value for graph in model.graph.all_graphs() for value in graph.inputs if value.tensor is None]
        self._varying = set(downstream(given))

    def total_or_none(self) -> int | None:
        try:
            return self._in_graph(self._graph)
        except ConvertorError:
            return None

    def _in_graph(self, graph: Graph) -> int:
        return sum(map(self._in_node, graph.nodes))

    def _in_node(self, node: Node) -> int:
        if bodies := list(node.subgraphs()):
            most = max(map(self._in_graph, bodies))
            return most and most * self._repeats(node)
        if self._varying.isdisjoint(node.results):  # A runtime computes it once, as it loads the model.
            return 0
        if node.op in _PRODUCTS:
            return _size(node.output) * _shape(node.operands[0])[-1]
        if node.op == "Gemm":
            return _size(node.output) * _shape(node.operands[1])[bool(node.attributes.get("transB"))]
        if node.op in _KERNEL_POSITIONS:
            return _size(node.output) * math.prod(_shape(node.operands[_KERNEL_POSITIONS[node.op]])[1:])
        if node.op == "ConvTranspose":
            return _size(node.operands[0]) * math.prod(_shape(node.operands[1])[1:])
        if node.op in _RECURRENT:
            return math.prod(_shape(node.operands[0])[:2]) * sum(map(_size, node.operands[1:3]))
        if node.op == "Einsum" and len(node.operands) == 2:
            shapes = list(map(_shape, node.operands))
            terms, _ = einsum_labels(node.attributes["equation"], list(map(len, shapes)))
            sizes = sorted(pair for each in zip(terms, shapes, strict=True) for pair in zip(*each, strict=True))
            return math.prod(dict(sizes).values())
        require(node.op == "ZipMap" or not (node.domain or node.op == "Attention"), "its work is not known")
        return 0

    def _repeats(self, node: Node) -> int:
        """A Loop that decides by itself when to stop counts once, as for one step."""
        if node.op == "Scan":
            axis = node.attributes.get("scan_input_axes", (0,))[-1]
            return _shape(node.operands[-1])[axis]
        count = node.input(0) if node.op == "Loop" else None
        trips = self._facts.constant(count) if count else None
        return int(trips.item()) if trips is not None and 0 <= trips.item() < 2**31 - 1 else 1


def _shape(value: Value) -> tuple[int, ...]:
    if (shape := value.tensor.shape if value.tensor else value.fixed_shape) is None:
        raise ConvertorError("a size is free")
    return shape


def _size(value: Value) -> int:
    return math.prod(_shape(value))
