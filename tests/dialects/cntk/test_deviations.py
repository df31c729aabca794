"""A node that CNTK 2.7 computes wrongly is named in a warning, and its harmless neighbours are not."""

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
}


@pytest.mark.parametrize(("build", "warned"), CASES.values(), ids=CASES)
def test_the_warning_names_the_node(build, warned, tmp_path):
    net = Net()
    warnings = convertor.save(net.model(build(net)), tmp_path / "net.onnx").warnings
    assert ["(node 'it'): results may differ" in each for each in warnings] == [True] * warned
