"""Convolution, and CNTK's padding in ONNX's terms. CNTK stores a kernel in the same memory order as ONNX."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from convertor.dialects.cntk.operators import convolution as cntk
from convertor.dialects.cntk.operators.windows import Slide, fixed
from convertor.ir import Shape, Value
from convertor.translate.to_onnx.lowering import SLICE_END, Lowering, lowers
from convertor.translate.to_onnx.operand import Operand, free_count


def window_attributes(slides: Sequence[Slide], pads: Sequence[int] | None) -> dict[str, Any]:
    dilations = [slide.dilation for slide in slides]
    return {
        "kernel_shape": [slide.window for slide in slides],
        "strides": [slide.stride for slide in slides],
        "pads": pads,
        "dilations": dilations if max(dilations) > 1 else None,
    }


def known_pads(slides: Sequence[Slide]) -> list[int] | None:
    """All fronts, then all backs, as ONNX lists them. None if they depend on a free size."""
    pairs = [pads for slide in slides if (pads := slide.pads)]
    return [pair[side] for side in (0, 1) for pair in pairs] if len(pairs) == len(slides) else None


def skip_unread(b: Lowering, image: Value, pads: list[int]) -> tuple[Value, list[int]]:
    """ONNX takes no negative pads, so slice off the cells that they skip. Returns the image and the other pads."""
    if starts := {2 + axis: -pad for axis, pad in enumerate(pads) if pad < 0}:
        image = b.Slice(image, list(starts.values()), [SLICE_END] * len(starts), list(starts))
    return image, [max(0, pad) for pad in pads]


def pad_amounts(b: Lowering, image: Value, slides: Sequence[Slide]) -> Value:
    """The second input of a Pad of `[rows, channels, *spatial]`, computed from its shape where need be."""
    fronts: list[Value | list[int]] = []
    backs: list[Value | list[int]] = []
    for axis, slide in enumerate(slides, 2):
        if pads := slide.pads:
            fronts.append([pads[0]])
            backs.append([pads[1]])
            continue
        size, centre = b.Shape(image, start=axis, end=axis + 1), (slide.extent - 1) // 2
        if slide.ceil:
            front = b.Add(centre, b.Div(b.Mod(b.Sub(1, size), slide.stride), 2))
        else:
            front = b.Sub(centre, b.Div(b.Mod(b.Sub(size, 1), slide.stride), 2))
        fronts.append(front)
        backs.append(b.Sub(slide.total_padding, front))
    return b.sizes([0, 0], *fronts, [0, 0], *backs)


@lowers(cntk.Convolution)
def convolution(b: Lowering, op: cntk.Convolution, kernel: Operand, x: Operand) -> Operand:
    geometry = op.geometry(kernel.shape, x.shape)
    weights = b.shaped(kernel, geometry.kernel_shape)
    if op.transpose:
        image = _conv_transpose(b, _features_in(b, geometry, x), weights, geometry.slides)
        result = b.from_rows(image, (geometry.channels, *(slide.size for slide in geometry.slides)), x)
    else:
        image = b.rows(x, x.shape if geometry.has_channel_axis else (1, *x.shape))
        result = _features_out(b, geometry, _conv(b, image, weights, geometry), x)
    return b.viewed(result, op.output_type.dims)


def _conv(b: Lowering, image: Value, weights: Value, geometry: cntk.Geometry) -> Value:
    pads = known_pads(geometry.slides)
    if pads is None:
        image = b.Pad(image, pad_amounts(b, image, geometry.slides))
    else:
        image, pads = skip_unread(b, image, pads)
    group = geometry.groups if geometry.groups > 1 else None
    return b.Conv(image, weights, group=group, **window_attributes(geometry.slides, pads))


def _conv_transpose(b: Lowering, features: Value, weights: Value, slides: Sequence[Slide]) -> Value:
    """ONNX's `pads` cut cells off the full result, and `output_padding` adds some behind."""
    fronts, backs = zip(*(slide.overhang for slide in slides), strict=True)
    added = [max(0, -back) for back in backs]
    image = b.ConvTranspose(
        features,
        weights,
        output_padding=added if any(added) else None,
        **window_attributes(slides, [max(0, cut) for cut in fronts + backs]),
    )
    if min(fronts) < 0:
        image = b.Pad(image, [0, 0, *(max(0, -front) for front in fronts), *[0] * (2 + len(slides))])
    return image


def _channels_first(geometry: cntk.Geometry) -> Shape:
    return (geometry.kernel_shape[0], *(slide.positions for slide in geometry.slides))


def _has_inner_maps(geometry: cntk.Geometry) -> bool:
    return max(geometry.maps[1:], default=1) > 1


def _features_out(b: Lowering, geometry: cntk.Geometry, features: Value, x: Operand) -> Operand:
    if not _has_inner_maps(geometry):
        if geometry.has_channel_axis or free_count(geometry.positions) < 2:
            return b.from_rows(features, _channels_first(geometry), x)
        merged = b.Reshape(features, b.sizes([0, -1], b.Shape(features, start=3)))
        return b.from_rows(merged, geometry.features_shape, x)
    positions = fixed(geometry.positions, "with maps on several axes, its result")
    split, order = (*geometry.maps, *positions), cntk.interleaving(len(positions))
    features = b.transpose(b.Reshape(features, [0, *split]), order)
    return b.from_rows(features, tuple(split[axis - 1] for axis in order[1:]), x)


def _features_in(b: Lowering, geometry: cntk.Geometry, x: Operand) -> Value:
    shape = _channels_first(geometry)
    if not _has_inner_maps(geometry):
        return b.rows(x, x.shape if geometry.has_channel_axis else shape)
    positions = fixed(geometry.positions, "with maps on several axes, its input")
    split, order = (*geometry.maps, *positions), cntk.interleaving(len(positions))
    features = b.rows(x, tuple(split[axis - 1] for axis in order[1:]))
    return b.Reshape(b.transpose(features, [order.index(axis) for axis in range(len(order))]), [0, *shape])
