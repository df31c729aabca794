"""Models of the `onnx` dialect: what their nodes mean, how to build and rewrite them, and their protobuf messages."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convertor.dialects.onnx.builder import Builder
    from convertor.dialects.onnx.cell import Activation, Cell, CellOps
    from convertor.dialects.onnx.constants import evaluate
    from convertor.dialects.onnx.facts import Facts
    from convertor.dialects.onnx.functions import inline_functions
    from convertor.dialects.onnx.inference import infer_types, to_message
    from convertor.dialects.onnx.model_decoding import from_message
    from convertor.dialects.onnx.normal_form import normalize
    from convertor.dialects.onnx.operators import OperatorTraits, data_inputs, traits_of
    from convertor.dialects.onnx.opsets.editor import Editor
    from convertor.dialects.onnx.resize import Resize, ResizedAxis
    from convertor.dialects.onnx.scan import Scan
    from convertor.dialects.onnx.simplifying import drop_unused
    from convertor.dialects.onnx.window import Window, WindowAxis

__all__ = [
    "Activation",
    "Builder",
    "Cell",
    "CellOps",
    "Editor",
    "Facts",
    "OperatorTraits",
    "Resize",
    "ResizedAxis",
    "Scan",
    "Window",
    "WindowAxis",
    "data_inputs",
    "drop_unused",
    "evaluate",
    "from_message",
    "infer_types",
    "inline_functions",
    "normalize",
    "to_message",
    "traits_of",
]

# Reading or writing a file should not wait for the rest.
_MODULES = {
    "builder": "Builder",
    "cell": "Activation Cell CellOps",
    "constants": "evaluate",
    "facts": "Facts",
    "functions": "inline_functions",
    "inference": "infer_types to_message",
    "model_decoding": "from_message",
    "normal_form": "normalize",
    "operators": "OperatorTraits data_inputs traits_of",
    "opsets.editor": "Editor",
    "resize": "Resize ResizedAxis",
    "scan": "Scan",
    "simplifying": "drop_unused",
    "window": "Window WindowAxis",
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names.split():
            return getattr(import_module(f"convertor.dialects.onnx.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
