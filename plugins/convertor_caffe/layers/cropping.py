"""The layers that cut a window out of a blob."""

from __future__ import annotations

from typing import Any

import numpy as np

from convertor import require
from convertor.ir import Array, Node, Value
from convertor_caffe.builder import Blob, NetBuilder, layer_rule
from convertor_caffe.sizes import axes_of, examples_of, shape_text

_WINDOWED = ("Conv", "ConvTranspose", "MaxPool", "AveragePool")


@layer_rule("Crop", "crop", 2)
def crop(b: NetBuilder, p: Any, x: Blob, like: Blob) -> Blob:
    first = x.axis(p.axis)
    axes = list(range(first, x.rank))
    require(like.rank == x.rank and len(p.offset) in (0, 1, len(axes)), "its offsets or its bottoms do not fit")
    starts = list(p.offset) if len(p.offset) > 1 else [p.offset[0] if p.offset else 0] * len(axes)
    room = [examples_of(x.shape[axis]) - examples_of(like.shape[axis]) for axis in axes]
    fits = all(b.input_sizes.allow(spare >= start) for spare, start in zip(room, starts, strict=True))
    require(fits, f"it cannot cut {shape_text(like.shape[first:])} out of {shape_text(x.shape[first:])} at {starts}")
    # Some forks work out the offset themselves. They made the layer for networks that upsample.
    if x.rank == 4 and "Deconvolution" in b.layer_types and not b.layer.message.HasField("crop_param"):
        aligned = _aligning_offsets(b, x.value, like.value)
        require(
            not any(aligned) or not all((spare >= start).any() for spare, start in zip(room, aligned, strict=True)),
            f"it has no offset, which means 0 in BVLC Caffe, and {aligned} in the forks of HED and early FCN",
            f"give it `crop_param {{ offset: {aligned} }}` or `crop_param {{ offset: 0 }}` in the prototxt",
        )
    ends: Any = [like.shape[axis] + start for axis, start in zip(axes, starts, strict=True)]
    if axes_of(ends):
        ends = b.Gather(b.Shape(like), axes)
        ends = b.Add(ends, starts) if any(starts) else ends
    return Blob(b.Slice(x, starts, ends, axes), (*x.shape[:first], *like.shape[first:]))


@layer_rule("CropCenter", "crop_center")
def crop_margins(b: NetBuilder, p: Any, x: Blob) -> Blob:
    """waifu2x's: `crop_size` goes from both ends of each axis."""
    require(len(p.crop_size) == x.rank, f"it needs a crop_size for each axis of {shape_text(x.shape)}")
    margins = {axis: margin for axis, margin in enumerate(p.crop_size) if margin}
    if not margins:
        return x
    y = b.Slice(x, list(margins.values()), [-margin for margin in margins.values()], list(margins))
    return Blob(y, tuple(size - 2 * margin for size, margin in zip(x.shape, p.crop_size, strict=True)))


def _aligning_offsets(b: NetBuilder, x: Value, like: Value) -> list[int]:
    """The row and column of `x` that lie over the first cell of `like`. Zeros if no cell does."""
    (step, origin), (other_step, other_origin) = _grid(b, x), _grid(b, like)
    offsets = (other_origin - origin) / step
    is_cell = np.allclose(step, other_step) and np.allclose(offsets, offsets.round()) and offsets.min() > -0.5
    return [round(offset) for offset in offsets] if is_cell and np.isfinite(offsets).all() else [0, 0]


def _grid(b: NetBuilder, value: Value) -> tuple[Array, Array]:
    """How far apart its cells lie on the network's input, and where the first one does."""
    path = []
    while value not in b.grids and value.producer and value.producer.operands:
        path.append((value, value.producer))
        value = value.producer.operands[0]
    step, origin = b.grids.get(value, (np.ones(2), np.zeros(2)))
    for value, node in reversed(path):
        stride, shift = _placement(node)
        step, origin = b.grids[value] = step * stride, origin + step * shift
    return step, origin


def _placement(node: Node) -> tuple[Any, Any]:
    """Cell `i` of its result is centred on cell `stride * i + shift` of its first input."""
    settings = node.attributes
    if node.op in _WINDOWED and len(settings["kernel_shape"]) == 2:
        stride = np.array(settings.get("strides", 1))
        shift = (np.array(settings["kernel_shape"]) - 1) * settings.get("dilations", 1) / 2 - settings["pads"][:2]
        return (1 / stride, -shift / stride) if node.op == "ConvTranspose" else (stride, shift)
    stored = [value.tensor for value in node.operands[1:] if value.tensor]
    if node.op == "Pad":
        return 1, -stored[0].numpy()[2:4]
    if node.op == "Slice" and len(node.operands) == 4:
        starts = dict(zip(stored[-1].numpy(), stored[0].numpy(), strict=True))
        return 1, np.array([starts.get(2, 0), starts.get(3, 0)])
    return 1, 0
