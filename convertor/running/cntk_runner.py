"""Runs a `cntk` model in NumPy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convertor.core.errors import require
from convertor.data.spec import ArraySpec
from convertor.dialects.cntk.evaluation import Evaluator, Packed, unevaluable
from convertor.dialects.cntk.inference import infer_types
from convertor.dialects.cntk.interface import depends_on_time, exported_shape, require_shapes
from convertor.dialects.cntk.shapes import BATCH
from convertor.dialects.cntk.training import turn_off_training
from convertor.dialects.ports import lengths_name
from convertor.ir import Array, DType, Graph, Model, Shape, Value, refusal, upstream
from convertor.running.noise import Noise
from convertor.running.runner import Feeds, Result, Runner


class CntkRunner(Runner):
    def __init__(self, model: Model) -> None:
        self.model, graph = model, model.graph
        turn_off_training(graph)
        problems, needed = infer_types(graph) + unevaluable(graph), upstream(graph.outputs)
        require_shapes(value for value in graph.inputs if value in needed)
        if problems := [each for each in problems if not needed.isdisjoint(each.node.results)]:
            raise refusal(problems, "cannot be evaluated", "--outputs chooses nodes that come earlier")
        prediction = Graph()
        for node in graph.nodes:
            if not needed.isdisjoint(node.results):
                prediction.add(node)
        self._evaluator = Evaluator(graph)
        self._timed = depends_on_time(prediction)
        self._own = [self._input(value) for value in graph.inputs if value in needed]
        self.outputs = [self._spec(value, exported_shape(graph, value)) for value in graph.outputs]
        first = {spec.value.tensor_type.sequence: spec for spec in reversed(self._own) if spec.timed}
        self._lengths = {
            axis: ArraySpec(
                lengths_name(spec.name), Value(), DType.INT64, (BATCH,), optional=True, lengths_of=spec.name
            )
            for axis, spec in first.items()
            if all(other.name != lengths_name(spec.name) for other in self._own)
        }
        lengths = {spec.lengths_of: spec for spec in self._lengths.values()}
        self.inputs = self._own + [lengths[spec.name] for spec in self._own if spec.name in lengths]

    def _input(self, value: Value) -> ArraySpec:
        return replace(self._spec(value, value.tensor_type.dims), optional=value.tensor is not None)

    def _spec(self, value: Value, sample: Shape) -> ArraySpec:
        type = value.tensor_type
        timed = self._timed and type.sequence is not None
        return ArraySpec(value.label, value, type.dtype, (BATCH, type.sequence)[: type.batch + timed] + sample, timed)

    def run(
        self, feeds: Feeds, wanted: Sequence[Value], noise: Noise | None = None, first_rows: Mapping[Value, int] = {}
    ) -> dict[Value, Result]:
        """Of the values in `first_rows`, the other samples may be left out, to save memory."""
        inputs: dict[Value, Packed] = {}
        lengths: dict[str | None, Array] = {}
        widths: dict[int, int] = {}
        for spec in (spec for spec in self._own if spec.name in feeds):
            array, type = feeds[spec.name], spec.value.tensor_type
            require(array.size, f"input {spec.name!r} is empty")
            if spec.timed:
                given = feeds.get(self._lengths[type.sequence].name) if type.sequence in self._lengths else None
                own = lengths.setdefault(type.sequence, np.full(len(array), array.shape[1]) if given is None else given)
                inputs[spec.value], widths[id(own)] = Packed.from_padded(array, own), array.shape[1]
            else:
                inputs[spec.value] = Packed(array if type.batch else array[None])
        computed = self._evaluator.run(inputs, wanted, noise.added_to_result if noise else None, first_rows)
        trimmed = {spec.value for spec in self.outputs if _lost_column_axis(spec)}
        results = {}
        for value, each in computed.items():
            rows = each.rows[:, 0] if value in trimmed else each.rows
            if each.lengths is None:
                results[value] = Result(rows if value.tensor_type.batch else rows.reshape(rows.shape[1:]))
            else:
                padded = Packed(rows, each.lengths).padded(width=widths.get(id(each.lengths), 0))
                results[value] = Result(padded, each.lengths)
        return results

    def outputs_for(self, feeds: Feeds) -> dict[str, Any]:
        # A result may be a view of an input or of the model's file.
        return {name: np.array(array, order="C") for name, array in super().outputs_for(feeds).items()}


def _lost_column_axis(spec: ArraySpec) -> bool:
    type = spec.value.tensor_type
    return len(spec.dims) < type.batch + spec.timed + len(type.dims)
