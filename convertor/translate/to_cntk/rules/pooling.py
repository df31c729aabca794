"""Pooling. CNTK's `ceil` differs from `ceil_mode`, so the overhang becomes padding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.operator import require
from convertor.dialects.cntk.operators.windows import Slide, require_fit
from convertor.ir import Array
from convertor.translate.to_cntk.limits import require_small_constant
from convertor.translate.to_cntk.operand import Dynamic, Operand, known
from convertor.translate.to_cntk.rules.elementwise import extreme
from convertor.translate.to_cntk.rules.rearranging import padded, sliced
from convertor.translate.to_cntk.rules.reductions import lp_norm, reduced
from convertor.translate.to_cntk.rules.windows import (
    counts,
    explicit_slides,
    gather_windows,
    image_shape,
    over_taps,
    restore_time,
    spatial_time,
    window_attributes,
    with_auto_pad,
)
from convertor.translate.to_cntk.steps import pad_steps
from convertor.translate.to_cntk.table import translates
from convertor.translate.to_cntk.translator import Translator

_MOST_TAPS = 1024


def _pooling(b: Translator, kind: str, x: Operand, slides: Sequence[Slide], *, include_pad: bool = False) -> Operand:
    """Several images of a sample are pooled like channels."""
    image = b.value(x, (math.prod(x.shape[:2]), *x.shape[2:]))
    value = b.add("Pooling", image, kind=kind, include_pad=include_pad, **window_attributes([Slide(1, 1), *slides]))
    return x.with_source(value, (*x.shape[:2], *counts(slides)))


@translates("GlobalLpPool")
def pool_norm(b: Translator, x: Operand, *, p: int = 2) -> Operand:
    return lp_norm(b, x, range(2, x.rank), p)


@translates("GlobalAveragePool", "GlobalMaxPool")
def pool_all(b: Translator, x: Operand) -> Operand:
    kind = "max" if b.node.op == "GlobalMaxPool" else "average"
    if x.rank != 4 or x.dynamic_on(2, 3):
        return reduced(b, "Max" if kind == "max" else "Mean", x, range(2, x.rank))
    return _pooling(b, kind, x, [Slide(size, size) for size in x.shape[2:]])


@translates("AveragePool")
@translates("MaxPool", limits="its indices may feed only MaxUnpool")
def pool(
    b: Translator,
    x: Operand,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    storage_order: int = 0,
    strides: Sequence[int] | None = None,
) -> Operand:
    time = spatial_time(x)
    stated = with_auto_pad(explicit_slides(x.shape[2:], kernel_shape, strides, dilations, pads), x, auto_pad)
    slides = [_with_overhang(each, x, axis) for axis, each in enumerate(stated, 2)] if ceil_mode else stated
    require(auto_pad == "NOTSET" or slides == stated, "it has both auto_pad and ceil_mode, where runtimes disagree")
    if time is None:
        return _pool_fixed(b, x, stated, slides, bool(count_include_pad))
    slide, is_max = slides[time.axis - 2], b.node.op == "MaxPool"
    taps = gather_windows(b, x, time, slide, -math.inf if is_max else 0.0)
    result = _pool_fixed(b, taps, over_taps(stated, time), over_taps(slides, time), bool(count_include_pad))
    result = restore_time(result, time)
    if is_max or not (slide.lower or slide.upper):
        return result
    share = _counted_share(b, x.rank, time, stated[time.axis - 2], slide, bool(count_include_pad))
    return b.apply("ElementTimes", result, b.apply("Reciprocal", share))


def _counted_share(b: Translator, rank: int, time: Dynamic, stated: Slide, slide: Slide, include_pad: bool) -> Operand:
    """For each position along time, the share of the window's cells that count towards an average."""
    ones = Operand(b.time.ones(time.length), (1,) * rank, b.dtype, (time,))
    if include_pad:
        ones = pad_steps(b, ones, time, stated.lower, stated.upper, 1.0)
        slide = slide._replace(lower=0, upper=slide.upper - stated.upper)
    taps = gather_windows(b, ones, ones.times[0], slide, 0.0)
    return restore_time(reduced(b, "Mean", taps, [time.axis]), time)


def _pool_fixed(
    b: Translator, x: Operand, stated: list[Slide], slides: list[Slide], count_include_pad: bool
) -> Operand:
    """`slides` are the `stated` ones with the overhang of `ceil_mode` as further padding."""
    sizes = x.shape[2:]
    require_fit(slides)
    dilated = any(slide.extent > slide.window for slide in slides)
    if b.node.op == "MaxPool":
        return _tap_by_tap(b, x, slides, -math.inf) if dilated else _pooling(b, "max", x, slides)
    if not dilated and (not count_include_pad or slides == stated):
        return _pooling(b, "average", x, slides, include_pad=count_include_pad)
    require(not count_include_pad or not dilated or slides == stated, "runtimes disagree on its last window's size")
    require_small_constant(math.prod(counts(slides)))
    cells = reduce(np.multiply.outer, map(partial(_cells, count_include_pad), stated, sizes, counts(slides)))
    if dilated:
        return b.apply("ElementTimes", _tap_by_tap(b, x, slides, 0.0), known(1 / np.maximum(cells, 1)))
    means = _pooling(b, "average", x, slides, include_pad=True)
    return b.apply("ElementTimes", means, known(math.prod(slide.window for slide in slides) / cells))


def _with_overhang(slide: Slide, x: Operand, axis: int) -> Slide:
    """One more position if cells are left over, unless its window would start behind the input."""
    if x.dynamic_on(axis):
        return slide._replace(upper=min(slide.upper + slide.stride, slide.extent) - 1)
    size = x.shape[axis]
    start = -(-(size + slide.lower + slide.upper - slide.extent) // slide.stride) * slide.stride - slide.lower
    return slide._replace(upper=max(slide.upper, start + slide.extent - size)) if start < size else slide


def _cells(include_pad: bool, slide: Slide, size: int, positions: int) -> Array:
    """How many cells count in each window. The overhang never does."""
    low, high = (-slide.lower, size + slide.upper) if include_pad else (0, size)
    starts = np.arange(positions) * slide.stride - slide.lower
    first, stop = (np.clip(-((starts - edge) // slide.dilation), 0, slide.window) for edge in (low, high))
    return np.asarray(stop - first)


def _tap_by_tap(b: Translator, x: Operand, slides: Sequence[Slide], neutral: float) -> Operand:
    """The maxima or sums of dilated windows, which CNTK's pooling lacks."""
    combine = partial(extreme, b, "Greater") if neutral else partial(b.apply, "Plus")
    for axis, (slide, count) in enumerate(zip(slides, counts(slides), strict=True), 2):
        require(slide.window <= _MOST_TAPS, "its dilated window is too large")
        x = padded(b, x, {axis: (slide.lower, slide.upper)}, neutral)
        starts = range(0, slide.extent, slide.dilation)
        taps = [sliced(b, x, {axis: range(start, start + count * slide.stride, slide.stride)}) for start in starts]
        x = reduce(combine, taps)
    return x


@translates("MaxUnpool", limits="with the indices of a MaxPool, and the Shape of that node's input")
@translates("MaxRoiPool", limits="with the same number of boxes for each sample, as the export from CNTK writes it")
def outside_its_idiom(b: Translator, *_: Operand, **__: object) -> Operand:
    raise ConvertorError("it is translated only in the form that the export from CNTK gives it")


def unpool(
    b: Translator,
    pooled: Operand,
    x: Operand,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Operand:
    shape = image_shape(x)
    slides = [Slide(1, 1), *explicit_slides(shape[1:], kernel_shape, strides, None, pads)]
    inputs = b.value(pooled, image_shape(pooled)), b.value(x, shape)
    return x.with_source(b.add("MaxUnpooling", *inputs, **window_attributes(slides)))


def pool_regions(
    b: Translator, x: Operand, boxes: Operand, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Operand:
    shape = image_shape(x)
    inputs = b.value(x, shape), b.value(boxes, image_shape(boxes))
    value = b.add("ROIPooling", *inputs, output_shape=tuple(pooled_shape), scale=spatial_scale)
    return x.with_source(value, (boxes.shape[1], shape[0], *pooled_shape))
