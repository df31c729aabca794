"""Upsample, Resize and the other operators that interpolate."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

import numpy as np

from convertor.core.errors import require
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.rules.ranges import along
from convertor.dialects.onnx.opsets.table import Result, down, up
from convertor.dialects.onnx.resize import Resize, ResizedAxis
from convertor.ir import DType, Node, Value

_COORDINATES = "coordinate_transformation_mode"
# A size to try a resize on, where the real one is free.
_TRIAL_SIZE = 64
_SAMPLING_MODES = {"linear": "bilinear", "cubic": "bicubic"}


def _given(node: Node, position: int) -> Value | None:
    value = node.input(position)
    return None if value is None or value.shape == (0,) else value


@down(19, "Resize")
def symmetric_coordinates(b: Editor, node: Node) -> Result:
    return _from_older_nodes(b, node) if node.attributes.get(_COORDINATES) == "half_pixel_symmetric" else None


@up(13, "Resize")
def absent_for_empty(b: Editor, node: Node) -> Result:
    if node.attributes.get(_COORDINATES) == "tf_half_pixel_for_nn" and not b.translating:  # Opset 13 dropped it.
        return _from_older_nodes(b, node)
    node.inputs = [_given(node, position) if position else value for position, value in enumerate(node.inputs)]
    return None


@down(18, "Resize")
def resize_all_axes(b: Editor, node: Node) -> Result:
    if node.attributes.get("antialias") or node.attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return _from_older_nodes(b, node)
    if axes := [b.axis(axis, node.operands[0]) for axis in node.attributes.pop("axes", ())]:
        x, rank = node.operands[0], b.rank(node.operands[0])
        require(_given(node, 1) is None, "it crops some of the axes")
        places = [rank + axes.index(axis) if axis in axes else axis for axis in range(rank)]
        for position, unchanged in ((2, b.constant([1] * rank, DType.FLOAT32)), (3, b.Shape(x))):
            if value := _given(node, position):
                node.set_input(position, b.take(b.Concat(unchanged, value, axis=0), places))
    return None


@down(13, "Resize")
def empty_for_absent(b: Editor, node: Node) -> Result:
    nothing = b.constant([], DType.FLOAT32)
    node.inputs = [
        node.inputs[0],
        node.input(1) or nothing,
        node.input(2) or nothing,
        *node.inputs[3:],
    ]
    return None


@down(11, "Resize")
def resize_by_scales(b: Editor, node: Node) -> Result:
    """The first Resize has asymmetric coordinates, and rounds down where it enlarges."""
    settings, given = node.attributes, _given(node, 2)
    mode, scales = settings.get("mode", "nearest"), b.facts.constant(given) if given else None
    is_alike = mode == "linear" or (mode == "nearest" and settings.get("nearest_mode") == "floor")
    if scales is None or (scales < 1).any() or not is_alike or settings.get(_COORDINATES) != "asymmetric":
        return _from_older_nodes(b, node)
    node.inputs, node.attributes = [node.inputs[0], given], {"mode": mode}
    return None


def _from_older_nodes(b: Editor, node: Node) -> Value:
    """A Resize that every opset has if the node only repeats cells, and otherwise a Gather for each axis."""
    x, resize = node.operands[0], Resize.of(node, b.facts.partly)
    if repeats := _repeats(resize):
        scales = np.array([repeats.get(axis, 1) for axis in range(b.rank(x))], np.float32)
        return b.Resize(x, None, scales, nearest_mode="floor", **{_COORDINATES: "asymmetric"})
    for axis in resize.axes:
        if resize.mode == "nearest":
            x = b.take(x, resize.nearest(axis), axis)
            continue
        require(b.dtype(x).is_float, "it interpolates integers")
        terms = [
            b.Mul(b.take(x, cells, axis), along(b, b.constant(weights, b.dtype(x)), b.rank(x) - axis - 1))
            for cells, weights in zip(*resize.taps(axis), strict=True)
        ]
        x = reduce(b.Add, terms)
    return x


def _repeats(resize: Resize) -> dict[int, int] | None:
    """How often each cell is repeated along each axis that changes, if that is all that happens."""
    counts = {}
    for axis, each in resize.axes.items():
        if resize.mode != "nearest" or each.scale is None or each.scale % 1:
            return None
        count, tried = int(each.scale), resize
        if not each.is_fixed:  # Only with aligned corners does the pattern depend on the size.
            if resize.coordinate_mode == "align_corners":
                return None
            tried = replace(resize, axes={axis: ResizedAxis(_TRIAL_SIZE, _TRIAL_SIZE * count, each.scale)})
        cells = tried.nearest(axis)
        if (cells != np.arange(len(cells)) // count).any():
            return None
        counts[axis] = count
    return counts


@up(11, "Resize")
def state_coordinates(b: Editor, node: Node) -> Result:
    x, scales = node.operands
    if node.attributes.get("mode", "nearest") == "nearest" and "nearest_mode" not in node.attributes:
        known = b.facts.required(scales, "scales")
        if (known < 1).any() and (known > 1).any():  # It rounds up only on the axes that shrink.
            settings = {_COORDINATES: "asymmetric", "nearest_mode": "ceil"}
            x = b.Resize(x, None, b.constant(np.minimum(known, 1), DType.FLOAT32), **settings)
            known = np.maximum(known, 1)
            scales = b.constant(known, DType.FLOAT32)
        node.attributes["nearest_mode"] = "floor" if (known >= 1).all() else "ceil"
    node.inputs, node.attributes[_COORDINATES] = [x, b.constant([], DType.FLOAT32), scales], "asymmetric"
    return None


@down(10, "Resize")
def resize_as_upsample(b: Editor, node: Node) -> Result:
    if (b.facts.required(node.operands[1], "scales") < 1).any():
        return _from_older_nodes(b, node)
    node.op = "Upsample"
    return None


@up(10, "Upsample")
def upsample_as_resize(b: Editor, node: Node) -> Result:
    mode = "nearest" if node.attributes.get("mode", "nearest") == "nearest" else "linear"
    if b.opset == 10:
        return b.native("Resize", *node.inputs, mode=mode)
    settings = {_COORDINATES: "asymmetric", "mode": mode, "nearest_mode": "floor"}
    return b.Resize(node.inputs[0], None, node.inputs[1], **settings)


@down(9, "Upsample")
def scales_to_attribute(b: Editor, node: Node) -> Result:
    node.attributes["scales"], node.inputs = tuple(b.facts.argument(node, "scales")), node.inputs[:1]
    return None


@up(9, "Upsample")
def scales_to_input(b: Editor, node: Node) -> Result:
    node.inputs = [node.inputs[0], b.constant(node.attributes.pop("scales"), DType.FLOAT32)]
    return None


@down(20, "GridSample")
def old_sampling_mode(b: Editor, node: Node) -> Result:
    require(b.rank(node.operands[0]) == 4, "it is not two-dimensional")
    mode = node.attributes.get("mode", "linear")
    node.attributes["mode"] = _SAMPLING_MODES.get(mode, mode)
    return None


@up(20, "GridSample")
def new_sampling_mode(b: Editor, node: Node) -> Result:
    node.attributes["mode"] = node.attributes.get("mode", "bilinear").removeprefix("bi")
    return None


@down(16, "RoiAlign")
def unshifted_regions(b: Editor, node: Node) -> Result:
    require(node.attributes.pop(_COORDINATES, "half_pixel") == "output_half_pixel", "its coordinates are half_pixel")
    return None


@up(16, "RoiAlign")
def state_region_coordinates(b: Editor, node: Node) -> Result:
    node.attributes[_COORDINATES] = "output_half_pixel"
    return None
