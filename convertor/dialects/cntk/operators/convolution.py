"""Convolution."""

from __future__ import annotations

from convertor.dialects.cntk.operator import Operator, built_in


@built_in
class Convolution(Operator):
    """Inputs (kernel, x). Lists are row-major and end at the fastest axis; a short one is extended at its front."""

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


@built_in
class ConvolutionSequenceShape(Convolution):
    temporal = True
