"""Warns if the installed ONNX Runtime is too old for an opset."""

from __future__ import annotations

from onnx import TensorProto, helper

from convertor.core.report import Report
from convertor.running.onnx_session import load

_ALWAYS_LOADED = 18  # Every version since 1.14 loads it, so ONNX Runtime need not be imported.


def warn_if_opset_is_too_new(opset: int, report: Report) -> None:
    if opset <= _ALWAYS_LOADED:
        return
    try:
        import onnxruntime
    except ImportError:
        return
    newest = next((each for each in range(opset, _ALWAYS_LOADED, -1) if _loads(each)), _ALWAYS_LOADED)
    if newest < opset:
        report.warn(
            f"the installed ONNX Runtime {onnxruntime.__version__} cannot load opset {opset}; "
            f"upgrade it, or use --opset {newest}"
        )


def _loads(opset: int) -> bool:
    """ONNX Runtime does not state its newest opset, so it is given an empty model to load."""
    port = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1])
    graph = helper.make_graph([], "probe", [port], [port])
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
    try:
        load(model.SerializeToString(), {}, optimize=False)
    except Exception:  # Its exceptions have no common base.
        return False
    return True
