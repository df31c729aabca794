"""Models of the `onnx` dialect: their types, and ONNX's protobuf messages for formats that hold those."""

from convertor.dialects.onnx.functions import inline_functions
from convertor.dialects.onnx.inference import infer_types, to_message
from convertor.dialects.onnx.model_decoding import from_message

__all__ = ["from_message", "infer_types", "inline_functions", "to_message"]
