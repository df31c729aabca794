"""Convolution and pooling. Padding that differs from CNTK's automatic padding is concatenated to the input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.builder import require_at_most, shape_of, size_of, with_size
from convertor.ir import Array, Node, Value
from convertor.passes.decompose.composer import Composer, rules
from convertor.passes.decompose.moves import MOST_PIECES

Slide = Any
"""The size, window, stride and padding on one axis; see `dialects/cntk/operators/windows.py`."""


def _automatic_padding(slide: Slide) -> bool | None:
    """The value of `auto_pad` that gives the same window positions without explicit padding. None if there is none."""
    for flag in (False, True) if slide.extent <= slide.size else ():
        plain = slide._replace(auto_pad=flag, lower=0, upper=0, ceil=False)
        if (plain.positions, plain.fixed_pads[0]) == (slide.positions, slide.fixed_pads[0]):
            return flag
    return None


def _padded(b: Composer, x: Value, axis: int, slide: Slide, number: float) -> Value:
    front, back = slide.overhang
    return b.pad(x, axis, front, back, number)


def _dilated(b: Composer, kernel: Value, axis: int, slide: Slide) -> Value:
    shape = shape_of(kernel)
    if slide.extent == slide.window:
        return kernel
    taps = b.reshape(kernel, (math.prod(shape[: axis + 1]), 1, math.prod(shape[axis + 1 :])))
    spaced = b.reshape(b.pad(taps, 1, 0, slide.dilation - 1), with_size(shape, axis, slide.window * slide.dilation))
    return b.slice(spaced, axis, 0, slide.extent)


def _convolution_settings(kernel: Value, slides: Sequence[Slide], flags: list[bool]) -> dict[str, Any]:
    maps, *window = shape_of(kernel)
    return {
        "window": tuple(window),
        "maps": (maps, *(1,) * len(slides)),
        "strides": (window[0], *(slide.stride for slide in slides)),
        "auto_pad": (False, *flags),
    }


def _has_groups_and_free_sizes(node: Node) -> bool:
    return node.attributes.get("groups", 1) != 1 and node.operands[1].fixed_shape is None


@rules.on("Convolution", when=_has_groups_and_free_sizes)
def _groups_of_free_size(b: Composer, op: Any, kernel: Value, x: Value) -> Value:
    geometry = op.geometry(shape_of(kernel), x.shape)
    is_plain = all(slide.dilation == 1 and not (slide.lower or slide.upper) for slide in geometry.slides)
    if not (is_plain and geometry.maps[0] == geometry.kernel_shape[0]):
        raise ConvertorError("with these settings, its groups need fixed sizes", "fix the sizes with --dim")
    flags = [slide.auto_pad for slide in geometry.slides]
    return _each_group(b, b.reshape(kernel, geometry.kernel_shape), x, geometry, flags)


@rules.on("Convolution")
def _convolution(b: Composer, op: Any, kernel: Value, x: Value) -> Value:
    geometry = op.geometry(shape_of(kernel), shape_of(x))
    kernel = b.reshape(kernel, geometry.kernel_shape)
    for axis, slide in enumerate(geometry.slides, 2):
        kernel = _dilated(b, kernel, axis, slide)
    # On each axis of the features, the index is map · positions + position.
    rank = len(geometry.maps)
    interleaving = tuple(axis + half for axis in range(rank) for half in (0, rank))
    apart = (*geometry.maps, *geometry.positions)
    if op.transpose:
        x = b.reshape(x, tuple(apart[axis] for axis in interleaving))
        x = b.add_decomposed("TransposeDimensions", x, permutation=tuple(np.argsort(interleaving).tolist()))
        return _transposed_convolution(b, kernel, x, geometry)
    features = b.reshape(_correlate(b, kernel, x, geometry), apart)
    return b.add_decomposed("TransposeDimensions", features, permutation=interleaving)


def _correlate(b: Composer, kernel: Value, x: Value, geometry: Any) -> Value:
    x = b.reshape(x, (geometry.channels, *(slide.size for slide in geometry.slides)))
    flags = []
    for axis, slide in enumerate(geometry.slides, 1):
        flag = _automatic_padding(slide)
        x = _padded(b, x, axis, slide, 0) if flag is None else x
        flags.append(bool(flag))
    settings = _convolution_settings(kernel, geometry.slides, flags)
    if geometry.groups > 1:
        if grouped := b.add_if_native("Convolution", kernel, x, groups=geometry.groups, **settings):
            return grouped
        return _each_group(b, kernel, x, geometry, flags)
    return b.add("Convolution", kernel, x, **settings)


def _each_group(b: Composer, kernel: Value, x: Value, geometry: Any, flags: list[bool]) -> Value:
    """A convolution for each group, which is how CNTK itself built them before 2.6."""
    require_at_most(geometry.groups, MOST_PIECES)
    maps, channels = shape_of(kernel)[0] // geometry.groups, shape_of(kernel)[1]
    axes, results = (-len(x.tensor_type.dims),), []
    for group in range(geometry.groups):
        own_kernel = b.slice(kernel, 0, group * maps, (group + 1) * maps)
        own_input = b.add("Slice", x, axes=axes, begins=(group * channels,), ends=((group + 1) * channels,))
        settings = _convolution_settings(own_kernel, geometry.slides, flags)
        results.append(b.add("Convolution", own_kernel, own_input, **settings))
    return b.stack(results, 0)


def _transposed_convolution(b: Composer, kernel: Value, x: Value, geometry: Any) -> Value:
    slides = geometry.slides
    x = b.reshape(x, (shape_of(kernel)[0], *(slide.positions for slide in slides)))
    flags = [_automatic_padding(slide) for slide in slides]
    sizes = [slide.size + sum(slide.overhang) * (flag is None) for slide, flag in zip(slides, flags, strict=True)]
    settings = _convolution_settings(kernel, slides, list(map(bool, flags)))
    image = b.add("Convolution", kernel, x, transpose=True, output_shape=(geometry.channels, *sizes), **settings)
    for axis, (slide, flag) in enumerate(zip(slides, flags, strict=True), 1):
        if flag is None:
            image = b.pad(image, axis, *(-amount for amount in slide.overhang))
    return image


def _window(slides: Sequence[Slide]) -> dict[str, Any]:
    return {"window": tuple(slide.window for slide in slides), "strides": tuple(slide.stride for slide in slides)}


@rules.on("Pooling")
def _pooling(b: Composer, op: Any, x: Value) -> Value:
    slides = op.slides(shape_of(x))
    flags = tuple(map(_automatic_padding, slides))
    if None not in flags:
        return b.add("Pooling", x, kind=op.kind, auto_pad=flags, include_pad=op.include_pad, **_window(slides))
    for axis, slide in enumerate(slides):
        x = _padded(b, x, axis, slide, -math.inf if op.kind == "max" else 0)
    pooled = b.add("Pooling", x, kind=op.kind, **_window(slides))
    if op.kind == "average" and op.include_pad:
        return pooled
    require_at_most(size_of(pooled))
    real_share = reduce(np.multiply.outer, map(_real_share, slides))
    if op.kind == "max":  # Some runtimes never give a maximum below the lowest finite number.
        return pooled if real_share.all() else b.add("If", b.constant(real_share), pooled, -math.inf)
    with np.errstate(divide="ignore"):
        return b.times(pooled, b.constant(1 / real_share))


def _real_share(slide: Slide) -> Array:
    """For each position, the share of the window that is no padding."""
    starts = np.arange(slide.positions) * slide.stride - slide.fixed_pads[0]
    real = (starts + slide.window).clip(0, slide.size) - starts.clip(0, slide.size)
    shares: Array = real / slide.window
    return shares[:1] if np.all(real == real[0]) else shares


@rules.on("MaxUnpooling")
def _unpooling(b: Composer, op: Any, pooled: Value, x: Value) -> Value:
    slides = op.slides(shape_of(x))
    flags = tuple(map(_automatic_padding, slides))
    explicit = [(axis, slide) for axis, slide in enumerate(slides) if flags[axis] is None]
    for axis, slide in explicit:
        x = _padded(b, x, axis, slide, -math.inf)
    result = b.add("MaxUnpooling", pooled, x, auto_pad=tuple(map(bool, flags)), **_window(slides))
    for axis, slide in explicit:
        result = b.pad(result, axis, *(-amount for amount in slide.overhang))
    return result


@rules.on("ROIPooling")
def _roi_pooling(b: Composer, op: Any, x: Value, boxes: Value) -> Value:
    boxes = b.reshape(boxes, (size_of(boxes) // 4, 4))
    if not op.relative:
        return b.add("ROIPooling", x, boxes, output_shape=op.output_shape, scale=op.scale)
    _, height, width = shape_of(x)
    cells = b.times(boxes, b.constant(np.array([width, height] * 2)))
    whole = b.add("Floor", b.plus(b.add("Abs", cells), 0.5))
    rounded = b.choose("Less", cells, 0, b.add("Negate", whole), whole)
    first = b.slice(rounded, 1, 0, 2)
    last = b.plus(first, b.add("RectifiedLinear", b.minus(b.slice(rounded, 1, 2, 4), 1)))
    return b.add("ROIPooling", x, b.stack([first, last], 1), output_shape=op.output_shape)
