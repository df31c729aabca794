"""Runs an `onnx` model in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.ir import Array, DType, Model, Tensor, TensorType, Value
from convertor.running.runner import LENGTHS, Noise, Result, Runner, Slot, fractional_scale

_LONGEST_MESSAGE = 400


def onnx_runtime() -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        hint = "install the `verify` extra: pip install 'model-convertor[verify]'"
        raise ConvertorError(f"running an ONNX model needs ONNX Runtime ({error})", hint) from error
    return onnxruntime


class OnnxRunner(Runner):
    """If the model is what `file` holds, its outputs come from that very file."""

    def __init__(self, model: Model, file: Path | None = None) -> None:
        self.model, self._file = model, file
        slots = {value.label: _slot(value) for value in model.graph.inputs}
        for slot in list(slots.values()):
            owner = slots.get(slot.name.removesuffix(LENGTHS), slot)
            if owner is not slot and slot.dtype is DType.INT64 and len(slot.shape or ()) == 1 < len(owner.shape or ()):
                slots[slot.name] = replace(slot, lengths_of=owner.name)
                slots[owner.name] = replace(owner, timed=True)
        self.inputs = sorted(slots.values(), key=lambda slot: slot.optional)
        self.outputs = [_slot(value) for value in model.graph.outputs]
        self._sessions: dict[tuple[Value, ...], _Session] = {}

    def run(self, feeds: Mapping[str, Any], wanted: Sequence[Value], noise: Noise | None = None) -> dict[Value, Result]:
        graph = self.model.graph
        fetched = tuple(graph.outputs if set(wanted) <= set(graph.outputs) else dict.fromkeys(wanted))
        if noise:
            session, feeds = self._disturbed(fetched, feeds, noise)
        else:
            if fetched not in self._sessions:
                self._sessions[fetched] = _Session(self.model, fetched, self._file)
            session = self._sessions[fetched]
        arrays = session.run([feeds.get(value.label) for value in graph.inputs])
        results = dict(zip(fetched, arrays, strict=True))
        return {value: Result(results[value]) for value in wanted}

    def _disturbed(
        self, fetched: Sequence[Value], feeds: Mapping[str, Any], noise: Noise
    ) -> tuple[_Session, dict[str, Any]]:
        """The nodes are out of reach, so the errors go into the weights and the inputs."""
        generator = np.random.default_rng(noise.seed)

        def disturb(array: Array) -> Array:
            is_float = isinstance(array, np.ndarray) and array.dtype.kind == "f"
            return noise.added(generator, array, fractional_scale(array)) if is_float else array

        model = self.model.copy()
        twins = dict(zip(self.model.graph.values(), model.graph.values(), strict=True))
        for value in (value for graph in model.graph.all_graphs() for value in graph.parameters):
            if isinstance(value.tensor, Tensor) and value.tensor.dtype.is_float and value.tensor.size > 4:
                value.tensor = Tensor(disturb(value.tensor.numpy()))  # Smaller ones may be scales of a shape.
        return _Session(model, [twins[value] for value in fetched]), {name: disturb(x) for name, x in feeds.items()}


def _slot(value: Value) -> Slot:
    type = value.type if isinstance(value.type, TensorType) else TensorType(None, None)
    return Slot(value.label, value, type.dtype, type.shape, optional=value.tensor is not None)


class _Session:
    def __init__(self, model: Model, fetched: Sequence[Value], file: Path | None = None) -> None:
        runtime, graph = onnx_runtime(), model.graph
        options = runtime.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # NumPy needs the cores next.
        if list(fetched) != graph.outputs:
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
            file = None
        names = {value: value.name for value in (*graph.inputs, *fetched)}
        if file is None:
            file, names = self._stage(model, fetched)
        self._inputs, self._outputs = ([names[value] for value in each] for each in (graph.inputs, fetched))
        with _runtime_errors("load"):
            self._session = runtime.InferenceSession(
                str(file), options, providers=["CPUExecutionProvider"], enable_fallback=0
            )

    def _stage(self, model: Model, fetched: Sequence[Value]) -> tuple[Path, dict[Value, str]]:
        """Write the model to a temporary folder, which lasts as long as the session that may map its weights."""
        from convertor.dialects.onnx.model_encoding import encode

        encoded = encode(model, Report())
        outputs = set(model.graph.outputs)
        for value in fetched:
            if value not in outputs:
                encoded.message.graph.output.add(name=encoded.names[value])
        try:
            self._folder = TemporaryDirectory(prefix="convertor-", ignore_cleanup_errors=True)
            file = Path(self._folder.name, "model.onnx")
            file.write_bytes(encoded.message.SerializeToString())
            for location, tensor in encoded.left_out.items():
                file.with_name(location).write_bytes(tensor.buffer())
        except OSError as error:
            raise ConvertorError(f"cannot write a temporary copy of the model: {error.strerror}") from error
        return file, encoded.names

    def run(self, inputs: list[Any]) -> list[Any]:
        feeds = {name: array for name, array in zip(self._inputs, inputs, strict=True) if array is not None}
        with _runtime_errors("run"):
            return list(self._session.run(self._outputs, feeds))

    def __del__(self) -> None:
        self._session = None
        if hasattr(self, "_folder"):
            self._folder.cleanup()


@contextmanager
def _runtime_errors(action: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Its exceptions have no common base.
        reason = " ".join(str(error).split())[:_LONGEST_MESSAGE]
        raise ConvertorError(f"ONNX Runtime cannot {action} the model: {reason}") from error
