"""Arguments that changed their form: attributes that became inputs, and axes that may now count from the end."""

from __future__ import annotations

import numpy as np

from convertor.core.errors import require
from convertor.dialects.onnx.builder import SLICE_END
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.table import LATE_REDUCTIONS, REDUCTIONS, Result, down, up
from convertor.dialects.onnx.types import dtype_of
from convertor.ir import DType, Node, Tensor

_ELEMENTWISE_PART = {"ReduceL1": "Abs", "ReduceL2": "Abs", "ReduceLogSum": "Log"}
# The integer attributes that became inputs, in the order of those inputs.
_MOVED = {
    **dict.fromkeys([*REDUCTIONS.split(), "Squeeze", "Unsqueeze"], ("axes",)),
    "Reshape": ("shape",),
    "Slice": ("starts", "ends", "axes"),
    "Split": ("split",),
    "TopK": ("k",),
}


@up(5, "Reshape")
@up(10, "Slice TopK")
@up(13, "ReduceSum Split Squeeze Unsqueeze")
@up(18, LATE_REDUCTIONS)
def attributes_to_inputs(b: Editor, node: Node) -> Result:
    given = [node.attributes.pop(name) for name in _MOVED[node.op] if name in node.attributes]
    node.inputs = [*node.inputs, *(b.constant(np.ravel(each), DType.INT64) for each in given)]
    return None


@down(10, "TopK")
@down(13, "Squeeze Unsqueeze")
def inputs_to_attributes(b: Editor, node: Node) -> Result:
    for name, value in zip(_MOVED[node.op], node.inputs[1:], strict=False):
        if value is not None and (numbers := b.facts.required(value, name).ravel().tolist()):
            node.attributes[name] = numbers[0] if name == "k" else tuple(numbers)
    node.inputs = node.inputs[:1]
    return node.inputs[0] if node.op == "Unsqueeze" and not node.attributes else None


@down(13, "ReduceSum")
@down(18, LATE_REDUCTIONS)
def reduction_axes(b: Editor, node: Node) -> Result:
    x, axes = node.operands[0], node.input(1)
    if axes is not None and axes.shape == (0,):
        node.inputs = [x]
    inputs_to_attributes(b, node)
    if not node.attributes.pop("noop_with_empty_axes", 0) or "axes" in node.attributes:
        return None
    if node.op == "ReduceSumSquare":
        return b.Mul(x, x)
    return b.node(_ELEMENTWISE_PART[node.op], x) if node.op in _ELEMENTWISE_PART else x


@down(11, f"ArgMax ArgMin Compress Concat Flatten Hardmax LogSoftmax Softmax Split Squeeze Unsqueeze {REDUCTIONS}")
def count_axes_from_front(b: Editor, node: Node) -> Result:
    x, settings = node.operands[0], node.attributes
    if "axis" in settings:
        ranked = next((each for each in node.operands if each.shape is not None), x)
        settings["axis"] = b.axis(settings["axis"], ranked if node.op == "Concat" else x)
    if "axes" in settings:
        added = len(settings["axes"]) if node.op == "Unsqueeze" else 0
        settings["axes"] = tuple(sorted(b.axis(axis, x, added) for axis in settings["axes"]))
    return None


@down(12, "ArgMax ArgMin")
def first_of_reversed(b: Editor, node: Node) -> Result:
    if not node.attributes.pop("select_last_index", 0):
        return None
    x, axis = node.operands[0], node.attributes.get("axis", 0)
    (first,) = b.node(node.op, b.Slice(x, [-1], [-SLICE_END], [axis], [-1]), **node.attributes)
    return b.Sub(b.Sub(b.size(x, axis), 1), first)


@down(18, "Split")
def split_count_to_sizes(b: Editor, node: Node) -> Result:
    if count := node.attributes.pop("num_outputs", None):
        size = b.size(node.operands[0], node.attributes.get("axis", 0))
        part = b.Div(b.Add(size, count - 1), count)
        node.inputs = [node.inputs[0], b.vector(*[part] * (count - 1), b.Sub(size, b.Mul(part, count - 1)))]
    return None


@up(18, "Split")
def state_split_count(b: Editor, node: Node) -> Result:
    if node.input(1) is None:
        node.inputs, node.attributes["num_outputs"] = node.inputs[:1], len(node.outputs)
    return None


@down(13, "Split")
def split_sizes(b: Editor, node: Node) -> Result:
    x, sizes = node.operands[0], node.input(1)
    if sizes is None or b.facts.constant(sizes) is not None:
        return inputs_to_attributes(b, node)
    bounds = [b.constant([0], DType.INT64)]
    for number in range(len(node.outputs)):
        bounds.append(b.Add(bounds[-1], b.take(sizes, [number])))
    return [
        b.Slice(x, *bounds[number : number + 2], [node.attributes.get("axis", 0)])
        for number in range(len(node.outputs))
    ]


@down(15, "Shape")
def whole_shape(b: Editor, node: Node) -> Result:
    if (sizes := b.facts.constant(node.output)) is not None:
        return b.constant(sizes)
    start, end = node.attributes.pop("start", 0), node.attributes.pop("end", None)
    if (start, end) == (0, None):
        return None
    return b.Slice(b.Shape(node.inputs[0]), [start], [SLICE_END if end is None else end])


@down(14, "Reshape")
def reshape_without_zeros(b: Editor, node: Node) -> Result:
    if node.attributes.pop("allowzero", 0):
        sizes = b.facts.partly(node.operands[1])
        require(0 not in [*(node.operands[0].shape or ()), *(() if sizes is None else sizes)], "it makes an empty axis")
    return None


@down(12, "Constant")
@down(11, "Constant")
@down(9, "Constant")
def constant_to_initializer(b: Editor, node: Node) -> Result:
    """An early Constant holds only a dense tensor, and before opset 9 only floats."""
    given, tensor = node.attributes.get("value"), b.facts.stored(node.output)
    if tensor is None or (isinstance(given, Tensor) and (b.opset >= 9 or given.dtype.is_float)):
        return None
    return b.graph.add_parameter(node.output.name, tensor)


@down(24, "Cast CastLike")
@up(24, "Cast CastLike")
def cast_of_infinity(b: Editor, node: Node) -> Result:
    to = dtype_of(node.attributes["to"]) if node.op == "Cast" else b.dtype(node.operands[1])
    require(not (to.endswith("fnuz") and node.attributes.get("saturate", 1)), f"infinity becomes another {to}")
    node.attributes.pop("round_mode", None)  # It concerns only a type that came with it.
    return None


@down(19, "Cast CastLike QuantizeLinear")
def drop_saturate(b: Editor, node: Node) -> Result:
    node.attributes.pop("saturate", None)  # It concerns only types that came with it.
    return None


@down(13, "Cast")
def keep_truncation(b: Editor, node: Node) -> Result:
    """ONNX Runtime 1.4 removes a Cast to integers and back, unless another node stands between them."""
    x, source = node.operands[0], node.operands[0].producer
    returns = source and source.op == "Cast" and b.dtype(source.operands[0]) is b.dtype(node.output)
    if returns and b.dtype(node.output).is_float and b.dtype(x).numpy.kind in "iu":
        node.inputs = [b.Add(x, 0)]
    return None


@down(15, "CastLike")
def cast_like(b: Editor, node: Node) -> Result:
    return b.cast(node.operands[0], b.dtype(node.operands[1]))


@down(13, "DequantizeLinear QuantizeLinear")
def one_scale(b: Editor, node: Node) -> Result:
    require(b.shape(node.operands[1]) in ((), (1,)), "it has a scale for each channel")
    node.attributes.pop("axis", None)
    return None


@down(20, "DFT")
def fourier_axis_to_attribute(b: Editor, node: Node) -> Result:
    node.attributes["axis"] = b.axis(b.facts.argument(node, "axis", -2), node.operands[0])
    node.inputs = node.inputs[:2]
    return None


@up(20, "DFT")
def fourier_axis_to_input(b: Editor, node: Node) -> Result:
    node.inputs = [node.inputs[0], node.input(1), b.integer(node.attributes.pop("axis", 1))]
    return None
