"""Convolutions, inner products and embeddings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from convertor import require
from convertor.ir import DType
from convertor_caffe.builder import MANY, Blob, NetBuilder, layer_rule, stated
from convertor_caffe.sizes import Free, Size, product, shape_text
from convertor_caffe.weights import Mismatch

_MOST_TAPS = 1 << 10


class _Window(NamedTuple):
    kernel: list[int]
    strides: list[int]
    pads: list[int]
    dilations: list[int]

    @classmethod
    def of(cls, p: Any, x: Blob) -> _Window:
        require(x.axis(p.axis) == 1 and x.rank > 2, f"it must have its channels on axis 1 of {shape_text(x.shape)}")
        rank = x.rank - 2

        def per_axis(name: str, given: Sequence[int], default: int) -> list[int]:
            if name != "dilation" and (p.HasField(f"{name}_h") or p.HasField(f"{name}_w")):
                require(rank == 2 and not given, f"it has {name}_h or {name}_w, and also sizes for every axis")
                return [getattr(p, f"{name}_h"), getattr(p, f"{name}_w")]
            require(len(given) in (0, 1, rank), f"its {name} has {len(given)} sizes for {rank} axes")
            return list(given) if len(given) == rank else [given[0] if given else default] * rank

        kernel, strides = per_axis("kernel", p.kernel_size, 0), per_axis("stride", p.stride, 1)
        window = cls(kernel, strides, per_axis("pad", p.pad, 0), per_axis("dilation", p.dilation, 1))
        require(min(*kernel, *strides, *window.dilations) > 0, "its kernel size, stride and dilation must be positive")
        return window

    @property
    def attributes(self) -> dict[str, list[int]]:
        return {
            "kernel_shape": self.kernel,
            "strides": self.strides,
            "pads": self.pads * 2,
            "dilations": self.dilations,
        }

    def sizes(self, x: Blob, *, transposed: bool = False) -> list[Size]:
        sizes = []
        for size, (kernel, stride, pad, dilation) in zip(x.shape[2:], zip(*self, strict=True), strict=True):
            reach = (kernel - 1) * dilation + 1 - 2 * pad
            sizes.append(size * stride + (reach - stride) if transposed else (size + (stride - reach)) // stride)
        return sizes


def _input_width(b: NetBuilder, size: Size, per_input: int) -> int:
    """The number of inputs that a layer's weights are for. If the file leaves it open, the stored ones decide."""
    if isinstance(size, Free) and (blobs := b.stored.blobs(b.layer)):
        width = blobs[0].numbers.size // per_input
        if width and b.input_sizes.match(size, width):
            return width
        raise Mismatch("its weights do not fit its input")
    return b.fixed(size)


def _weights_and_bias(b: NetBuilder, p: Any, shape: tuple[int, ...], fillers: bool = True) -> list[Any]:
    shapes = {"weight": shape} | ({"bias": (p.num_output,)} if p.bias_term else {})
    return b.weights(shapes, [p.weight_filler, p.bias_filler] if fillers and stated(p, "weight_filler") else [])


@layer_rule("Convolution ConvolutionDepthwise DepthwiseConvolution Deconvolution", "convolution", (1, MANY))
def convolution(b: NetBuilder, p: Any, *bottoms: Blob) -> list[Blob]:
    x, transposed = bottoms[0], b.layer.type == "Deconvolution"
    window, group = _Window.of(p, x), p.group
    if "Depthwise" in b.layer.type and group == 1:
        group = b.fixed(x.shape[1])
    require(group > 0 and p.num_output > 0 and p.num_output % group == 0, "its group must divide its num_output")
    channels = _input_width(b, x.shape[1], p.num_output // group * math.prod(window.kernel))
    require(channels % group == 0, f"its group must divide its {channels} input channels")
    outer, inner = (channels, p.num_output) if transposed else (p.num_output, channels)
    weights = _weights_and_bias(b, p, (outer, inner // group, *window.kernel))
    shape = (x.shape[0], p.num_output, *window.sizes(x, transposed=transposed))
    for other in bottoms[1:]:
        b.require_equal(x.shape, other.shape)
    convolve = b.ConvTranspose if transposed else b.Conv
    return [Blob(convolve(each, *weights, group=group, **window.attributes), shape) for each in bottoms]


@layer_rule("Im2col", "convolution")
def patches(b: NetBuilder, p: Any, x: Blob) -> Blob:
    """A convolution whose kernels each copy one cell of the window."""
    window, channels = _Window.of(p, x), b.fixed(x.shape[1])
    taps = math.prod(window.kernel)
    require(taps <= _MOST_TAPS and taps * taps * channels <= 1 << 24, "its window is too large")
    kernels = np.tile(np.eye(taps, dtype=np.float32), (channels, 1)).reshape(-1, 1, *window.kernel)
    shape = (x.shape[0], channels * taps, *window.sizes(x))
    return Blob(b.Conv(x, kernels, group=channels, **window.attributes), shape)


@layer_rule("InnerProduct", "inner_product")
def inner_product(b: NetBuilder, p: Any, x: Blob) -> Blob:
    require(p.num_output > 0, "it has no num_output")
    axis = x.axis(p.axis)
    width = _input_width(b, product(x.shape[axis:]), p.num_output)
    weights, *bias = _weights_and_bias(b, p, (width, p.num_output) if p.transpose else (p.num_output, width))
    shape = (*x.shape[:axis], p.num_output)
    if axis == 1:
        rows = x.value if x.rank == 2 else b.Flatten(x)
        return Blob(b.Gemm(rows, weights, *bias, transB=int(not p.transpose)), shape)
    y = b.MatMul(b.reshape(x, (*x.shape[:axis], width)), weights if p.transpose else b.Transpose(weights, perm=[1, 0]))
    return Blob(b.Add(y, *bias) if bias else y, shape)


@layer_rule("Embed", "embed")
def embed(b: NetBuilder, p: Any, x: Blob) -> Blob:
    table, *bias = _weights_and_bias(b, p, (p.input_dim, p.num_output), fillers=False)
    y = b.Gather(table, b.Cast(x, to=DType.INT64))
    return Blob(b.Add(y, *bias) if bias else y, (*x.shape, p.num_output))


@layer_rule("Parameter", "parameter", 0)
def parameter(b: NetBuilder, p: Any) -> Blob:
    shape = tuple(p.shape.dim)
    require(len(shape) <= 32 and min(shape, default=1) > 0, "its shape is impossible")
    return Blob(b.weights({"weight": shape})[0], shape)
