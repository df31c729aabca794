"""--quantize: hands the model to ONNX Runtime's quantizer, and takes back the result."""

from __future__ import annotations

import pickle
from contextlib import closing
from pathlib import Path

from convertor.conversion.reading import read_model
from convertor.conversion.steps import Work
from convertor.conversion.temporary_onnx import temporary_onnx
from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.core.runtimes import DEFAULT_RUNTIME
from convertor.ir import Model

_LOWEST_OPSET = 11  # It brought DynamicQuantizeLinear.
_PER_CHANNEL_OPSET = 13


def quantize(work: Work) -> None:
    from convertor.dialects.onnx.plain_forms import restore_plain_forms
    from convertor.passes.quantizing import Quantizing
    from convertor.running.isolation import IsolatedModel
    from convertor.running.onnx_runner import require_runtime

    require_runtime("--quantize")
    _raise_opset(work)
    options = work.options
    is_for_others = options.portable or not (options.runtime or DEFAULT_RUNTIME).startswith(DEFAULT_RUNTIME)
    if not is_for_others:
        restore_plain_forms(work.model.graph)  # The quantizer does not look into an If.
    layers = Quantizing(work.model, work.report, static=options.calibrate is not None, with_lstm=not is_for_others)
    with temporary_onnx(work.model) as path:
        samples = _write_samples(work, path.with_name("samples")) if layers.static else None
        loader = "convertor.running.quantizer:load"
        with closing(IsolatedModel("ONNX Runtime's quantizer", work.model, loader, path)) as quantizer:
            per_channel = work.model.opsets[""] >= _PER_CHANNEL_OPSET
            quantizer.start(layers.static, layers.dynamic, samples, per_channel)()
        work.model = _read_into_memory(path)
    layers.finish(work.model)


def _raise_opset(work: Work) -> None:
    """The quantizer would do this with ONNX's own converter, which gets some operators wrong."""
    from convertor.dialects.onnx.opsets import change_opset

    if (opset := work.model.opsets.get("", 0)) >= _LOWEST_OPSET:
        return
    if work.request.opset is not None:
        chooser = "--opset" if work.options.opset else "--runtime"
        raise ConvertorError(f"--quantize needs opset {_LOWEST_OPSET} or later, but {chooser} asks for {opset}")
    change_opset(work.model, _PER_CHANNEL_OPSET, work.report)
    work.report.note(f"--quantize raised the opset from {opset} to {_PER_CHANNEL_OPSET}")


def _write_samples(work: Work, path: Path) -> Path:
    """The batches go through a file, so that neither process has to hold them all."""
    from convertor.data.dataset import DataSet
    from convertor.data.options import DataOptions
    from convertor.running.batches import batches_for
    from convertor.running.runners import runner_of

    assert work.options.calibrate is not None
    data = DataSet(work.options.calibrate, DataOptions.of(work.options), work.report, scored=False)
    with path.open("wb") as file:
        for batch in batches_for(runner_of(work.model), data, "calibrating"):
            pickle.dump(batch.feeds[0], file)
    return path


def _read_into_memory(path: Path) -> Model:
    return read_model(path, "onnx", Report(), lambda file: memoryview(file.read_bytes()))
