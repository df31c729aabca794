"""Pooling."""

from __future__ import annotations

from convertor import ConvertorError
from convertor.ir import Node
from convertor_pytorch.graphs import is_read
from convertor_pytorch.program import one_or_each, tuple_text
from convertor_pytorch.rules.elementwise import float_attribute
from convertor_pytorch.rules.windows import Window
from convertor_pytorch.shape_inference import correct_shape
from convertor_pytorch.translator import Translator, rule
from convertor_pytorch.values import dims, optional, rank, require


def _call(function: str, x: str, window: Window, **settings: str) -> str:
    stride = f", stride={one_or_each(window.strides)}" * (window.strides != window.kernel)
    keywords = "".join(f", {name}={text}" for name, text in settings.items() if text)
    return f"F.{function}{len(window.kernel)}d({x}, {one_or_each(window.kernel)}{stride}{keywords})"


def _window(t: Translator, node: Node) -> Window:
    window = Window.of(t, node, node.attributes["kernel_shape"])
    if node.attributes.get("ceil_mode"):
        # Before opset 22, ONNX's inference also counts a window that begins in the padding. No runtime does.
        counts = [window.positions(axis, back, window.ceil) for axis, back in enumerate(window.backs)]
        for value in node.results:
            correct_shape(t, value, (*dims(node.operands[0])[:2], *counts))
    return window


def _own_padding(window: Window, *, counts_padding: bool = False) -> dict[str, str] | None:
    """The arguments with which PyTorch pads by itself, if it can."""
    if counts_padding and window.ceil and window.fronts != window.backs:
        return None
    for as_ceil in [window.ceil] if counts_padding else [window.ceil, not window.ceil]:
        padding = window.symmetric(as_ceil=as_ceil)
        if padding is not None and all(pad <= size // 2 for pad, size in zip(padding, window.kernel, strict=True)):
            return {"padding": one_or_each(padding) * any(padding), "ceil_mode": "True" * as_ceil}
    return None


def _pad_instead_of_rounding(window: Window) -> None:
    for axis in range(len(window.kernel)) if window.ceil else ():
        count, size = window.positions(axis, window.backs[axis], ceil=True), window.sizes[axis]
        if count is None or not isinstance(size, int):
            raise ConvertorError("it has ceil_mode, uneven padding and an input of a free size")
        window.backs[axis] = (count - 1) * window.strides[axis] + window.extents[axis] - size - int(window.fronts[axis])


@rule("MaxPool")
def max_pool(t: Translator, node: Node) -> list[str]:
    window = _window(t, node)
    x = padded = t.tensor(node.operands[0])
    settings, pads = _own_padding(window), "(0, 0)"
    if settings is None:
        _pad_instead_of_rounding(window)
        settings, pads = {}, window.pads
        padded = t.emit(f"F.pad({x}, {pads}, value=-torch.inf)")
    settings["dilation"] = one_or_each(window.dilations) * (max(window.dilations) > 1)
    if not any(is_read(t, value) for value in node.outputs[1:]):
        return [_call("max_pool", padded, window, **settings)]
    require(not node.attributes.get("storage_order"), "its indices are in column-major order")
    call = _call("max_pool", padded, window, **settings, return_indices="True")
    maxima, indices = t.emit_several(call, ["", "indices"])
    return [maxima, t.emit(f"flat_indices({x}, {indices}, {pads})", role="indices")]


@rule("AveragePool")
def average_pool(t: Translator, node: Node) -> str:
    window, x = _window(t, node), t.tensor(node.operands[0])
    require(max(window.dilations) == 1, "its window is dilated")
    if list(window.sizes) == window.kernel and not window.is_padded:
        return global_pool(t, node)
    counts_padding = bool(node.attributes.get("count_include_pad")) and window.is_padded
    settings = _own_padding(window, counts_padding=counts_padding)
    # PyTorch refuses a 3-D input that is smaller than the window, even if its padding makes up for that.
    if settings is not None and (len(window.kernel) < 3 or not window.is_padded):
        excluded = "False" * bool(settings["padding"] and not counts_padding)
        return _call("avg_pool", x, window, **settings, count_include_pad=excluded)
    require(not (counts_padding and window.ceil), "it has ceil_mode and counts uneven padding")
    _pad_instead_of_rounding(window)
    means = _call("avg_pool", t.emit(f"F.pad({x}, {window.pads})"), window)
    if counts_padding:
        return means
    real = t.emit(f"F.pad(torch.ones_like({x}[:1, :1]), {window.pads})", role="real")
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
    given = optional(node, 2)
    sizes = t.sizes(given) if given else [*t.shape(node.operands[0])[:2], *node.output.tensor_type.dims[2:]]
    require(given or all(isinstance(size, int) for size in sizes[2:]), "the size of its result is unknown")
    zeros = t.emit(f"{values}.new_zeros({', '.join(map(str, sizes))})")
    if node.metadata.get("convertor.pooled_gradient") != "true":
        return f"{zeros}.put({indices}, {values})"
    window = Window.of(t, node, node.attributes["kernel_shape"])
    settings = f"{window.pads}, {tuple_text(window.kernel)}, {tuple_text(window.strides)}"
    return f"Unpool.apply({values}, {indices}, {zeros}, {settings})"


@rule("MaxRoiPool")
def roi_pool(t: Translator, node: Node) -> str:
    images, regions = map(t.tensor, node.operands)
    size, scale = tuple_text(node.attributes["pooled_shape"]), float_attribute(node, "spatial_scale", 1)
    return f"roi_pool({images}, {regions}, {size}, {scale})"
