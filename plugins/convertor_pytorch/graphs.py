"""Applies the rules to the nodes of a graph."""

from __future__ import annotations

from collections.abc import Iterator

from convertor import ConvertorError
from convertor.ir import Graph, Node, Value, sorted_nodes
from convertor_pytorch.folding import folded
from convertor_pytorch.shape_inference import infer_node, note_sizes
from convertor_pytorch.translator import RULES, Sizes, Translator


def translate_graph(t: Translator, graph: Graph) -> None:
    """The graph's inputs must have their symbols."""
    outer, t.graph = t.graph, graph
    for node in _in_reading_order(graph):
        if node.op == "Constant" or all(value in t.symbols for value in node.results):
            infer_node(t, node)
            continue  # A rule may define the results of the nodes that follow its own.
        try:
            infer_node(t, node)
            result = folded(t, node) or RULES[node.op](t, node)
            symbols = result if isinstance(result, list | tuple) and not isinstance(result, Sizes) else [result]
            for value, symbol in zip(node.outputs, symbols, strict=False):
                if value is not None and symbol is not None:
                    t.define(value, symbol)  # type: ignore[arg-type]
                    note_sizes(t, value)
            if any(value not in t.symbols and is_read(t, value) for value in node.outputs[1:]):
                raise ConvertorError("one of its further outputs is used")
        except ConvertorError as error:
            if not error.hint:
                message = f"node {node.label!r} ({node.op}) has no PyTorch form: {error.message}"
                raise ConvertorError(message, "--outputs converts the nodes that come earlier") from error
            raise
    t.graph = outer


def is_read(t: Translator, value: Value | None) -> bool:
    return value is not None and bool(value.uses or value in t.graph.outputs)


def captured(node: Node) -> list[Value]:
    """The node's inputs, and all that its subgraphs read."""
    graphs = [each for body in node.subgraphs() for each in body.all_graphs()]
    inner = [value for each in graphs for reader in each.nodes for value in reader.operands]
    return [*node.operands, *inner, *(value for each in graphs for value in each.outputs)]


def _in_reading_order(graph: Graph) -> Iterator[Node]:
    """The nodes that the outputs need, branch by branch and the longest first, so that equal blocks look equal."""
    sources: dict[Node, list[Node]] = {}
    depth: dict[Node, int] = {}
    for node in sorted_nodes(graph.nodes):
        producers = [value.producer for value in captured(node) if value.producer in depth and value.producer]
        sources[node] = sorted(producers, key=lambda each: -depth[each])
        depth[node] = 1 + max((depth[each] for each in producers), default=0)
    pending = [(value.producer, False) for value in reversed(graph.outputs) if value.producer]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            yield node
        elif node in sources:
            pending += [(node, True), *((each, False) for each in reversed(sources.pop(node)))]
