"""Loads a file into each runtime. These functions run in the child process."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

Run = Callable[[dict[str, Any]], Sequence[Any]]


def in_onnxruntime(path: Path) -> Run:
    session = import_module("onnxruntime").InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def in_openvino(path: Path) -> Run:
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]  # Its import sends telemetry.
    model = import_module("openvino").Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda inputs: model(inputs).to_tuple()


def in_opencv(path: Path) -> Run:
    cv2, outputs = import_module("cv2"), _output_names(path)

    def run(inputs: dict[str, Any]) -> Sequence[Any]:
        net = cv2.dnn.readNetFromONNX(str(path))  # Some layers keep the sizes of their first input.
        for name, array in inputs.items():
            net.setInput(array, name)
        return net.forward(outputs)

    return run


def in_tract(path: Path) -> Run:
    os.environ["RUST_BACKTRACE"] = "0"
    model = import_module("tract").onnx().load(str(path)).into_model().into_runnable()
    return lambda inputs: [each.to_numpy() for each in model.run(list(inputs.values()))]


def _output_names(path: Path) -> list[str]:
    model = import_module("onnx").load(path, format="protobuf", load_external_data=False)
    return [each.name for each in model.graph.output]
