"""The built-in operators, with one module for each family."""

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
