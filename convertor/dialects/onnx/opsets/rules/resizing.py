"""Upsample, Resize and the other operators that interpolate."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from convertor.core.errors import ConvertorError, require
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.rules.ranges import along
from convertor.dialects.onnx.opsets.table import Result, down, up
from convertor.ir import Array, DType, Node, Value

_COORDINATES = "coordinate_transformation_mode"
_CENTRED = ("half_pixel", "pytorch_half_pixel")
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
}
_SAMPLING_MODES = {"linear": "bilinear", "cubic": "bicubic"}


def _given(node: Node, position: int) -> Value | None:
    value = node.input(position)
    return None if value is None or value.shape == (0,) else value


@down(19, "Resize")
@up(13, "Resize")
def shared_coordinates(b: Editor, node: Node) -> Result:
    mode = node.attributes.get(_COORDINATES)
    require(mode not in ("half_pixel_symmetric", "tf_half_pixel_for_nn"), f"its coordinates are {mode}")
    node.inputs = [_given(node, position) if position else value for position, value in enumerate(node.inputs)]
    return None


@down(18, "Resize")
def resize_all_axes(b: Editor, node: Node) -> Result:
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
    """The first Resize has asymmetric coordinates, and rounds down where it enlarges. The rest becomes Gather."""
    x, settings, given = node.operands[0], node.attributes, _given(node, 2)
    mode, scales = settings.get("mode", "nearest"), b.facts.constant(given) if given else None
    require(mode != "cubic", "it is cubic")
    coordinates, rounding = settings.get(_COORDINATES, "half_pixel"), settings.get("nearest_mode", "round_prefer_floor")
    require(coordinates in (*_CENTRED, "align_corners", "asymmetric"), f"its coordinates are {coordinates}")
    is_asymmetric = coordinates == "asymmetric" and (mode == "linear" or rounding == "floor")
    is_nearest_centre = coordinates in _CENTRED and mode == "nearest" and rounding.startswith("round")
    if scales is not None and (scales >= 1).all() and (is_asymmetric or (is_nearest_centre and not any(scales % 1))):
        node.inputs, node.attributes = [x, given], {"mode": mode}
        return None
    sizes = None if given else b.facts.partly(node.operands[-1])
    require(scales is not None or sizes is not None, "its sizes are computed at run time")
    for axis, old in enumerate(b.shape(x)):
        wanted = None if sizes is None else sizes[axis]
        if (scales is not None and scales[axis] == 1) or (wanted is not None and wanted == old):
            continue
        if not isinstance(old, int) or (scales is None and not isinstance(wanted, int | np.integer)):
            raise ConvertorError("it resizes an axis whose size is not fixed")
        scale = np.float32(wanted) / np.float32(old) if scales is None else scales[axis]
        places = _coordinates(coordinates, old, int(wanted or scale * np.float32(old)), scale)
        if mode == "nearest":
            x = b.take(x, _ROUNDINGS[rounding](places).clip(0, old - 1).astype(np.int64), axis)
        else:
            x = _interpolated(b, x, axis, places.clip(0, old - 1))
    return x


def _coordinates(mode: str, old: int, new: int, scale: np.float32) -> Array:
    cells = np.arange(new, dtype=np.float32)
    if mode == "asymmetric":
        return cells / scale
    if mode == "align_corners":
        return cells * (old - 1) / max(new - 1, 1)
    return cells if new == 1 and mode == "pytorch_half_pixel" else (cells + 0.5) / scale - 0.5


def _interpolated(b: Editor, x: Value, axis: int, places: Array) -> Value:
    require(b.dtype(x).is_float, "it interpolates integers")
    share = along(b, b.constant(places % 1, b.dtype(x)), b.rank(x) - axis - 1)
    below, above = (b.take(x, each(places).astype(np.int64), axis) for each in (np.floor, np.ceil))
    return b.Add(b.Mul(below, b.Sub(1, share)), b.Mul(above, share))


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
    require((b.facts.required(node.operands[1], "scales") >= 1).all(), "it shrinks")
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
