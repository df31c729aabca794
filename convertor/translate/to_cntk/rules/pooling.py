"""Pooling, unpooling and the pooling of regions."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError, require
from convertor.dialects.cntk.operators.windows import Slide, require_fit
from convertor.dialects.onnx.window import WindowAxis
from convertor.translate.to_cntk.limits import require_small_constant
from convertor.translate.to_cntk.operand import Dynamic, Operand, known
from convertor.translate.to_cntk.rules.elementwise import converted, extreme, widened
from convertor.translate.to_cntk.rules.rearranging import padded, sliced
from convertor.translate.to_cntk.rules.reductions import lp_norm, reduced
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
from convertor.translate.to_cntk.steps import pad_steps
from convertor.translate.to_cntk.translator import RULES, Translator

_MOST_TAPS = 1024


def _pooling(b: Translator, kind: str, x: Operand, slides: Sequence[Slide], *, include_pad: bool = False) -> Operand:
    """Several images of a sample are pooled like channels."""
    image = b.value(x, (math.prod(x.shape[:2]), *x.shape[2:]))
    value = b.add("Pooling", image, kind=kind, include_pad=include_pad, **window_attributes([Slide(1, 1), *slides]))
    return x.with_source(value, (*x.shape[:2], *counts(slides)))


@RULES.on("GlobalLpPool")
def pool_norm(b: Translator, x: Operand, *, p: int = 2) -> Operand:
    return converted(b, lp_norm(b, widened(b, x), range(2, x.rank), p), x.dtype)


@RULES.on("GlobalAveragePool", "GlobalMaxPool")
def pool_all(b: Translator, x: Operand) -> Operand:
    kind = "max" if b.node.op == "GlobalMaxPool" else "average"
    if x.rank != 4 or x.dynamic_on(2, 3) or not x.per_sample:
        return reduced(b, "Max" if kind == "max" else "Mean", x, range(2, x.rank))
    return _pooling(b, kind, x, [Slide(size, size) for size in x.shape[2:]])


@RULES.on("AveragePool")
@RULES.on("MaxPool", doc="its indices may feed only MaxUnpool")
def pool(b: Translator, x: Operand, *, count_include_pad: int = 0, **_: Any) -> Operand:
    time, axes, include_pad = spatial_time(x), window_on(b, x).axes, bool(count_include_pad)
    if time is None:
        return _pool_fixed(b, x, axes, include_pad)
    slide, is_max = slide_of(axes[time.axis - 2]), b.node.op == "MaxPool"
    taps = gather_windows(b, x, time, slide, -math.inf if is_max else 0.0)
    result = restore_time(_pool_fixed(b, taps, over_taps(axes, time), include_pad), time)
    if is_max or not (slide.lower or slide.upper):
        return result
    return result * b.apply("Reciprocal", _counted_share(b, x.rank, time, axes[time.axis - 2], include_pad))


def _counted_share(b: Translator, rank: int, time: Dynamic, axis: WindowAxis, include_pad: bool) -> Operand:
    """For each position along time, the share of the window's cells that count towards an average."""
    ones, slide = Operand(b.time.ones(time.length), (1,) * rank, b.dtype, (time,)), slide_of(axis)
    if include_pad:
        ones = pad_steps(b, ones, time, *axis.fixed_pads, 1.0)
        slide = slide._replace(lower=0, upper=slide.upper - axis.fixed_pads[1])
    taps = gather_windows(b, ones, ones.times[0], slide, 0.0)
    return restore_time(reduced(b, "Mean", taps, [time.axis]), time)


def _pool_fixed(b: Translator, x: Operand, axes: Sequence[WindowAxis], include_pad: bool) -> Operand:
    slides = list(map(slide_of, axes))
    require_fit(slides)
    dilated = any(axis.extent > axis.kernel for axis in axes)
    by_taps = dilated or not x.per_sample  # CNTK's node misreads a value without a batch axis.
    if b.node.op == "MaxPool":
        return _tap_by_tap(b, x, slides, -math.inf) if by_taps else _pooling(b, "max", x, slides)
    counts_overhang = include_pad and any(axis.rounded_down().pads != axis.pads for axis in axes)
    if not by_taps and not counts_overhang:
        return _pooling(b, "average", x, slides, include_pad=include_pad)
    require(not (dilated and counts_overhang), "runtimes disagree on its last window's size")
    require_small_constant(math.prod(counts(slides)))
    cells = reduce(np.multiply.outer, (axis.counted_taps(include_pad=include_pad) for axis in axes))
    if by_taps:
        return _tap_by_tap(b, x, slides, 0.0) * known(1 / np.maximum(cells, 1))
    return _pooling(b, "average", x, slides, include_pad=True) * known(math.prod(axis.kernel for axis in axes) / cells)


def _tap_by_tap(b: Translator, x: Operand, slides: Sequence[Slide], neutral: float) -> Operand:
    """The maxima or sums of the windows, where CNTK's pooling cannot be used."""
    combine = partial(extreme, b, "Greater") if neutral else operator.add
    for axis, (slide, count) in enumerate(zip(slides, counts(slides), strict=True), 2):
        require(slide.window <= _MOST_TAPS, "its window is too large")
        x = padded(b, x, {axis: (slide.lower, slide.upper)}, neutral)
        starts = range(0, slide.extent, slide.dilation)
        taps = [sliced(b, x, {axis: range(start, start + count * slide.stride, slide.stride)}) for start in starts]
        x = reduce(combine, taps)
    return x


@RULES.on("MaxUnpool", doc="only with the indices of a MaxPool, and the Shape of that node's input")
@RULES.on("MaxRoiPool", doc="only with the same number of boxes for each sample, numbered by a Range over the batch")
def outside_its_idiom(b: Translator, *_: Operand, **__: Any) -> Operand:
    raise ConvertorError(f"it is translated {RULES.for_op(b.node.op)[0].doc}")


def unpool(b: Translator, pooled: Operand, x: Operand, **_: Any) -> Operand:
    """The node has the attributes of the MaxPool."""
    shape, axes = image_shape(x), window_on(b, x).axes
    require(all(axis.dilation == 1 for axis in axes), "its window is dilated")
    slides = [Slide(1, 1), *map(slide_of, axes)]
    inputs = b.value(pooled, image_shape(pooled)), b.value(x, shape)
    return x.with_source(b.add("MaxUnpooling", *inputs, **window_attributes(slides)))


def pool_regions(
    b: Translator, x: Operand, boxes: Operand, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Operand:
    shape = image_shape(x)
    inputs = b.value(x, shape), b.value(boxes, image_shape(boxes))
    value = b.add("ROIPooling", *inputs, output_shape=tuple(pooled_shape), scale=spatial_scale)
    return x.with_source(value, (boxes.shape[1], shape[0], *pooled_shape))
