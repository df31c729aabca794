"""Loads a model into ONNX Runtime. This runs in the child process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def load(model: str | bytes, weights: dict[str, Any], optimize: bool) -> Callable[..., Any]:
    """`model` is a path, or a serialized model whose external initializers are the arrays in `weights`."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # NumPy needs the cores next.
    if not optimize:  # Such a session runs once or twice, so a faster layout of the weights would not pay.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.enable_cpu_mem_arena = False
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
    if values:
        options.add_external_initializers(list(weights), values)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=0)

    def run(outputs: list[str], inputs: dict[str, Any], _keep_alive: object = values) -> Any:
        return session.run(outputs, inputs)

    return run
