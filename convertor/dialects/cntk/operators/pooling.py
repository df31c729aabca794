"""Pooling."""

from __future__ import annotations

from typing import Literal

from convertor.dialects.cntk.operator import Operator, built_in


@built_in
class Pooling(Operator):
    kind: Literal["max", "average"]
    window: tuple[int, ...]
    strides: tuple[int, ...] = (1,)
    auto_pad: tuple[bool, ...] = (False,)
    lower_pad: tuple[int, ...] = (0,)
    upper_pad: tuple[int, ...] = (0,)
    ceil: bool = False
    include_pad: bool = False


@built_in
class MaxUnpooling(Operator):
    """Inputs (pooled, x)."""

    window: tuple[int, ...]
    strides: tuple[int, ...] = (1,)
    auto_pad: tuple[bool, ...] = (False,)
    lower_pad: tuple[int, ...] = (0,)
    upper_pad: tuple[int, ...] = (0,)


@built_in
class ROIPooling(Operator):
    """Inputs (x, boxes). `output_shape` is (height, width). With `relative`, a box is x, y, w, h as fractions."""

    output_shape: tuple[int, int]
    kind: Literal["max", "average"] = "max"
    scale: float = 1.0
    relative: bool = False
