"""The features that well-known runtimes lack or get wrong, each found by running it there."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from convertor.dialects.onnx.inference import constant_of
from convertor.dialects.onnx.operators import REDUCTIONS, traits_of
from convertor.dialects.onnx.types import dtype_of
from convertor.ir import Array, DType, Graph, Node, Rule, Rules, Value

_BATCH_OF_ONE = {"Add", "Div", "Flatten", "Max", "Min", "Mul", "Pow", "Sub", "Where"}
_LONGEST_SEARCH = 64


class Feature(NamedTuple):
    ops: str
    problem: str
    rule: str | None
    """The rewrite that does without it, as "module:function" in this package. It is imported only when needed."""
    applies: Callable[[Node], object] = lambda node: True
    """Reads only the node and stored tensors, so that looking for features needs no type inference."""
    is_free: bool = False
    """Whether the rewrite costs next to no time in ONNX Runtime, so that every export gets it."""
    last_opset: float = math.inf


def pads_of(node: Node) -> tuple[list[int], list[int]]:
    pads = list(node.attributes.get("pads", ()))
    return pads[: len(pads) // 2], pads[len(pads) // 2 :]


def _has_output_shape(node: Node) -> bool:
    return "output_shape" in node.attributes


def _is_uneven(node: Node) -> bool:
    fronts, backs = pads_of(node)
    return fronts != backs and not _has_output_shape(node)


def _needs_two_axes(node: Node) -> bool:
    is_plain = len(node.results) == 1 and not _has_output_shape(node)
    return is_plain and len(pads_of(node)[0]) == 1 and (_is_uneven(node) or node.op == "ConvTranspose")


def _counts_padding(node: Node) -> object:
    settings = node.attributes
    return settings.get("count_include_pad") and any(settings.get("pads", ())) and not settings.get("ceil_mode")


def _is_dilated(node: Node) -> bool:
    return any(each > 1 for each in node.attributes.get("dilations", ()))


def _pads_front_more(node: Node) -> bool:
    return node.attributes.get("auto_pad") == "SAME_LOWER"


def _stored(node: Node, position: int) -> Array | None:
    """An input that is an initializer or comes from a Constant node."""
    value = node.input(position)
    tensor = value and constant_of(value, Graph())
    return tensor.numpy() if tensor else None


def _has_negative(node: Node, position: int) -> bool:
    return (array := _stored(node, position)) is not None and bool((array < 0).any())


def _may_reduce_three_axes(node: Node) -> bool:
    axes = node.attributes.get("axes", _stored(node, 1))
    return len(node.operands) == 1 if axes is None else np.size(axes) > 2


def _truncates(node: Node) -> bool:
    x, target = node.operands[0], dtype_of(node.attributes["to"])
    if target.is_float or target is DType.STRING or (x.producer and traits_of(x.producer).whole_result):
        return False
    if x.dtype:
        return x.dtype.is_float
    return any(reader.op == "Gather" for reader in node.output.readers)  # An export has no inner types yet.


def _copies_or_cuts(node: Node) -> bool:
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


def _joins_unlike_rows(node: Node) -> bool:
    return node.attributes.get("axis") in (1, -1) and len(set(map(counts_as_one_row, node.operands))) > 1


_WINDOWS = "AveragePool Conv ConvTranspose MaxPool"
_REDUCTIONS = " ".join(op for op in REDUCTIONS if op != "ReduceLogSumExp")
FEATURES = (
    Feature("AveragePool Conv MaxPool", "OpenCV 4 misreads SAME_LOWER", "windows:state_pads", _pads_front_more),
    Feature("ConvTranspose", "OpenCV 4 ignores dilations in ConvTranspose", "windows:spread_kernel", _is_dilated),
    Feature("AveragePool MaxPool", "OpenCV 4 ignores dilations in pooling", None, _is_dilated),
    Feature("ConvTranspose", "OpenCV 4 and OpenVINO misread output_shape", None, _has_output_shape),
    Feature(_WINDOWS, "OpenCV 4 misreads 1-D padding", "windows:as_two_dimensional", _needs_two_axes, True),
    Feature("ConvTranspose", "OpenCV 4 lacks uneven padding", "windows:crop_afterwards", _is_uneven, True),
    Feature("AveragePool", "OpenCV 4 ignores count_include_pad", "windows:pad_first", _counts_padding, True),
    Feature("Concat", "OpenCV 4 loses track of the batch", "indexing:restate_batch", _joins_unlike_rows, True),
    Feature(_REDUCTIONS, "OpenCV 4 reduces three axes wrongly", "elementwise:in_stages", _may_reduce_three_axes, True),
    Feature("LSTM", "OpenVINO ignores LSTM peepholes", "recurrent:as_scan", lambda node: any(node.inputs[7:])),
    Feature("GRU RNN", "OpenCV 4 lacks RNN and gets GRU wrong", "recurrent:as_fixed_scan"),
    Feature("Scan", "OpenCV 4 lacks Scan, and OpenVINO fails on some", "loops:without_scan"),
    Feature("Softplus", "OpenCV 4 overflows in Softplus", "elementwise:stable_softplus"),
    Feature("ReduceLogSumExp", "OpenCV 4 overflows in ReduceLogSumExp", "elementwise:stable_log_sum_exp"),
    Feature("LogSoftmax Softmax", "OpenCV 4 misreads an old Softmax", "elementwise:along_one_axis", last_opset=12),
    Feature("Cast", "OpenCV 4 does not truncate in a Cast", "elementwise:truncate_first", _truncates),
    Feature("And Or Xor", "OpenCV 4 lacks logical operators", "elementwise:logic_by_arithmetic"),
    Feature("PRelu", "OpenCV 4 applies PRelu only by channel", "elementwise:slope_by_product"),
    Feature("Hardmax", "OpenCV 4 lacks Hardmax", "indexing:hardmax_by_comparing"),
    Feature("Pad", "OpenCV 4 lacks some kinds of Pad", "indexing:pad_without_modes", _copies_or_cuts),
    Feature("Slice", "OpenCV 4 cannot reverse", "indexing:slice_by_gathering", lambda node: _has_negative(node, 4)),
)


def rules_for(features: Iterable[Feature], opset: int, action: Callable[..., object]) -> Rules:
    """Rules that call `action(feature, ...)` on each node that has one of the features at this opset."""
    rules = Rules()
    for each in features:
        if opset <= each.last_opset:
            rules.add(Rule(partial(action, each), each.applies), *each.ops.split())
    return rules
