"""Operators that change the size of an image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from convertor import require
from convertor.ir import Array, Node, Value
from convertor.onnx import Resize, ResizedAxis
from convertor_pytorch.program import literal, tuple_text
from convertor_pytorch.syntax import Formula, captures, parse
from convertor_pytorch.translator import Size, Translator, rule
from convertor_pytorch.values import dims, dtype_of

_LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}
_SAMPLING = {"linear": "bilinear", "nearest": "nearest", "cubic": "bicubic"}


@rule("Resize")
def resize(t: Translator, node: Node) -> str:
    x, shape = t.tensor(node.operands[0]), t.shape(node.operands[0])
    how = Resize.of(node, lambda value: _entries(t, node, value), shape)
    require(not how.antialias and not how.exclude_outside, "it has antialias or exclude_outside")
    require(how.mode == "nearest" or dtype_of(node.output).is_float, "it interpolates integers")
    if how.axes and min(how.axes) >= 2 and (settings := _interpolation(how, len(shape) - 2)) is not None:
        axes = [how.axes.get(index, ResizedAxis(old, old, np.float32(1))) for index, old in enumerate(shape)][2:]
        if how.by_sizes:
            return f"F.interpolate({x}, size={tuple_text(axis.new for axis in axes)}{settings})"
        factors = [_factor(axis) for axis in axes]
        factor = factors[0] if len(set(factors)) == 1 else tuple_text(factors)
        return f"F.interpolate({x}, scale_factor={factor}{settings})"
    for index, axis in how.axes.items():
        new = f"int({axis.old} * {_factor(axis)})" if axis.new is None else axis.new
        steps = t.emit(f"torch.arange({new}, device={x}.device)", role="steps")
        before, after = (size if isinstance(size, int) else Formula(size) for size in (axis.old, new))
        formula = how.coordinate(Formula(steps), before, after, Formula(_factor(axis)), Formula.maximum)
        positions = t.emit(str(formula), role="positions")
        if how.mode == "nearest":
            function, shift = how.rounding(index)
            shifted = f"({positions}.double() {'-' if shift < 0 else '+'} {abs(shift):.9g})" if shift else positions
            positions = f"{shifted}.{function}().long()"
        if how.mode == "cubic":
            x = t.emit(f"resample_cubic({x}, {index}, {positions}, {how.cubic_coeff_a})")
        else:
            x = t.emit(f"resample({x}, {index}, {positions})")
    return x


def _factor(axis: ResizedAxis) -> str:
    return f"({axis.new}) / ({axis.old})" if axis.scale is None else literal(axis.scale).removesuffix(".0")


def _entries(t: Translator, node: Node, value: Value) -> Sequence[Any] | Array | None:
    """The scales or sizes. An exporter may take the batch size from any tensor that has the same batch axis."""
    if dtype_of(value).is_float:
        return t.facts.constant(value)
    sizes, x = t.sizes(value), node.operands[0]
    is_batch = "axes" not in node.attributes and isinstance(dims(x)[0], str) and _axis_name(t, sizes[0]) == dims(x)[0]
    return [t.shape(x)[0], *sizes[1:]] if is_batch else sizes


def _axis_name(t: Translator, size: Size) -> object:
    sources = [t.values[name] for name in captures(parse(str(size)), "V.shape[0]") if name in t.values]
    return sources[0].shape[0] if sources and sources[0].shape else None


def _interpolation(how: Resize, axes: int) -> str | None:
    """The further arguments with which F.interpolate does the same, if it can."""
    if axes not in _LINEAR or not (how.by_sizes or all(map(_takes_scale_alike, how.axes.values()))):
        return None
    if how.mode == "nearest":
        return "" if all(_picks_alike(how, index) for index in how.axes) else None
    # In spite of its name, pytorch_half_pixel takes a lone cell from the edge, and PyTorch from the centre.
    has_one_cell = any(
        each.new == 1 if isinstance(each.new, int) else (each.scale or 0) < 1 for each in how.axes.values()
    )
    is_centred = how.coordinate_mode == "half_pixel" or (
        how.coordinate_mode == "pytorch_half_pixel" and not has_one_cell
    )
    if not is_centred and how.coordinate_mode != "align_corners":
        return None
    corners = ", align_corners=True" * (not is_centred)
    if how.mode == "cubic":
        return f', mode="bicubic"{corners}' if axes == 2 and how.cubic_coeff_a == -0.75 else None
    return f', mode="{_LINEAR[axes]}"{corners}'


def _takes_scale_alike(axis: ResizedAxis) -> bool:
    """PyTorch multiplies in float64, and takes a scale of 1.1 or 2.1 for 1 or 2 if the fraction adds no cell."""
    scale = float(_factor(axis))
    loses_fraction = 1 < scale < 3 and 0 < scale % 1 * (axis.old if axis.is_fixed else 2) < 1
    return not loses_fraction and (not axis.is_fixed or int(axis.old * scale) == axis.new)


def _picks_alike(how: Resize, index: int) -> bool:
    """Whether PyTorch's nearest cells are ONNX Runtime's. Its inverse scale rounds differently."""
    axis = how.axes[index]
    if axis.is_fixed:
        step = np.float32(axis.old / axis.new if how.by_sizes else 1 / float(_factor(axis)))
        cells = np.floor(np.arange(axis.new, dtype=np.float32) * step).clip(0, axis.old - 1)
        return np.array_equal(cells, how.nearest(index))
    if axis.scale is None:
        return False
    if (how.coordinate_mode, how.rounding(index)) == ("asymmetric", ("floor", 0)):
        return axis.scale % 1 == 0 or math.log2(axis.scale) % 1 == 0
    return (
        how.coordinate_mode in ("half_pixel", "pytorch_half_pixel")
        and "round" in how.nearest_mode
        and axis.scale % 1 == 0
    )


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
    moved = f"F.pixel_unshuffle({x}, {node.attributes['blocksize']})"
    return f"F.channel_shuffle({moved}, {x}.shape[1])" if node.attributes.get("mode", "DCR") == "DCR" else moved
