"""A module for each family of operators. Importing them fills the table."""

from convertor.translate.to_cntk.rules import (  # noqa: F401
    activations,
    convolution,
    elementwise,
    indexing,
    loops,
    normalization,
    pooling,
    products,
    rearranging,
    recurrent,
    reductions,
    resize,
    shapes,
)
