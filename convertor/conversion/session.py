"""`Session`: a CNTK model that is prepared once and then run many times, in this process."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from convertor.conversion.evaluation import ModelOrPath, opened
from convertor.conversion.plan import prepare, prepare_to_run
from convertor.conversion.validation import check_structure
from convertor.core.errors import ConvertorError, listing, require
from convertor.core.options import Options
from convertor.core.registry import installed
from convertor.core.report import Report
from convertor.dialects.cntk.evaluation import Packed
from convertor.dialects.cntk.inference import add_node
from convertor.dialects.cntk.interface import depends_on_time, exported_shape
from convertor.dialects.cntk.shapes import text
from convertor.dialects.ports import lengths_name
from convertor.dialects.table import CNTK, dialect_of
from convertor.ir import Array, Shape, UniqueNames, Value
from convertor.running.cntk_runner import CntkRunner

_Run = Callable[[dict[str, Array]], Sequence[Array]]


class _Input(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    sample: Shape
    lead: int
    """The number of dynamic axes."""
    axis: str | None


class _Output(NamedTuple):
    name: str
    axis: str | None
    marks: int | None
    """On an axis that the model makes: the position of the extra output that is 1 at real steps and 0 at padding."""


class Session:
    """Runs in ONNX Runtime if that is installed and takes the model, and otherwise in NumPy. Threads may share it.

    `inputs` and `outputs` have the types by name. `onnx_runtime=False` asks for NumPy.
    """

    def __init__(self, model: ModelOrPath, *, outputs: str | Sequence[str] = (), onnx_runtime: bool = True) -> None:
        self._model, _ = opened(model)
        require(dialect_of(self._model) is CNTK, "a Session takes a CNTK model", "give an ONNX file to ONNX Runtime")
        check_structure(self._model)
        prepare_to_run(self._model, Options(outputs=outputs), Report())
        CntkRunner(self._model)  # Types the graph, and refuses what cannot be evaluated.
        graph = self._model.graph
        self.inputs = {value.label: value.tensor_type for value in graph.inputs}
        self.outputs = {
            each.label: replace(each.tensor_type, shape=exported_shape(graph, each)) for each in graph.outputs
        }
        self._inputs = [
            _Input(name, np.dtype(str(type.dtype)), type.dims, type.batch + bool(type.sequence), type.sequence)
            for name, type in self.inputs.items()
        ]
        self._names = UniqueNames([*self.inputs, *self.outputs])
        self._outputs = [self._output(value) for value in list(graph.outputs)]
        # An export without a time axis takes steps as samples, which needs all inputs to have the same ones.
        if len({each.axis for each in self._inputs if each.lead}) > 1 and not depends_on_time(graph):
            self._add_output("PastValue", next(value for value in graph.inputs if value.tensor_type.sequence))
        self._timed = depends_on_time(graph)
        self._onnx_runtime = onnx_runtime
        self._runs: dict[tuple[bool, tuple[str, ...]], _Run] = {}
        self._lock = threading.Lock()

    def run(self, inputs: Mapping[str, Array | Sequence[Array]]) -> dict[str, Any]:
        """The outputs by name. An array has all the dynamic axes of its type, and that type's dtype.

        Sequences may also come as a list of arrays `[time, *sample]`, and are returned so. One-hot vectors may come
        as int64 indices.
        """
        feeds: dict[str, Array] = {}
        lengths: dict[str | None, list[int]] = {}
        ids: tuple[str, ...] = ()
        ragged, batch = False, 0
        for name, dtype, sample, lead, axis in self._inputs:
            if (data := inputs.get(name)) is None:
                raise ConvertorError(f"input {name!r} is missing", f"the inputs are {listing(map(repr, self.inputs))}")
            if isinstance(data, np.ndarray) and data.ndim < lead:
                raise ConvertorError(f"input {name!r} has {lead} dynamic axes, and its array only {data.ndim} axes")
            if lead and (batch := batch or len(data)) != len(data):
                raise ConvertorError(f"input {name!r} has a batch of {len(data)}, and the inputs before it {batch}")
            if axis:
                own = [data.shape[1]] * len(data) if isinstance(data, np.ndarray) else [*map(len, data)]
                if not own or 0 in own:
                    raise ConvertorError(f"input {name!r} has an empty batch or sequence")
                if lengths.setdefault(axis, own) != own:
                    raise ConvertorError(f"the sequences of input {name!r} differ in length from others on its axis")
                ragged |= self._timed and min(own) < max(own)
                data, lead = self._joined(data, own), 1 + self._timed
            data = np.asarray(data)
            if data.dtype != dtype or data.shape[lead:] != sample or not data.size:
                ids += (name,) * _holds_ids(data, name, dtype, sample, lead)
            feeds[name] = data
        if ragged:
            first = {each.axis: each.name for each in reversed(self._inputs) if each.axis}
            feeds |= {lengths_name(name): np.array(lengths[axis], np.int64) for axis, name in first.items()}
        results = (self._runs.get((ragged, ids)) or self._load(ragged, ids))(feeds)
        outputs: dict[str, Any] = {}
        for array, (name, axis, marks) in zip(results, self._outputs, strict=False):
            if axis is None:
                outputs[name] = array
            elif marks is None:
                outputs[name] = self._split(array, lengths[axis])
            else:
                steps = results[marks].any(tuple(range(2, array.ndim))).sum(1)
                outputs[name] = self._split(array, steps.tolist())
        return outputs

    def _joined(self, sequences: Array | Sequence[Array], lengths: list[int]) -> Array:
        """As the export takes them: padded, or without a time axis end to end."""
        if isinstance(sequences, np.ndarray):
            return sequences if self._timed else sequences.reshape(-1, *sequences.shape[2:])
        if len(sequences) == 1:
            return sequences[0][None] if self._timed else sequences[0]
        rows = np.concatenate(sequences)
        return Packed(rows, np.array(lengths)).padded() if self._timed else rows

    def _split(self, array: Array, lengths: list[int]) -> list[Array]:
        if self._timed:
            return [array[row, :length] for row, length in enumerate(lengths)]
        return [array] if len(lengths) == 1 else np.split(array, np.cumsum(lengths[:-1]))

    def _output(self, value: Value) -> _Output:
        axis = value.tensor_type.sequence
        if axis is None or any(each.axis == axis for each in self._inputs):
            return _Output(value.label, axis, None)
        return _Output(value.label, axis, self._add_output("ConstantOp", value, value=1.0))

    def _add_output(self, op: str, operand: Value, **attributes: Any) -> int:
        graph = self._model.graph
        graph.outputs.append(add_node(graph, op, operand, name=self._names.claim(op), **attributes))
        return len(graph.outputs) - 1

    def _load(self, ragged: bool, ids: tuple[str, ...]) -> _Run:
        """Padding and ids each need an export of their own, which is made when it is first needed."""
        with self._lock:
            if (ragged, ids) not in self._runs:
                self._runs[ragged, ids] = self._loaded(ragged, ids)
        return self._runs[ragged, ids]

    def _loaded(self, ragged: bool, ids: tuple[str, ...]) -> _Run:
        with suppress(ImportError, ConvertorError):
            if self._onnx_runtime and self._inputs:
                return self._in_onnx_runtime(ragged, ids)
        if not ids:
            runner = CntkRunner(self._model.copy())
            return lambda feeds: [*runner.outputs_for(feeds).values()]
        dense = self._runs.get((ragged, ())) or self._runs.setdefault((ragged, ()), self._loaded(ragged, ()))
        encoded = [each for each in self._inputs if each.name in ids]
        return lambda feeds: dense(feeds | {each.name: _one_hot(feeds[each.name], each) for each in encoded})

    def _in_onnx_runtime(self, ragged: bool, ids: tuple[str, ...]) -> _Run:
        import onnxruntime  # noqa: F401  Without it, the translation would be wasted.

        from convertor.running.onnx_in_process import load_in_process

        options = Options(runtime="onnxruntime", ragged=ragged, sparse_as_ids=ids or False)
        export, _ = prepare(self._model.copy(), installed().format_named("onnx"), options, Report())
        run = load_in_process(export)

        def guarded(feeds: dict[str, Array]) -> Sequence[Array]:
            try:
                return run(None, feeds)
            except Exception as error:  # Its exceptions have no common base.
                raise ConvertorError(f"ONNX Runtime failed: {error}") from error

        return guarded


def _holds_ids(data: Array, name: str, dtype: np.dtype[Any], sample: Shape, lead: int) -> bool:
    """For an array that is not plainly of the input's type. Refuses it unless it has free sizes or holds indices."""
    require(data.size, f"input {name!r} is empty")
    if data.dtype == np.int64 and data.ndim == lead and len(sample) == 1 and isinstance(sample[0], int):
        require(data.min() >= 0 and data.max() < sample[0], f"input {name!r} takes indices below {sample[0]}")
        return True
    shape = data.shape[lead:]
    fits = len(shape) == len(sample) and all(
        a == b or not isinstance(b, int) for a, b in zip(shape, sample, strict=True)
    )
    if not fits or data.dtype != dtype:
        raise ConvertorError(f"input {name!r} takes {dtype} samples of {text(sample)}, not {data.dtype} {text(shape)}")
    return False


def _one_hot(ids: Array, input: _Input) -> Array:
    return (ids[..., None] == np.arange(int(input.sample[0] or 0))).astype(input.dtype)
