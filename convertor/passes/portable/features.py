"""The features that a runtime may say it lacks or miscomputes, each with the rewrite that does without it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from convertor.dialects.onnx.operators import REDUCTIONS
from convertor.ir import DType, Node
from convertor.passes.portable import conditions as when


def _always(node: Node) -> bool:
    return True


class Feature(NamedTuple):
    """Without `ops`, the name is that of an operator. Rules are "module:function" in this package."""

    name: str
    text: str = ""
    ops: str = ""
    applies: Callable[[Node], object] = _always
    rule: str | None = None
    default_rule: str | None = None
    """For the default export, where `rule` would cost time in ONNX Runtime."""
    is_free: bool = False
    """Whether `rule` costs nothing, so that the default export gets it even for a runtime that would only fail."""
    needs_sizes: bool = False
    """Whether the feature goes once --dim has fixed the sizes."""
    hint: str = ""
    last_opset: float = math.inf

    @property
    def operators(self) -> list[str]:
        return (self.ops or self.name).split()


_CELLS = "GRU LSTM RNN"
_POOLS = "AveragePool MaxPool"
_SIZED = "ConstantOfShape Expand Pad Range Reshape Slice Tile"
_SCAN, _GUARDED = "recurrent:as_scan", "guards:guarded"
_RECURRENT = (
    Feature("backward-lengths", "sequence_lens", _CELLS, when.has_padding_first, "cells:run_forward"),
    Feature("lengths", "sequence_lens", _CELLS, when.has_lengths, "cells:without_lengths", "guards:guard_lengths"),
    Feature("peepholes", "peepholes", "LSTM", when.has_peepholes, _SCAN, _GUARDED),
    Feature("reversed-cell", "a reversed recurrent layer", _CELLS, when.is_reversed, _SCAN, _GUARDED),
    Feature("bidirectional-lstm", "a bidirectional LSTM", "LSTM", when.is_bidirectional, _SCAN),
    Feature("activations", "other activations", _CELLS, when.has_other_activations, _SCAN, _GUARDED),
    Feature("rare-activations", "these activations", _CELLS, when.has_unusual_activations, _SCAN, _GUARDED),
    Feature("cell-options", "clip and input_forget", _CELLS, when.clips_or_couples, _SCAN, _GUARDED),
    Feature(
        "early-reset",
        "this kind of GRU",
        "GRU",
        when.resets_early,
        "cells:without_early_reset",
        "cells:state_activations",
        needs_sizes=True,
    ),
    Feature("free-cell", "recurrent layers of free size", _CELLS, when.has_free_sizes, needs_sizes=True),
    *(Feature(op, rule="cells:without_cell", needs_sizes=True) for op in _CELLS.split()),
    Feature("implicit-state", "implicit initial states", _CELLS, when.lacks_initial_state, "cells:state_zeros"),
)
_LOOPS = (
    Feature("Scan", "loops", rule="loops:unrolled", needs_sizes=True),
    Feature("Loop", "loops"),
    Feature("If", "branches", rule="loops:known_branch", needs_sizes=True),
    Feature("idle-scan", "a Scan that reads no sequence", "Scan", when.reads_no_sequence, "loops:count_steps"),
    Feature("scan-captures", "a Scan that reads outer values", "Scan", when.captured, "loops:carry_captured"),
    Feature("leading-step", "this Scan at fixed sizes", "Scan", when.step_leaders, "loops:put_steps_second"),
    Feature("shared-step", "a Scan that reads its output", "Scan", when.reads_its_output, "loops:copy_outputs"),
    Feature("int64-scan", "a Scan over int64", "Scan", when.carries_int64, "loops:carry_int32"),
)
_WINDOWS = (
    Feature("same-lower", "SAME_LOWER", f"{_POOLS} Conv", when.pads_front_more, "windows:state_pads"),
    Feature("dilated-deconv", "a dilated ConvTranspose", "ConvTranspose", when.is_dilated, "windows:spread_kernel"),
    Feature("dilated-pool", "dilated pooling", _POOLS, when.is_dilated),
    Feature("output-shape", "output_shape", "ConvTranspose", when.has_output_shape),
    Feature(
        "1d-padding",
        "1-D padding",
        f"{_POOLS} Conv ConvTranspose",
        when.needs_two_axes,
        "windows:as_two_dimensional",
        is_free=True,
    ),
    Feature(
        "uneven-deconv", "uneven padding", "ConvTranspose", when.is_uneven, "windows:crop_afterwards", is_free=True
    ),
    Feature("include-pad", "count_include_pad", "AveragePool", when.counts_padding, "windows:pad_first"),
    Feature("3d-deconv", "a 3-D ConvTranspose", "ConvTranspose", when.has_three_spatial_axes),
    Feature("3d-pool", "3-D pooling", _POOLS, when.has_three_spatial_axes),
    Feature("4d-conv", "convolution over four axes", "Conv", when.has_four_spatial_axes),
    Feature("grouped-deconv", "groups", "ConvTranspose", lambda node: node.attributes.get("group", 1) > 1),
    Feature("pool-indices", "the indices of a MaxPool", "MaxPool", lambda node: len(node.results) > 1),
)
_ARITHMETIC = (
    Feature(
        "three-axis-reduction",
        "a reduction of three axes",
        " ".join(op for op in REDUCTIONS if op != "ReduceLogSumExp"),
        when.may_reduce_three_axes,
        "elementwise:in_stages",
    ),
    Feature(
        "single-reduction",
        "a reduction of one element",
        "ReduceL1 ReduceL2 ReduceLogSum ReduceSumSquare",
        when.may_reduce_one_element,
        "elementwise:by_plain_sum",
    ),
    Feature("large-softplus", "Softplus of large numbers", "Softplus", when.may_overflow, "elementwise:bound_softplus"),
    Feature("Softplus", rule="elementwise:stable_softplus"),
    Feature("ReduceLogSumExp", rule="elementwise:stable_log_sum_exp"),
    Feature(
        "old-softmax",
        "a Softmax over several axes",
        "LogSoftmax Softmax",
        when.spans_several_axes,
        "elementwise:along_one_axis",
        last_opset=12,
    ),
    Feature("LogSoftmax", rule="elementwise:stable_log_softmax"),
    *(
        Feature(op, "this kind of int8", hint="leave out --quantize")
        for op in ("DynamicQuantizeLinear", "QuantizeLinear")
    ),
    Feature("negative-asinh", "Asinh of negative numbers", "Asinh", when.may_be_negative, "elementwise:odd_asinh"),
    Feature("truncating-cast", "a Cast that truncates", "Cast", when.truncates, "elementwise:truncate_first"),
    *(Feature(op, rule="elementwise:logic_by_arithmetic") for op in ("And", "Or", "Xor")),
    Feature(
        "prelu-slopes",
        "a PRelu that is not by channel",
        "PRelu",
        when.has_slopes_across_channels,
        "elementwise:slope_by_product",
    ),
)
_INDEXING = (
    Feature("mixed-concat", "this Concat", "Concat", when.joins_unlike_rows, "indexing:restate_batch", is_free=True),
    Feature("stored-choice", "a stored condition", "Where", when.has_stored_condition, "operators:by_definition"),
    Feature("Hardmax", rule="indexing:hardmax_by_comparing"),
    Feature("GatherND", rule="indexing:gather_rows", needs_sizes=True),
    Feature("pad-modes", "mirrored or negative padding", "Pad", when.copies_or_cuts, "indexing:pad_without_modes"),
    Feature("reversed-slice", "a reversing Slice", "Slice", when.steps_back, "indexing:slice_by_gathering"),
    Feature("Shape", "shapes that are computed from free sizes", needs_sizes=True),
    Feature("computed-pads", "computed padding", "Pad", when.has_computed_settings, needs_sizes=True),
    Feature("computed-slice", "a Slice with computed bounds", "Slice", when.has_computed_settings, needs_sizes=True),
    Feature("computed-size", "sizes that depend on values", _SIZED, when.has_computed_size),
    Feature("free-flatten", "a Flatten of free sizes", "Flatten", when.joins_free_sizes, "indexing:flatten_by_reshape"),
    Feature("long-scatter", "more updates than places", "ScatterElements", when.may_outgrow, "indexing:scatter_padded"),
    Feature(
        "uint8-input",
        "inputs of uint8",
        "Cast",
        lambda node: node.operands[0].dtype is DType.UINT8 and not node.operands[0].tensor,
        hint="leave out --image-input, and preprocess in the application",
    ),
)
FEATURES = {each.name: each for each in (*_RECURRENT, *_LOOPS, *_WINDOWS, *_ARITHMETIC, *_INDEXING)}
