"""Fills the gaps in ONNX's shape inference, which gives up on many shapes that are computed from constants."""

from __future__ import annotations

from convertor.ir import Graph, Model, Node, Shape, Tensor, TensorType, Value, sorted_nodes
from convertor.onnx import infer_types
from convertor_pytorch.translator import MOST_SIZES, Sizes, Translator
from convertor_pytorch.values import known_dims

# For each operator, the input that gives the shape of its result.
_SHAPE_INPUTS = {"ConstantOfShape": 0, "Expand": 1, "MaxUnpool": 2, "Reshape": 1}


def infer_node(t: Translator, node: Node) -> None:
    """Infer the node's types again, if more is known of its inputs than ONNX knew."""
    has_gaps = any(shape is None or None in shape for shape in map(known_dims, node.results))
    if not has_gaps or any(node.subgraphs()):
        return
    if any(value in t.refined or _is_folded(t, value) for value in node.operands):
        graph = Graph(name="node")
        inputs = [value and _stand_in(t, graph, value, f"input{index}") for index, value in enumerate(node.inputs)]
        outputs = [value and Value(f"output{index}") for index, value in enumerate(node.outputs)]
        graph.outputs = graph.add(Node(node.op, inputs, outputs, node.attributes)).results
        infer_types(Model(graph, "onnx", opsets={"": t.opset}))
        for value, inferred in zip(node.results, graph.outputs, strict=True):
            if isinstance(inferred.type, TensorType):
                value.type = value.type or inferred.type
                _refine(t, value, inferred.type.shape)
    if node.op in _SHAPE_INPUTS and len(node.operands) > _SHAPE_INPUTS[node.op]:
        _refine(t, node.output, _stated_shape(t, node))


def note_sizes(t: Translator, value: Value) -> None:
    if isinstance(sizes := t.symbols.get(value), Sizes):
        _refine(t, value, () if sizes.scalar else (len(sizes.items),))


def forget_sizes(value: Value) -> None:
    if isinstance(value.type, TensorType) and value.type.shape:
        value.type = TensorType(value.type.dtype, (None,) * len(value.type.shape))


def correct_shape(t: Translator, value: Value, shape: Shape) -> None:
    """If ONNX inferred other sizes, all that it derived from them is inferred again."""
    if any(isinstance(old, int) and old != new for old, new in zip(known_dims(value) or (), shape, strict=False)):
        stale = {value}
        for node in sorted_nodes(t.graph.nodes):
            stale.update(() if stale.isdisjoint(node.operands) else node.results)
        for each in stale:
            forget_sizes(each)
        _refine(t, value, shape)


def _is_folded(t: Translator, value: Value) -> bool:
    return value.producer is not None and value.producer.op != "Constant" and t.stored(value) is not None


def _stand_in(t: Translator, graph: Graph, value: Value, name: str) -> Value:
    stored = t.stored(value)
    if stored and stored.size <= MOST_SIZES:
        return graph.add_parameter(name, Tensor(stored.array()))
    graph.inputs.append(Value(name, value.type))
    return graph.inputs[-1]


def _stated_shape(t: Translator, node: Node) -> Shape | None:
    given = node.operands[_SHAPE_INPUTS[node.op]]
    symbol, (length,) = t.symbol(given), known_dims(given) or (None,)
    sizes = symbol.items if isinstance(symbol, Sizes) else [""] * length if isinstance(length, int) else None
    source = known_dims(node.operands[0]) if node.op == "Expand" else ()
    if sizes is None or source is None:
        return None
    # In an Expand, a 1 stands for any size.
    stated = [size if isinstance(size, int) and size > (node.op == "Expand") else None for size in sizes]
    return (*[None] * (len(source) - len(stated)), *stated)


def _refine(t: Translator, value: Value, shape: Shape | None) -> None:
    if shape is None or not isinstance(value.type, TensorType):
        return
    old = value.type.shape
    if old is not None and len(old) == len(shape):
        shape = tuple(new if size is None else size for size, new in zip(old, shape, strict=True))
    if shape != old and (old is None or len(old) == len(shape)):
        value.type = TensorType(value.type.dtype, shape)
        t.refined.add(value)
