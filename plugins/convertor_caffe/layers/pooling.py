"""Pooling, which in Caffe rounds the size of its result up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from convertor import require
from convertor.ir import DType, Value
from convertor_caffe.builder import Blob, NetBuilder, layer_rule
from convertor_caffe.schema import enum_name
from convertor_caffe.sizes import Size, product


class _Axis(NamedTuple):
    kernel: int
    stride: int
    pad: int


def _pair(p: Any, name: str, both: str) -> tuple[int, int]:
    given = [p.HasField(f"{name}_{side}") for side in "hw"]
    # Caffe takes `pad_h` alone for a mistake, or ignores it, depending on its version.
    require(
        not any(given) or (all(given) and not p.HasField(both)), f"it needs either {both}, or {name}_h and {name}_w"
    )
    return (getattr(p, f"{name}_h"), getattr(p, f"{name}_w")) if all(given) else (getattr(p, both),) * 2


@layer_rule("Pooling", "pooling")
def pooling(b: NetBuilder, p: Any, x: Blob) -> list[Blob]:
    method, sizes, has_mask = enum_name(p, "pool"), x.image_size(), len(b.layer.tops) == 2
    strides, pads = _pair(p, "stride", "stride"), _pair(p, "pad", "pad")
    if p.global_pooling:
        require(not any(pads), "global pooling cannot have padding")
        if method != "STOCHASTIC" and not has_mask:
            return [Blob(b.GlobalMaxPool(x) if method == "MAX" else b.GlobalAveragePool(x), (*x.shape[:2], 1, 1))]
    kernel = [*map(b.fixed, sizes)] if p.global_pooling else _pair(p, "kernel", "kernel_size")
    rounds_up = p.ceil_mode and enum_name(p, "round_mode") == "CEIL"
    return _pool(b, x, method, [*map(_Axis, kernel, strides, pads)], rounds_up=rounds_up, has_mask=has_mask)


def _pool(
    b: NetBuilder, x: Blob, method: str, axes: Sequence[_Axis], *, rounds_up: bool = True, has_mask: bool = False
) -> list[Blob]:
    """Runtimes disagree about ONNX's ceil_mode, so the last window gets the padding that it needs instead."""
    require(all(0 <= pad < kernel and stride > 0 for kernel, stride, pad in axes), "its window is impossible")
    fronts, backs, sizes = [axis.pad for axis in axes], [], []
    for size, (kernel, stride, pad) in zip(x.shape[2:], axes, strict=True):
        back = pad + (stride - 1) * rounds_up
        if back >= kernel and not any(fronts):
            size = b.fixed(size)
            is_inside = (size + back - kernel) // stride * stride < size
            require(is_inside, "its last window lies outside the input, where Caffe's result means nothing")
        back = min(back, kernel - 1)
        count = (size + (pad + back - kernel + stride)) // stride
        if isinstance(size, int) and isinstance(count, int):
            back = max(pad, (count - 1) * stride + kernel - size - pad)
        backs.append(back)
        sizes.append(count)
    shape = (*x.shape[:2], *sizes)
    window = {"kernel_shape": [axis.kernel for axis in axes], "strides": [axis.stride for axis in axes]}
    if method == "MAX":
        maxima, *places = b.node("MaxPool", x, outputs=1 + has_mask, pads=fronts + backs, **window)
        return [Blob(each, shape) for each in (maxima, *(_mask(b, x, each) for each in places))]

    def average(value: Value) -> Value:
        """Caffe counts the padding, but not what the last window reaches beyond it."""
        if fronts == backs:
            return b.AveragePool(value, pads=fronts + backs, count_include_pad=int(any(fronts)), **window)
        padded = b.Pad(value, [0, 0, *fronts] * 2) if any(fronts) else value
        return b.AveragePool(
            padded, pads=[0, 0, *(back - pad for pad, back in zip(fronts, backs, strict=True))], **window
        )

    if method == "AVE":
        return [Blob(average(x.value), shape)]
    # Outside training, each cell is weighted by the chance that it would have been drawn with.
    require(not any(fronts), "stochastic pooling cannot have padding")
    total = average(x.value)
    return [Blob(b.Where(b.Greater(total, 0), b.Div(average(b.Mul(x, x)), total), 0), shape)]


def _mask(b: NetBuilder, x: Blob, places: Value) -> Value:
    """ONNX counts through the whole tensor, and Caffe within each channel."""
    cells = product(x.shape[2:])
    area = np.array([cells], np.int64) if isinstance(cells, int) else b.Mul(b.size_of(x, 2), b.size_of(x, 3))
    return b.Cast(b.Mod(places, area), to=DType.FLOAT32)


@layer_rule("SPP", "spp")
def pyramid(b: NetBuilder, p: Any, x: Blob) -> Blob:
    require(1 <= p.pyramid_height <= 16, f"its pyramid_height cannot be {p.pyramid_height}")
    sizes, levels = [*map(b.fixed, x.image_size())], []
    for bins in (2**level for level in range(p.pyramid_height)):
        kernels = [-(-size // bins) for size in sizes]
        axes = [_Axis(k, k, (k * bins - size + 1) // 2) for k, size in zip(kernels, sizes, strict=True)]
        levels += _pool(b, x, enum_name(p, "pool"), axes)
    if len(levels) == 1:
        return levels[0]
    width: Size = sum(product(level.shape[1:]) for level in levels)
    return Blob(b.Concat(*map(b.Flatten, levels), axis=1), (x.shape[0], width))
