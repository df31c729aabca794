"""The built-in operators, a module to a family."""

from convertor.dialects.cntk.operators import (
    convolution,
    criteria,
    crop,
    elementwise,
    indexing,
    normalization,
    pooling,
    products,
    random,
    rearranging,
    recurrent,
    reductions,
    retired,
    sequences,
)

__all__ = [
    "convolution",
    "criteria",
    "crop",
    "elementwise",
    "indexing",
    "normalization",
    "pooling",
    "products",
    "random",
    "rearranging",
    "recurrent",
    "reductions",
    "retired",
    "sequences",
]
