"""The last rewrites of an export, which make the graph read like a hand-written one."""

from __future__ import annotations

from convertor.dialects.onnx.simplifying import drop_unused, fold_shapes, fuse_neighbours
from convertor.ir import Graph
from convertor.translate.to_onnx.transposes import cancel_transposes

__all__ = ["drop_unused", "forget_inner_types", "tidy"]


def tidy(graph: Graph) -> None:
    """Drop what nothing reads, store the shapes that are fixed, and give each Conv and Gemm its bias."""
    drop_unused(graph)
    fold_shapes(graph)
    for each in graph.all_graphs():
        cancel_transposes(each)
        fuse_neighbours(each)
    drop_unused(graph)


def forget_inner_types(graph: Graph) -> None:
    """Clear the partial types that the lowering recorded, so that later steps infer complete ones."""
    graphs = list(graph.all_graphs())
    interface = {value for each in graphs for value in each.outputs}
    for each in graphs:
        for node in each.nodes:
            for value in node.results:
                if value not in interface:
                    value.type = None
