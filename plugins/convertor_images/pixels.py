"""Decodes an image to RGB bytes, as OpenCV did for CNTK's image reader."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import IO, Any

import numpy as np

from convertor import ConvertorError
from convertor.ir import Array

try:
    from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
    from PIL import TiffImagePlugin as tiff
except ImportError as missing:
    raise ConvertorError(
        f"reading images needs Pillow ({missing})",
        'install the `images` extra: pip install "model-convertor[images]"',
    ) from missing

MOST_PIXELS = 1 << 26
# Pillow can hand other formats, such as EPS, to programs that run them.
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_JPEG = ("JPEG", "MPO")
_UNSIGNED, _WHITE_IS_ZERO = 1, 0
# For a BMP of 16 bits to a pixel, OpenCV leaves the low bits of each channel at 0.
_STORED_BITS = {"BGR;15": (0xF8, 0xF8, 0xF8), "BGR;16": (0xF8, 0xFC, 0xF8)}


def decode(file: Path | IO[bytes], name: str) -> Array:
    """`[height, width, 3]`. Transparency is dropped, and 16 bits lose their lower half."""
    too_large = ConvertorError(f"the image {name} has more than the limit of {MOST_PIXELS:,} pixels")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise too_large
            if reason := _reason_to_refuse(image):
                raise ConvertorError(f"the image {name} {reason}", "save it upright, with 8 bits for each channel")
            if image.format in _JPEG and isinstance(file, Path):  # OpenCV 3.1 turns only these upright.
                ImageOps.exif_transpose(image, in_place=True)
            return _rgb(image)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        raise ConvertorError(f"{name} is not an image in one of the formats {', '.join(_FORMATS)}") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise ConvertorError(f"cannot read the image {name}: {getattr(error, 'strerror', None) or error}") from error


def _reason_to_refuse(image: Any) -> str | None:
    """Why OpenCV would have failed on an image, or made other pixels of it than a viewer shows."""
    tags = getattr(image, "tag_v2", {})
    if image.mode == "F" or set(tags.get(tiff.SAMPLEFORMAT, ())) - {_UNSIGNED}:
        return "holds floating-point or signed numbers, which have no fixed range"
    if bits := set(tags.get(tiff.BITSPERSAMPLE, ())) - {1, 2, 4, 8, 16}:
        return f"has {max(bits)} bits for each channel, which CNTK's reader could not read"
    if tags.get(ExifTags.Base.Orientation, 1) > 1:
        return "is a TIFF that is stored turned or mirrored, which CNTK's reader did not show upright"
    if image.mode == "LAB":
        return "has Lab colours"
    if image.format == "PPM" and isinstance(white := _layout(image)[-1], int) and white not in (255, 65535):
        was_scaled = white < 255 and image.tile[0][0] == "ppm_plain"
        return None if was_scaled else f"has the maximum value {white}, which CNTK's reader did not scale to 255"
    return None


def _layout(image: Any) -> tuple[Any, ...]:
    """How the pixels are stored, as Pillow tells its decoder. It forgets this once they are loaded."""
    arguments = image.tile[0][3] if image.tile else None
    return arguments if isinstance(arguments, tuple) else (arguments,)


def _rgb(image: Image.Image) -> Array:
    """Pillow's conversion, but for the kinds of image for which OpenCV has another."""
    tags, packing = getattr(image, "tag_v2", {}), _layout(image)[0]
    if image.mode.startswith("I"):
        grey = (np.asarray(image) >> 8).astype(np.uint8)
        is_inverted = tags.get(tiff.PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO
        return np.repeat((255 - grey if is_inverted else grey)[..., None], 3, axis=2)
    if image.mode == "CMYK" and image.format in _JPEG:
        inks = np.asarray(image, np.uint16)
        light = 255 - inks[..., 3:]
        return (light - (inks[..., :3] * light >> 8)).astype(np.uint8)
    if image.mode == "RGBA" and any(tags.get(tiff.EXTRASAMPLES, ())):  # libtiff lays the image on black.
        pixels = np.asarray(image, np.uint16)
        return ((pixels[..., :3] * pixels[..., 3:] + 127) // 255).astype(np.uint8)
    pixels = np.asarray(image.convert("RGB"))
    return pixels & np.array(_STORED_BITS[packing], np.uint8) if packing in _STORED_BITS else pixels
