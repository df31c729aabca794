"""CNTK's padding in ONNX's terms, for the rules of convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from convertor.dialects.cntk.operators.windows import Slide
from convertor.ir import Value
from convertor.translate.to_onnx.lowering import SLICE_END, Lowering


def window_attributes(slides: Sequence[Slide], pads: Sequence[int] | None) -> dict[str, Any]:
    dilations = [slide.dilation for slide in slides]
    return {
        "kernel_shape": [slide.window for slide in slides],
        "strides": [slide.stride for slide in slides],
        "pads": pads,
        "dilations": dilations if max(dilations) > 1 else None,
    }


def known_pads(slides: Sequence[Slide]) -> list[int] | None:
    """All fronts, then all backs, as ONNX lists them. None if they depend on a free size."""
    pairs = [pads for slide in slides if (pads := slide.pads)]
    return [pair[side] for side in (0, 1) for pair in pairs] if len(pairs) == len(slides) else None


def skip_unread(b: Lowering, image: Value, pads: list[int]) -> tuple[Value, list[int]]:
    """ONNX takes no negative pads, so slice off the cells that they skip. Returns the image and the other pads."""
    if starts := {2 + axis: -pad for axis, pad in enumerate(pads) if pad < 0}:
        image = b.Slice(image, list(starts.values()), [SLICE_END] * len(starts), list(starts))
    return image, [max(0, pad) for pad in pads]


def pad_amounts(b: Lowering, image: Value, slides: Sequence[Slide]) -> Value:
    """The second input of a Pad of `[rows, channels, *spatial]`, computed from its shape where need be."""
    fronts: list[Value | list[int]] = []
    backs: list[Value | list[int]] = []
    for axis, slide in enumerate(slides, 2):
        if pads := slide.pads:
            fronts.append([pads[0]])
            backs.append([pads[1]])
            continue
        size, centre = b.Shape(image, start=axis, end=axis + 1), (slide.extent - 1) // 2
        if slide.ceil:
            front = b.Add(centre, b.Div(b.Mod(b.Sub(1, size), slide.stride), 2))
        else:
            front = b.Sub(centre, b.Div(b.Mod(b.Sub(size, 1), slide.stride), 2))
        fronts.append(front)
        backs.append(b.Sub(slide.total_padding, front))
    return b.sizes([0, 0], *fronts, [0, 0], *backs)
