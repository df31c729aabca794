"""Loads a model into ONNX Runtime. The child process imports this, so it needs little else."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from convertor.running.mapped_arrays import arrays_at


def load(model: str | bytes, weights: dict[str, Any], optimize: bool) -> Callable[..., Any]:
    """`model` is a path, or a serialized model that takes the arrays or places in `weights` as further inputs."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # NumPy needs the cores next.
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False  # It would round up the memory for all the inner values.
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=0)
    arrays = arrays_at(weights)
    return lambda outputs, inputs: session.run(outputs, arrays | inputs)
