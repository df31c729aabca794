"""Operators that change the size of an image."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convertor.ir import Node, Value
from convertor_pytorch.program import literal, tuple_text
from convertor_pytorch.translator import Size, Translator, rule
from convertor_pytorch.values import dims, dtype_of, known_dims, optional, rank, require

_LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}
# Where each step of the result lies in the input.
_POSITIONS = {
    "asymmetric": "{steps} {scaled_back}",
    "half_pixel": "({steps} + 0.5) {scaled_back} - 0.5",
    "pytorch_half_pixel": "(({steps} + 0.5) {scaled_back} - 0.5) * min({new} - 1, 1)",
    "tf_half_pixel_for_nn": "({steps} + 0.5) {scaled_back}",
    "align_corners": "{steps} * ({old} - 1) / max({new} - 1, 1)",
}
_ROUNDING = {
    "floor": "{}.floor().long()",
    "ceil": "{}.ceil().long()",
    "round_prefer_floor": "({} - 0.5).ceil().long()",
    "round_prefer_ceil": "({} + 0.5).floor().long()",
}
_SAMPLING = {
    "linear": "bilinear",
    "bilinear": "bilinear",
    "nearest": "nearest",
    "cubic": "bicubic",
    "bicubic": "bicubic",
}


class _Axis(NamedTuple):
    """An axis that is resized. `scale` is None if the node gives the new size itself."""

    old: Size
    new: Size
    scale: float | None

    @property
    def is_kept(self) -> bool:
        return self.new == self.old and self.scale in (1, None)

    @property
    def is_whole_multiple(self) -> bool:
        if self.scale is not None:
            return self.scale % 1 == 0
        return isinstance(self.old, int) and isinstance(self.new, int) and self.new % self.old == 0

    @property
    def may_shrink_to_one(self) -> bool:
        return self.new == 1 != self.old if isinstance(self.new, int) else (self.scale or 0) < 1

    @property
    def may_lose_its_fraction(self) -> bool:
        """PyTorch takes a scale of 1.1 or 2.1 for 1 or 2 if the fraction adds no cell."""
        scale = self.scale or 1
        return 1 < scale < 3 and 0 < scale % 1 * (self.old if isinstance(self.old, int) else 2) < 1

    @property
    def factor(self) -> str:
        return literal(np.float32(self.scale)).removesuffix(".0")

    @property
    def scaled_back(self) -> str:
        """Rounding the ratio of the sizes first would move a position that lies halfway between two cells."""
        return f"* ({self.old}) / ({self.new})" if self.scale is None else f"/ {self.factor}"


@rule("Resize", "Upsample")
def resize(t: Translator, node: Node) -> str:
    given, is_old = node.attributes, node.op == "Upsample" or t.opset < 11
    require(not given.get("antialias") and not given.get("exclude_outside"), "it has antialias or exclude_outside")
    require(given.get("keep_aspect_ratio_policy", "stretch") == "stretch", "it keeps the aspect ratio")
    axes, x = _axes(t, node, 1 if is_old else 2), t.tensor(node.operands[0])
    mode = "linear" if given.get("mode") == "bilinear" else given.get("mode", "nearest")
    coordinates = "asymmetric" if is_old else given.get("coordinate_transformation_mode", "half_pixel")
    rounding = "floor" if is_old else given.get("nearest_mode", "round_prefer_floor")
    if is_old and mode == "nearest":
        require(all((axis.scale or 1) >= 1 for axis in axes), "it shrinks, which opsets before 11 leave undefined")
    require(mode == "nearest" or dtype_of(node.output).is_float, "it interpolates integers")
    keeps_channels = all(axis.is_kept for axis in axes[:2])
    if keeps_channels and (settings := _interpolation(node, axes[2:], mode, coordinates, rounding)) is not None:
        if axes[-1].scale is None:
            return f"F.interpolate({x}, size={tuple_text(axis.new for axis in axes[2:])}{settings})"
        factors = [axis.factor for axis in axes[2:]]
        factor = factors[0] if len(set(factors)) == 1 else tuple_text(factors)
        return f"F.interpolate({x}, scale_factor={factor}{settings})"
    is_known = coordinates in _POSITIONS and (
        mode in ("linear", "cubic") or (mode == "nearest" and rounding in _ROUNDING)
    )
    require(is_known, f"its mode is {mode!r}, with {coordinates!r} coordinates and these settings")
    for index, axis in enumerate(axes):
        if not axis.is_kept:
            steps = t.emit(f"torch.arange({axis.new}, device={x}.device)", role="steps")
            text = _POSITIONS[coordinates].format(steps=steps, scaled_back=axis.scaled_back, old=axis.old, new=axis.new)
            positions = t.emit(text, role="positions")
            rounded = _ROUNDING[rounding].format(positions) if mode == "nearest" else positions
            if mode == "cubic":
                x = t.emit(f"resample_cubic({x}, {index}, {positions}, {given.get('cubic_coeff_a', -0.75)})")
            else:
                x = t.emit(f"resample({x}, {index}, {rounded})")
    return x


def _axes(t: Translator, node: Node, scales_position: int) -> list[_Axis]:
    value, wanted = node.operands[0], optional(node, 3)
    own, chosen = t.shape(value), [axis % rank(value) for axis in node.attributes.get("axes", range(rank(value)))]
    if wanted and known_dims(wanted) != (0,):
        sizes = dict(zip(chosen, t.sizes(wanted), strict=True))
        if _is_batch_size(t, sizes.get(0), value):
            del sizes[0]
        return [_Axis(old, sizes.get(index, old), None) for index, old in enumerate(own)]
    scales = dict(zip(chosen, t.setting(node, "scales", scales_position) or (), strict=True))
    axes = []
    for index, old in enumerate(own):
        scale = scales.get(index, 1.0)
        new = int(old * np.float32(scale)) if isinstance(old, int) else f"int({old} * {literal(np.float32(scale))})"
        axes.append(_Axis(old, old if scale == 1 else new, scale))
    return axes


def _is_batch_size(t: Translator, size: Size | None, value: Value) -> bool:
    """An exporter may take it from any tensor that has the same batch axis."""
    sources = (each for each, symbol in t.symbols.items() if isinstance(symbol, str) and size == f"{symbol}.shape[0]")
    name = dims(value)[0]
    return isinstance(name, str) and any((known_dims(each) or ())[:1] == (name,) for each in sources)


def _interpolation(node: Node, axes: list[_Axis], mode: str, coordinates: str, rounding: str) -> str | None:
    """The further arguments with which F.interpolate does the same, if it can."""
    # In spite of its name, pytorch_half_pixel takes a lone cell from the edge, and PyTorch from the centre.
    has_one_cell = any(axis.may_shrink_to_one for axis in axes)
    is_centred = coordinates == "half_pixel" or (coordinates == "pytorch_half_pixel" and not has_one_cell)
    if len(axes) not in _LINEAR or any(axis.may_lose_its_fraction for axis in axes):
        return None
    if mode == "nearest":
        repeats = is_centred and "round" in rounding and all(axis.is_whole_multiple for axis in axes)
        return "" if repeats or (coordinates, rounding) == ("asymmetric", "floor") else None
    if not is_centred and coordinates != "align_corners":
        return None
    corners = ", align_corners=True" * (not is_centred)
    if mode == "cubic" and len(axes) == 2 and node.attributes.get("cubic_coeff_a", -0.75) == -0.75:
        return f', mode="bicubic"{corners}'
    return f', mode="{_LINEAR[len(axes)]}"{corners}' if mode == "linear" else None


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
