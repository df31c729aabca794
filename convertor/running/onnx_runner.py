"""Runs an `onnx` model in ONNX Runtime, which lives in a child process."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.core.files import unload_pages
from convertor.core.report import Report
from convertor.data.spec import ArraySpec
from convertor.dialects.ports import added_ports
from convertor.ir import Model, Tensor, Value
from convertor.running.chosen_runtime import title_of
from convertor.running.isolation import IsolatedModel
from convertor.running.mapped_arrays import place_of
from convertor.running.noise import Noise
from convertor.running.runner import Feeds, Pending, Result, Runner

# A smaller tensor may hold the scales of a Resize, where noise would change a shape.
_SMALLEST_WEIGHT = 5


def require_runtime(task: str = "running an ONNX model") -> None:
    if find_spec("onnxruntime") is None:
        hint = 'install the `verify` extra: pip install "model-convertor[verify]"'
        raise ConvertorError(f"{task} needs ONNX Runtime, which is not installed", hint)


class OnnxRunner(Runner):
    """If `file` holds the model, ONNX Runtime loads that file to compute the outputs."""

    def __init__(self, model: Model, file: Path | None = None) -> None:
        # ONNX Runtime cannot open a path that is not valid Unicode.
        self.model, self.file = model, file if file and str(file.absolute()).isprintable() else None
        self.runtime = title_of(None)
        specs = {value: _spec(value) for value in model.graph.inputs}
        for sequences, lengths in added_ports(model).lengths.items():
            specs[lengths] = replace(specs[lengths], lengths_of=sequences.label)
            specs[sequences] = replace(specs[sequences], timed=True)
        self.inputs = sorted(specs.values(), key=lambda spec: spec.optional)
        self.outputs = [_spec(value) for value in model.graph.outputs]
        self._sessions: dict[tuple[Value, ...], _Session] = {}

    def preload(self, wanted: Sequence[Value]) -> None:
        if (fetched := self._fetched(wanted)) not in self._sessions:
            self._sessions[fetched] = _Session(self.model, fetched, self.file)

    def run(self, feeds: Feeds, wanted: Sequence[Value], noise: Noise | None = None) -> dict[Value, Result]:
        if noise is None:
            return self.start(feeds, wanted)()
        fetched = self._fetched(wanted)
        return _results(wanted, fetched, self._run_with(noise, self._inputs(feeds), fetched))

    def start(self, feeds: Feeds, wanted: Sequence[Value]) -> Pending:
        self.preload(wanted)
        fetched = self._fetched(wanted)
        call = self._sessions[fetched].start(self._inputs(feeds))
        return lambda: _results(wanted, fetched, call())

    def close(self) -> None:
        while self._sessions:
            self._sessions.popitem()[1].close()

    def _inputs(self, feeds: Feeds) -> list[Any]:
        return [feeds.get(value.label) for value in self.model.graph.inputs]

    def _fetched(self, wanted: Sequence[Value]) -> tuple[Value, ...]:
        outputs = self.model.graph.outputs
        return tuple(outputs if set(wanted) <= set(outputs) else dict.fromkeys(wanted))

    def _run_with(self, noise: Noise, inputs: list[Any], fetched: Sequence[Value]) -> list[Any]:
        """We cannot reach into ONNX Runtime's nodes, so the noise goes into the weights and the inputs."""

        def noisy(array: Any) -> Any:
            return noise.added_to(array) if isinstance(array, np.ndarray) and array.dtype.kind == "f" else array

        model = self.model.copy()
        copies = dict(zip(self.model.graph.values(), model.graph.values(), strict=True))
        for value in (value for graph in model.graph.all_graphs() for value in graph.parameters):
            if value.dense and value.dense.dtype.is_float:
                array = value.dense.numpy()
                value.tensor = Tensor(noisy(array) if array.size >= _SMALLEST_WEIGHT else array)
        with closing(_Session(model, [copies[value] for value in fetched])) as session:
            return session.start([noisy(array) for array in inputs])()


def _results(wanted: Sequence[Value], fetched: Sequence[Value], arrays: list[Any]) -> dict[Value, Result]:
    found = dict(zip(fetched, arrays, strict=True))
    return {value: Result(found[value]) for value in wanted}


def _spec(value: Value) -> ArraySpec:
    return ArraySpec(value.label, value, value.dtype, value.shape, optional=value.tensor is not None)


class _Session:
    def __init__(self, model: Model, fetched: Sequence[Value], file: Path | None = None) -> None:
        require_runtime()
        graph = model.graph
        only_outputs = list(fetched) == graph.outputs
        source: str | bytes
        weights: dict[str, Any] = {}
        if file and only_outputs:
            source, names = str(file.absolute()), {value: value.name for value in (*graph.inputs, *fetched)}
        else:
            source, weights, names = _serialized(model, fetched)
        self._inputs, self._outputs = ([names[value] for value in each] for each in (graph.inputs, fetched))
        loader = "convertor.running.onnx_session:load"
        self._loaded = IsolatedModel("ONNX Runtime", model, loader, source, weights, only_outputs)
        unload_pages()

    def start(self, inputs: list[Any]) -> Callable[[], list[Any]]:
        feeds = {name: array for name, array in zip(self._inputs, inputs, strict=True) if array is not None}
        return self._loaded.start(self._outputs, feeds)

    def close(self) -> None:
        self._loaded.close()


def _serialized(model: Model, fetched: Sequence[Value]) -> tuple[bytes, dict[str, Any], dict[Value, str]]:
    """The model with `fetched` among its outputs, its large weights by name, and the name of each value."""
    from onnx import TensorProto, helper

    from convertor.dialects.onnx.model_encoding import encode

    encoded = encode(model, Report())
    graph, outputs = encoded.message.graph, set(model.graph.outputs)
    for value in fetched:
        if value not in outputs:
            graph.output.add(name=encoded.names[value])
    # The main graph's weights become inputs, which ONNX Runtime does not copy. The others go into the message.
    weights, left_out, inputs = {}, dict(encoded.left_out), {each.name for each in graph.input}
    for position, message in reversed(list(enumerate(graph.initializer))):
        tensor = left_out[message.external_data[0].value] if message.data_location == TensorProto.EXTERNAL else None
        if tensor and tensor.dtype.numpy.isbuiltin == 1 and message.name not in inputs:
            array = np.ascontiguousarray(left_out.pop(message.external_data[0].value).numpy())
            weights[message.name] = place_of(array) or array
            graph.input.append(helper.make_tensor_value_info(message.name, message.data_type, tensor.shape))
            del graph.initializer[position]
    pending: list[Any] = [encoded.message] if left_out else []
    while pending:
        message = pending.pop()
        if not isinstance(message, TensorProto):
            fields = [content for field, content in message.ListFields() if field.message_type]
            pending += [item for each in fields for item in ([each] if hasattr(each, "ListFields") else each)]
        elif message.data_location == TensorProto.EXTERNAL and message.external_data[0].value in left_out:
            message.raw_data = bytes(left_out[message.external_data[0].value].buffer())
            message.ClearField("external_data")
            message.ClearField("data_location")
    return encoded.message.SerializeToString(), weights, encoded.names
