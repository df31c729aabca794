"""The last touches that make the graph read like a hand-written one."""

from __future__ import annotations

from convertor.ir import Graph, Node, Tensor, Value, upstream
from convertor.ir.walk import reads
from convertor.translate.to_onnx.transposes import cancel_transposes


def tidy(graph: Graph) -> None:
    """Drop what nothing reads, inputs aside, and give each convolution its bias."""
    drop_unused(graph)
    for each in graph.all_graphs():
        cancel_transposes(each)
        for node in list(each.nodes):
            if node.op == "Add":
                _fuse_bias(each, node)
    drop_unused(graph)


def forget_inner_types(graph: Graph) -> None:
    """The builder knows only element types, which are not worth a line each in the file."""
    graphs = list(graph.all_graphs())
    interface = {value for each in graphs for value in each.outputs}
    for each in graphs:
        for node in each.nodes:
            for value in node.results:
                if value not in interface:
                    value.type = None


def drop_unused(graph: Graph) -> None:
    """Drop the nodes and parameters that no output needs. Inputs stay."""
    for each in reversed(list(graph.all_graphs())):
        needed = _needed(each)
        for node in [node for node in each.nodes if needed.isdisjoint(node.results)]:
            each.remove(node)
        each.parameters[:] = [value for value in each.parameters if value in needed]


def _needed(graph: Graph) -> set[Value]:
    """The walk stops at a subgraph's edge, or each loop would walk all that comes before it."""
    return upstream(graph.outputs, lambda node: reads(node) if node in graph.nodes else ())


def _fuse_bias(graph: Graph, add: Node) -> None:
    maps, bias = sorted(add.operands, key=lambda value: value.tensor is not None)
    convolution = maps.producer
    if convolution is None or convolution.op not in ("Conv", "ConvTranspose") or convolution not in graph.nodes:
        return
    kernel = convolution.operands[1].tensor
    if len(convolution.inputs) > 2 or len(maps.uses) > 1 or maps in graph.outputs or kernel is None:
        return
    channels = kernel.shape[0] if convolution.op == "Conv" else kernel.shape[1] * convolution.attributes.get("group", 1)
    if isinstance(bias.tensor, Tensor) and bias.tensor.shape == (channels,) + (1,) * (len(kernel.shape) - 2):
        total = add.output
        graph.remove(add)
        convolution.inputs = [*convolution.inputs, graph.add_parameter(bias.name, bias.tensor.reshape((channels,)))]
        convolution.outputs = [total]
