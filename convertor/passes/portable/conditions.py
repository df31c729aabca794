"""Tells whether a node has a feature. Every export is searched, so none of these needs type inference."""

from __future__ import annotations

import numpy as np

from convertor.dialects.onnx.cell import USUAL_ACTIVATIONS
from convertor.dialects.onnx.inference import constant_of
from convertor.dialects.onnx.operators import traits_of
from convertor.dialects.onnx.plain_forms import SOFTPLUS_LIMIT
from convertor.dialects.onnx.types import dtype_of
from convertor.ir import Array, DType, Graph, Node, OneOf, Op, Value, match, reads, upstream

_BATCH_OF_ONE = {"Add", "Div", "Flatten", "Max", "Min", "Mul", "Pow", "Sub", "Where"}
_LONGEST_SEARCH = 64
_SIZE_ARITHMETIC = {"Add", "Cast", "Constant", "Div", "Max", "Min", "Mod", "Mul", "Neg", "ReduceProd", "Sub"}
MIRRORED = {"Greater": "Less", "GreaterOrEqual": "LessOrEqual", "Less": "Greater", "LessOrEqual": "GreaterOrEqual"}
MIRRORED |= {op: op for op in ("Add", "Equal", "Max", "Min", "Mul")}
"""The operator that gives the same result with its two inputs exchanged."""
_BOUNDED = OneOf(Op("Neg", Op("Abs", "_")), Op("Min", "_", SOFTPLUS_LIMIT))


def pads_of(node: Node) -> tuple[list[int], list[int]]:
    pads = list(node.attributes.get("pads", ()))
    return pads[: len(pads) // 2], pads[len(pads) // 2 :]


def has_output_shape(node: Node) -> bool:
    return "output_shape" in node.attributes


def is_uneven(node: Node) -> bool:
    fronts, backs = pads_of(node)
    return fronts != backs and not has_output_shape(node)


def needs_two_axes(node: Node) -> bool:
    is_plain = len(node.results) == 1 and not has_output_shape(node)
    return is_plain and len(pads_of(node)[0]) == 1 and (is_uneven(node) or node.op == "ConvTranspose")


def counts_padding(node: Node) -> object:
    settings = node.attributes
    return settings.get("count_include_pad") and any(settings.get("pads", ())) and not settings.get("ceil_mode")


def is_dilated(node: Node) -> bool:
    return any(each > 1 for each in node.attributes.get("dilations", ()))


def pads_front_more(node: Node) -> bool:
    return node.attributes.get("auto_pad") == "SAME_LOWER"


def _stored(node: Node, position: int) -> Array | None:
    """An input that is an initializer or comes from a Constant node."""
    value = node.input(position)
    tensor = value and constant_of(value, Graph())
    return tensor.numpy() if tensor else None


def _has_negative(node: Node, position: int) -> bool:
    return (array := _stored(node, position)) is not None and bool((array < 0).any())


def may_reduce_three_axes(node: Node) -> bool:
    axes = node.attributes.get("axes", _stored(node, 1))
    if axes is None and len(node.operands) == 1:
        return node.operands[0].shape is None or len(node.operands[0].shape) > 2
    return axes is not None and np.size(axes) > 2


def may_reduce_one_element(node: Node) -> bool:
    shape, axes = node.operands[0].shape, node.attributes.get("axes", _stored(node, 1))
    sizes = shape if shape is None or axes is None else [shape[axis] for axis in np.ravel(axes)]
    return not any(isinstance(size, int) and size > 1 for size in sizes or ())


def truncates(node: Node) -> bool:
    x, target = node.operands[0], dtype_of(node.attributes["to"])
    if target.is_float or target is DType.STRING or (x.producer and traits_of(x.producer).whole_result):
        return False
    if (
        target is DType.BOOL
        and node.output.uses
        and all(use.node.op == "Where" and not use.position for use in node.output.uses)
    ):
        return False  # A Where takes any number but 0 for true.
    if x.dtype:
        return x.dtype.is_float
    return any(reader.op == "Gather" for reader in node.output.readers)  # An export has no inner types yet.


def copies_or_cuts(node: Node) -> bool:
    is_plain = node.attributes.get("mode", "constant") == "constant" and not _has_negative(node, 1)
    return len(node.inputs) in (2, 3) and not is_plain


def counts_as_one_row(x: Value) -> bool:
    """While OpenCV 4 loads a matrix, its free batch counts as 0, but as 1 after a Flatten or a broadcast."""
    for _ in range(_LONGEST_SEARCH):
        node = x.producer
        if node is None or node.op == "Reshape" or not node.operands:
            break
        if node.op in _BATCH_OF_ONE:
            return True
        x = node.operands[0]
    return False


def joins_unlike_rows(node: Node) -> bool:
    shape = node.operands[0].shape
    if shape is not None and (len(shape) != 2 or isinstance(shape[0], int)):
        return False
    return node.attributes.get("axis") in (1, -1) and len(set(map(counts_as_one_row, node.operands))) > 1


def steps_back(node: Node) -> bool:
    return _has_negative(node, 4)


def has_computed_settings(node: Node) -> bool:
    return any(_is_computed(value) for value in node.operands[1:])


def is_zeros_like(node: Node) -> bool:
    """CNTK writes zeros as a value minus itself."""
    return node.op == "Sub" and len(set(node.inputs)) == 1


def has_stored_condition(node: Node) -> bool:
    return not _is_computed(node.operands[0])


def _is_computed(value: Value) -> bool:
    return constant_of(value, Graph()) is None


def may_overflow(node: Node) -> bool:
    return not match(_BOUNDED, node.operands[0])


def may_be_negative(node: Node) -> bool:
    source = node.operands[0].producer
    return not (source and traits_of(source).never_negative)


def has_slopes_across_channels(node: Node) -> bool:
    x, slope = node.operands
    if x.shape is None or slope.shape is None:
        return True
    return any(size != 1 and axis != 1 for axis, size in enumerate(slope.shape, len(x.shape) - len(slope.shape)))


def spans_several_axes(node: Node) -> bool:
    axis, rank = node.attributes.get("axis", 1), node.operands[0].rank
    return axis != -1 and (rank is None or axis != rank - 1)


def has_three_spatial_axes(node: Node) -> bool:
    return len(node.attributes.get("kernel_shape") or (node.operands[-1].shape or ())[2:]) >= 3


def has_four_spatial_axes(node: Node) -> bool:
    return (node.operands[1].rank or 0) > 5


def has_peepholes(node: Node) -> bool:
    return any(node.inputs[7:])


def has_lengths(node: Node) -> bool:
    return node.input(4) is not None


def has_padding_first(node: Node) -> bool:
    return has_lengths(node) and (is_reversed(node) or is_bidirectional(node))


def lacks_initial_state(node: Node) -> bool:
    return node.input(5) is None or (node.op == "LSTM" and node.input(6) is None)


def has_other_activations(node: Node) -> bool:
    names, usual = node.attributes.get("activations", ()), USUAL_ACTIVATIONS[node.op]
    return any(name.lower() != usual[place % len(usual)].lower() for place, name in enumerate(names))


def has_unusual_activations(node: Node) -> bool:
    """Any but these three, or other ones in each direction."""
    names = [name.lower() for name in node.attributes.get("activations", ())]
    half = len(names) // 2 if is_bidirectional(node) else 0
    return not {"relu", "sigmoid", "tanh"}.issuperset(names) or names[:half] != names[half : 2 * half]


def clips_or_couples(node: Node) -> bool:
    return "clip" in node.attributes or bool(node.attributes.get("input_forget"))


def is_reversed(node: Node) -> bool:
    return node.attributes.get("direction") == "reverse"


def is_bidirectional(node: Node) -> bool:
    return node.attributes.get("direction") == "bidirectional"


def resets_early(node: Node) -> bool:
    return not node.attributes.get("linear_before_reset")


def has_free_sizes(node: Node) -> bool:
    return node.operands[0].fixed_shape is None


def captured(node: Node) -> list[Value]:
    """The computed values that a subgraph reads from the graphs around it."""
    return [value for value in dict.fromkeys(reads(node)[len(node.operands) :]) if _is_computed(value)]


def reads_no_sequence(node: Node) -> bool:
    body = node.attributes["body"]
    return not any(step.uses for step in body.inputs[-node.attributes["num_scan_inputs"] :])


def carries_int64(node: Node) -> bool:
    body = node.attributes["body"]
    return any(value.dtype is DType.INT64 for value in (*body.inputs, *body.outputs))


def step_leaders(node: Node) -> list[Node]:
    """The elementwise nodes of a Scan that are a step's only reader, and take it as their first input."""
    found = []
    steps = node.attributes["body"].inputs[-node.attributes["num_scan_inputs"] :]
    for step in steps:
        while len(step.uses) == 1 and traits_of(step.readers[0]).keeps_order:
            step = step.readers[0].output
        for reader, position in step.uses if len(step.uses) == 1 else ():
            if position == 0 and len(reader.inputs) == 2 and (reader.op in MIRRORED or reader.op in ("Div", "Sub")):
                found.append(reader)
    return [reader for reader in found if reader.operands[1] not in steps]


def reads_its_output(node: Node) -> bool:
    states = len(node.inputs) - node.attributes["num_scan_inputs"]
    return any(value.uses for value in node.attributes["body"].outputs[states:])


def has_computed_size(node: Node) -> bool:
    """Whether a size of the result is neither fixed nor a formula of the inputs' sizes."""

    def sources(each: Node) -> list[Value]:
        return [] if traits_of(each).reads_only_type else reads(each)

    settings = (
        node.operands if node.op in ("ConstantOfShape", "Range") else node.operands[1 : 2 if node.op == "Pad" else None]
    )
    values = upstream(settings, sources)
    if any(value.producer is None and value.tensor is None for value in values):
        return True
    nodes = [value.producer for value in values if value.producer]
    others = [each for each in nodes if not traits_of(each).reads_only_type]
    is_formula = all(each.op in _SIZE_ARITHMETIC or traits_of(each).moves_elements for each in others)
    return len(others) < len(nodes) and not is_formula


def joins_free_sizes(node: Node) -> bool:
    rows = (node.operands[0].shape or ())[: node.attributes.get("axis", 1)]
    return sum(not isinstance(size, int) for size in rows) > 1


def may_outgrow(node: Node) -> bool:
    axis = node.attributes.get("axis", 0)
    places, updates = (value.shape[axis] if value.shape else None for value in node.operands[:2])
    if node.attributes.get("reduction", "none") == "none" or (places is not None and places == updates):
        return False
    fits = isinstance(places, int) and isinstance(updates, int) and updates <= places
    padded = match(Op("Concat", "_", "updates", others=True), node.operands[0])
    return not fits and not (padded and padded["updates"] is node.operands[2])
