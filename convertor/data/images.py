"""What CNTK's image reader did to an image, in NumPy. `passes/image_input.py` does the same in ONNX nodes."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from convertor.core.errors import ConvertorError, require
from convertor.core.files import map_file
from convertor.core.formats import Source
from convertor.core.registry import imported, installed
from convertor.core.report import Report
from convertor.data.image_options import Crop, ImageOptions
from convertor.data.image_transform import ImageTransform
from convertor.data.scaling import scaled
from convertor.dialects.cntk.shapes import size_of, text
from convertor.ir import Array, DType, Shape, Value

if TYPE_CHECKING:
    from convertor.data.spec import ArraySpec

# Grey is a weighted sum of blue, green and red, in fixed point.
GREY_WEIGHTS, GREY_UNIT = (1868, 9617, 4899), 1 << 14
_SMALLEST_SIDE = 4
_MOST_SCALED_PIXELS = 1 << 24


class ImageLayout(NamedTuple):
    height: int
    width: int
    channels: int
    channels_last: bool = False

    @classmethod
    def of(cls, sample: Shape) -> ImageLayout | None:
        """The image that a sample of this shape holds. A flat sample is taken for a square one, channels first."""
        sizes = [size for size in sample if isinstance(size, int) and size > 0]
        if len(sizes) < len(sample):
            return None
        while len(sizes) > 1 and sizes[0] == 1:
            del sizes[0]
        match sizes:
            case [3, height, width]:
                layout = cls(height, width, 3)
            case [height, width, 1 | 3 as channels]:
                layout = cls(height, width, channels, channels_last=True)
            case [height, width]:
                layout = cls(height, width, 1)
            case [size]:
                channels = 1 if math.isqrt(size) ** 2 == size else 3
                layout = cls(math.isqrt(size // channels), math.isqrt(size // channels), channels)
            case _:
                return None
        fits = math.prod(layout[:3]) == math.prod(sizes) and min(layout[:2]) >= _SMALLEST_SIDE
        return layout if fits else None

    def __str__(self) -> str:
        colours = f"BGR, channels {'last' if self.channels_last else 'first'}" if self.channels == 3 else "grey"
        return f"{self.width} x {self.height} pixels, {colours}"


def takes_images(spec: ArraySpec) -> bool:
    """Whether this is an input like the one that --image-input makes."""
    return spec.dtype is DType.UINT8 and len(spec.dims) == 4 and spec.dims[3] == 3


@dataclass(frozen=True, eq=False)
class ImagePreprocessing:
    """`mean` is `[height, width, channels]`, or a number for each channel, in BGR order.

    `side_ratio` is --crop, which overrides the crop in `options`. With 0 the whole image is kept. `transform` is what
    the model says of the input; its mean is in `mean` already.
    """

    mean: Array | None = None
    side_ratio: float | None = None
    options: ImageOptions = field(default_factory=ImageOptions)
    transform: ImageTransform | None = None

    @classmethod
    def of(cls, mean: Any, crop: float | None, options: ImageOptions | None = None) -> ImagePreprocessing:
        if crop is not None and not 0 <= crop <= 1:
            raise ConvertorError(f"--crop cannot be {crop}", "give a ratio up to 1, such as 0.875")
        return cls(None if mean is None else _read_mean(mean), crop).with_options(options)

    def with_options(self, options: ImageOptions | None) -> ImagePreprocessing:
        return self if options is None else replace(self, options=options)

    def for_input(self, value: Value) -> ImagePreprocessing:
        """With what the model itself says of that input. --mean and --crop override it."""
        if self.transform or (transform := ImageTransform.of(value)) is None:
            return self
        require(not transform.refusal, transform.refusal, "prepare the images outside the model")
        mean = self.mean
        if mean is None and (mean := transform.mean()) is not None:
            mean = _checked_mean(np.moveaxis(mean, 0, -1))
        if mean is not None and mean.ndim == 3:
            transform = replace(transform, size=transform.size or mean.shape[:2], scaled_size=mean.shape[:2])
        return replace(self, mean=mean, transform=replace(transform, scaled_size=None) if self.crop else transform)

    @property
    def scale(self) -> float:
        return self.transform.scale if self.transform else 1

    def scaled_size(self, layout: ImageLayout) -> tuple[int, int]:
        """The size that scaleMode=fill scales to. The model takes the centre of that."""
        height, width = (self.transform and self.transform.scaled_size) or layout[:2]
        return max(height, layout.height), max(width, layout.width)

    @property
    def crop(self) -> Crop | None:
        if self.side_ratio is None:
            return self.options.crop
        return Crop("sideRatio", self.side_ratio) if self.side_ratio else None

    def layout_in(self, sample: Shape) -> ImageLayout | None:
        """The image that a sample of this shape holds. The reader's sizes may say so for a flat one."""
        height, width, channels = self.options.height, self.options.width, self.options.channels
        if self.transform and self.transform.size and len(sample) == 3:
            pairs = zip(sample[1:], self.transform.size, strict=True)
            sample = (sample[0], *(size if isinstance(size, int) else usual for size, usual in pairs))
        is_flat = sum(size != 1 for size in sample) == 1
        if is_flat and height and width and channels in (1, 3) and size_of(sample) == height * width * channels:
            layout: ImageLayout | None = ImageLayout(height, width, channels)
        else:
            layout = ImageLayout.of(sample)
        order = self.options.mb_format
        return layout._replace(channels_last=order == "nhwc") if layout and order else layout

    def layout_of(self, name: str, sample: Shape) -> ImageLayout:
        if not (layout := self.layout_in(sample)):
            raise ConvertorError(
                f"input {name!r} takes samples of {text(sample)}, "
                "which is not an image of a fixed size with 1 or 3 channels",
                None if all(isinstance(size, int) for size in sample) else "fix the free sizes of an export with --dim",
            )
        for key in ("width", "height", "channels"):
            if (size := getattr(self.options, key)) not in (None, getattr(layout, key)):
                raise ConvertorError(f"the reader has {key}={size}, but input {name!r} takes images of {layout}")
        return layout

    def mean_for(self, layout: ImageLayout) -> Array | None:
        if self.transform and self.mean is not None and self.mean.ndim == 3:
            height, width, channels = self.mean.shape
            if height >= layout.height and width >= layout.width and channels == layout.channels:
                return _centre(self.mean, layout.height, layout.width)
        if self.mean is not None and self.mean.shape not in ((1,), layout[2:3], layout[:3]):
            have = f"{self.mean.size} numbers" if self.mean.ndim == 1 else f"the shape {text(self.mean.shape)}"
            raise ConvertorError(
                f"--mean has {have}, but the model takes images of {text(layout[:3])} (height, width, channels)"
            )
        return self.mean

    def apply(self, images: Sequence[Array] | Array, spec: ArraySpec) -> Array:
        """The float32 array that the input takes for these uint8 RGB images."""
        if (own := self.for_input(spec.value)) is not self:
            return own.apply(images, spec)
        sample = spec.dims[1 + spec.timed :]
        layout = self.layout_of(spec.name, sample)
        result = np.stack([self._scaled(self._cropped(image), layout) for image in images]).astype(np.float32)
        if (mean := self.mean_for(layout)) is not None:
            result -= mean
        result *= np.float32(self.scale)
        result = result if layout.channels_last else result.transpose(0, 3, 1, 2)
        sample = result.shape[1:] if self.transform else sample
        return result.reshape(len(result), *[1] * spec.timed, *(int(size or 0) for size in sample))

    def _cropped(self, image: Array) -> Array:
        return _centre(image, *crop.size_in(*image.shape[:2])) if (crop := self.crop) else image

    def _scaled(self, image: Array, layout: ImageLayout) -> Array:
        options, (height, width) = self.options, self._scaled_size(image.shape[0], image.shape[1], layout)
        image = scaled(image, height, width, options.interpolations, _grey if layout.channels == 1 else _bgr)
        if options.scale_mode != "pad":
            return _centre(image, layout.height, layout.width)
        pads = [(gap // 2, gap - gap // 2) for gap in (layout.height - height, layout.width - width, 0)]
        if options.pad_value < 0:
            return np.pad(image, pads, "edge")
        return np.pad(image, pads, constant_values=min(options.pad_value, 255))

    def _scaled_size(self, height: int, width: int, layout: ImageLayout) -> tuple[int, int]:
        """CNTK fits the shorter side for "crop" and the longer for "pad", even if the model's image is not square."""
        if (mode := self.options.scale_mode) == "fill":
            return self.scaled_size(layout)
        if width < height if mode == "crop" else width > height:
            size = int(height * layout.width / width + 0.5), layout.width
        else:
            size = layout.height, int(width * layout.height / height + 0.5)
        inner, outer = (size, layout[:2]) if mode == "pad" else (layout[:2], size)
        if not (0 < inner[0] <= outer[0] and 0 < inner[1] <= outer[1] and math.prod(size) <= _MOST_SCALED_PIXELS):
            raise ConvertorError(
                f"scaleMode={mode} scales an image of {width} x {height} pixels to {size[1]} x {size[0]}, "
                f"and cannot {mode} that to {layout.width} x {layout.height}"
            )
        return size


def _centre(image: Array, height: int, width: int) -> Array:
    return image[(image.shape[0] - height) // 2 :, (image.shape[1] - width) // 2 :][:height, :width]


def _bgr(rgb: Array) -> Array:
    return rgb[..., ::-1]


def _grey(rgb: Array) -> Array:
    return (_bgr(rgb) @ np.array(GREY_WEIGHTS, np.int32)[:, None] + GREY_UNIT // 2) // GREY_UNIT


def _read_mean(given: Any) -> Array:
    try:
        numbers = [float(each) for each in given.split(",")] if isinstance(given, str) else given
        mean = np.atleast_1d(np.asarray(numbers, np.float32))
    except (TypeError, ValueError) as error:
        if not isinstance(given, str | os.PathLike):
            raise ConvertorError(f"--mean takes a file or numbers, not {given!r}") from error
        from convertor.data.files import reading

        with reading(given):
            mean = _read_mean_file(Path(given))
    return _checked_mean(mean)


def _checked_mean(mean: Array) -> Array:
    if not np.isfinite(mean).all():
        raise ConvertorError("--mean holds NaN or infinity")
    return mean


def _read_mean_file(path: Path) -> Array:
    hint = "--mean takes the OpenCV XML file that was the reader's meanFile, a file with one image, or numbers: B,G,R"
    from xml.etree import ElementTree

    from convertor.core.data_formats import packed

    content = path.read_bytes()
    if (format := installed().format_of_content(data := memoryview(content))) and format.weights_only and format.reader:
        model = imported(format.reader)(Source(path=path, data=data, report=Report(), map=map_file))
        arrays = [value.tensor.numpy() for value in model.graph.parameters if value.tensor]
        require([array.ndim for array in arrays] == [3], "it must hold one image of [channels, height, width]")
        return np.moveaxis(arrays[0], 0, -1).astype(np.float32)
    try:
        root = ElementTree.fromstring(content)
        fields = {tag: root.findtext(tag) for tag in ("Row", "Col", "Channel", "MeanImg/data")}
        if missing := [tag for tag, field in fields.items() if field is None]:
            raise ConvertorError(f"it has no element <{missing[0]}>", hint)
        *sizes, numbers = map(str, fields.values())
        return np.array(numbers.split(), np.float32).reshape([int(size) for size in sizes])
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise packed(content) or ConvertorError(f"it is not a mean image: {error}", hint) from error
