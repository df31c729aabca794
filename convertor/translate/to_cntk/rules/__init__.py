"""A module for each family of operators. Importing them fills the table."""

from convertor.translate.to_cntk.rules import (  # noqa: F401
    activations,
    attention,
    constants,
    control_flow,
    convolution,
    elementwise,
    indexing,
    normalization,
    pooling,
    products,
    rearranging,
    recurrent,
    reductions,
    resize,
    shapes,
)
