"""ONNX's windows in CNTK's terms, for the rules of convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from convertor.dialects.cntk.operator import require
from convertor.dialects.cntk.operators.windows import Slide
from convertor.translate.to_cntk.operand import Operand, Sizes, require_apart


def image_shape(x: Operand) -> Sizes:
    """The channels and spatial sizes of an operand that has one image for each sample."""
    require(x.rank > 2, "its input has no spatial axis")
    require_apart(x.batch_axis in (None, 0))
    require(x.shape[0] == 1, "it has several images for each sample, and CNTK takes one")
    return x.shape[1:]


def explicit_slides(
    sizes: Sequence[int],
    window: Sequence[int],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
) -> list[Slide]:
    rank = len(sizes)
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    fits = len(window) == len(strides) == len(dilations) == rank and len(pads) == 2 * rank
    require(fits and min(*window, *strides, *dilations) > 0 and min(pads) >= 0, "its window does not fit its input")
    return list(map(Slide, sizes, window, strides, [False] * rank, pads[:rank], pads[rank:], dilations))


def split_padding(total: int, auto_pad: str) -> tuple[int, int]:
    front = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return front, total - front


def with_auto_pad(slide: Slide, size: int, auto_pad: str) -> Slide:
    if auto_pad == "NOTSET":
        return slide
    require(auto_pad in ("VALID", "SAME_UPPER", "SAME_LOWER"), f"its auto_pad cannot be {auto_pad!r}")
    total = 0 if auto_pad == "VALID" else max(0, slide.extent - 1 - (size - 1) % slide.stride)
    lower, upper = split_padding(total, auto_pad)
    return slide._replace(lower=lower, upper=upper)


def window_attributes(slides: Sequence[Slide]) -> dict[str, Any]:
    """CNTK's own padding where it is exactly the same, since all its engines have that; otherwise explicit pads."""
    automatic = [bool(slide.lower or slide.upper) for slide in slides]
    if all(_pads_as_cntk(slide) for slide, padded in zip(slides, automatic, strict=True) if padded):
        lower = upper = (0,) * len(slides)
    else:
        automatic = [False] * len(slides)
        lower, upper = tuple(slide.lower for slide in slides), tuple(slide.upper for slide in slides)
    return {
        "window": tuple(slide.window for slide in slides),
        "strides": tuple(slide.stride for slide in slides),
        "auto_pad": tuple(automatic),
        "lower_pad": lower,
        "upper_pad": upper,
    }


def _pads_as_cntk(slide: Slide) -> bool:
    automatic = slide._replace(auto_pad=True)
    same = automatic.positions == slide.positions and automatic.fixed_pads[0] == slide.lower
    return same and slide.window % 2 == 1 and slide.dilation == 1


def counts(slides: Sequence[Slide]) -> Sizes:
    return tuple(count for slide in slides if isinstance(count := slide.positions, int))
