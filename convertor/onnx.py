"""Models of the `onnx` dialect as ONNX's protobuf messages, for formats that hold those."""

from convertor.dialects.onnx.inference import to_message

__all__ = ["to_message"]
