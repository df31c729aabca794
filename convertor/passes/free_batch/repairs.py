"""Rewrites the nodes that have a batch size built into them."""

from __future__ import annotations

from collections.abc import Collection

from convertor.dialects.onnx.cell import RECURRENT
from convertor.dialects.onnx.opsets.editor import Editor, OpsetError
from convertor.dialects.onnx.opsets.rules.ranges import along, count_to
from convertor.ir import DType, Model, Node, Rule, Rules, Value, refusal, rewrite
from convertor.ir.rules import RuleFunction
from convertor.passes.free_batch.places import as_target
from convertor.passes.free_batch.tracing import Tracer

_FIRST_WITH_NORMALIZATION_AXES = 9


def repair(model: Model, tracer: Tracer) -> None:
    repairs, rules = _Repairs(tracer, *next(iter(tracer.inputs.items()))), Rules()
    planned: list[tuple[Collection[Node], RuleFunction]] = [
        (tracer.repeated, repairs.repeat),
        (tracer.misaligned, repairs.align),
        (tracer.normalizations, repairs.normalize),
        (tracer.moves, repairs.move),
        (tracer.reshapes, repairs.reshape),
        (tracer.unsized, repairs.restate_first_size),
        (tracer.slices, repairs.slice),
        (tracer.narrowed, repairs.narrow),
        (tracer.gathers, repairs.gather),
        (tracer.scatters, repairs.scatter),
    ]
    for nodes, function in planned:
        rules.add(Rule(function, nodes.__contains__), *{node.op for node in nodes})
    problems = rewrite(model.graph, rules, Editor(model))
    if needs := [error for _, error in problems if isinstance(error, OpsetError)]:
        raise max(needs, key=lambda error: error.version)
    if problems:
        raise refusal(problems, "cannot take another batch size")


class _Repairs:
    def __init__(self, tracer: Tracer, input: Value, axis: int) -> None:
        self._tracer, self._input, self._axis = tracer, input, axis

    def _sizes(self, x: Value) -> list[int]:
        return self._tracer.one.shape(x) or []

    def _count(self, b: Editor) -> Value:
        return b.size(self._input, self._axis)

    def _factors(self, b: Editor, rank: int, axis: int) -> Value:
        """A vector of ones with the batch size at `axis`."""
        return b.vector(*(self._count(b) if each == axis else 1 for each in range(rank)))

    def _first_sample(self, b: Editor, x: Value, axis: int) -> Value:
        return x if self._tracer.size == 1 else b.take(x, [0], axis)

    def _tiled(self, b: Editor, x: Value, axis: int) -> Value:
        return b.Tile(self._first_sample(b, x, axis), self._factors(b, len(self._sizes(x)), axis))

    def repeat(self, b: Editor, node: Node, *inputs: Value) -> None:
        for position, axis in self._tracer.repeated[node].items():
            array = b.facts.constant(inputs[position])
            if node.op in RECURRENT and position > 4 and array is not None and not array.any():
                node.set_input(position, None)  # A state that is left out starts at zero.
            else:
                node.set_input(position, self._tiled(b, inputs[position], axis))

    def restate_first_size(self, b: Editor, node: Node, x: Value, target: Value) -> None:
        rest = b.facts.required(target, "shape")[1:].tolist()
        node.set_input(1, b.vector(self._count(b), *rest))

    def slice(self, b: Editor, node: Node, *_: Value) -> None:
        if ends := node.input(2):
            node.set_input(2, b.constant(self._tracer.slices[node], ends.dtype))
        else:
            node.attributes["ends"] = tuple(self._tracer.slices[node])

    def narrow(self, b: Editor, node: Node, x: Value, _: Value) -> None:
        node.set_input(0, self._first_sample(b, x, self._tracer.narrowed[node]))

    def gather(self, b: Editor, node: Node, table: Value, indices: Value) -> None:
        """The indices are those of the first sample, so the others' move on to their own rows."""
        count, sizes = self._count(b), self._sizes(indices)
        samples = along(b, count_to(b, count), len(sizes) - 1)
        indices = b.cast(indices, DType.INT64)
        if node.op == "Gather":
            rows = b.Div(b.size(table, 0), count)
            node.set_input(1, b.Add(b.Mod(indices, rows), b.Mul(samples, rows)))
        else:
            node.set_input(1, b.Add(indices, b.Mul(samples, [1] + [0] * (sizes[-1] - 1))))

    def align(self, b: Editor, node: Node, *inputs: Value) -> None:
        for position, count in self._tracer.misaligned[node].items():
            node.set_input(position, b.Unsqueeze(inputs[position], list(range(1, count + 1))))

    def normalize(self, b: Editor, node: Node, x: Value) -> None:
        """CNTK writes its layer normalization over the batch of one too."""
        batch, axes = self._tracer.axis(x), node.attributes.get("axes", (0, 2, 3))
        if b.opset >= _FIRST_WITH_NORMALIZATION_AXES:
            node.attributes["axes"] = tuple(axis for axis in axes if axis != batch) or axes

    def move(self, b: Editor, node: Node, x: Value, *_: Value) -> Value:
        """For one sample a Reshape can stand for a Transpose, and TensorFlow's exporter writes it so."""
        source, axis = self._tracer.places[x].axis, self._tracer.places[node.output].axis
        old, sizes = self._sizes(x), self._sizes(node.output)
        x = b.transpose(x, [source, *(at for at in range(len(old)) if at != source)])
        if (sample := sizes[:axis] + sizes[axis + 1 :]) != old[:source] + old[source + 1 :]:
            x = b.Reshape(x, [0, *as_target(sample)])
        return b.transpose(x, [*range(1, axis + 1), 0, *range(axis + 1, len(sizes))])

    def reshape(self, b: Editor, node: Node, x: Value, *others: Value) -> Value | None:
        size, places = self._tracer.size, self._tracer.places
        source, axis = places[x].axis, places[node.output].axis
        old, sizes = self._sizes(x), self._sizes(node.output)
        if node.op in ("Flatten", "Squeeze"):
            target = as_target(sizes)
        elif node.op == "Reshape" and (known := b.facts.constant(others[0])) is not None:
            target = known.tolist()
            if target[source : source + 1] == [0]:  # It would now copy the batch size.
                target[source] = old[source] if old[source] == size or -1 in target else -1
        else:
            divisors = [size if at == axis else 1 for at in range(len(sizes))]
            stated = b.Div(others[-1], divisors) if size > 1 else others[-1]
            node.set_input(len(others), b.Mul(stated, self._factors(b, len(sizes), axis)))
            return None
        if axis == source and old[source] == sizes[axis]:
            target[axis] = 0
        elif -1 not in target or target[axis] == -1:
            target[axis] = -1
        else:
            target[axis] = sizes[axis] // size
            return b.Reshape(x, b.Mul(self._factors(b, len(sizes), axis), target))
        return b.Reshape(x, target)

    def scatter(self, b: Editor, node: Node, data: Value, indices: Value, updates: Value) -> Value:
        """An assignment to a slice. With the batch as a last axis, the indices of one sample serve for all."""
        places, axis = self._tracer.places, self._tracer.places[node.output].axis
        updated = places[updates].axis if updates in places else axis

        def batch_last(x: Value, at: int) -> Value:
            rank = len(self._sizes(x))
            return b.transpose(b.Unsqueeze(x if x in places else self._tiled(b, x, at), [rank]), _swap(rank, at))

        if updated < len(self._sizes(indices)) - 1:
            indices = self._first_sample(b, indices, updated)
        rank = len(self._sizes(data))
        result = b.ScatterND(batch_last(data, axis), indices, batch_last(updates, updated), **node.attributes)
        return b.Squeeze(b.transpose(result, _swap(rank, axis)), [rank])


def _swap(last: int, axis: int) -> list[int]:
    return [{last: axis, axis: last}.get(at, at) for at in range(last + 1)]
