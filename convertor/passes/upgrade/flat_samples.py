"""Upgrades nodes that treated a sample as a flat vector, whatever its declared shape. Current nodes use the shape."""

from __future__ import annotations

import math

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.shapes import text, trimmed
from convertor.dialects.cntk.training import PRECOMPUTED
from convertor.ir import Node, Rules, Value
from convertor.passes.upgrade.editor import (
    LAST_FLAT_VERSION,
    Editor,
    attribute,
    is_vector,
    known_shape,
    operands,
    replace_operator,
    shape_of,
)

RULES = Rules()
FLAT_RULES = Rules()
"""For files up to `LAST_FLAT_VERSION`."""


@RULES.on("InvStdDev", "Mean")
def _statistic(editor: Editor, node: Node) -> None:
    if not node.attributes:
        return
    op, tensor = node.op, attribute(node, "value").to_dense()
    shape = known_shape(operands(node, 1)[0])
    if shape is not None and math.prod(shape) != tensor.size:
        raise ConvertorError(f"holds {tensor.size} numbers for an input of shape {text(shape)}")
    value = editor.make_parameter(node, tensor.reshape((tensor.size,) if shape is None else shape))
    value.metadata[PRECOMPUTED] = op


@RULES.on("LegacyReshape")
def _legacy_reshape(editor: Editor, node: Node) -> None:
    (x,), rows, image = operands(node, 1), attribute(node, "rows"), attribute(node, "image")
    size = math.prod(shape_of(x))
    if not rows or (size % rows and rows % size):
        raise ConvertorError(f"cannot make {rows} rows of {size} elements")
    if size != rows and x.tensor_type.batch:
        raise ConvertorError(f"regroups time steps, from {size} to {rows} elements each, which no current node can do")
    if size != rows:
        replace_operator(node, "Reshape", shape=(-1, rows))
    elif image.count(0) > 1 or not image:
        replace_operator(node, "Reshape", shape=(rows,))
    else:
        replace_operator(node, "Reshape", shape=tuple(size or -1 for size in image))


def flattened(editor: Editor, value: Value) -> Value:
    """The sample as a vector. A matrix without a batch axis stays as it is, since CNTK did not flatten those."""
    shape = known_shape(value)
    if shape is None or is_vector(shape) or (len(shape) == 2 and not value.tensor_type.batch):
        return value
    return editor.reshape(value, (math.prod(shape),))


@RULES.on("RowSlice")
def _row_slice(editor: Editor, node: Node) -> None:
    (x,), begin, length = operands(node, 1), attribute(node, "begin"), attribute(node, "length")
    if not length:
        raise ConvertorError("takes no rows")
    x = flattened(editor, x) if editor.version <= LAST_FLAT_VERSION else x
    replace_operator(node, "Slice", x, axes=(-1,), begins=(begin,), ends=(begin + length,))


@FLAT_RULES.on("Slice")
def _slice(editor: Editor, node: Node) -> None:
    node.inputs = [flattened(editor, value) for value in node.operands]


@FLAT_RULES.on("RowStack")
def _row_stack(editor: Editor, node: Node) -> None:
    """Images that differ only in their first axis are joined along it, so that a convolution can read the result."""
    shapes = [known_shape(value) or () for value in node.operands]
    if all(len(shape) == 3 and shape[1:] == shapes[0][1:] for shape in shapes):
        node.attributes["axis"] = -3
    else:
        node.inputs = [flattened(editor, value) for value in node.operands]


@FLAT_RULES.on("ElementTimes", "Minus", "PerDimMeanVarDeNormalization", "PerDimMeanVarNormalization", "Plus")
def _elementwise(editor: Editor, node: Node) -> None:
    """Operands with equally many elements were paired element by element, and never broadcast."""
    known = [(value, shape) for value in node.operands if (shape := known_shape(value)) is not None]
    if not known:
        return
    _, model = max(known, key=lambda each: (math.prod(each[1]), each[0].tensor_type.batch, len(trimmed(each[1]))))
    unlike = [
        value for value, shape in known if math.prod(shape) == math.prod(model) and trimmed(shape) != trimmed(model)
    ]
    node.inputs = [editor.reshape(value, model) if value in unlike else value for value in node.operands]
