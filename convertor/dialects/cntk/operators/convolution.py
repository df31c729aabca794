"""Convolution."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from convertor.core.errors import ConvertorError, require
from convertor.dialects.cntk.operator import Operator, built_in
from convertor.dialects.cntk.operators.correlation import Correlation, transposed_correlation
from convertor.dialects.cntk.operators.windows import Slide, extended, fixed, require_fit, require_range, widened
from convertor.dialects.cntk.shapes import may_equal, result_type, size_of, text
from convertor.ir import Array, Dim, Shape, TensorType

_INPUT_SIZE = -1


class Geometry(NamedTuple):
    """A CNTK convolution in ONNX's terms: channels, spatial axes, feature maps and groups.

    A transposed convolution has the geometry of the ordinary convolution from its output to its input.
    """

    channels: int
    slides: tuple[Slide, ...]
    """One for each spatial axis. If the window slides along the first axis too, there is one channel."""
    maps: tuple[int, ...]
    """The map count of each axis of the sample."""
    groups: int

    @property
    def has_channel_axis(self) -> bool:
        return len(self.slides) < len(self.maps)

    @property
    def kernel_shape(self) -> tuple[int, ...]:
        return (math.prod(self.maps), self.channels // self.groups, *(slide.window for slide in self.slides))

    @property
    def image_shape(self) -> Shape:
        return (self.channels,) * self.has_channel_axis + tuple(slide.size for slide in self.slides)

    @property
    def positions(self) -> Shape:
        """The number of positions on each axis of the sample."""
        return (1,) * self.has_channel_axis + tuple(slide.positions for slide in self.slides)

    @property
    def features_shape(self) -> Shape:
        """On each axis, the index is map · positions + position."""
        return tuple(map(size_of, zip(self.maps, self.positions, strict=True)))


@built_in
class Convolution(Operator):
    """Inputs (kernel, x). Lists are in NumPy's axis order, and a short list applies to the last axes."""

    sums = True
    window: tuple[int, ...] | None = None
    """None: the kernel's last axes, as many as x has."""
    maps: tuple[int, ...] | None = None
    """None: the kernel's remaining axes."""
    strides: tuple[int, ...] = (1,)
    """-1: the input's size."""
    sharing: tuple[bool, ...] = (True,)
    auto_pad: tuple[bool, ...] = (False,)
    lower_pad: tuple[int, ...] = (0,)
    upper_pad: tuple[int, ...] = (0,)
    dilation: tuple[int, ...] = (1,)
    groups: int = 1
    transpose: bool = False
    output_shape: tuple[int, ...] | None = None

    def geometry(self, kernel: Shape, x: Shape) -> Geometry:
        return _geometry(self._settings, fixed(kernel, "its kernel"), x)

    @cached_property
    def _settings(self) -> _Settings:
        return _Settings(*(getattr(self, name) for name in _Settings._fields))

    def infer(self, kernel: TensorType, x: TensorType) -> TensorType:
        require(not kernel.batch, "its kernel differs from sample to sample")
        geometry = self.geometry(kernel.dims, x.dims)
        return result_type(geometry.image_shape if self.transpose else geometry.features_shape, x)

    def evaluate(self, kernel: Array, x: Array) -> Array:
        function = _kernel_function(self._settings, kernel.shape[1:], x.shape[1:])
        return function(widened(kernel), widened(x)).astype(x.dtype, copy=False)


@built_in
class ConvolutionSequenceShape(Convolution):
    """The length of each sequence in x after a convolution over time. Time is the window's second axis."""

    temporal = True
    layout_inputs = (0,)

    def infer(self, kernel: TensorType, x: TensorType) -> TensorType:
        require(x.sequence, "its input is no sequence")
        require(not self.transpose, "a transposed convolution cannot run over time")
        self._over_time(kernel.dims, x.dims)
        return TensorType(x.dtype, (1,), batch=True)

    def evaluate(self, kernel: Array, x: Array) -> Array:
        raise ConvertorError("it needs the lengths of the sequences")

    @property
    def time_slide(self) -> Slide:
        """How the window slides along time: L steps become (L + total_padding - extent) // stride + 1."""
        kernel, x = self.input_types
        return self._over_time(kernel.dims, x.dims)

    def output_length(self, length: int | Array) -> int | Array:
        slide = self.time_slide
        return (length + slide.total_padding - slide.extent) // slide.stride + 1

    def _over_time(self, kernel: Shape, sample: Shape) -> Slide:
        # The other axes are saved as the user gave them, and may be inconsistent.
        return _slides(self._settings, fixed(kernel, "its kernel"), (*(sample[:1] or (1,)), None, *sample[1:]))[1]


class _Settings(NamedTuple):
    """A convolution's attributes as a key for the cache."""

    window: tuple[int, ...] | None
    maps: tuple[int, ...] | None
    strides: tuple[int, ...]
    sharing: tuple[bool, ...]
    auto_pad: tuple[bool, ...]
    lower_pad: tuple[int, ...]
    upper_pad: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    transpose: bool
    output_shape: tuple[int, ...] | None


@lru_cache(maxsize=512)
def _geometry(op: _Settings, kernel: tuple[int, ...], x: Shape) -> Geometry:
    require(x, "its input is a scalar")
    require(all(op.sharing), "it has a kernel for each position (sharing is false), which ONNX cannot express")
    require_range("groups", [op.groups], 1)
    slides = _slides(op, kernel, x)
    maps = _maps(op, kernel, slides)
    if op.transpose:
        slides = _transposed(op, slides, maps)
    first = slides[0]
    channels = first.window * op.groups
    if op.groups > 1 or not isinstance(first.size, int):
        require(may_equal(first.size, channels), f"its kernel reads {channels} channels, but there are {first.size}")
        require(math.prod(maps) % op.groups == 0, f"its {math.prod(maps)} maps do not form {op.groups} groups")
        first = Slide(channels, channels)
    require_fit([first, *slides[1:]])
    if first.is_whole and len(x) > 1:
        geometry = Geometry(channels, tuple(slides[1:]), maps, op.groups)
    else:
        require(op.groups == 1, "it has groups, but no axis to slide along")
        padded_channels = first.auto_pad and first.window == first.size and len(x) in (2, 3)
        require(not padded_channels, "it pads the channel axis and slides along it, which CNTK refuses to run")
        geometry = Geometry(1, (first, *slides[1:]), maps, 1)
    if op.transpose and not all(map(may_equal, geometry.features_shape, x)):
        raise ConvertorError(f"its output shape {text(geometry.image_shape)} does not go with the input {text(x)}")
    return geometry


def _slides(op: _Settings, kernel: tuple[int, ...], x: Shape) -> list[Slide]:
    rank = len(x)
    window = kernel[-rank:] if op.window is None else op.window
    require(0 < len(window) <= rank, f"its window {text(window)} does not fit {text(x)}")
    given = len(window)
    window = fixed(x[: rank - given], "what it sums over") + window
    require_range("window", window, 1)
    strides = extended(op.strides, given, (_INPUT_SIZE,) * rank)
    if strides[0] == _INPUT_SIZE and (op.transpose or not isinstance(x[0], int)):
        strides = (window[0], *strides[1:])
    strides = fixed(tuple(n if s == _INPUT_SIZE else s for s, n in zip(strides, x, strict=True)), "its stride")
    require_range("strides", strides, 1)
    require_range("padding", op.lower_pad + op.upper_pad, 0)
    require_range("dilation", op.dilation, 1)
    auto_pad = extended(op.auto_pad, given, (False,) * rank)
    lower, upper = (extended(pads, given, (0,) * rank) for pads in (op.lower_pad, op.upper_pad))
    return list(map(Slide, x, window, strides, auto_pad, lower, upper, extended(op.dilation, given, (1,) * rank)))


def _maps(op: _Settings, kernel: tuple[int, ...], slides: list[Slide]) -> tuple[int, ...]:
    rank, window = len(slides), tuple(slide.window for slide in slides)
    maps = op.maps
    if maps is None:
        maps = kernel[:-rank] if op.window is None else (math.prod(kernel) // math.prod(window),)
    require_range("map count", maps, 1)
    if len(maps) > rank or math.prod(kernel) != math.prod(maps + window):
        raise ConvertorError(f"its kernel {text(kernel)} does not hold {text(maps)} windows of {text(window)}")
    return maps + (1,) * (rank - len(maps))


def _transposed(op: _Settings, slides: list[Slide], maps: tuple[int, ...]) -> list[Slide]:
    """The slides over the output, from those over the input."""
    require(op.groups == 1, "it is transposed and has groups, which CNTK does not define")
    stated = op.output_shape or (_INPUT_SIZE,) * len(slides)
    require(len(stated) == len(slides), f"its output shape {text(stated)} does not have {len(slides)} axes")
    result = []
    for axis, (slide, count, wanted) in enumerate(zip(slides, maps, stated, strict=True)):
        size: Dim = wanted if wanted > 0 else None
        is_channel_axis = axis == 0 and may_equal(slide.size, count) and may_equal(size, slide.window)
        if is_channel_axis and (slide.auto_pad or slide.total_padding == 0):
            slide, size = Slide(None, slide.window), slide.window
        if size is None and isinstance(slide.size, int):
            size = (slide.size // count - 1) * slide.stride + slide.extent - slide.total_padding
            require(size > 0, "its padding leaves nothing of the output")
        result.append(slide._replace(size=size))
    return result


def interleaving(rank: int) -> list[int]:
    """The permutation from (rows, *maps, *positions) to (rows, maps 0, positions 0, maps 1, ...)."""
    return [0, *(1 + axis + half for axis in range(rank) for half in (0, rank))]


@lru_cache(maxsize=512)
def _kernel_function(op: _Settings, kernel: tuple[int, ...], x: Shape) -> Callable[[Array, Array], Array]:
    """Works out the geometry once for each pair of shapes."""
    geometry = _geometry(op, kernel, x)
    maps, *window = geometry.kernel_shape
    groups, slides, correlation = geometry.groups, geometry.slides, Correlation(geometry.slides)
    image, features = fixed(geometry.image_shape, "its image"), fixed(geometry.features_shape, "its feature map")
    positions, order = fixed(geometry.positions, "its feature map"), interleaving(len(features))
    spatial = slice(-len(slides), None)

    def forward(weights: Array, x: Array) -> Array:
        result = correlation(weights.reshape(groups, maps // groups, *window), x.reshape(len(x), -1, *image[spatial]))
        return result.reshape(len(x), *geometry.maps, *positions).transpose(order).reshape(len(x), *features)

    def transposed(weights: Array, x: Array) -> Array:
        x = x.reshape(len(x), *(size for pair in zip(geometry.maps, positions, strict=True) for size in pair))
        x = x.transpose(np.argsort(order)).reshape(len(x), maps, *positions[spatial])
        return transposed_correlation(slides, weights.reshape(maps, *window), x).reshape(len(x), *image)

    return transposed if op.transpose else forward
