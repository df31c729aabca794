"""Finds the axis of each value that holds the batch, by inferring shapes for one sample and for several."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from convertor.dialects.onnx.facts import Facts
from convertor.ir import Graph, Model, Node, TensorType, Value, sorted_nodes

# Primes, so that no product of a model's own sizes is mistaken for them.
_BATCH, FREE_SIZE = 101, 211
_SIZED_BY_INPUT = ("Expand", "MaxUnpool", "Resize")
_BROADCASTING = {
    *("Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Mean", "Min", "Mod"),
    *("Mul", "Or", "Pow", "PRelu", "Sub", "Sum", "Where", "Xor"),
}
_BATCH_FIRST = {"AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "GlobalAveragePool", "LRN", "MaxPool"}


class Place(NamedTuple):
    """The axis that holds the batch. Where it holds time too, `outer` is the size that comes before the batch."""

    axis: int
    outer: int = 1


class _World:
    """A copy of the model with fixed sizes."""

    def __init__(self, model: Model, axes: dict[Value, int], batch: int) -> None:
        copy = model.copy()
        pairs = list(zip(model.graph.all_graphs(), copy.graph.all_graphs(), strict=True))
        self.values = {old: new for a, b in pairs for old, new in zip(a.values(), b.values(), strict=True)}
        self.nodes = {old: new for a, b in pairs for old, new in zip(a.nodes, b.nodes, strict=True)}
        self.facts = Facts(copy)
        for value in model.graph.inputs:
            sizes = [size if isinstance(size, int) and size >= 0 else FREE_SIZE for size in value.shape or ()]
            if value in axes:
                sizes[axes[value]] = batch
            self.resize(value, None if value.shape is None else sizes)

    def shape(self, value: Value) -> list[int] | None:
        shape = self.values[value].shape
        sizes = [size for size in shape or () if isinstance(size, int)]
        return sizes if shape is not None and len(sizes) == len(shape) else None

    def resize(self, value: Value, sizes: list[int] | None) -> None:
        own = self.values[value]
        if isinstance(own.type, TensorType):
            own.type = replace(own.type, shape=None if sizes is None else tuple(sizes))

    def infer(self, node: Node) -> None:
        for value in node.results:
            self.resize(value, None)
        if not node.domain:
            self.facts.infer(self.nodes[node])
        if node.op == "MaxUnpool" and len(node.operands) > 2:  # ONNX does not read the stated shape.
            stated = self.facts.constant(self.values[node.operands[2]])
            self.resize(node.output, None if stated is None else stated.tolist())


class Tracer:
    def __init__(self, model: Model, axes: dict[Value, int]) -> None:
        self.one, self._many = self._worlds = _World(model, axes, 1), _World(model, axes, _BATCH)
        self.places = {value: Place(axis) for value, axis in axes.items()}
        self.reshapes: list[tuple[Graph, Node]] = []
        """Nodes whose target shape must change."""
        self.repeated: list[tuple[Graph, Node, int, int]] = []
        """Node inputs to repeat along an axis, once for each sample."""
        self.misaligned: list[tuple[Graph, Node, int, int]] = []
        """Node inputs that need a number of axes after their batch, or it would broadcast against another axis."""
        self.normalizations: list[Node] = []
        self._walk(model.graph)

    def axis(self, value: Value) -> int | None:
        return self.places[value].axis if value in self.places else None

    def _walk(self, graph: Graph) -> None:
        for node in sorted_nodes(graph.nodes):
            for world in self._worlds:
                world.infer(node)
            batched = [value for value in node.operands if value in self.places]
            if node.domain or (not batched and node.op != "Scan"):
                pass
            elif node.op == "Scan" and self.one.facts.opset >= 9:
                self._scan(graph, node)
            elif node.op in ("Flatten", "Reshape", "Squeeze", *_SIZED_BY_INPUT) and batched[0] is node.inputs[0]:
                self._reshape(graph, node)
            elif node.op in _BROADCASTING:
                self._broadcast(graph, node, batched)
            elif node.op == "MeanVarianceNormalization":
                self.normalizations.append(node)
            elif node.op == "Concat":
                self._concat(graph, node, batched[0])
            elif node.op in ("GRU", "LSTM", "RNN"):
                self._repeat(graph, node, {4: 0, 5: 1, 6: 1})
            for value in node.results:
                self._locate(value, self.places[batched[0]].outer if batched else 1)

    def _locate(self, value: Value, outer: int) -> None:
        one, many = self.one.shape(value), self._many.shape(value)
        if value not in self.places and one is not None and many is not None and len(one) == len(many):
            for axis in [axis for axis, size in enumerate(one) if many[axis] == size * _BATCH][:1]:
                self.places[value] = Place(axis, outer if one[axis] % outer == 0 else 1)

    def _place(self, value: Value, place: Place, sizes: list[int] | None = None) -> None:
        if sizes is not None:
            self.one.resize(value, sizes)
        sizes = self.one.shape(value)
        self.places[value] = place
        self._many.resize(
            value, sizes and [size * _BATCH if axis == place.axis else size for axis, size in enumerate(sizes)]
        )

    def _repeat(self, graph: Graph, node: Node, axes: dict[int, int]) -> None:
        for position, value in enumerate(node.inputs):
            sizes = value and self.one.shape(value)
            if position in axes and sizes and value not in self.places and sizes[axes[position]] == 1:
                self.repeated.append((graph, node, position, axes[position]))

    def _broadcast(self, graph: Graph, node: Node, batched: list[Value]) -> None:
        ranks = {x: len(self.one.shape(x) or ()) for x in batched}
        main = max(batched, key=ranks.__getitem__)
        for position, x in enumerate(node.operands):
            if x in ranks and ranks[x] < ranks[main] and self.places[x].axis == self.places[main].axis == 0:
                self.misaligned.append((graph, node, position, ranks[main] - ranks[x]))
                self._place(node.output, Place(len(self.one.shape(node.output) or ()) - ranks[main]))

    def _concat(self, graph: Graph, node: Node, batched: Value) -> None:
        place, sizes = self.places[batched], self.one.shape(node.output)
        if sizes and place.axis != node.attributes["axis"] % len(sizes):
            self._repeat(graph, node, dict.fromkeys(range(len(node.inputs)), place.axis))
            self._place(node.output, place)

    def _reshape(self, graph: Graph, node: Node) -> None:
        source, target = self.one.shape(node.operands[0]), self.one.shape(node.output)
        place, inferred = self.places[node.operands[0]], self._many.shape(node.output)
        if not source or not target:
            return
        if node.op in _SIZED_BY_INPUT:
            place = place._replace(axis=place.axis + len(target) - len(source))
        else:
            place = _after_reshape(node, source, place, target)
        self._place(node.output, place)
        if inferred != self._many.shape(node.output):
            self.reshapes.append((graph, node))

    def _scan(self, graph: Graph, node: Node) -> None:
        body: Graph = node.attributes["body"]
        count, settings = len(node.inputs) - node.attributes["num_scan_inputs"], node.attributes
        steps = 0
        for position, (x, formal) in enumerate(zip(node.operands, body.inputs, strict=True)):
            sizes, place = self.one.shape(x), self.places.get(x)
            if position >= count and sizes:
                axis = settings.get("scan_input_axes", [0] * len(node.inputs))[position - count] % len(sizes)
                steps = sizes.pop(axis)
                place = place and place._replace(axis=place.axis - (axis < place.axis))
            elif place is None and sizes and 1 in sizes:
                place = Place(sizes.index(1))
                self._repeat(graph, node, {position: place.axis})
            for world in self._worlds:
                world.resize(formal, sizes)
            if place:
                self._place(formal, place)
        self._walk(body)
        for position, (formal, value) in enumerate(zip(body.outputs, node.outputs, strict=True)):
            sizes, place = self.one.shape(formal), self.places.get(formal)
            if position >= count and sizes is not None:
                axis = settings.get("scan_output_axes", [0] * len(node.outputs))[position - count] % (len(sizes) + 1)
                sizes.insert(axis, steps)
                place = place and place._replace(axis=place.axis + (axis <= place.axis))
            if value and place:
                self._place(value, place, sizes)


def _after_reshape(node: Node, source: list[int], place: Place, target: list[int]) -> Place:
    """The batch goes where as many elements come before it as in the source."""
    before = math.prod(source[: place.axis]) * place.outer
    starts = [math.prod(target[:axis]) for axis in range(len(target))]
    if before % target[0] == 0 and any(reader.op in _BATCH_FIRST for reader, _ in node.output.uses):
        return Place(0, before)
    if alone := [axis for axis, size in enumerate(target) if size == 1 and starts[axis] == before]:
        kept = place.axis in alone and (
            len(target) == len(source) or math.prod(target[place.axis + 1 :]) > 1 < len(alone)
        )
        return Place(place.axis if kept else alone[0])
    if len(target) == len(source) and target[: place.axis] == source[: place.axis] and before % FREE_SIZE:
        return place  # PyTorch's attention joins the batch with its heads, where CNTK would join it with time.
    axis = next((axis for axis, size in enumerate(target) if starts[axis] * size >= before), len(target) - 1)
    return Place(axis, max(before // max(starts[axis], 1), 1))
