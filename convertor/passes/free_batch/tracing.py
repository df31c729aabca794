"""Finds the axis of each value that holds the batch, by inferring shapes for one sample and for several."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.onnx.builder import SLICE_END
from convertor.dialects.onnx.cell import RECURRENT
from convertor.dialects.onnx.facts import Facts
from convertor.dialects.onnx.operators import traits_of
from convertor.dialects.onnx.scan import Scan, ScanState
from convertor.ir import Graph, Model, Node, Value, downstream, reads, sorted_nodes
from convertor.passes.free_batch.batch import Batch
from convertor.passes.free_batch.places import (
    FACTOR,
    FREE_SIZE,
    Place,
    after_reshape,
    after_reshape_of_several,
    moved_axis,
)

_SIZED_BY_INPUT = ("Expand", "MaxUnpool", "Resize")
ALONG_ONE_AXIS = ("ArgMax", "ArgMin", "Hardmax", "LogSoftmax", "LpNormalization", "Softmax", "TopK")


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
        sizes = self.values[value].fixed_shape
        return None if sizes is None else list(sizes)

    def resize(self, value: Value, sizes: list[int] | None) -> None:
        own = self.values[value]
        if own.known_type:
            own.type = replace(own.known_type, shape=None if sizes is None else tuple(sizes))

    def infer(self, node: Node) -> None:
        for value in node.results:
            self.resize(value, None)
        if not node.domain:
            self.facts.infer(self.nodes[node])


class Tracer:
    """`one` has the shapes for the batch size that the model was made for."""

    def __init__(self, model: Model, batch: Batch) -> None:
        self.inputs, self.size = batch.inputs_of(model), batch.size
        self._worlds = _World(model, self.inputs, batch.size), _World(model, self.inputs, batch.size * FACTOR)
        self.one, self._many = self._worlds
        self.places = {value: Place(axis) for value, axis in self.inputs.items()}
        self.reshapes: set[Node] = set()
        """Nodes whose target shape must change."""
        self.unsized: set[Node] = set()
        """Reshapes of a value of unknown shape, whose target starts with the batch size."""
        self.slices: dict[Node, list[int]] = {}
        """The new ends of each Slice that stops at the batch size."""
        self.moves: set[Node] = set()
        """Reshapes that move the batch past other axes."""
        self.repeated: dict[Node, dict[int, int]] = defaultdict(dict)
        """For the positions of a node's inputs, the axis along which to repeat the input for each sample."""
        self.misaligned: dict[Node, dict[int, int]] = defaultdict(dict)
        """Likewise the number of axes that an input needs after its batch, which would broadcast against another."""
        self.narrowed: dict[Node, int] = {}
        """Expand nodes whose constant has the example's batch already, with that axis."""
        self.gathers: set[Node] = set()
        """Nodes in which each sample indexes its own rows."""
        self.scatters: set[Node] = set()
        self.normalizations: set[Node] = set()
        self.mixes_samples = False
        """Whether a node names the batch as an axis to compute along."""
        self._counts_samples = False
        self._varying = set(downstream(self.inputs, lambda node, _: not traits_of(node).reads_only_type))
        self._walk(model.graph)

    def axis(self, value: Value) -> int | None:
        return self.places[value].axis if value in self.places else None

    def _walk(self, graph: Graph) -> None:
        for node in sorted_nodes(graph.nodes):
            for world in self._worlds:
                world.infer(node)
            batched = [value for value in node.operands if value in self.places]
            if not node.domain:
                self._visit(node, batched)
            for value in node.results:
                self._locate(value, self.places[batched[0]].outer if batched else 1)
            self._counts_samples |= node.op == "Range" and node.output in self.places

    def _visit(self, node: Node, batched: list[Value]) -> None:
        if node.op == "Scan" and self.one.facts.opset >= 9:
            self._scan(node)
        elif node.op == "Loop" and any(value in self.places for value in reads(node)):
            self._loop(node)
        elif node.op == "Reshape" and node.inputs[0] in self._varying and self.one.shape(node.operands[0]) is None:
            self._reshape_of_unknown(node)
        elif not batched:
            if node.op == "Expand":
                self._expand_constant(node)
        elif node.op in ("Flatten", "Reshape", "Squeeze", *_SIZED_BY_INPUT) and batched[0] is node.inputs[0]:
            self._reshape(node)
        elif traits_of(node).elementwise:
            self._broadcast(node, batched)
        elif node.op == "MatMul" and self.size > 1 and len(batched) == 1:
            self._stacked_product(node, batched[0])
        elif node.op == "Gemm" and self.size > 1 and (bias := node.input(2)) and len(self.one.shape(bias) or ()) == 2:
            self._repeat(node, {2: 0})
        elif node.op == "MeanVarianceNormalization":
            self.normalizations.add(node)
        elif node.op in ("Concat", "GatherElements", "Scatter", "ScatterElements"):
            self._along_other_axis(node, batched[0])
        elif node.op in RECURRENT:
            self._repeat(node, {4: 0, 5: 1, 6: 1})
        elif node.op == "ReverseSequence" and self.axis(node.operands[0]) == node.attributes.get("batch_axis", 1):
            self._repeat(node, {1: 0})
        elif node.op == "Slice" and batched[0] is node.inputs[0]:
            self._slice(node, batched[0])
        elif node.op == "ScatterND" and node.inputs[1] not in self._varying and node.inputs[1] not in self.places:
            self.scatters.add(node)
            self._place(node.output, self.places.get(node.operands[0], Place(0)))
        elif node.op in ("Gather", "GatherND") and self._indexes_own_rows(node):
            self.gathers.add(node)
            self._place(node.output, Place(0))
        elif batched[0] is node.inputs[0] and self._computes_along_batch(node, batched[0]):
            self.mixes_samples = True

    def _reshape_of_unknown(self, node: Node) -> None:
        """Many operators of other domains have no shape inference. They keep the batch first."""
        target = self.one.facts.constant(self.one.values[node.operands[1]])
        if target is not None and target[:1].tolist() == [self.size]:
            self.unsized.add(node)
            self._place(node.output, Place(0))

    def _slice(self, node: Node, x: Value) -> None:
        """TensorFlow states an end for every axis, the batch too."""
        place, sizes, result = self.places[x], self.one.shape(x), self.one.shape(node.output)
        if (
            not sizes
            or not result
            or result != self._many.shape(node.output)
            or result[place.axis] != sizes[place.axis]
        ):
            return
        with suppress(ConvertorError):
            ends, axes = (self.one.facts.argument(self.one.nodes[node], name) for name in ("ends", "axes"))
            pairs = zip(axes or range(len(ends)), ends, strict=True)
            self.slices[node] = [SLICE_END if axis % len(sizes) == place.axis else end for axis, end in pairs]
            self._place(node.output, place)

    def _computes_along_batch(self, node: Node, x: Value) -> bool:
        sizes, axis = self.one.shape(x), self.places[x].axis
        if not sizes or sizes[axis] != self.size:
            return False
        axes = None
        with suppress(ConvertorError):  # The axes are computed at run time.
            if traits_of(node).reduces:
                axes = self.one.facts.argument(self.one.nodes[node], "axes")
            elif node.op in ALONG_ONE_AXIS:
                axes = self.one.facts.argument(self.one.nodes[node], "axis")
        return axes is not None and axis in np.ravel(axes) % len(sizes)

    def _indexes_own_rows(self, node: Node) -> bool:
        """As `x[arange(batch), i]` does, unless the file counts the samples at run time."""
        if any(node.attributes.values()) or not all(self.places.get(x) == Place(0) for x in node.operands):
            return False
        table, indices = map(self.one.shape, node.operands)
        return bool(table and indices and indices[0] == self.size) and not self._counts_samples

    def _expand_constant(self, node: Node) -> None:
        sizes = self.one.shape(node.operands[0]) or []
        one, many = (world.facts.constant(world.values[node.operands[1]]) for world in self._worlds)
        if one is None or many is None or one.shape != many.shape:
            return
        for axis in range(-min(len(sizes), len(one)), 0):
            if sizes[axis] == one[axis] == self.size > 1 and many[axis] != one[axis]:
                self.narrowed[node] = axis + len(sizes)
                self._place(node.output, Place(axis + max(len(sizes), len(one))))

    def _locate(self, value: Value, outer: int) -> None:
        one, many = self.one.shape(value), self._many.shape(value)
        if value not in self.places and one is not None and many is not None and len(one) == len(many):
            for axis in [axis for axis, size in enumerate(one) if many[axis] == size * FACTOR > 0][:1]:
                self.places[value] = Place(axis, outer if one[axis] % outer == 0 else 1)

    def _place(self, value: Value, place: Place, sizes: list[int] | None = None) -> None:
        if sizes is not None:
            self.one.resize(value, sizes)
        sizes = self.one.shape(value)
        self.places[value] = place
        self._many.resize(
            value, sizes and [size * FACTOR if axis == place.axis else size for axis, size in enumerate(sizes)]
        )

    def _repeat(self, node: Node, axes: dict[int, int]) -> None:
        for position, value in enumerate(node.inputs):
            sizes = value and self.one.shape(value)
            if position in axes and sizes and value not in self.places and sizes[axes[position]] == self.size:
                self.repeated[node][position] = axes[position]

    def _broadcast(self, node: Node, batched: list[Value]) -> None:
        ranks = {x: len(self.one.shape(x) or ()) for x in batched}
        main = max(batched, key=ranks.__getitem__)
        place = self.places[main]
        for position, x in enumerate(node.inputs):
            missing = ranks[main] - len((x and self.one.shape(x)) or ())
            if self.size == 1 and x in ranks and missing and self.places[x].axis == place.axis == 0:
                self.misaligned[node][position] = missing
                self._place(node.output, Place(len(self.one.shape(node.output) or ()) - ranks[main]))
            elif self.size > 1 and x not in ranks and 0 <= missing <= place.axis:  # It may have a row for each sample.
                self._repeat(node, {position: place.axis - missing})
                self._place(node.output, place)

    def _stacked_product(self, node: Node, batched: Value) -> None:
        """The other factor may have a matrix for each sample."""
        rank = len(self.one.shape(batched) or ())
        if self.places[batched].axis < rank - 2 and rank == len(self.one.shape(node.output) or ()):
            self._broadcast(node, [batched])

    def _along_other_axis(self, node: Node, batched: Value) -> None:
        """All inputs of the node must have the batch, unless it works along that axis."""
        place, sizes = self.places[batched], self.one.shape(node.output)
        if sizes and place.axis != node.attributes.get("axis", 0) % len(sizes):
            self._repeat(node, dict.fromkeys(range(len(node.inputs)), place.axis))
            self._place(node.output, place)

    def _reshape(self, node: Node) -> None:
        source, target = self.one.shape(node.operands[0]), self.one.shape(node.output)
        place, inferred = self.places[node.operands[0]], self._many.shape(node.output)
        if not source or not target:
            return
        if node.op in _SIZED_BY_INPUT:
            place = place._replace(axis=place.axis + len(target) - len(source))
        elif node.op == "Squeeze" and inferred and len(inferred) == len(target) and inferred != target:
            place = place._replace(axis=next(axis for axis, size in enumerate(target) if size != inferred[axis]))
        elif self.size > 1:
            place = after_reshape_of_several(source, place, target)
        elif (moved := moved_axis(node, source, place, target)) is not None:
            self._place(node.output, Place(moved))
            self.moves.add(node)
            return
        else:
            place = after_reshape(node, source, place, target)
        self._place(node.output, place)
        drops_any_one = node.op == "Squeeze" and len(node.operands) == 1 and not node.attributes
        if drops_any_one or inferred != self._many.shape(node.output):
            self.reshapes.add(node)

    def _scan(self, node: Node) -> None:
        scan, steps = Scan.of(node), 0
        for position, state in enumerate(scan.states):
            self._enter_state(node, position, state)
        for whole, step, axis, _ in scan.inputs:
            sizes, place = self.one.shape(whole), self.places.get(whole)
            if sizes:
                steps = sizes.pop(axis)
            self._enter(step, sizes, place and place._replace(axis=place.axis - (axis < place.axis)))
        self._run_body(scan, steps)

    def _loop(self, node: Node) -> None:
        loop, count = Scan.of_loop(node), node.inputs[0]
        for position, state in enumerate(loop.states, 2):
            self._enter_state(node, position, state)
        steps = count and self.one.facts.constant(self.one.values[count])
        self._run_body(loop, int(steps.item()) if isinstance(steps, np.ndarray) and steps < SLICE_END else FREE_SIZE)

    def _enter_state(self, node: Node, position: int, state: ScanState) -> None:
        sizes, place = self.one.shape(state.start), self.places.get(state.start)
        is_counter = node.op == "Loop" and not (state.start.dtype and state.start.dtype.is_float)
        if place is None and sizes and self.size in sizes and not is_counter and not state.is_invariant:
            place = Place(sizes.index(self.size))
            self._repeat(node, {position: place.axis})
        self._enter(state.current, sizes, place)

    def _run_body(self, scan: Scan, steps: int) -> None:
        self._walk(scan.body)
        for state in scan.states:
            if state.final and (place := self.places.get(state.following)):
                self._place(state.final, place, self.one.shape(state.following))
        for result, step, axis, _ in scan.outputs:
            sizes, place = self.one.shape(step), self.places.get(step)
            if result and place and sizes is not None:
                sizes.insert(axis, steps)
                self._place(result, place._replace(axis=place.axis + (axis <= place.axis)), sizes)

    def _enter(self, formal: Value, sizes: list[int] | None, place: Place | None) -> None:
        for world in self._worlds:
            world.resize(formal, sizes)
        if place:
            self._place(formal, place)
