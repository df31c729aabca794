"""Removes the pair of transpositions that BrainScript puts around a splice or slice along a higher axis."""

from __future__ import annotations

import numpy as np

from convertor.dialects.onnx.builder import Builder
from convertor.ir import Graph, Node, Op, match, replace_node


def cancel_transposes(graph: Graph) -> None:
    b, outputs = Builder(graph), set(graph.outputs)
    for node in list(graph.nodes):
        source = node.operands[0] if node.op == "Transpose" else None
        inner = source.producer if source and len(source.uses) == 1 and source not in outputs else None
        if inner is not None and inner in graph.nodes and inner.op in ("Concat", "Pad", "Slice"):
            _move_across(b, inner, node)


def _move_across(b: Builder, inner: Node, transpose: Node) -> None:
    order = list(transpose.attributes["perm"])
    back = np.argsort(order)
    data = inner.operands if inner.op == "Concat" else inner.operands[:1]
    undone = Op("Transpose", "x", perm=tuple(back.tolist()))
    originals = [found["x"] for value in data if (found := match(undone, value))]
    if len(originals) < len(data):
        return
    rest = inner.operands[len(data) :]
    if inner.op == "Concat":
        inner.attributes["axis"] = int(back[inner.attributes["axis"]])
    elif inner.op == "Pad" and len(inner.inputs) < 4 and (pads := rest[0].dense):
        rest[0] = b.constant(pads.numpy().reshape(2, -1)[:, order].ravel())
    elif inner.op == "Slice" and len(rest) > 2 and (axes := rest[2].dense):
        rest[2] = b.constant(back[axes.numpy()].astype(np.int64))
    else:
        return
    inner.inputs = [*originals, *rest]
    replace_node(b.graph, transpose, inner.results, [inner])
