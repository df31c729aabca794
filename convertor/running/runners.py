"""What runs a model of each dialect. The runners are imported on first use."""

from __future__ import annotations

from pathlib import Path

from convertor.dialects.table import ONNX, Dialect, dialect_of
from convertor.ir import Model
from convertor.running.runner import Runner


def runner_of(model: Model, file: Path | None = None) -> Runner:
    """`file` holds this very model in the format that the dialect is named after, so that a runtime may load it."""
    if dialect_of(model) is ONNX:
        from convertor.running.onnx_runner import OnnxRunner

        return OnnxRunner(model, file)
    from convertor.running.cntk_runner import CntkRunner

    return CntkRunner(model)


def require_runtime(dialect: Dialect) -> None:
    """Raise a `ConvertorError` if a library that the dialect's runner needs is not installed."""
    if dialect is ONNX:
        from convertor.running import onnx_runner

        onnx_runner.require_runtime()
