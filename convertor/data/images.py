"""What CNTK's image reader did to an image, in NumPy. `passes/image_input.py` does the same in ONNX nodes."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.shapes import text
from convertor.ir import Array, DType, Shape

if TYPE_CHECKING:
    from convertor.data.spec import ArraySpec

# OpenCV computes on bytes in fixed point. Grey is a weighted sum of blue, green and red.
WEIGHT_UNIT = 1 << 11
GREY_WEIGHTS, GREY_UNIT = (1868, 9617, 4899), 1 << 14
_SMALLEST_SIDE = 4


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


def layout_of(name: str, sample: Shape) -> ImageLayout:
    if layout := ImageLayout.of(sample):
        return layout
    raise ConvertorError(
        f"input {name!r} takes samples of {text(sample)}, which is not an image of a fixed size with 1 or 3 channels",
        None if all(isinstance(size, int) for size in sample) else "fix the free sizes of an export with --dim",
    )


@dataclass(frozen=True, eq=False)
class ImagePreprocessing:
    """`mean` is `[height, width, channels]`, or a number for each channel, in BGR order. A `crop` of 0 keeps all."""

    mean: Array | None = None
    crop: float = 0

    @classmethod
    def of(cls, mean: Any, crop: float | None) -> ImagePreprocessing:
        if crop is not None and not 0 <= crop <= 1:
            raise ConvertorError(f"--crop cannot be {crop}", "give a ratio up to 1, such as 0.875")
        return cls(None if mean is None else _read_mean(mean), crop or 0)

    @property
    def side_formula(self) -> tuple[int, int, int]:
        """a, b and c, such that the crop's side is `(a * shorter_side + b) // c`.

        CNTK rounds `shorter_side * float32(ratio)`, so an exact half goes the way that float32 rounded the ratio.
        """
        from fractions import Fraction

        ratio = Fraction(self.crop).limit_denominator(10_000)
        return 2 * ratio.numerator, ratio.denominator - (float(np.float32(self.crop)) < ratio), 2 * ratio.denominator

    def mean_for(self, layout: ImageLayout) -> Array | None:
        if self.mean is not None and self.mean.shape not in ((1,), layout[2:3], layout[:3]):
            have = f"{self.mean.size} numbers" if self.mean.ndim == 1 else f"the shape {text(self.mean.shape)}"
            raise ConvertorError(
                f"--mean has {have}, but the model takes images of {text(layout[:3])} (height, width, channels)"
            )
        return self.mean

    def apply(self, images: Sequence[Array] | Array, spec: ArraySpec) -> Array:
        """The float32 array that the input takes for these uint8 RGB images."""
        sample = spec.dims[1 + spec.timed :]
        layout = layout_of(spec.name, sample)
        result = np.stack([self._scaled(image, layout) for image in images]).astype(np.float32)
        if (mean := self.mean_for(layout)) is not None:
            result -= mean
        result = result if layout.channels_last else result.transpose(0, 3, 1, 2)
        return result.reshape(len(result), *[1] * spec.timed, *(int(size or 0) for size in sample))

    def _scaled(self, image: Array, layout: ImageLayout) -> Array:
        if self.crop:
            (height, width), (a, b, c) = image.shape[:2], self.side_formula
            side = max((a * min(height, width) + b) // c, 1)
            image = image[(height - side) // 2 :, (width - side) // 2 :][:side, :side]
        rows, row_weights = _taps(image.shape[0], layout.height)
        columns, column_weights = _taps(image.shape[1], layout.width)
        # The four pixels around each new one: [2, 2, height, width, channels].
        near = image[rows[:, None, :, None], columns[None, :, None, :], ::-1].astype(np.int32)
        if layout.channels == 1:
            near = (near @ np.array(GREY_WEIGHTS, np.int32)[:, None] + GREY_UNIT // 2) // GREY_UNIT
        across = near[:, 0] * column_weights[0, :, None] + near[:, 1] * column_weights[1, :, None]
        down = ((across >> 4) * row_weights[:, :, None, None]) >> 16
        return (down[0] + down[1] + 2) >> 2


def _taps(old: int, new: int) -> tuple[Array, Array]:
    """For each new pixel along an axis, its two neighbours among the old ones and their weights: `[2, new]` each."""
    centres = ((np.arange(new) + 0.5) * (old / new) - 0.5).astype(np.float32)
    before = np.floor(centres)
    weights = np.rint(np.stack([1 - (centres - before), centres - before]) * WEIGHT_UNIT).astype(np.int32)
    return np.clip([before, before + 1], 0, old - 1).astype(np.intp), weights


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
    if not np.isfinite(mean).all():
        raise ConvertorError("--mean holds NaN or infinity")
    return mean


def _read_mean_file(path: Path) -> Array:
    hint = "--mean takes the OpenCV XML file that was the reader's meanFile, or numbers: B,G,R"
    from xml.etree import ElementTree

    from convertor.core.data_formats import packed

    content = path.read_bytes()
    try:
        root = ElementTree.fromstring(content)
        fields = {tag: root.findtext(tag) for tag in ("Row", "Col", "Channel", "MeanImg/data")}
        if missing := [tag for tag, field in fields.items() if field is None]:
            raise ConvertorError(f"it has no element <{missing[0]}>", hint)
        *sizes, numbers = map(str, fields.values())
        return np.array(numbers.split(), np.float32).reshape([int(size) for size in sizes])
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise packed(content) or ConvertorError(f"it is not a mean image: {error}", hint) from error
