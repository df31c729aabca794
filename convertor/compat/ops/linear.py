"""Products, convolution and pooling."""

from __future__ import annotations

from typing import Any

from convertor.cntk import Builder
from convertor.compat.axes import shape_tuple
from convertor.compat.errors import UnsupportedError, require_defaults
from convertor.compat.functions import Function
from convertor.compat.ops.applying import formula, primitive
from convertor.ir import Value

MAX_POOLING, AVG_POOLING = range(2)
_POOLING = ("max", "average")


def times(left: Any, right: Any, output_rank: int = 1, infer_input_rank_to_map: int = -1, name: str = "") -> Function:
    return primitive("Times", [right, left], name, output_rank=output_rank, input_rank_to_map=infer_input_rank_to_map)


def times_transpose(left: Any, right: Any, name: str = "") -> Function:
    return primitive("TransposeTimes", [right, left], name)


def _per_axis(given: Any, rank: int) -> tuple[Any, ...]:
    """A setting for each of the last axes. The first of a short list goes for the axes before it too."""
    settings = tuple(given) if isinstance(given, list | tuple) else (given,)
    return (settings[:1] * rank + settings)[-rank:]


def convolution(
    convolution_map: Any,
    operand: Any,
    strides: Any = (1,),
    sharing: Any = (True,),
    auto_padding: Any = (True,),
    sequential: bool = False,
    dilation: Any = (1,),
    reduction_rank: int = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    """Only the usual form: a kernel `[maps, channels, *window]` for samples `[channels, *sizes]`."""
    require_defaults("convolution", sequential=(sequential, False), reduction_rank=(reduction_rank, 1))
    require_defaults("convolution", groups=(groups, 1), sharing=(all(sharing), True))
    require_defaults("convolution", dilation=(max(shape_tuple(dilation)), 1))

    def build(b: Builder, kernel: Value, x: Value) -> Value:
        shape, rank = kernel.tensor_type.dims, (x.rank or 0) - 1
        pads_channels = len(auto_padding) > rank and auto_padding[0]
        if rank < 1 or len(shape) != rank + 2 or shape[1] != x.tensor_type.dims[0] or pads_channels:
            raise UnsupportedError("a convolution that does not sum over exactly the first axis")
        settings = {"strides": (shape[1], *_per_axis(strides, rank)), "auto_pad": (False, *_flags(auto_padding, rank))}
        return b.add("Convolution", kernel, x, name="", **settings)

    return formula("Convolution", [convolution_map, operand], name, build)


def _flags(auto_padding: Any, rank: int) -> tuple[bool, ...]:
    return tuple(map(bool, _per_axis(auto_padding, rank)))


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
    window = shape_tuple(pooling_window_shape)
    if len(shape_tuple(strides)) not in (1, len(window)):
        raise UnsupportedError("pooling with strides for other axes than the window's")
    settings: dict[str, Any] = {"kind": _POOLING[pooling_type], "ceil": ceil_out_dim, "include_pad": include_pad}

    def build(b: Builder, x: Value) -> Value:
        ones = (1,) * ((x.rank or 0) - len(window))
        steps, flags = ones + _per_axis(strides, len(window)), (False,) * len(ones) + _flags(auto_padding, len(window))
        return b.add("Pooling", x, window=ones + window, strides=steps, auto_pad=flags, **settings)

    return formula("Pooling", [operand], name, build)


def roipooling(
    operand: Any, rois: Any, pooling_type: int, roi_output_shape: Any, spatial_scale: float, name: str = ""
) -> Function:
    settings = {"output_shape": shape_tuple(roi_output_shape), "scale": float(spatial_scale)}
    return primitive("ROIPooling", [operand, rois], name, kind=_POOLING[pooling_type], **settings)
