"""Decodes an image to RGB bytes, as OpenCV did for CNTK's image reader."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import IO

import numpy as np

from convertor import ConvertorError
from convertor.ir import Array

try:
    from PIL import Image, ImageOps, UnidentifiedImageError
except ImportError as missing:
    raise ConvertorError(
        f"reading images needs Pillow ({missing})",
        'install the `images` extra: pip install "model-convertor[images]"',
    ) from missing

MOST_PIXELS = 1 << 26
# Pillow can hand other formats, such as EPS, to programs that run them.
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")


def decode(file: Path | IO[bytes], name: str) -> Array:
    """`[height, width, 3]`. Transparency is dropped, and 16 bits lose their lower half."""
    too_large = ConvertorError(f"the image {name} has more than the limit of {MOST_PIXELS:,} pixels")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise too_large
            if image.mode.startswith("I"):
                return np.repeat(np.clip(np.asarray(image) >> 8, 0, 255).astype(np.uint8)[..., None], 3, axis=2)
            if image.format in ("JPEG", "MPO") and isinstance(file, Path):  # OpenCV 3.1 turns only these upright.
                ImageOps.exif_transpose(image, in_place=True)
            return np.asarray(image.convert("RGB"))
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        raise ConvertorError(f"{name} is not an image in one of the formats {', '.join(_FORMATS)}") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise ConvertorError(f"cannot read the image {name}: {getattr(error, 'strerror', None) or error}") from error
