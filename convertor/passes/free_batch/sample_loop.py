"""Runs a model that takes one sample in a Scan over the batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from convertor.dialects.onnx.opsets.editor import Editor
from convertor.ir import Graph, Model, Node, TensorType, Value
from convertor.passes.free_batch.batch import Batch

FIRST_WITH_SCAN = 9


def loop_over_samples(model: Model, batch: Batch, traced: Sequence[int | None]) -> list[int]:
    """Make the graph the body of a Scan. `traced` has guesses at the outputs' batch axes; return the real ones."""
    body, inputs, b = model.graph, batch.inputs_of(model), Editor(model)
    outputs = [Value(y.name, TensorType(y.dtype, None), doc=y.doc, metadata=y.metadata) for y in body.outputs]
    outer = dict(zip(body.outputs, outputs, strict=True))
    groups = {key: [outer.get(x, x) for x in xs if x in outer or not x.producer] for key, xs in body.groups.items()}
    root = Graph(name=body.name, inputs=body.inputs, parameters=body.parameters, outputs=outputs, groups=groups)
    root.doc, root.metadata = body.doc, body.metadata
    body.name, body.inputs, body.parameters, body.groups, body.metadata = "sample", [], [], {}, {}
    for x, axis in inputs.items():
        dims = x.tensor_type.dims
        body.inputs.append(Value(f"{x.name}/sample", replace(x.tensor_type, shape=dims[:axis] + dims[axis + 1 :])))
        body.replace({x: b.Unsqueeze(body.inputs[-1], [axis])})
    axes = [_lone_axis(y, guess) for y, guess in zip(body.outputs, traced, strict=True)]
    for position, (y, lone) in enumerate(zip(list(body.outputs), axes, strict=True)):
        if y.producer:
            y.name += "/sample"
        if y.rank is not None:
            outputs[position].type = TensorType(y.dtype, (None,) * (y.rank + (lone is None)))
        step = y if lone is None else b.Squeeze(y, [lone])
        body.outputs[position] = body.add(Node("Identity", [step], [Value(f"{y.name}/step", step.type)])).output
    found = [axis or 0 for axis in axes]
    settings = {"scan_input_axes": tuple(inputs.values()), "scan_output_axes": tuple(found)}
    root.add(Node("Scan", inputs, outputs, {"body": body, "num_scan_inputs": len(inputs), **settings}, name="samples"))
    model.graph = root
    return found


def _lone_axis(y: Value, guess: int | None) -> int | None:
    """An axis of size 1 that can take the batch."""
    return next((axis for axis in (guess, 0, 1) if axis is not None and (y.shape or ())[axis : axis + 1] == (1,)), None)
