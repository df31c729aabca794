"""Pooling."""

from __future__ import annotations

from convertor import require
from convertor.ir import Node
from convertor.onnx import Window
from convertor_pytorch.program import one_or_each, tuple_text
from convertor_pytorch.rules.elementwise import float_attribute
from convertor_pytorch.rules.windows import even_padding, padding_text, widths_text, window_of
from convertor_pytorch.translator import Translator, rule
from convertor_pytorch.values import rank


def _call(function: str, x: str, window: Window, **settings: str) -> str:
    kernel, strides = [axis.kernel for axis in window.axes], [axis.stride for axis in window.axes]
    stride = f", stride={one_or_each(strides)}" * (strides != kernel)
    keywords = "".join(f", {name}={text}" for name, text in settings.items() if text)
    return f"F.{function}{len(kernel)}d({x}, {one_or_each(kernel)}{stride}{keywords})"


def _own_padding(window: Window, *, counts_padding: bool = False) -> dict[str, str] | None:
    """The arguments with which PyTorch pads by itself, if it can."""
    ceil = window.axes[0].ceil
    if counts_padding and ceil and any(len(set(axis.fixed_pads)) > 1 for axis in window.axes):
        return None
    for as_ceil in [ceil] if counts_padding else [ceil, not ceil]:
        padding = even_padding(window, ceil=as_ceil)
        if padding is not None and all(pad <= axis.kernel // 2 for pad, axis in zip(padding, window.axes, strict=True)):
            return {"padding": one_or_each(padding) * any(padding), "ceil_mode": "True" * as_ceil}
    return None


@rule("MaxPool")
def max_pool(t: Translator, node: Node) -> list[str]:
    window = window_of(node)
    x = padded = t.tensor(node.operands[0])
    settings, pads = _own_padding(window), "(0, 0)"
    if settings is None:
        settings, pads = {}, padding_text(t, node, window)
        padded = t.emit(f"F.pad({x}, {pads}, value=-torch.inf)")
    dilations = [axis.dilation for axis in window.axes]
    settings["dilation"] = one_or_each(dilations) * (max(dilations) > 1)
    if not any(t.is_read(value) for value in node.outputs[1:]):
        return [_call("max_pool", padded, window, **settings)]
    require(not node.attributes.get("storage_order"), "its indices are in column-major order")
    call = _call("max_pool", padded, window, **settings, return_indices="True")
    maxima, indices = t.emit_several(call, ["", "indices"])
    return [maxima, t.emit(f"flat_indices({x}, {indices}, {pads})", role="indices")]


@rule("AveragePool")
def average_pool(t: Translator, node: Node) -> str:
    window, x = window_of(node), t.tensor(node.operands[0])
    require(all(axis.dilation == 1 for axis in window.axes), "its window is dilated")
    is_padded = any(axis.pads != (0, 0) for axis in window.axes)
    if all(axis.size == axis.kernel for axis in window.axes) and not is_padded:
        return global_pool(t, node)
    counts_padding = bool(node.attributes.get("count_include_pad")) and is_padded
    settings = _own_padding(window, counts_padding=counts_padding)
    # PyTorch refuses a 3-D input that is smaller than the window, even if its padding makes up for that.
    if settings is not None and (len(window.axes) < 3 or not is_padded):
        excluded = "False" * bool(settings["padding"] and not counts_padding)
        return _call("avg_pool", x, window, **settings, count_include_pad=excluded)
    require(not (counts_padding and window.axes[0].ceil), "it has ceil_mode and counts uneven padding")
    pads = padding_text(t, node, window)
    means = _call("avg_pool", t.emit(f"F.pad({x}, {pads})"), window)
    if counts_padding:
        return means
    real = t.emit(f"F.pad(torch.ones_like({x}[:1, :1]), {pads})", role="real")
    return f"{t.emit(means)} / {t.emit(_call('avg_pool', real, window), role='share')}"


@rule("GlobalAveragePool", "GlobalMaxPool")
def global_pool(t: Translator, node: Node) -> str:
    x, axes = t.tensor(node.operands[0]), range(2, rank(node.operands[0]))
    if len(axes) == 2:
        return f"F.adaptive_{'max' if 'Max' in node.op else 'avg'}_pool2d({x}, 1)"
    return f"{x}.{'amax' if 'Max' in node.op else 'mean'}({tuple_text(axes)}, keepdim=True)" if axes else x


@rule("MaxUnpool")
def max_unpool(t: Translator, node: Node) -> str:
    values, indices = map(t.tensor, node.operands[:2])
    given = node.input(2)
    sizes = t.sizes(given) if given else [*t.shape(node.operands[0])[:2], *node.output.tensor_type.dims[2:]]
    require(given or all(isinstance(size, int) for size in sizes[2:]), "the size of its result is unknown")
    zeros = t.emit(f"{values}.new_zeros({', '.join(map(str, sizes))})")
    if node.metadata.get("convertor.pooled_gradient") != "true":
        return f"{zeros}.put({indices}, {values})"
    axes = window_of(node).axes
    kernel, strides = tuple_text(axis.kernel for axis in axes), tuple_text(axis.stride for axis in axes)
    settings = f"{widths_text(axis.fixed_pads for axis in axes)}, {kernel}, {strides}"
    return f"Unpool.apply({values}, {indices}, {zeros}, {settings})"


@rule("MaxRoiPool")
def roi_pool(t: Translator, node: Node) -> str:
    images, regions = map(t.tensor, node.operands)
    size, scale = tuple_text(node.attributes["pooled_shape"]), float_attribute(node, "spatial_scale", 1)
    return f"roi_pool({images}, {regions}, {size}, {scale})"
