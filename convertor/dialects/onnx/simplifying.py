"""Rewrites of an ONNX graph that leave fewer and more usual nodes. Each is one walk, and none copies weights.

They rely on the shapes that are recorded on the values, and leave a node alone where those are missing.
"""

from __future__ import annotations

from convertor.core.report import Report
from convertor.dialects.onnx.builder import Builder
from convertor.dialects.onnx.facts import Facts
from convertor.ir import DType, Graph, Model, Node, Op, Value, match, reads, sorted_nodes, upstream

_SHAPE_ARITHMETIC = {"Concat", "Expand", "Range", "Shape", "Squeeze", "Unsqueeze"}
_LEAKY_RELU = Op("Where", Op("Less", "x", 0), Op("Mul", "slope", "x", either_order=True), "x")


def drop_unused(graph: Graph) -> None:
    """Drop the nodes and parameters that no output needs. Inputs stay."""
    for each in reversed(list(graph.all_graphs())):
        needed = _needed(each)
        for node in [node for node in each.nodes if needed.isdisjoint(node.results)]:
            each.remove(node)
        needed.update(each.inputs)
        each.parameters[:] = [value for value in each.parameters if value in needed]


def _needed(graph: Graph) -> set[Value]:
    # The walk stops at a subgraph's edge, or each loop would walk all that comes before it.
    return upstream(graph.outputs, lambda node: reads(node) if node in graph.nodes else ())


def weights_as_constants(graph: Graph, report: Report) -> None:
    """CNTK and others list every weight as an input too, which would keep a pass from relying on any of them."""
    weights = set(graph.parameters)
    if weights and weights.issubset(graph.inputs):
        graph.inputs[:] = [value for value in graph.inputs if value not in weights]
        report.note("the source lists all its weights as optional inputs; they are now constants")


def fold_shapes(root: Graph, *, with_data: bool = False) -> None:
    """Replace the integer arithmetic that fixed sizes decide by constants, and compute each other shape once.

    `with_data` also stores the small float tensors that result, such as an initial state expanded to the batch.
    """
    facts = Facts(Model(root, "onnx"))
    graphs = list(root.all_graphs())
    outputs = {value for graph in graphs for value in graph.outputs}
    for graph in graphs:
        b = Builder(graph)
        pending = [node for node in graph.nodes if node.op in ("Range", "Shape", "Size") and not node.domain]
        visited = set(pending)
        for node in pending:
            array = facts.partly(node.output)
            if array is None:
                continue
            readers = [reader for reader in node.output.readers if reader in graph.nodes]
            pending += [reader for reader in readers if reader not in visited]
            visited.update(readers)
            if array.dtype.kind in ("ibf" if with_data else "ib") and node.output not in outputs:
                b.scope = node.label
                node.output.redirect(b.constant(array))
        _share_shapes(graph, visited, outputs)


def _share_shapes(graph: Graph, candidates: set[Node], outputs: set[Value]) -> None:
    first: dict[object, Value] = {}
    for node in sorted_nodes([node for node in graph.nodes if node in candidates] if candidates else ()):
        if node.op in _SHAPE_ARITHMETIC and not node.domain and node.output not in outputs:
            earlier = first.setdefault((node.op, node.inputs, *node.attributes.items()), node.output)
            if earlier is not node.output:
                node.output.redirect(earlier)


def fuse_neighbours(graph: Graph) -> None:
    """Move each bias into its Conv or Gemm, and a reshape that adds or drops reduced axes into the reduction."""
    outputs = set(graph.outputs)
    for node in [node for node in graph.nodes if node.op in ("Add", "Reshape", "Unsqueeze")]:
        value, *others = sorted(node.operands, key=lambda value: value.tensor is not None)
        source = value.producer
        if source is None or source not in graph.nodes or len(value.uses) > 1 or value in outputs:
            continue
        if not others or not others[0].dense:
            continue
        fuse = _FUSIONS.get((source.op, node.op))
        if fuse and fuse(graph, source, node, others[0]):
            result = node.output
            graph.remove(node)
            source.outputs = [result]


def fuse_leaky_relus(graph: Graph) -> None:
    """CNTK has no such primitive, and writes it as a choice. ONNX Runtime has no float64 kernel for it."""
    for node in graph.nodes:
        is_narrow = node.op == "Where" and node.output.dtype in (DType.FLOAT32, DType.FLOAT16)
        found = match(_LEAKY_RELU, node.output) if is_narrow else None
        if found and (slope := found["slope"].dense) and slope.shape in ((), (1,)) and found["x"].rank != 0:
            node.op, node.inputs, node.attributes = "LeakyRelu", [found["x"]], {"alpha": slope.numpy().item()}


def _add_to_convolution(graph: Graph, convolution: Node, add: Node, bias: Value) -> bool:
    kernel = convolution.operands[1].tensor
    if len(convolution.inputs) > 2 or kernel is None or not bias.dense:
        return False
    channels = kernel.shape[0] if convolution.op == "Conv" else kernel.shape[1] * convolution.attributes.get("group", 1)
    if bias.dense.shape != (channels,) + (1,) * (len(kernel.shape) - 2):
        return False
    convolution.inputs = [*convolution.inputs, graph.add_parameter(bias.name, bias.dense.reshape((channels,)))]
    return True


def _add_to_product(graph: Graph, product: Node, add: Node, bias: Value) -> bool:
    """Gemm takes only matrices, so a dense layer over sequences stays MatMul and Add."""
    rows, weights = product.output.shape, product.operands[1].shape
    if len(product.inputs) > 2 or rows is None or weights is None or (len(rows), len(weights)) != (2, 2):
        return False
    if bias.shape not in ((rows[1],), (1, rows[1])) and (bias.shape, rows[1]) != ((), 1):
        return False
    product.op, product.inputs = "Gemm", [*product.inputs, bias]
    return True


def _toggle_keepdims(graph: Graph, reduction: Node, reshape: Node, argument: Value) -> bool:
    source, axes = reduction.operands[0].shape, reduction.operands[-1].tensor
    if not source or axes is None or argument.tensor is None:
        return False
    reduced, given = sorted(axes.numpy() % len(source)), argument.tensor.numpy().tolist()
    keeps = not reduction.attributes.get("keepdims", 1)
    result = [1 if axis in reduced else size for axis, size in enumerate(source) if keeps or axis not in reduced]
    if reshape.op == "Reshape":
        given = [source[axis] if size == 0 and axis < reduced[0] else size for axis, size in enumerate(given)]
    if given != (result if reshape.op == "Reshape" else reduced) or (reshape.op == "Unsqueeze" and not keeps):
        return False
    reduction.attributes["keepdims"] = int(keeps)
    return True


_FUSIONS = {
    ("Conv", "Add"): _add_to_convolution,
    ("ConvTranspose", "Add"): _add_to_convolution,
    ("Gemm", "Add"): _add_to_product,
    ("MatMul", "Add"): _add_to_product,
    **{
        (f"Reduce{kind}", reshape): _toggle_keepdims
        for kind in ("LogSumExp", "Max", "Mean", "Min", "Prod", "Sum")
        for reshape in ("Reshape", "Unsqueeze")
    },
}
