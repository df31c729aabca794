"""Convolution. ONNX and CNTK store kernels in the same order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from convertor.core.errors import require
from convertor.dialects.cntk.operators.windows import Slide
from convertor.dialects.onnx.window import WindowAxis
from convertor.translate.to_cntk.limits import MOST_PIECES
from convertor.translate.to_cntk.operand import Operand
from convertor.translate.to_cntk.rules.rearranging import joined, padded, sliced, unstacked
from convertor.translate.to_cntk.rules.windows import (
    counts,
    gather_windows,
    image_shape,
    over_taps,
    restore_time,
    slide_of,
    spatial_time,
    window_attributes,
    window_on,
)
from convertor.translate.to_cntk.translator import RULES, Translator


@RULES.on("Conv", doc="one kernel for all samples")
def conv(
    b: Translator, x: Operand, kernel: Operand, bias: Operand | None = None, *, group: int = 1, **_: Any
) -> Operand:
    time, channels = spatial_time(x), x.shape[x.fixed_axis(1)]
    axes: Sequence[WindowAxis] = window_on(b, x, kernel.shape[2:]).axes
    require(kernel.shape[1] * group == channels, f"its kernel does not fit {channels} channels")
    if time:
        x, axes = gather_windows(b, x, time, slide_of(axes[time.axis - 2]), 0.0), over_taps(axes, time)
    slides = list(map(slide_of, axes))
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
    return x + bias.regrouped(bias.rank, bias.rank, [1] * (x.rank - 2)) if bias else x


@RULES.on("ConvTranspose", doc="one kernel for all samples; not along time")
def conv_transpose(
    b: Translator, x: Operand, kernel: Operand, bias: Operand | None = None, *, group: int = 1, **_: Any
) -> Operand:
    channels = image_shape(sliced(b, x, {0: range(1)}))[0]
    require(group > 0 and kernel.shape[0] == channels and channels % group == 0, "its kernel does not fit its input")
    slides, margins = [], {}
    for index, axis in enumerate(window_on(b, x, kernel.shape[2:]).axes, 2):
        back = axis.fixed_pads[1]
        # Cells behind the last window are part of CNTK's output as long as no further window would fit.
        margin = 0 if -back < axis.stride else -back
        slides.append(slide_of(axis)._replace(size=(axis.transposed_size or 0) - margin, upper=max(0, back)))
        margins[index] = (0, margin)
    shape = (kernel.shape[1], *(slide.size for slide in slides if isinstance(slide.size, int)))
    require(min(shape) > 0, "its padding leaves nothing of the output")
    require(group <= MOST_PIECES, f"it has more than {MOST_PIECES} groups")
    parts = []
    for start in range(0, channels, channels // group):  # CNTK has no groups here.
        members = range(start, start + channels // group)
        features, weights = sliced(b, x, {1: members}), sliced(b, kernel, {0: members})
        parts.append(_convolution(b, features, weights, slides, (1, *shape), transpose=True, output_shape=shape))
    return _biased(b, padded(b, joined(b, parts, 1), margins), bias)
