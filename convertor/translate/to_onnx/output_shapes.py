"""Fixes the shapes of the outputs before a rewrite takes away what they were derived from."""

from __future__ import annotations

from convertor.dialects.cntk.inference import add_node
from convertor.dialects.cntk.interface import exported_shape
from convertor.ir import Graph


def settle_output_shapes(graph: Graph) -> None:
    """`exported_shape` looks for a bias that is stored as a column, so call this before biases are merged or hidden."""
    settled = {
        value: add_node(graph, "Reshape", value, name=value.label, shape=shape)
        for value in graph.outputs
        if (shape := exported_shape(graph, value)) != value.tensor_type.dims
    }
    for roots in (graph.outputs, *graph.groups.values()):
        roots[:] = [settled.get(value, value) for value in roots]
