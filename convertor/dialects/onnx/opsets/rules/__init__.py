"""The rules that carry a node across a change of its operator, a module for each family."""

from convertor.dialects.onnx.opsets.rules import (  # noqa: F401
    arguments,
    arithmetic,
    experimental,
    gathering,
    layers,
    legacy,
    loops,
    pooling,
    ranges,
    resizing,
)
