"""Loads an export into ONNX Runtime in this process, where a call takes microseconds and a crash is not contained."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.dialects.onnx.model_encoding import encode
from convertor.ir import Array, Model


def load_in_process(model: Model) -> Callable[[None, dict[str, Array]], list[Any]]:
    """ONNX Runtime's `run`, which threads may share. The weights stay constants, so that it can fold and pack them."""
    import onnxruntime

    encoded, options = encode(model, Report()), onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if weights := [np.frombuffer(tensor.buffer(), np.uint8) for tensor in encoded.left_out.values()]:
        options.add_external_initializers_from_files_in_memory([*encoded.left_out], weights, [*map(len, weights)])
    try:
        message, providers = encoded.message.SerializeToString(), ["CPUExecutionProvider"]
        return onnxruntime.InferenceSession(message, options, providers=providers, enable_fallback=0).run
    except Exception as error:  # Its exceptions have no common base.
        raise ConvertorError(f"ONNX Runtime cannot load the export: {error}") from error
