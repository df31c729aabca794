"""Convolution. ONNX and CNTK store kernels in the same order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from convertor.dialects.cntk.operator import require
from convertor.dialects.cntk.operators.windows import Slide
from convertor.translate.to_cntk.limits import MOST_PIECES
from convertor.translate.to_cntk.operand import Operand
from convertor.translate.to_cntk.rules.rearranging import joined, padded, sliced, unstacked
from convertor.translate.to_cntk.rules.windows import (
    counts,
    explicit_slides,
    gather_windows,
    image_shape,
    over_taps,
    restore_time,
    spatial_time,
    split_padding,
    window_attributes,
    with_auto_pad,
)
from convertor.translate.to_cntk.table import translates
from convertor.translate.to_cntk.translator import Translator


@translates("Conv", limits="one kernel for all samples")
def conv(
    b: Translator,
    x: Operand,
    kernel: Operand,
    bias: Operand | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Operand:
    time, channels = spatial_time(x), x.shape[x.fixed_axis(1)]
    slides = with_auto_pad(explicit_slides(x.shape[2:], kernel.shape[2:], strides, dilations, pads), x, auto_pad)
    require(kernel.shape[1] * group == channels, f"its kernel does not fit {channels} channels")
    if time:
        x, slides = gather_windows(b, x, time, slides[time.axis - 2], 0.0), over_taps(slides, time)
    result = _convolution(b, x, kernel, slides, (1, kernel.shape[0], *counts(slides)), groups=group)
    return _biased(b, restore_time(result, time) if time else result, bias)


def _convolution(
    b: Translator, x: Operand, kernel: Operand, slides: list[Slide], shape: tuple[int, ...], **attributes: Any
) -> Operand:
    if x.shape[0] > 1:  # CNTK takes one image for each sample.
        return joined(b, [_convolution(b, each, kernel, slides, shape, **attributes) for each in unstacked(b, x, 0)], 0)
    slides = [Slide(kernel.shape[1], kernel.shape[1], kernel.shape[1]), *slides]
    dtype = b.common_dtype(x, kernel)
    value = b.add(
        "Convolution",
        b.value(kernel, kernel.shape, dtype),
        b.value(x, image_shape(x), dtype),
        maps=kernel.shape[:1],
        dilation=tuple(slide.dilation for slide in slides),
        **window_attributes(slides),
        **attributes,
    )
    return x.with_source(value, shape)


def _biased(b: Translator, x: Operand, bias: Operand | None) -> Operand:
    return b.apply("Plus", x, bias.regrouped(bias.rank, bias.rank, [1] * (x.rank - 2))) if bias else x


@translates("ConvTranspose", limits="one kernel for all samples; not along time")
def conv_transpose(
    b: Translator,
    x: Operand,
    kernel: Operand,
    bias: Operand | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Operand:
    channels, *sizes = image_shape(sliced(b, x, {0: range(1)}))
    given = explicit_slides(sizes, kernel.shape[2:], strides, dilations, None if auto_pad == "VALID" else pads)
    require(group > 0 and kernel.shape[0] == channels and channels % group == 0, "its kernel does not fit its input")
    require(
        {len(each) for each in (output_padding, output_shape) if each} <= {len(sizes)}, "its lists differ in length"
    )
    slides, margins = [], {}
    for axis, (slide, size) in enumerate(zip(given, sizes, strict=True)):
        full, extra = (size - 1) * slide.stride + slide.extent, output_padding[axis] if output_padding else 0
        front, back = slide.lower, slide.upper
        if output_shape or auto_pad.startswith("SAME"):
            surplus = full + extra - (output_shape[axis] if output_shape else size * slide.stride)
            require(surplus >= 0 or output_shape, "its window is smaller than its stride, where runtimes disagree")
            require(surplus > -slide.stride, "its output shape is too large")
            front, back = split_padding(surplus, auto_pad) if surplus >= 0 else (0, surplus)
        back -= extra
        # Cells behind the last window are part of CNTK's output as long as no further window would fit.
        margin = 0 if -back < slide.stride else -back
        slides.append(slide._replace(size=full - front - back - margin, lower=front, upper=max(0, back)))
        margins[axis + 2] = (0, margin)
    shape = (kernel.shape[1], *(slide.size for slide in slides if isinstance(slide.size, int)))
    require(min(shape) > 0, "its padding leaves nothing of the output")
    require(group <= MOST_PIECES, f"it has more than {MOST_PIECES} groups")
    parts = []
    for start in range(0, channels, channels // group):  # CNTK has no groups here.
        members = range(start, start + channels // group)
        features, weights = sliced(b, x, {1: members}), sliced(b, kernel, {0: members})
        parts.append(_convolution(b, features, weights, slides, (1, *shape), transpose=True, output_shape=shape))
    return _biased(b, padded(b, joined(b, parts, 1), margins), bias)
