"""Convolution and pooling over random geometries: each NumPy kernel against its lowering in ONNX Runtime."""

import math
import random
from unittest import mock

import numpy as np
import pytest

from convertor.dialects.cntk.binding import operator_of
from convertor.ir import TensorType
from convertor.translate import to_onnx
from support import Net, assert_agrees, run_onnx

SEEDS = range(60)


class Case:
    """One node whose inputs have none, one or two dynamic axes, and maybe free sizes."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.net, self.arrays, self.feeds = Net(), {}, {}
        self.lead = self.random.choice([(), (2,), (2,), (2, 3)])
        self.free = self.random.random() < 0.35
        self.dtype = self.random.choice(["float32"] * 4 + ["float64", "float16"])

    def integers(self, count, low, high):
        return tuple(self.random.randint(low, high) for _ in range(count))

    def flags(self, count):
        return tuple(self.random.random() < 0.5 for _ in range(count))

    def input(self, shape, *, free_axes=0, lead=None, data=None):
        lead, name = self.lead if lead is None else lead, f"x{len(self.feeds)}"
        first_free = len(shape) - free_axes * self.free
        value = self.net.input(name, dtype=self.dtype)
        declared = tuple(f"{name}_{axis}" if axis >= first_free else size for axis, size in enumerate(shape))
        value.type = TensorType(value.type.dtype, declared, batch=bool(lead), sequence="time" if lead[1:] else None)
        self.feeds[name] = (data or self.numbers.standard_normal)(lead + shape).astype(self.dtype)
        self.arrays[value] = self.feeds[name].reshape(-1, *shape)
        return value

    def weights(self, shape, *, low=-1):
        value = self.net.parameter("w", self.numbers.uniform(low, 1, shape), self.dtype)
        self.arrays[value] = value.tensor.numpy()[None]
        return value

    def padding(self, count):
        pads = {key: self.integers(count, 0, self.random.choice([0, 2])) for key in ("lower_pad", "upper_pad")}
        return {"strides": self.integers(count, 1, 4), "auto_pad": self.flags(count), **pads}

    def check(self, folder, op, *inputs, **attributes):
        y = self.net.add(op, *inputs, name="y", **attributes)
        expected = operator_of(y.producer).evaluate(*(self.arrays[value] for value in inputs))
        assert expected.dtype == self.dtype
        sizes = zip(expected.shape[1:], y.type.shape, strict=True)
        assert all(size == declared for size, declared in sizes if isinstance(declared, int))
        # Keep a sequence's time axis, and take the windows that CNTK misreads too.
        with mock.patch.multiple(to_onnx, depends_on_time=lambda graph: True, deviations=lambda graph: []):
            actual = run_onnx(self.net.export(folder, y), self.feeds)["y"]
        # Some float64 nodes are computed in float32.
        assert_agrees(
            actual,
            expected.reshape(self.lead + expected.shape[1:]),
            tolerance=None if self.dtype == "float16" else 2e-5,
        )


def with_channel_axis(settings):
    plain = {"strides": -1, "auto_pad": False, "lower_pad": 0, "upper_pad": 0, "dilation": 1}
    return {key: (plain[key], *entries) for key, entries in settings.items()}


@pytest.mark.parametrize("seed", SEEDS)
def test_convolution(seed, tmp_path):
    case = Case(seed)
    rank, groups, channels, maps = case.integers(4, 1, 3)
    settings = with_channel_axis(case.padding(rank) | {"dilation": case.integers(rank, 1, 2)})
    shape = (maps * groups, channels, *case.integers(rank, 1, 4))
    kernel = case.input(shape, lead=()) if seed % 4 == 0 else case.weights(shape)
    x = case.input((channels * groups, *case.integers(rank, 7, 11)), free_axes=rank)
    case.check(tmp_path, "Convolution", kernel, x, groups=groups, **settings)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_convolution_along_every_axis(seed, tmp_path):
    case = Case(seed)
    rank = case.random.randint(1, 4)
    maps = case.integers(case.random.randint(0, min(2, rank)), 2, 3)
    kernel = case.weights(maps + case.integers(rank, 1, 3))
    x = case.input(case.integers(rank, 4, 7), free_axes=(rank - 1) * (len(maps) < 2))
    case.check(tmp_path, "Convolution", kernel, x, **case.padding(rank))


@pytest.mark.parametrize("seed", SEEDS)
def test_transposed_convolution(seed, tmp_path):
    case = Case(seed)
    rank, channels, maps = case.integers(3, 1, 3)
    settings = with_channel_axis(case.padding(rank) | {"dilation": case.integers(rank, 1, 2)})
    kernel = case.weights((maps, channels, *case.integers(rank, 1, 4)))
    if seed % 2:
        settings["output_shape"] = (channels, *case.integers(rank, 7, 11))
        other = Net()
        image = other.input("image", *settings["output_shape"])
        x = case.input(other.add("Convolution", kernel, image, **settings).type.shape)
    else:
        x = case.input((maps, *case.integers(rank, 5, 7)), free_axes=rank)
    case.check(tmp_path, "Convolution", kernel, x, transpose=True, **settings)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_transposed_convolution_is_the_adjoint(seed, tmp_path):
    case, other = Case(seed), Net()
    rank = case.random.randint(1, 3)
    maps, shape, settings = case.integers(min(rank, 1 + seed % 2), 2, 3), case.integers(rank, 4, 7), case.padding(rank)
    kernel, image = case.weights(maps + case.integers(rank, 1, 3)), case.numbers.standard_normal((1, *shape))
    forward = other.add("Convolution", kernel, other.input("image", *shape), **settings)
    x = case.input(forward.type.shape)
    settings |= {"transpose": True, "output_shape": shape}
    backward = operator_of(other.add("Convolution", kernel, forward, **settings).producer)
    weights, features = case.arrays[kernel], case.arrays[x][:1].astype(np.float64)
    there = operator_of(forward.producer).evaluate(weights, image)
    assert np.vdot(there, features) == pytest.approx(np.vdot(image, backward.evaluate(weights, features)))
    case.check(tmp_path, "Convolution", kernel, x, **settings)


@pytest.mark.parametrize("kind", ["max", "average"])
@pytest.mark.parametrize("seed", SEEDS)
def test_pooling(seed, kind, tmp_path):
    case = Case(seed)
    rank = case.random.randint(1, 5)
    pooled = case.random.randint(1, rank)
    x = case.input(case.integers(rank, 4, 8), free_axes=min(pooled, 3) * (rank < 5 and pooled < 4))
    ceil, include_pad = case.flags(2)
    settings = case.padding(pooled) | {"ceil": ceil, "include_pad": include_pad}
    window = case.integers(pooled, 1, 4)
    if pooled > 3 and kind == "max":  # A second MaxPool would turn an empty window's -inf into the lowest number.
        window, settings["ceil"] = case.integers(pooled, 3, 4), False
    case.check(tmp_path, "Pooling", x, kind=kind, window=window, **settings)


@pytest.mark.parametrize("seed", SEEDS)
def test_unpooling_of_any_values(seed, tmp_path):
    case, other = Case(seed), Net()
    rank = case.random.randint(1, 3)
    shape = case.integers(rank + seed % 2, 4, 9)
    window, settings = case.integers(rank, 1, 4), case.padding(rank)
    for key in ("lower_pad", "upper_pad"):
        settings[key] = tuple(min(pad, size - 1) for pad, size in zip(settings[key], window, strict=True))
    pooled = other.add("Pooling", other.input("x", *shape), kind="max", window=window, **settings)
    x = case.input(shape, free_axes=rank, data=lambda size: case.numbers.integers(-3, 0, size))  # Many ties.
    case.check(tmp_path, "MaxUnpooling", case.input(pooled.type.shape, free_axes=rank), x, window=window, **settings)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_roi_pooling(seed, tmp_path):
    case = Case(seed)
    case.dtype, relative = "float32", seed % 4 == 0
    x = case.input(case.integers(3, 3, 12), free_axes=2)
    count, limit = case.random.randint(1, 4), 1 if relative else 24
    draw = lambda size: case.numbers.integers(0, 48, size) / 48 * limit  # noqa: E731
    boxes = case.input((count, 4), data=draw, lead=() if seed % 3 == 0 else None)
    case.check(tmp_path, "ROIPooling", x, boxes, output_shape=case.integers(2, 1, 4), scale=0.5, relative=relative)


@pytest.mark.parametrize("seed", SEEDS[::6])
def test_crop(seed, tmp_path):
    case = Case(seed)
    x, reference = case.input((2, 9, 8), free_axes=2), case.input((3, *case.integers(2, 1, 5)), free_axes=seed % 5 // 2)
    case.check(tmp_path, "Crop", x, reference, offsets=case.integers(2, 0, 3))


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_batch_normalization(seed, tmp_path):
    case = Case(seed)
    shape, (spatial,) = case.integers(case.random.randint(1, 4), 1, 4), case.flags(1)
    channels = shape[0] if spatial else math.prod(shape)
    stored = case.random.choice([(channels,), (1, channels)] + [shape] * (not spatial))
    x = case.input(shape, free_axes=(len(shape) - 1) * spatial)
    statistics = [case.weights(stored, low=0.1) for _ in range(4)]
    case.check(tmp_path, "BatchNormalization", x, *statistics, case.weights(()), spatial=spatial, epsilon=0.01)


@pytest.mark.parametrize("op", ["PerDimMeanVarNormalization", "PerDimMeanVarDeNormalization"])
@pytest.mark.parametrize("stored", [(2, 3, 4), (24,), (1, 24), (2, 1, 1), (1, 1, 2, 1, 1), (4,), ()])
def test_normalization_per_dimension(op, stored, tmp_path):
    case = Case(len(stored))
    case.check(tmp_path, op, case.input((2, 3, 4)), case.weights(stored), case.weights(stored, low=0.5))
