"""Convolutions. One with a stored kernel is a layer."""

from __future__ import annotations

from convertor import ConvertorError
from convertor.ir import Node
from convertor_pytorch.program import Argument, one_or_each
from convertor_pytorch.rules.linear import added_bias
from convertor_pytorch.rules.windows import Window
from convertor_pytorch.translator import Translator, rule
from convertor_pytorch.values import dims, optional, require


@rule("Conv")
def convolution(t: Translator, node: Node) -> None:
    window, x = Window.of(t, node, _kernel_shape(node)[2:]), t.tensor(node.operands[0])
    padding = window.symmetric()
    if padding is None:
        x, padding = t.emit(f"F.pad({x}, {window.pads})"), [0]
    _convolve(t, node, x, window, [Argument("padding", one_or_each(padding), "0")])


@rule("ConvTranspose")
def transposed_convolution(t: Translator, node: Node) -> None:
    """ONNX's pads cut cells off the result, and PyTorch cuts the same number off both ends."""
    window = Window.of(t, node, _kernel_shape(node)[2:])
    extra = list(node.attributes.get("output_padding") or [0] * len(window.kernel))
    fronts, backs = _cuts(node, window, extra)
    added = [front - back + more for front, back, more in zip(fronts, backs, extra, strict=True)]
    x = t.tensor(node.operands[0])
    if min(fronts) >= 0 and all(0 <= more < stride for more, stride in zip(added, window.strides, strict=True)):
        settings = [Argument("padding", one_or_each(fronts), "0"), Argument("output_padding", one_or_each(added), "0")]
        _convolve(t, node, x, window, settings)
        return
    window.fronts, window.backs = (
        [-front for front in fronts],
        [more - back for more, back in zip(extra, backs, strict=True)],
    )
    _convolve(t, node, x, window, [], then_pad=True)


def _cuts(node: Node, window: Window, extra: list[int]) -> tuple[list[int], list[int]]:
    mode, wanted = node.attributes.get("auto_pad", "NOTSET"), node.attributes.get("output_shape")
    if wanted is None and mode not in ("SAME_UPPER", "SAME_LOWER"):
        return [int(each) for each in window.fronts], [int(each) for each in window.backs]
    totals = []
    for axis, (size, stride, extent) in enumerate(zip(window.sizes, window.strides, window.extents, strict=True)):
        if wanted is None:
            totals.append(max(extent + extra[axis] - stride, 0))
        elif isinstance(size, int):
            totals.append(stride * (size - 1) + extra[axis] + extent - wanted[axis - len(extra)])
        else:
            raise ConvertorError("it has an output_shape, and an input of a free size")
    # An output_shape that is larger than the full result adds its cells at the end.
    fronts = [max(total + (mode != "SAME_UPPER"), 0) // 2 for total in totals]
    return fronts, [total - front for total, front in zip(totals, fronts, strict=True)]


def _kernel_shape(node: Node) -> list[int]:
    shape = [size for size in dims(node.operands[1]) if isinstance(size, int)]
    require(len(shape) == len(dims(node.operands[1])), "its kernel has a free size")
    return shape


def _convolve(
    t: Translator, node: Node, x: str, window: Window, padding: list[Argument], *, then_pad: bool = False
) -> None:
    axes, groups, transposed = len(window.kernel), node.attributes.get("group", 1), node.op == "ConvTranspose"
    first, second = _kernel_shape(node)[:2]
    inputs, outputs = (first, second * groups) if transposed else (second * groups, first)
    settings = [
        Argument("stride", one_or_each(window.strides), "1"),
        *padding,
        Argument("dilation", one_or_each(window.dilations), "1"),
        Argument("groups", str(groups), "1"),
    ]
    weight, given, bias, result = t.stored(node.operands[1]), optional(node, 2), None, node.output
    if weight is None:
        keywords = "".join(f", {each.name}={each.text}" for each in settings if each.text != each.default)
        text = f"F.conv{'_transpose' * transposed}{axes}d({x}, {t.tensor(node.operands[1])}{keywords})"
    else:
        if not then_pad:  # Cells that the padding adds need the bias too.
            bias, result = (t.stored(given), result) if given else added_bias(t, node, outputs, axes)
        arguments = [Argument("in_channels", str(inputs)), Argument("out_channels", str(outputs))]
        arguments += [Argument("kernel_size", one_or_each(window.kernel)), *settings]
        arguments.append(Argument("bias", str(bias is not None), "True"))
        tensors = {"weight": weight} | ({"bias": bias} if bias else {})
        text = f"{t.layer(node, f'nn.{node.op}{axes}d', 'deconv' if transposed else 'conv', arguments, tensors)}({x})"
    if then_pad:
        text = f"F.pad({t.emit(text)}, {window.pads})"
    if given and bias is None:
        text = f"{t.emit(text)} + {t.tensor(given)}.view(-1{', 1' * axes})"
    t.define(result, text)
