"""A node that CNTK 2.7 computes wrongly is refused, and its harmless neighbours are not."""

import numpy as np
import pytest

import convertor
from support import Net


def convolution(net, window, *, groups, auto_pad=(False, True, True)):
    kernel = net.parameter("W", np.ones((4, 4 // groups, *window)))
    return net.add("Convolution", kernel, net.input("x", 4, 9, 11), groups=groups, auto_pad=auto_pad, name="it")


def pooling(net, *sizes, x=None, **attributes):
    x = x or net.input("x", 2, *sizes)
    return net.add("Pooling", x, kind="max", strides=(2, 2), **{"window": (3, 3), **attributes}, name="it")


def pooled_constant(net):
    return net.add("Plus", net.input("x", 1), pooling(net, x=net.parameter("c", np.ones((1, 5, 5)))))


def padded_channels(net, width):
    kernel = net.parameter("W", np.ones((2, 3, width)))
    return net.add("Convolution", kernel, net.input("x", 3, 9), strides=(3, 1), auto_pad=(True, True), name="it")


def quantized(net, shifts):
    weights = net.parameter("W", np.ones((3, 2)))
    return net.add("QuantizedTimes", weights, net.input("x", 3), bit_shifts=shifts, name="it")


CASES = {
    "grouped, even, padded": (lambda net: convolution(net, (3, 2), groups=2), True),
    "grouped, odd": (lambda net: convolution(net, (3, 3), groups=2), False),
    "grouped, even, unpadded": (lambda net: convolution(net, (2, 2), groups=2, auto_pad=(False,)), False),
    "even, padded": (lambda net: convolution(net, (2, 2), groups=1), False),
    "ceil, padded, free": (lambda net: pooling(net, None, None, ceil=True, auto_pad=(True,)), True),
    "ceil, padded, even size": (lambda net: pooling(net, 8, 8, ceil=True, auto_pad=(True,)), True),
    "ceil, padded, odd size": (lambda net: pooling(net, 9, 9, ceil=True, auto_pad=(True,)), False),
    "ceil, free, narrow window": (lambda net: pooling(net, None, None, ceil=True, window=(1, 1)), True),
    "ceil, free": (lambda net: pooling(net, None, None, ceil=True), False),
    "padded, free": (lambda net: pooling(net, None, None, auto_pad=(True,)), False),
    "vector times column": (lambda net: net.add("Times", net.input("w", 3, 1), net.input("x", 3), name="it"), True),
    "vector times matrix": (lambda net: net.add("Times", net.input("w", 3, 2), net.input("x", 3), name="it"), False),
    "no batch axis": (pooled_constant, True),
    "1-D, padded channels": (lambda net: padded_channels(net, 3), True),
    "1-D, padded channels, even": (lambda net: padded_channels(net, 2), False),
    "coarsely quantized": (lambda net: quantized(net, (1, 3)), True),
    "finely quantized": (lambda net: quantized(net, (1, 1)), False),
}


@pytest.mark.parametrize(("build", "refused"), CASES.values(), ids=CASES)
def test_the_export_refuses_the_node(build, refused, tmp_path):
    net = Net()
    model = net.model(build(net))
    if refused:
        with pytest.raises(convertor.ConvertorError, match=r"\(node 'it'\): .*CNTK"):
            convertor.save(model, tmp_path / "net.onnx")
    else:
        assert not convertor.save(model, tmp_path / "net.onnx").warnings


def test_a_run_refuses_the_node():
    net = Net()
    with pytest.raises(convertor.ConvertorError, match=r"\(node 'it'\): .*CNTK"):
        convertor.evaluate(net.model(padded_channels(net, 3)), np.ones((1, 3, 9), np.float32))
