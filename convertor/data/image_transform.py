"""The preparation of images that a model brings along."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from convertor.ir import Array, Value

_KEY = "convertor.image_transform"


@dataclass(frozen=True, kw_only=True, eq=False)
class ImageTransform:
    """What --image-input and image data do for an input `[batch, channels, height, width]`, in BGR order or grey.

    An image is scaled to `scaled_size`, and its centre is cut out. Then the mean is subtracted, and the rest multiplied
    by `scale`. `size` is the height and width for an input that leaves them free.

    `mean()` gives a number for each channel, an image `[channels, height, width]`, or None. It is called only if images
    are prepared and --mean is not given. A mean image has the `scaled_size`. `refusal` says why none can be prepared.
    """

    size: tuple[int, int] | None = None
    scaled_size: tuple[int, int] | None = None
    mean: Callable[[], Array | None] = lambda: None
    scale: float = 1
    refusal: str = ""

    def attach(self, value: Value) -> None:
        """Make it that of a graph's input. No file stores it."""
        value.private[_KEY] = self

    @staticmethod
    def of(value: Value) -> ImageTransform | None:
        return value.private.get(_KEY)
