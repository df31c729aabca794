"""Models of the `onnx` dialect: their types, and ONNX's protobuf messages for formats that hold those."""

from convertor.dialects.onnx.cell import Activation, Cell, CellOps
from convertor.dialects.onnx.functions import inline_functions
from convertor.dialects.onnx.inference import infer_types, to_message
from convertor.dialects.onnx.model_decoding import from_message
from convertor.dialects.onnx.resize import Resize, ResizedAxis
from convertor.dialects.onnx.scan import Scan
from convertor.dialects.onnx.window import Window, WindowAxis

__all__ = [
    "Activation",
    "Cell",
    "CellOps",
    "Resize",
    "ResizedAxis",
    "Scan",
    "Window",
    "WindowAxis",
    "from_message",
    "infer_types",
    "inline_functions",
    "to_message",
]
