"""What a dialect tells SVD and fold-batch-norm: which nodes are linear layers, and how to split or join them."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from convertor.core.report import Report
from convertor.ir import Array, DType, Graph, Model, Node, Tensor, Value

FLOATS = (DType.FLOAT64, DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16)
RANK = -1


@dataclass(frozen=True, eq=False)
class LinearLayer:
    """A node that multiplies its input at `1 - position` by the weights at `position`.

    The weights lie in memory as `[inputs, outputs]`, or if `transposed` as `[outputs, inputs]`, and so do both factors.
    `factor_shapes` are those of the factor applied first and of the second, with `RANK` for the rank. `trailing` counts
    the axes of the input that follow the ones summed over.
    """

    node: Node
    position: int
    inputs: int
    outputs: int
    factor_shapes: tuple[tuple[int, ...], tuple[int, ...]]
    transposed: bool = False
    trailing: int = 0

    @classmethod
    def of_matrix(
        cls, node: Node, position: int, shape: tuple[int, ...], *, transposed: bool = False, trailing: int = 0
    ) -> LinearLayer:
        """Any axes in front of the last two have size 1, and stay with the second factor."""
        *ones, rows, columns = shape
        if transposed:
            return cls(node, position, columns, rows, ((RANK, columns), (*ones, rows, RANK)), True, trailing)
        return cls(node, position, rows, columns, ((rows, RANK), (*ones, RANK, columns)), False, trailing)

    @classmethod
    def of_kernel(cls, node: Node, position: int, shape: tuple[int, ...]) -> LinearLayer:
        """A convolution whose kernel is `[maps, channels, 1, ...]`."""
        maps, channels, *ones = shape
        return cls(node, position, channels, maps, ((RANK, channels, *ones), (maps, RANK, *ones)), True, len(ones))

    @property
    def x(self) -> Value:
        return self.node.operands[1 - self.position]

    def operands(self, weights: Value, x: Value) -> list[Value]:
        return [x, weights] if self.position else [weights, x]

    def matrix(self, weights: Array) -> Array:
        """`[inputs, outputs]`."""
        return weights.reshape(self.outputs, -1).T if self.transposed else weights.reshape(self.inputs, -1)

    def vectors(self, x: Array) -> Array:
        """The vectors in an input that the matrix is applied to, as rows."""
        behind = math.prod(x.shape[max(x.ndim - self.trailing, 1) :])
        return x.reshape(-1, self.inputs, behind).swapaxes(1, 2).reshape(-1, self.inputs)


class LinearLayers(ABC):
    """Finds and rewrites the linear layers of one model. Each dialect has a subclass."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @abstractmethod
    def layer(self, node: Node, position: int, shape: tuple[int, ...]) -> LinearLayer | None:
        """The node as a layer, if constant weights of this shape at this position make it one."""

    @abstractmethod
    def split(self, graph: Graph, layer: LinearLayer, first: Value, second: Value, name: str) -> None:
        """Insert a node called `name` that applies the first factor. The layer's own node then applies the second."""

    @abstractmethod
    def rearranged(self, node: Node, array: Array) -> Array | None:
        """The node's result for `array`, if the node only moves elements or casts between floats; otherwise None."""

    @abstractmethod
    def reshape(self, graph: Graph, value: Value, shape: tuple[int, ...]) -> Value: ...

    @abstractmethod
    def transpose(self, graph: Graph, matrix: Value) -> Value: ...

    @abstractmethod
    def cast_like(self, graph: Graph, value: Value, cast: Node) -> Value: ...

    def constant_nodes(self) -> dict[Value, Tensor]:
        """The outputs of nodes that store a tensor, such as ONNX's Constant, with those tensors."""
        return {}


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
    """Finds the layers before one model's batch normalizations, and gives them a bias. Each dialect has a subclass."""

    def __init__(self, model: Model, report: Report) -> None:
        self.model = model
        self.roots = model.graph.roots()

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
