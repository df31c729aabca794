"""What a dialect tells the pass fold-batch-norm: which layer a batch normalization follows, and how to join them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from convertor.core.report import Report
from convertor.ir import Array, Graph, Model, Node, Tensor, Value


@dataclass(frozen=True)
class NormalizedLayer:
    """A linear layer whose output, perhaps after the node `add`, goes only to a batch normalization.

    Seen in the shape `layout`, the weights at input `position` broadcast against one number for each channel in the
    shape `weight_channels`. `bias` broadcasts in the same way against `output_channels`.
    """

    layer: Node
    position: int
    weights: Tensor
    layout: tuple[int, ...]
    weight_channels: tuple[int, ...]
    output_channels: tuple[int, ...]
    bias: Array | float
    add: Node | None


class BatchNorms(ABC):
    """One dialect's answers about one model."""

    def __init__(self, model: Model, report: Report) -> None:
        self.model = model
        graphs = model.graph.all_graphs()
        self.roots = {
            value for graph in graphs for values in (graph.outputs, *graph.groups.values()) for value in values
        }

    def sole_source(self, graph: Graph, value: Value) -> Node | None:
        """The node that computes a value which has one reader only."""
        node = value.producer
        is_private = len(value.uses) == 1 and value not in self.roots
        return node if node and is_private and node in graph.nodes and not node.domain else None

    def before_bias(self, graph: Graph, x: Value, op: str) -> tuple[Node | None, Node | None, Array | float]:
        """The node that computes `x` apart from a stored bias, the node `op` that adds that bias, and the bias."""
        add = self.sole_source(graph, x)
        for value, other in (add.operands, add.operands[::-1]) if add and add.op == op else ():
            if bias := self.stored(other):
                return self.sole_source(graph, value), add, bias.numpy()
        return add, None, 0.0

    @abstractmethod
    def stored(self, value: Value) -> Tensor | None: ...

    @abstractmethod
    def epsilon(self, norm: Node) -> float: ...

    @abstractmethod
    def find(self, graph: Graph, norm: Node, channels: int) -> NormalizedLayer | None: ...

    @abstractmethod
    def add_bias(self, graph: Graph, found: NormalizedLayer, bias: Value, output: Value) -> None:
        """Compute `output` as the layer's result plus the bias, which has taken in the layer's own."""
