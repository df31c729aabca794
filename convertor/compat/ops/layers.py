"""The operators of which layers are made."""

from __future__ import annotations

from typing import Any

from convertor.cntk import Builder
from convertor.compat.axes import shape_tuple
from convertor.compat.errors import require_defaults
from convertor.compat.functions import Function
from convertor.compat.ops.applying import formula, primitive
from convertor.ir import Value

MAX_POOLING, AVG_POOLING = range(2)
_POOLING = ("max", "average")


def times(left: Any, right: Any, output_rank: int = 1, infer_input_rank_to_map: int = -1, name: str = "") -> Function:
    return primitive("Times", [right, left], name, output_rank=output_rank, input_rank_to_map=infer_input_rank_to_map)


def times_transpose(left: Any, right: Any, name: str = "") -> Function:
    return primitive("TransposeTimes", [right, left], name)


def _padded(auto_padding: Any, rank: int) -> tuple[bool, ...]:
    """A flag for each axis. The first of a short list goes for the axes before it too."""
    flags = [*map(bool, auto_padding)] if isinstance(auto_padding, list | tuple) else [bool(auto_padding)]
    return (*flags[:1] * (rank - len(flags)), *flags)


def pooling(
    operand: Any,
    pooling_type: int,
    pooling_window_shape: Any,
    strides: Any = (1,),
    auto_padding: Any = (False,),
    ceil_out_dim: bool = False,
    include_pad: bool = False,
    name: str = "",
) -> Function:
    window, steps = shape_tuple(pooling_window_shape), shape_tuple(strides)
    flags = _padded(auto_padding, len(window))
    if any(flags[: -len(window)]) or (len(steps) not in (1, len(window))):
        require_defaults("pooling", auto_padding=(auto_padding, flags[-len(window) :]), strides=(strides, None))
    settings: dict[str, Any] = {"kind": _POOLING[pooling_type], "ceil": ceil_out_dim, "include_pad": include_pad}

    def build(b: Builder, x: Value) -> Value:
        lead = (x.rank or 0) - len(window)
        auto_pad = (False,) * lead + flags[-len(window) :]
        own = (1,) * lead + steps * (len(window) // len(steps))
        return b.add("Pooling", x, window=(1,) * lead + window, strides=own, auto_pad=auto_pad, **settings)

    return formula("Pooling", [operand], name, build)


def roipooling(
    operand: Any, rois: Any, pooling_type: int, roi_output_shape: Any, spatial_scale: float, name: str = ""
) -> Function:
    settings = {"output_shape": shape_tuple(roi_output_shape), "scale": float(spatial_scale)}
    return primitive("ROIPooling", [operand, rois], name, kind=_POOLING[pooling_type], **settings)
