"""The PyTorch form of each ONNX operator. Importing this package fills the table of rules.

The rules for an operator are tried in the order of import: those for constants, then formulas, then the general one.
"""

from convertor_pytorch.rules import (
    constants,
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
    "constants",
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
