"""What a dialect tells the SVD pass: which nodes are linear layers, and how to split one."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from convertor.ir import Array, DType, Graph, Model, Node, Tensor, Value

FLOATS = (DType.FLOAT64, DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16)
RANK = -1


@dataclass(frozen=True, eq=False)
class Layer:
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
    ) -> Layer:
        """Any axes in front of the last two have size 1, and stay with the second factor."""
        *ones, rows, columns = shape
        if transposed:
            return cls(node, position, columns, rows, ((RANK, columns), (*ones, rows, RANK)), True, trailing)
        return cls(node, position, rows, columns, ((rows, RANK), (*ones, RANK, columns)), False, trailing)

    @classmethod
    def of_kernel(cls, node: Node, position: int, shape: tuple[int, ...]) -> Layer:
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
    def layer(self, node: Node, position: int, shape: tuple[int, ...]) -> Layer | None:
        """The node as a layer, if constant weights of this shape at this position make it one."""

    @abstractmethod
    def split(self, graph: Graph, layer: Layer, first: Value, second: Value, name: str) -> None:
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
