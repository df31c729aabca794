"""Models of the `onnx` dialect as ONNX's protobuf messages, for formats that hold those."""

from convertor.dialects.onnx.inference import to_message
from convertor.dialects.onnx.model_decoding import from_message

__all__ = ["from_message", "to_message"]
