"""The settings of CNTK's image reader."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal

import numpy as np

from convertor.core.settings import reader_key

Filter = Literal["nearest", "linear", "cubic", "lanczos"]
_RATIOS = ("side_ratio", "area_ratio", "crop_ratio")


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    """A ratio may be a range `LOW:HIGH`, of which CNTK took the low end unless it was told to jitter.

    `crop_size` is `SIDE` or `WIDTH:HEIGHT`, and goes before the ratios. A `pad_value` of -1 repeats the edge.
    `width`, `height` and `channels` are checked against the model, and give a flat input its shape. `mb_format`
    says whether the channels come first or last, whatever the input's shape.
    """

    interpolations: Filter = "linear"
    scale_mode: Literal["fill", "crop", "pad"] = "fill"
    pad_value: int = -1
    crop_type: str = "center"
    crop_size: str = "0"
    side_ratio: str = "0"
    area_ratio: str = "0"
    crop_ratio: str = "0"
    aspect_ratio: str = "1"
    jitter_type: str = "none"
    hflip: bool = False
    width: int | None = None
    height: int | None = None
    channels: int | None = None
    mb_format: Literal["nchw", "nhwc"] | None = None

    def __post_init__(self) -> None:
        if self.crop_type.lower() not in ("", "center"):
            raise ValueError(f"cropType={self.crop_type} is not supported; only the centre is cropped")
        if self.hflip:
            raise ValueError("hflip=true flips images at random, which is not supported")
        if self.jitter_type.lower() not in ("", "none", "uniratio"):
            raise ValueError(f"jitterType cannot be {self.jitter_type!r}; it is none or uniRatio")
        if self.pad_value < -1:
            raise ValueError(f"padValue cannot be {self.pad_value}; it is from 0 to 255, or -1 to repeat the edge")
        if self._ratio("aspect_ratio", most=math.inf) != 1:
            raise ValueError("an aspectRatio other than 1 stretches images at random, which is not supported")
        if len(given := [reader_key(name) for name in _RATIOS if self._ratio(name)]) > 1:
            raise ValueError(f"{given[0]} and {given[1]} cannot be used together")
        if any(size < 0 or size % 1 for size in _pair("cropSize", self.crop_size)):
            raise ValueError(f"cropSize cannot be {self.crop_size}; it counts pixels")

    def _ratio(self, name: str, most: float = 1) -> float:
        key, given = reader_key(name), getattr(self, name)
        low, high = _pair(key, given)
        if not 0 <= low <= high <= most or low == 0 < high:
            raise ValueError(f"{key} cannot be {given}; give a ratio such as 0.875")
        if low < high and self.jitter_type.lower() == "uniratio":
            raise ValueError(f"{key}={given} with jitterType=uniRatio is random, which is not supported")
        return low

    @cached_property
    def crop(self) -> Crop | None:
        width, height = map(int, _pair("cropSize", self.crop_size))
        if width and height:
            return Crop("cropSize", size=(height, width))
        return next((Crop(reader_key(name), ratio) for name in _RATIOS if (ratio := self._ratio(name))), None)


@dataclass(frozen=True)
class Crop:
    """The part that is cut from an image's centre. `key` is the setting that gives it. `size` has the height first."""

    key: str
    ratio: float = 0
    size: tuple[int, int] = (0, 0)

    def size_in(self, height: int, width: int) -> tuple[int, int]:
        if self.key == "cropSize":
            return min(height, self.size[0]), min(width, self.size[1])
        ratio = float(np.float32(self.ratio))
        exact = math.sqrt(height * width * ratio) if self.key == "areaRatio" else min(height, width) * ratio
        side = max(int(exact if self.key == "cropRatio" else exact + 0.5), 1)
        return (side, side) if side <= min(height, width) else (height, width)

    @property
    def side_formula(self) -> tuple[int, int, int]:
        """a, b and c, such that the side is `(a * shorter_side + b) // c`, for a graph that has only int32.

        CNTK multiplies by `float32(ratio)`, so a borderline case goes the way that float32 rounded the ratio.
        """
        ratio = Fraction(self.ratio).limit_denominator(10_000)
        half = 0 if self.key == "cropRatio" else ratio.denominator
        return 2 * ratio.numerator, half - (float(np.float32(self.ratio)) < ratio), 2 * ratio.denominator

    def __str__(self) -> str:
        if self.key == "cropSize":
            return f"the centre {self.size[1]} x {self.size[0]} pixels"
        return f"the centre square ({'--crop ' if self.key == 'sideRatio' else self.key + '='}{self.ratio:g})"


def _pair(key: str, given: Any) -> tuple[float, float]:
    """One number stands for both."""
    try:
        numbers = [float(each) for each in (given if isinstance(given, tuple | list) else str(given).split(":"))]
    except ValueError:
        numbers = []
    if len(numbers) not in (1, 2) or not all(map(math.isfinite, numbers)):
        raise ValueError(f"{key} cannot be {given!r}; it is a number, or two with a colon between them")
    return numbers[0], numbers[-1]
