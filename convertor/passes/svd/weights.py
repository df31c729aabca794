"""Finds a model's weight matrices and the layers that use them, and puts factors in their place."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from convertor.dialects.layers import FLOATS, LinearLayer
from convertor.dialects.table import dialect_of
from convertor.ir import Array, Model, Node, SparseTensor, Tensor, UniqueNames, Value, named_parameters

_MOST_REARRANGEMENTS = 16


@dataclass(eq=False)
class Application:
    """A layer, and the nodes that rearrange the weights on their way to it.

    A `reversed` layer applies the transpose of the first layer's matrix, as a tied decoder does.
    """

    layer: LinearLayer
    path: tuple[Node, ...]
    reversed: bool = False


@dataclass(eq=False)
class Weight:
    """A parameter or constant, and the layers that use it."""

    name: str
    value: Value
    tensor: Tensor | SparseTensor
    uses: list[Application] = field(default_factory=list)
    rearrangements: list[Node] = field(default_factory=list)
    reason_to_skip: str = ""

    @property
    def is_vector(self) -> bool:
        return sum(size > 1 for size in self.tensor.shape) < 2 and not self.uses

    @property
    def matrix_shape(self) -> tuple[int, int]:
        """The inputs and outputs of the first layer that uses it."""
        return self.uses[0].layer.inputs, self.uses[0].layer.outputs

    def share_at(self, rank: int) -> float:
        return rank * sum(self.matrix_shape) / math.prod(self.matrix_shape)


class Weights:
    """All parameters and constants of a model, in the order of the graph."""

    def __init__(self, model: Model) -> None:
        self._layers, root = dialect_of(model).linear_layers(model), model.graph
        graphs = list(root.all_graphs())
        self._graph_of = {part: graph for graph in graphs for part in (*graph.nodes, *graph.parameters)}
        self._roots = root.roots()
        self._inputs = {value for graph in graphs for value in graph.inputs}
        self._names = UniqueNames(value.name for graph in graphs for value in graph.values())
        parameters = named_parameters(root)
        keys = UniqueNames(parameters)
        self.all = [Weight(key, value, value.tensor) for key, value in parameters.items() if value.tensor is not None]
        self.all += [
            Weight(keys.claim(value.label), value, data) for value, data in self._layers.constant_nodes().items()
        ]
        for weight in self.all:
            self._find_uses(weight)
        claims = Counter(use.layer.node for weight in self.all for use in weight.uses)
        for weight in self.all:
            if product := next((use.layer.node for use in weight.uses if claims[use.layer.node] > 1), None):
                weight.reason_to_skip = f"node {product.label!r} multiplies it by another stored matrix"

    def _find_uses(self, weight: Weight) -> None:
        tensor, reasons = weight.tensor, []
        if isinstance(tensor, SparseTensor) or tensor.dtype not in FLOATS or not tensor.size:
            weight.reason_to_skip = f"it is stored as {tensor.type}"
            return
        if weight.value in self._inputs:
            reasons.append("it is only the default of an input")
        # It takes no memory, however it is rearranged.
        shape_only: Array = np.broadcast_to(np.float32(0), tensor.shape)
        pending: list[tuple[Value, Array, tuple[Node, ...]]] = [(weight.value, shape_only, ())]
        for value, shape_only, path in pending:
            if value in self._roots:
                reasons.append("it is an output")
            for node, position in value.uses:
                may_move = position == 0 and len(path) < _MOST_REARRANGEMENTS and len(node.results) == 1
                if may_move and (moved := self._layers.rearranged(node, shape_only)) is not None:
                    weight.rearrangements.append(node)
                    pending.append((node.output, moved, (*path, node)))
                elif (layer := self._layers.layer(node, position, shape_only.shape)) is None:
                    reasons.append(f"node {node.label!r} ({node.op}) does not use it as a linear layer's matrix")
                elif min(layer.inputs, layer.outputs) == 1:
                    reasons.append(f"node {node.label!r} uses it as a vector")
                else:
                    weight.uses.append(Application(layer, path))
        weight.uses.sort(key=lambda use: (use.layer.transposed, len(use.path)))
        weight.reason_to_skip = reasons[0] if reasons else "" if weight.uses else "nothing uses it"

    def matrix(self, weight: Weight, use: Application | None = None) -> Array:
        """`[inputs, outputs]` as a layer sees it, by default the first. Where possible it is a view of the file."""
        use, array = use or weight.uses[0], weight.tensor.numpy()
        for node in use.path:
            moved = self._layers.rearranged(node, array)
            assert moved is not None
            array = moved
        return use.layer.matrix(array)

    def reconcile(self, weight: Weight) -> None:
        """Layers can share factors only if each applies the same matrix, or its transpose."""
        first, matrix = weight.uses[0], self.matrix(weight)
        for use in weight.uses[1:]:
            if (use.path, use.layer.inputs, use.layer.transposed) == (first.path, len(matrix), first.layer.transposed):
                continue
            own = self.matrix(weight, use)
            use.reversed = not np.array_equal(own, matrix)
            if use.reversed and not np.array_equal(own.T, matrix):
                nodes = f"{first.layer.node.label!r} and {use.layer.node.label!r}"
                weight.reason_to_skip = f"nodes {nodes} arrange it as different matrices"

    def replace(self, factored: dict[Weight, tuple[Array, Array]]) -> None:
        """Each pair is V `[inputs, rank]` and U `[rank, outputs]`. They take the place of the matrix."""
        successors = {weight.value: self._split(weight, *pair) for weight, pair in factored.items()}
        for weight in factored:
            for node in weight.rearrangements:
                settings = node.operands[1:]
                self._graph_of[node].remove(node)
                successors |= {each: [] for each in settings if self._is_unused(each)}
        for value, factors in successors.items():
            if constant := value.producer:
                self._graph_of[constant].remove(constant)
                self._graph_of[constant].parameters += factors
        for graph in self._layers.model.graph.all_graphs():
            graph.parameters[:] = [new for old in graph.parameters for new in successors.get(old, [old])]

    def replaced_in_copy(self, factored: dict[Weight, tuple[Array, Array]]) -> Model:
        """Like `replace`, but returns a changed copy of the model."""
        weights = Weights(copy := self._layers.model.copy())
        pairs = {new: factored[old] for old, new in zip(self.all, weights.all, strict=True) if old in factored}
        for weight in pairs:
            weights.reconcile(weight)
        weights.replace(pairs)
        return copy

    def _is_unused(self, value: Value) -> bool:
        return not value.uses and value not in self._roots and value not in self._inputs

    def _split(self, weight: Weight, v: Array, u: Array) -> list[Value]:
        first_layer, rank = weight.uses[0].layer, len(u)
        factors = []
        for letter, array, shape in zip("VU", (v, u), first_layer.factor_shapes, strict=True):
            tensor = Tensor(np.ascontiguousarray(array.T if first_layer.transposed else array).reshape(shape))
            uid = weight.value.uid and f"{weight.value.uid}-{letter}"
            factor = Value(self._names.claim(f"{weight.name}-{letter}"), tensor.type, tensor=tensor, uid=uid)
            factor.metadata |= weight.value.metadata
            factors.append((factor, (array.T if first_layer.transposed else array).shape))
        for use in weight.uses:
            layer, graph = use.layer, self._graph_of[use.layer.node]
            flipped = (layer.transposed != first_layer.transposed) != use.reversed
            first, second = (
                self._adapted(use, factor, as_matrix if flipped else None, tuple(n if n > 0 else rank for n in shape))
                for (factor, as_matrix), shape in zip(
                    factors[:: -1 if use.reversed else 1], layer.factor_shapes, strict=True
                )
            )
            self._layers.split(graph, layer, first, second, self._names.claim(f"{weight.name}-SVD"))
        return [factor for factor, _ in reversed(factors)]

    def _adapted(self, use: Application, factor: Value, flip: tuple[int, ...] | None, shape: tuple[int, ...]) -> Value:
        """A stored factor in the layout and precision of one layer. `flip` is its shape as a matrix to transpose."""
        have = factor.tensor_type.dims
        graph = self._graph_of[use.layer.node]
        if flip:
            factor = self._layers.transpose(
                graph, factor if have == flip else self._layers.reshape(graph, factor, flip)
            )
            have = flip[::-1]
        if have != shape:
            factor = self._layers.reshape(graph, factor, shape)
        for cast in [node for node in use.path if node.op == "Cast"][-1:]:
            factor = self._layers.cast_like(graph, factor, cast)
        return factor
