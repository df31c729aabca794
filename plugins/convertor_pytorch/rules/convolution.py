"""Convolutions. One with a stored kernel is a layer."""

from __future__ import annotations

from convertor import ConvertorError
from convertor.ir import Node
from convertor.onnx import Window
from convertor_pytorch.program import Argument, one_or_each
from convertor_pytorch.rules.linear import added_bias
from convertor_pytorch.rules.windows import even_padding, padding_text, widths_text, window_of
from convertor_pytorch.translator import Symbol, Translator, rule


@rule("Conv")
def convolution(t: Translator, node: Node) -> list[Symbol]:
    window, x = window_of(node), t.tensor(node.operands[0])
    padding = even_padding(window)
    if padding is None:
        x, padding = t.emit(f"F.pad({x}, {padding_text(t, node, window)})"), [0]
    return _convolve(t, node, x, window, [Argument("padding", one_or_each(padding), "0")])


@rule("ConvTranspose")
def transposed_convolution(t: Translator, node: Node) -> list[Symbol]:
    """ONNX's pads cut cells off the result, and PyTorch cuts the same number off both ends."""
    window, x = window_of(node), t.tensor(node.operands[0])
    cuts = [axis.fixed_pads for axis in window.axes]
    fronts, added = [front for front, _ in cuts], [front - back for front, back in cuts]
    if all(0 <= more < axis.stride for more, axis in zip(added, window.axes, strict=True)):
        settings = [Argument("padding", one_or_each(fronts), "0"), Argument("output_padding", one_or_each(added), "0")]
        return _convolve(t, node, x, window, settings)
    return _convolve(t, node, x, window, [], then_pad=widths_text((-front, -back) for front, back in cuts))


def _convolve(
    t: Translator, node: Node, x: str, window: Window, padding: list[Argument], *, then_pad: str = ""
) -> list[Symbol]:
    axes, groups, transposed = len(window.axes), node.attributes.get("group", 1), node.op == "ConvTranspose"
    if (shape := node.operands[1].fixed_shape) is None:
        raise ConvertorError("its kernel has a free size")
    first, second = shape[:2]
    inputs, outputs = (first, second * groups) if transposed else (second * groups, first)
    settings = [
        Argument("stride", one_or_each(axis.stride for axis in window.axes), "1"),
        *padding,
        Argument("dilation", one_or_each(axis.dilation for axis in window.axes), "1"),
        Argument("groups", str(groups), "1"),
    ]
    weight, given, bias, result = t.stored(node.operands[1]), node.input(2), None, node.output
    if weight is None:
        keywords = "".join(f", {each.name}={each.text}" for each in settings if each.text != each.default)
        text = f"F.conv{'_transpose' * transposed}{axes}d({x}, {t.tensor(node.operands[1])}{keywords})"
    else:
        if not then_pad:  # Cells that the padding adds need the bias too.
            bias, result = (t.stored(given), result) if given else added_bias(t, node, outputs, axes)
        arguments = [Argument("in_channels", str(inputs)), Argument("out_channels", str(outputs))]
        arguments += [Argument("kernel_size", one_or_each(axis.kernel for axis in window.axes)), *settings]
        arguments.append(Argument("bias", str(bias is not None), "True"))
        tensors = {"weight": weight} | ({"bias": bias} if bias else {})
        text = f"{t.layer(node, f'nn.{node.op}{axes}d', 'deconv' if transposed else 'conv', arguments, tensors)}({x})"
    if then_pad:
        text = f"F.pad({t.emit(text)}, {then_pad})"
    if given and bias is None:
        text = f"{t.emit(text)} + {t.tensor(given)}.view(-1{', 1' * axes})"
    t.bind(result, text)
    return []
