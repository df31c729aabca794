"""The ONNX format."""

from collections.abc import Callable
from dataclasses import dataclass

import convertor
from convertor_onnx.wire import looks_like_onnx


@dataclass(frozen=True)
class OnnxOptions:
    external_data: bool = False


@convertor.hookimpl
def register_formats(register: Callable[[convertor.Format], None]) -> None:
    register(
        convertor.Format(
            "onnx",
            description="ONNX model",
            suffixes=(".onnx",),
            sniff=looks_like_onnx,
            reader="convertor_onnx.reader:read",
            writer="convertor_onnx.writer:write",
            dialect="onnx",
            options=OnnxOptions,
        )
    )
