"""Convolution, pooling, crops and normalization: worked examples, plain graphs and refusals."""

import contextlib
import itertools
import random

import numpy as np
import onnx
import pytest

from convertor import ConvertorError
from convertor.dialects.cntk.binding import operator_of
from support import Net, assert_agrees, operators_in, run_onnx

SAME = {"auto_pad": (False, True, True)}


def convolve(net, x, window, stride=1, **attributes):
    kernel = net.parameter("w", np.ones((1, 1, window, window)))
    return net.add("Convolution", kernel, x, strides=(1, stride, stride), **attributes)


def test_a_usual_network_needs_no_helper_nodes(tmp_path):
    net = Net()
    x = net.add(
        "Convolution", net.parameter("w", np.ones((4, 3, 3, 3))), net.input("x", 3, 16, 16), strides=(2, 2), **SAME
    )
    statistics = [net.parameter(name, np.ones((1, 4))) for name in "sbmv"]
    x = net.add("BatchNormalization", x, *statistics, net.parameter("count", 7), spatial=True, epsilon=1e-5)
    x = net.add("Pooling", x, kind="max", window=(3, 3), strides=(2,), ceil=True)
    x = net.add("Convolution", net.parameter("u", np.ones((4, 2, 3, 3))), x, strides=(2, 2), transpose=True, **SAME)
    x = net.add("Pooling", x, kind="average", window=(2, 2), auto_pad=(True,))
    path = net.export(tmp_path, net.add("Pooling", x, kind="average", window=(7, 7), name="y"))
    assert operators_in(path) == [
        "Conv",
        "BatchNormalization",
        "MaxPool",
        "ConvTranspose",
        "AveragePool",
        "GlobalAveragePool",
    ]
    graph = onnx.load(path).graph
    assert {each.name for each in graph.initializer} == set("wsbmvu")
    assert next(each.ints for each in graph.node[0].attribute if each.name == "pads") == [1, 1, 1, 1]


@pytest.mark.parametrize(
    ("size", "window", "stride", "cells"),
    [(8, 3, 2, [2, 4, 6, 8]), (4, 2, 1, [2, 3, 4, 4]), (9, 1, 3, [2, 5, 8]), (8, 3, 4, [3, 7])],
)
@pytest.mark.parametrize("free", [False, True])
def test_auto_padding_centres_the_windows(size, window, stride, cells, free, tmp_path):
    net = Net()
    x = net.input("x", "n" if free else size)
    y = net.add("Pooling", x, kind="max", window=(window,), strides=(stride,), auto_pad=(True,), name="y")
    ramp = np.arange(1, size + 1, dtype="float32")[None]
    assert run_onnx(net.export(tmp_path, y), {"x": ramp})["y"].tolist() == [cells]


def test_the_last_window_wins_in_unpooling(tmp_path):
    net = Net()
    y = net.add("MaxUnpooling", net.input("pooled", 3), net.input("x", 4), window=(2,), name="y")
    feeds = {"pooled": np.float32([[7, 5, 6]]), "x": np.float32([[0, 9, 1, 1]])}
    assert run_onnx(net.export(tmp_path, y), feeds)["y"].tolist() == [[0, 5, 6, 0]]


def test_a_relative_box_rounds_its_corner_and_its_size(tmp_path):
    net = Net()
    y = net.add(
        "ROIPooling", net.input("x", 1, 4, 8), net.input("b", 1, 4), output_shape=(1, 3), relative=True, name="y"
    )
    feeds = {"x": np.arange(32, dtype="float32").reshape(1, 1, 4, 8), "b": np.float32([[[2.5 / 8, 0.25, 2.5 / 8, 0]]])}
    assert run_onnx(net.export(tmp_path, y), feeds)["y"].ravel().tolist() == [11, 12, 13]


def test_float16_keeps_statistics_beyond_its_range(tmp_path):
    net = Net()
    statistics = [net.parameter(name, [value]) for name, value in zip("sbmv", (1, 0, 0, 1e6), strict=True)]
    x = net.input("x", 1, 2, dtype="float16")
    y = net.add("BatchNormalization", x, *statistics, spatial=True, epsilon=0.0, name="y")
    assert_agrees(run_onnx(net.export(tmp_path, y), {"x": np.float16([[[1000, -2000]]])})["y"], np.array([1, -2]))


@pytest.mark.parametrize(("auto_pad", "lengths"), [(True, [2, 2, 3, 3]), (False, [1, 1, 2, 2])])
def test_lengths_after_a_convolution_over_time(auto_pad, lengths):
    net = Net()
    kernel, x = net.parameter("w", np.ones((4, 7, 3))), net.input("x", 7, sequence="time")
    y = net.add("ConvolutionSequenceShape", kernel, x, strides=(1, 2), auto_pad=(auto_pad,))
    assert str(y.type) == "float32[batch, 1]"
    assert operator_of(y.producer).output_length(np.arange(3, 7)).tolist() == lengths


def corner(crop):
    return operator_of(crop.producer).corner(*(value.type.shape for value in crop.producer.inputs[:2]))


def test_crop_offsets_follow_from_the_graph():
    net = Net()
    x = net.input("x", 1, 32, "width")
    down = net.add("Pooling", convolve(net, x, 5), kind="max", window=(2, 2), strides=(2,))
    up = convolve(net, net.add("Tanh", convolve(net, down, 3)), 2, 2, transpose=True)
    first = net.add("Crop", x, up)
    assert corner(first) == (4, 4)
    assert corner(net.add("Crop", x, convolve(net, net.add("Plus", first, up), 3))) == (5, 5)
    other = net.input("other", 1, 20, 20)
    assert corner(net.add("Crop", x, convolve(net, other, 7), x, other)) == (3, 3)


def test_crop_offsets_through_a_long_chain():
    net = Net()
    x = y = net.input("x", 1, 8, 8)
    for _ in range(2000):
        y = net.add("Plus", y, y)
    assert corner(net.add("Crop", x, convolve(net, y, 3))) == (1, 1)


@pytest.mark.parametrize(
    ("reference", "reason"),
    [
        (lambda net, x: net.input("other", 1, 4, 4), "connect its inputs"),
        (lambda net, x: convolve(net, x, 1, 2), "differ in resolution"),
        (lambda net, x: convolve(net, convolve(net, x, 2), 2, lower_pad=(1, 1)), "starts outside"),
        (lambda net, x: net.add("Plus", convolve(net, x, 3), convolve(net, convolve(net, x, 2), 2)), "disagree"),
    ],
)
def test_crop_offsets_are_never_guessed(reference, reason, tmp_path):
    net = Net()
    x = net.input("x", 1, 8, 8)
    with pytest.raises(ConvertorError, match=f"Crop \\(node 'y'\\).*{reason}"):
        net.export(tmp_path, net.add("Crop", x, reference(net, x), name="y"))


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"sharing": (False,)}, "kernel for each position"),
        ({"auto_pad": (True,)}, "pads the channel axis"),
        ({"groups": 2}, "reads 6 channels"),
        ({"strides": (0,)}, "strides cannot be"),
        ({"dilation": (1, 9, 9)}, "does not fit"),
        ({"window": (3, 2, 2), "maps": (4,)}, "does not hold"),
        ({"transpose": True, "output_shape": (3, 50, 50)}, "does not go with"),
        ({"lower_pad": (0, 2**30, 2**30)}, "more cells than"),
    ],
)
def test_convolutions_that_cannot_be_right(attributes, reason):
    net = Net()
    with pytest.raises(ConvertorError, match=reason):
        net.add("Convolution", net.parameter("w", np.ones((4, 3, 3, 3))), net.input("x", 3, 8, 8), **attributes)


def test_nonsense_attributes_are_refused_or_evaluated():
    draw, numbers = random.Random(0), [1, 1, 1, 2, 2, 3, 0, -1, -3, 2**14, 2**31 - 1, 2**64]
    accepted = 0

    def sizes():
        return tuple(draw.choices(numbers, k=draw.randint(0, 4)))

    shared = ["window", "strides", "lower_pad", "upper_pad"]
    for op, shape, _ in itertools.product(
        ["Convolution", "Pooling", "MaxUnpooling"], [(), (4,), (2, 4, 4)], range(300)
    ):
        net, is_convolution = Net(), op == "Convolution"
        names = shared + ["maps", "dilation", "output_shape"] * is_convolution
        attributes = {"window": (1,)} if not is_convolution else {"transpose": draw.random() < 0.5}
        attributes |= {name: sizes() for name in draw.sample(names, draw.randint(1, 2))}
        attributes |= {"auto_pad": (draw.random() < 0.5,) * draw.randint(0, 2)} | (
            {"kind": "max"} if op == "Pooling" else {}
        )
        first = {"Convolution": [(2,) * (len(shape) + 1)], "MaxUnpooling": [shape]}.get(op, [])
        inputs = [net.parameter("p", np.ones(each)) for each in [*first, shape]]
        with contextlib.suppress(ConvertorError):
            y = net.add(op, *inputs, **attributes)
            assert (
                operator_of(y.producer).evaluate(*(each.tensor.numpy()[None] for each in inputs)).shape[1:]
                == y.type.shape
            )
            accepted += 1
    assert accepted > 20
