"""Runs a `cntk` model in NumPy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convertor.dialects.cntk.evaluation import Packed, evaluate_graph, unevaluable
from convertor.running.noise import error_scale
from convertor.dialects.cntk.inference import infer_types
from convertor.dialects.cntk.interface import depends_on_time, exported_shape
from convertor.dialects.cntk.operator import Operator, require
from convertor.dialects.cntk.problems import refusal
from convertor.dialects.cntk.shapes import BATCH
from convertor.ir import Array, DType, Graph, Model, Shape, Value, upstream
from convertor.running.runner import LENGTHS, Noise, Result, Runner, Slot, fractional_scale


class CntkRunner(Runner):
    def __init__(self, model: Model) -> None:
        self.model, graph = model, model.graph
        problems, needed = infer_types(graph) + unevaluable(graph), upstream(graph.outputs)
        if problems := [each for each in problems if not needed.isdisjoint(each.node.results)]:
            raise refusal(problems, "cannot be evaluated", "--outputs chooses nodes that come earlier")
        prediction = Graph()
        for node in graph.nodes:
            if not needed.isdisjoint(node.results):
                prediction.add(node)
        self._timed = depends_on_time(prediction)
        self._own = [self._input(value) for value in graph.inputs if value in needed]
        self.outputs = [self._slot(value, exported_shape(graph, value)) for value in graph.outputs]
        first = {slot.value.tensor_type.sequence: slot for slot in reversed(self._own) if slot.timed}
        self._lengths = {
            axis: Slot(slot.name + LENGTHS, Value(), DType.INT64, (BATCH,), optional=True, lengths_of=slot.name)
            for axis, slot in first.items()
            if all(other.name != slot.name + LENGTHS for other in self._own)
        }
        leaders = {slot.lengths_of: slot for slot in self._lengths.values()}
        self.inputs = self._own + [leaders[slot.name] for slot in self._own if slot.name in leaders]

    def _input(self, value: Value) -> Slot:
        require(value.type and value.tensor_type.shape is not None, f"the shape of input {value.label!r} is unknown")
        return replace(self._slot(value, value.tensor_type.dims), optional=value.tensor is not None)

    def _slot(self, value: Value, sample: Shape) -> Slot:
        type = value.tensor_type
        timed = self._timed and type.sequence is not None
        return Slot(value.label, value, type.dtype, (BATCH, type.sequence)[: type.batch + timed] + sample, timed)

    def run(self, feeds: Mapping[str, Any], wanted: Sequence[Value], noise: Noise | None = None) -> dict[Value, Result]:
        inputs: dict[Value, Packed] = {}
        lengths: dict[str | None, Array] = {}
        widths: dict[int, int] = {}
        for slot in (slot for slot in self._own if slot.name in feeds):
            array, type = feeds[slot.name], slot.value.tensor_type
            require(array.size, f"input {slot.name!r} is empty")
            if slot.timed:
                given = feeds.get(self._lengths[type.sequence].name) if type.sequence in self._lengths else None
                own = lengths.setdefault(type.sequence, np.full(len(array), array.shape[1]) if given is None else given)
                inputs[slot.value], widths[id(own)] = Packed.from_padded(array, own), array.shape[1]
            else:
                inputs[slot.value] = Packed(array if type.batch else array[None])
        generator = np.random.default_rng(noise.seed if noise else 0)

        def disturb(operator: Operator, rows: Array) -> Array:
            scale = error_scale(operator, rows, fractional_scale)
            return rows if noise is None or scale is None else noise.added(generator, rows, scale)

        computed = evaluate_graph(self.model.graph, inputs, wanted, disturb if noise else None)
        trimmed = {slot.value for slot in self.outputs if _lost_column_axis(slot)}
        results = {}
        for value, each in computed.items():
            rows = each.rows[:, 0] if value in trimmed else each.rows
            if each.lengths is None:
                results[value] = Result(rows if value.tensor_type.batch else rows.reshape(rows.shape[1:]))
            else:
                padded = Packed(rows, each.lengths).padded(width=widths.get(id(each.lengths), 0))
                results[value] = Result(padded, each.lengths)
        return results

    def outputs_for(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        # A result may be a view of an input or of the model's file.
        return {name: np.array(array, order="C") for name, array in super().outputs_for(feeds).items()}


def _lost_column_axis(slot: Slot) -> bool:
    type = slot.value.tensor_type
    return len(slot.shape or ()) < type.batch + slot.timed + len(type.dims)
