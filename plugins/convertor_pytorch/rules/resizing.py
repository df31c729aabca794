"""Operators that change the size of an image."""

from __future__ import annotations

import numpy as np

from convertor import ConvertorError
from convertor.ir import Node
from convertor_pytorch.program import literal, tuple_text
from convertor_pytorch.translator import Size, Translator, dims, known_dims, optional, rank, require, rule

_LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}
_SAMPLING = {
    "linear": "bilinear",
    "bilinear": "bilinear",
    "nearest": "nearest",
    "cubic": "bicubic",
    "bicubic": "bicubic",
}


@rule("Resize", "Upsample")
def resize(t: Translator, node: Node) -> str:
    value, given, is_old = node.operands[0], node.attributes, node.op == "Upsample" or t.opset < 11
    axes = [axis % rank(value) for axis in given.get("axes", range(rank(value)))]
    require(rank(value) - 2 in _LINEAR, "its input is not [batch, channels] and 1 to 3 more axes")
    require(not given.get("antialias") and not given.get("exclude_outside"), "it has antialias or exclude_outside")
    require(given.get("keep_aspect_ratio_policy", "stretch") == "stretch", "it keeps the aspect ratio")
    wanted, own = optional(node, 3), t.shape(value)
    if wanted and known_dims(wanted) != (0,):
        sizes: dict[int, Size] = dict(enumerate(own)) | dict(zip(axes, t.sizes(wanted), strict=True))
        changed = [
            isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(own[:2], sizes.values(), strict=False)
        ]
        pairs = list(zip(dims(value)[2:], list(sizes.values())[2:], strict=True))
        is_whole = all(isinstance(old, int) and isinstance(new, int) and new % old == 0 for old, new in pairs)
        target = f"size={tuple_text(new for _, new in pairs)}"
    else:
        stated = t.setting(node, "scales", 1 if is_old else 2) or ()
        scales = list((dict.fromkeys(range(len(own)), 1.0) | dict(zip(axes, stated, strict=True))).values())
        changed, is_whole = [scale != 1 for scale in scales[:2]], all(scale % 1 == 0 for scale in scales)
        # A float32 just below its decimal must still give ONNX's size, which is rounded down.
        texts = [str(int(scale)) if scale % 1 == 0 else literal(np.float32(scale)) for scale in scales[2:]]
        target = f"scale_factor={texts[0] if len(set(texts)) == 1 else tuple_text(texts)}"
        require(is_whole or not is_old, "it has fractional scales, which old opsets leave undefined")
    require(not any(changed), "it resizes the batch or the channels")
    return f"F.interpolate({t.tensor(value)}, {target}{_mode(node, len(own) - 2, is_old=is_old, is_whole=is_whole)})"


def _mode(node: Node, axes: int, *, is_old: bool, is_whole: bool) -> str:
    """`is_whole` says that every size is multiplied by a whole number."""
    mode, rounding = node.attributes.get("mode", "nearest"), node.attributes.get("nearest_mode", "round_prefer_floor")
    coordinates = "asymmetric" if is_old else node.attributes.get("coordinate_transformation_mode", "half_pixel")
    is_centred = coordinates in ("half_pixel", "pytorch_half_pixel")
    if mode == "nearest":
        if (
            is_old
            or (coordinates, rounding) == ("asymmetric", "floor")
            or (is_whole and is_centred and "round" in rounding)
        ):
            return ""
        if is_centred and rounding == "round_prefer_ceil":
            return ', mode="nearest-exact"'
    elif is_centred or coordinates == "align_corners":
        corners = ", align_corners=True" * (not is_centred)
        if mode == "linear":
            return f', mode="{_LINEAR[axes]}"{corners}'
        if mode == "cubic" and axes == 2 and node.attributes.get("cubic_coeff_a", -0.75) == -0.75:
            return f', mode="bicubic"{corners}'
    raise ConvertorError(f"F.interpolate has no {mode!r} mode with {coordinates!r} coordinates and these settings")


@rule("GridSample")
def grid_sample(t: Translator, node: Node) -> str:
    mode, padding = node.attributes.get("mode", "linear"), node.attributes.get("padding_mode", "zeros")
    require(mode in _SAMPLING and padding in ("zeros", "border", "reflection"), "its mode is unknown")
    x, grid = map(t.tensor, node.operands)
    return f'F.grid_sample({x}, {grid}, "{_SAMPLING[mode]}", "{padding}", {bool(node.attributes.get("align_corners"))})'


@rule("DepthToSpace")
def depth_to_space(t: Translator, node: Node) -> str:
    x, size = t.tensor(node.operands[0]), node.attributes["blocksize"]
    if node.attributes.get("mode", "DCR") == "DCR":
        x = t.emit(f"F.channel_shuffle({x}, {size * size})")
    return f"F.pixel_shuffle({x}, {size})"


@rule("SpaceToDepth")
def space_to_depth(t: Translator, node: Node) -> str:
    x = t.tensor(node.operands[0])
    return f"F.channel_shuffle(F.pixel_unshuffle({x}, {node.attributes['blocksize']}), {x}.shape[1])"
