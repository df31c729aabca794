"""The PyTorch form of each ONNX operator. Importing this package fills the table of rules."""

from convertor_pytorch.rules import (
    control,
    convolution,
    elementwise,
    indexing,
    linear,
    normalization,
    pooling,
    recurrent,
    reductions,
    resizing,
    shapes,
    slicing,
)

__all__ = [
    "control",
    "convolution",
    "elementwise",
    "indexing",
    "linear",
    "normalization",
    "pooling",
    "recurrent",
    "reductions",
    "resizing",
    "shapes",
    "slicing",
]
