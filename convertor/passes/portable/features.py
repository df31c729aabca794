"""The features that well-known runtimes lack or get wrong, each found by running it there."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from convertor.ir import Node, Tensor, Value

_BATCH_OF_ONE = {"Add", "Div", "Flatten", "Max", "Min", "Mul", "Pow", "Sub", "Where"}
_LONGEST_SEARCH = 64


class Feature(NamedTuple):
    ops: str
    problem: str
    rule: str
    """The rewrite that does without it, as "module:function" in this package. It is imported only when needed."""
    applies: Callable[[Node], object] = lambda node: True
    """Reads only the node and stored tensors, so that looking for features needs no type inference."""
    is_free: bool = False
    """Whether the rewrite costs next to no time in ONNX Runtime, so that every export gets it."""


def pads_of(node: Node) -> tuple[list[int], list[int]]:
    pads = list(node.attributes.get("pads", ()))
    return pads[: len(pads) // 2], pads[len(pads) // 2 :]


def _is_uneven(node: Node) -> bool:
    fronts, backs = pads_of(node)
    return fronts != backs and "output_shape" not in node.attributes


def _needs_two_axes(node: Node) -> bool:
    is_plain = len(node.results) == 1 and "output_shape" not in node.attributes
    return is_plain and len(pads_of(node)[0]) == 1 and (_is_uneven(node) or node.op == "ConvTranspose")


def _counts_padding(node: Node) -> object:
    settings = node.attributes
    return settings.get("count_include_pad") and any(settings.get("pads", ())) and not settings.get("ceil_mode")


def _has_negative(node: Node, position: int) -> bool:
    tensors = [value.tensor for value in node.inputs[position : position + 1] if value]
    return any(isinstance(tensor, Tensor) and (tensor.numpy() < 0).any() for tensor in tensors)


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
_FEATURES = (
    Feature(_WINDOWS, "OpenCV 4 misreads 1-D padding", "windows:as_two_dimensional", _needs_two_axes, True),
    Feature("ConvTranspose", "OpenCV 4 lacks uneven padding", "windows:crop_afterwards", _is_uneven, True),
    Feature("AveragePool", "OpenCV 4 ignores count_include_pad", "windows:pad_first", _counts_padding, True),
    Feature("Concat", "OpenCV 4 loses track of the batch", "indexing:restate_batch", _joins_unlike_rows, True),
    Feature("LSTM", "OpenVINO ignores LSTM peepholes", "recurrent:as_scan", lambda node: any(node.inputs[7:])),
    Feature("GRU RNN", "OpenCV 4 lacks RNN and gets GRU wrong", "recurrent:as_fixed_scan"),
    Feature("Scan", "OpenCV 4 lacks Scan, and OpenVINO fails on some", "loops:without_scan"),
    Feature("Softplus", "OpenCV 4 overflows in Softplus", "elementwise:stable_softplus"),
    Feature("ReduceLogSumExp", "OpenCV 4 overflows in ReduceLogSumExp", "elementwise:stable_log_sum_exp"),
    Feature("Hardmax", "OpenCV 4 lacks Hardmax", "indexing:hardmax_by_comparing"),
    Feature("Pad", "OpenCV 4 lacks some kinds of Pad", "indexing:pad_without_modes", _copies_or_cuts),
    Feature("Slice", "OpenCV 4 cannot reverse", "indexing:slice_by_gathering", lambda node: _has_negative(node, 4)),
)
_OPERATORS = {op for feature in _FEATURES for op in feature.ops.split()}


def features_of(node: Node) -> Iterator[Feature]:
    if node.op in _OPERATORS and not node.domain:
        yield from (each for each in _FEATURES if node.op in each.ops.split() and each.applies(node))
