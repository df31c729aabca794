"""Operators that pick or join elements in ways that a runtime fails on."""

from __future__ import annotations

import math

from convertor.core.errors import require
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.rules.gathering import gather_nd, pad_by_gathering, slice_indices
from convertor.dialects.onnx.opsets.rules.ranges import along, count_to
from convertor.dialects.onnx.opsets.table import Result
from convertor.ir import DType, Node
from convertor.passes.portable.conditions import counts_as_one_row


def slice_by_gathering(b: Editor, node: Node) -> Result:
    x = node.operands[0]
    starts, ends, steps = (b.facts.argument(node, name) for name in ("starts", "ends", "steps"))
    for start, end, axis, step in zip(
        starts, ends, b.facts.argument(node, "axes", range(len(starts))), steps, strict=True
    ):
        x = b.take(x, slice_indices(b, b.size(x, axis), b.integer(start), b.integer(end), step), b.axis(axis, x))
    return x


def pad_without_modes(b: Editor, node: Node) -> Result:
    return pad_by_gathering(b, node)


def gather_rows(b: Editor, node: Node) -> Result:
    return gather_nd(b, node) if node.operands[0].fixed_shape else None  # tract cannot multiply by a free size.


def flatten_by_reshape(b: Editor, node: Node) -> Result:
    x = node.operands[0]
    columns = b.shape(x)[node.attributes.get("axis", 1) :]
    sizes = [size for size in columns if isinstance(size, int)]
    return b.Reshape(x, [-1, math.prod(sizes)]) if len(sizes) == len(columns) else None


def scatter_padded(b: Editor, node: Node) -> Result:
    x, indices, updates = node.operands
    axis = b.axis(node.attributes.get("axis", 0), x)
    size = b.size(x, axis)
    indices = b.Where(b.Less(indices, 0), b.Add(indices, b.cast(size, b.dtype(indices))), indices)
    (result,) = b.native(node.op, b.Concat(x, updates, axis=axis), indices, updates, **node.attributes)
    return b.Slice(result, [0], b.vector(size), [axis])


def hardmax_by_comparing(b: Editor, node: Node) -> Result:
    x = node.operands[0]
    axis = b.axis(node.attributes.get("axis", -1 if b.opset >= 13 else 1), x)
    require(b.opset >= 13 or axis == b.rank(x) - 1, "it works on several axes")
    positions = along(b, b.cast(count_to(b, b.size(x, axis)), DType.FLOAT32), b.rank(x) - axis - 1)
    return b.cast(b.Equal(b.cast(b.ArgMax(x, axis=axis), DType.FLOAT32), positions), b.dtype(x))


def restate_batch(b: Editor, node: Node) -> Result:
    for position, x in enumerate(node.operands):
        shape = x.shape or ()
        if len(shape) == 2 and not isinstance(shape[0], int) and isinstance(shape[1], int) and counts_as_one_row(x):
            node.set_input(position, b.Reshape(x, [0, shape[1]]))
    return None
