"""Moves each batch normalization into the weights and the bias of the layer before it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convertor.core.errors import listing
from convertor.core.report import Report
from convertor.dialects.layers import BatchNorms
from convertor.dialects.table import dialect_of
from convertor.ir import Graph, Model, Node, Tensor, UniqueNames


@dataclass(frozen=True)
class FoldBatchNorm:
    """Fold each batch normalization into the convolution or dense layer before it."""

    def run(self, model: Model, report: Report) -> None:
        dialect, graphs = dialect_of(model).batch_norms(model, report), list(model.graph.all_graphs())
        names = UniqueNames(value.name for graph in graphs for value in graph.values())
        norms = [(graph, node) for graph in graphs for node in graph.nodes if node.op == "BatchNormalization"]
        used = {value for graph in graphs for value in graph.values() if value.uses}
        kept = [repr(node.label) for graph, node in norms if node.domain or not _fold(dialect, graph, node, names)]
        for graph in graphs:
            freed = {value for value in used.intersection(graph.values()) - dialect.roots if not value.uses}
            graph.parameters[:] = [value for value in graph.parameters if value not in freed or value in graph.inputs]
            for node in [node for node in graph.nodes if not node.operands and freed.issuperset(node.results)]:
                graph.remove(node)
        rest = f"; {listing(kept)} must stay, having no layer of their own to go into" if kept else ""
        report.note(f"folded {len(norms) - len(kept)} of {len(norms)} batch normalizations{rest}")


def _fold(dialect: BatchNorms, graph: Graph, norm: Node, names: UniqueNames) -> bool:
    statistics = [
        tensor.numpy().astype(np.float64).ravel() for x in norm.operands[1:5] if (tensor := dialect.stored(x))
    ]
    found = dialect.find(graph, norm, statistics[0].size) if len(statistics) == 4 else None
    if found is None:
        return False
    scale, shift, mean, variance = (each.reshape(found.output_channels) for each in statistics)
    dtype, layer = found.weights.dtype.numpy, found.layer
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + dialect.epsilon(norm))
        weights = (found.weights.numpy().reshape(found.layout) * factor.reshape(found.weight_channels)).astype(dtype)
        bias = ((found.bias - mean) * factor + shift).astype(dtype)
    if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
        return False

    def renamed(label: str) -> str:
        """--verify pairs values by name, so what changes its meaning gets a new one."""
        return names.claim(f"{label}_folded")

    stored = Tensor(weights.reshape(found.weights.shape))
    layer.set_input(found.position, graph.add_parameter(renamed(layer.operands[found.position].label), stored))
    result, output = layer.output, norm.output
    layer.name = result.name = renamed(result.label or layer.op)
    result.uid, result.aliases = "", ()
    new_bias = graph.add_parameter(renamed(norm.operands[2].label), Tensor(bias))
    for node in filter(None, (norm, found.add)):
        graph.remove(node)
    dialect.add_bias(graph, found, new_bias, output)
    return True
