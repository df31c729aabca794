"""Sliding windows, for the convolution and pooling rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from convertor.core.errors import require
from convertor.dialects.cntk.operators.windows import Slide
from convertor.dialects.onnx.window import Window, WindowAxis
from convertor.translate.to_cntk.limits import MOST_PIECES
from convertor.translate.to_cntk.operand import Dynamic, Operand, Sizes
from convertor.translate.to_cntk.rules.rearranging import joined
from convertor.translate.to_cntk.steps import window
from convertor.translate.to_cntk.translator import Translator


def image_shape(x: Operand) -> Sizes:
    """The channels and spatial sizes of an operand that has one image for each sample or time step."""
    require(x.rank > 2, "its input has no spatial axis")
    require(x.shape[0] == 1, "it has several images for each sample, and CNTK takes one")
    return x.regrouped(1, x.rank, x.shape[1:]).shape[1:]


def spatial_time(x: Operand) -> Dynamic | None:
    """The spatial axis that is a free time axis, if there is one."""
    require(x.rank > 2, "its input has no spatial axis")
    return next(filter(None, map(x.time_on, range(2, x.rank))), None)


def gather_windows(b: Translator, x: Operand, time: Dynamic, slide: Slide, fill: float) -> Operand:
    """For each position of a window that slides over time, its taps, as a fixed axis in the place of time.

    The positions are a sequence axis that is merged into axis 0. `restore_time` moves it back.
    """
    require(slide.window <= MOST_PIECES, "its window is too large")
    length = time.length.plus(slide.lower + slide.upper - slide.extent + slide.stride).divided(slide.stride)
    starts = range(-slide.lower, slide.extent - slide.lower, slide.dilation)
    outside = fill if slide.lower or slide.upper else None
    taps = [window(b, x, time, length, start, slide.stride, outside) for start in starts]
    dynamic = [each._replace(axis=0) if each.axis == time.axis else each for each in taps[0].dynamic]
    return joined(b, [tap.viewed(tap.shape, dynamic) for tap in taps], time.axis)


def restore_time(x: Operand, time: Dynamic) -> Operand:
    return x.viewed(x.shape, (each._replace(axis=time.axis) if each in x.times else each for each in x.dynamic))


def over_taps(axes: Sequence[WindowAxis], time: Dynamic) -> list[WindowAxis]:
    """The window for the result of `gather_windows`."""
    return [WindowAxis(each.kernel, each.kernel) if axis == time.axis else each for axis, each in enumerate(axes, 2)]


def window_on(b: Translator, x: Operand, kernel: Sequence[int] | None = None) -> Window:
    """The window of the node that is being translated."""
    return Window.of(b.node, [None if x.dynamic_on(axis) else x.shape[axis] for axis in range(2, x.rank)], kernel)


def slide_of(axis: WindowAxis) -> Slide:
    """CNTK's `ceil` differs from `ceil_mode`, so that becomes padding."""
    lower, upper = axis.rounded_down().fixed_pads
    return Slide(1 if axis.size is None else axis.size, axis.kernel, axis.stride, False, lower, upper, axis.dilation)


def window_attributes(slides: Sequence[Slide]) -> dict[str, Any]:
    """CNTK's own padding where it is exactly the same, since all its engines have that; otherwise explicit pads."""
    automatic = [bool(slide.lower or slide.upper) for slide in slides]
    if all(_pads_as_cntk(slide) for slide, padded in zip(slides, automatic, strict=True) if padded):
        lower = upper = (0,) * len(slides)
    else:
        automatic = [False] * len(slides)
        lower, upper = tuple(slide.lower for slide in slides), tuple(slide.upper for slide in slides)
    return {
        "window": tuple(slide.window for slide in slides),
        "strides": tuple(slide.stride for slide in slides),
        "auto_pad": tuple(automatic),
        "lower_pad": lower,
        "upper_pad": upper,
    }


def _pads_as_cntk(slide: Slide) -> bool:
    automatic = slide._replace(auto_pad=True)
    same = automatic.positions == slide.positions and automatic.fixed_pads[0] == slide.lower
    return same and slide.window % 2 == 1 and slide.dilation == 1 and slide.window <= int(slide.size or 0)


def counts(slides: Sequence[Slide]) -> Sizes:
    return tuple(count for slide in slides if isinstance(count := slide.positions, int))
