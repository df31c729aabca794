"""Rewrites the nodes that have a batch of one built into them."""

from __future__ import annotations

from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.table import Result, as_rule
from convertor.ir import Node, Value
from convertor.passes.free_batch.tracing import FREE_SIZE, Tracer


class Repairs:
    def __init__(self, b: Editor, tracer: Tracer, axes: dict[Value, int]) -> None:
        self._b, self._tracer = b, tracer
        self._input = next(iter(axes.items()))

    def apply(self) -> None:
        b = self._b
        for graph, node, position, axis in self._tracer.repeated:
            b.graph, b.scope = graph, node.label
            self._repeat(node, position, axis)
        for graph, node, position, count in self._tracer.misaligned:
            b.graph, b.scope = graph, node.label
            node.set_input(position, b.Unsqueeze(node.inputs[position], list(range(1, count + 1))))
        for node in self._tracer.normalizations:  # CNTK writes its layer normalization over the batch of one too.
            batch, axes = self._tracer.axis(node.operands[0]), node.attributes.get("axes", (0, 2, 3))
            if b.opset >= 9:
                node.attributes["axes"] = tuple(axis for axis in axes if axis != batch) or axes
        for graph, node in self._tracer.reshapes:
            b.graph, b.scope = graph, node.label
            b.change(node, [as_rule(self._reshape)])

    def _factors(self, rank: int, axis: int) -> Value:
        """A vector of ones with the batch size at `axis`."""
        return self._b.vector(*(self._b.size(*self._input) if each == axis else 1 for each in range(rank)))

    def _repeat(self, node: Node, position: int, axis: int) -> None:
        b, x = self._b, node.inputs[position]
        assert x is not None
        tensor = b.facts.stored(x)
        if node.op in ("GRU", "LSTM", "RNN") and position > 4 and tensor and not tensor.numpy().any():
            node.set_input(position, None)  # A state that is left out starts at zero.
        else:
            node.set_input(position, b.Tile(x, self._factors(len(self._tracer.one.shape(x) or ()), axis)))

    def _reshape(self, b: Editor, node: Node) -> Result:
        x, tracer = node.operands[0], self._tracer
        source, axis = tracer.places[x].axis, tracer.places[node.output].axis
        old, sizes = tracer.one.shape(x) or [], tracer.one.shape(node.output) or []
        if node.op in ("Flatten", "Squeeze"):
            target = [size if size % FREE_SIZE else -1 for size in sizes]
        elif node.op == "Reshape" and (known := b.facts.constant(node.operands[1])) is not None:
            target = known.tolist()
            if target[source : source + 1] == [0]:  # It would now copy the batch size.
                target[source] = old[source] if old[source] == 1 or -1 in target else -1
        else:
            node.set_input(len(node.inputs) - 1, b.Mul(node.inputs[-1], self._factors(len(sizes), axis)))
            return None
        if axis == source and old[source] == sizes[axis]:
            target[axis] = 0
        elif -1 not in target or target[axis] == -1:
            target[axis] = -1
        else:
            target[axis] = sizes[axis]
            return b.Reshape(x, b.Mul(self._factors(len(sizes), axis), target))
        return b.Reshape(x, target)
