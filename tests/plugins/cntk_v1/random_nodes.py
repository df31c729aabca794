"""Seeded models of one node, with the settings that a v1 file has trouble with."""

import math
from contextlib import suppress

import numpy as np

from convertor import ConvertorError
from support import Net


def _sizes(rng, count, low=1, high=5):
    return tuple(rng.integers(low, high + 1, count).tolist())


def _pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _sample(net, rng, low=1, high=4):
    return net.input("x", *_sizes(rng, rng.integers(low, high + 1)))


def _padding(rng, rank, leading=1):
    if rng.random() < 0.4:
        return {"auto_pad": (False,) * leading + tuple(map(bool, _sizes(rng, rank, 0, 2)))}
    return {name: (0,) * leading + _sizes(rng, rank, 0, 2) for name in ("lower_pad", "upper_pad")}


def convolution(net, rng):
    rank, groups = _pick(rng, 1, 2, 2, 3), _pick(rng, 1, 1, 2, 3)
    channels, maps = _sizes(rng, 2, 1, 3)
    kernel = net.parameter("K", rng.normal(size=(maps * groups, channels, *_sizes(rng, rank, 1, 4))))
    x = net.input("x", channels * groups, *_sizes(rng, rank, 1, 9))
    strides, dilation = (channels, *_sizes(rng, rank, 1, 4)), (1, *_sizes(rng, rank, 1, _pick(rng, 1, 1, 3)))
    return net.add("Convolution", kernel, x, strides=strides, dilation=dilation, groups=groups, **_padding(rng, rank))


def transposed_convolution(net, rng):
    rank, (channels, maps) = _pick(rng, 1, 2, 2, 3), _sizes(rng, 2, 1, 3)
    kernel = net.parameter("K", rng.normal(size=(maps, channels, *_sizes(rng, rank, 1, 4))))
    settings = {"strides": (channels, *_sizes(rng, rank, 1, 3)), **_padding(rng, rank)}
    settings["dilation"] = (1, *_sizes(rng, rank, 1, _pick(rng, 1, 1, 2)))
    image, other = (channels, *_sizes(rng, rank, 1, 9)), Net()
    features = other.add(
        "Convolution", other.parameter("K", kernel.tensor.numpy()), other.input("x", *image), **settings
    )
    x = net.input("x", *features.type.shape)
    return net.add("Convolution", kernel, x, transpose=True, output_shape=image, **settings)


def _pooling_window(rng, rank):
    return {"window": (1, *_sizes(rng, rank, 1, 4)), "strides": (1, *_sizes(rng, rank, 1, 3)), **_padding(rng, rank)}


def pooling(net, rng):
    rank = _pick(rng, 1, 2, 2, 3)
    x = net.input("x", _pick(rng, 1, 3), *_sizes(rng, rank, 1, 9))
    window = _pooling_window(rng, rank)
    # Otherwise the centre of the last window could lie outside the input, where CNTK reads other cells.
    rooms = zip(window["window"], window["strides"], window.get("upper_pad", [9] * 4), strict=False)
    may_round_up = all(stride + pad <= size // 2 + 1 for size, stride, pad in rooms) or max(window["strides"]) == 1
    flags = {"ceil": may_round_up and _pick(rng, False, True, True), "include_pad": _pick(rng, False, True)}
    return net.add("Pooling", x, kind=_pick(rng, "max", "average"), **flags, **window)


def unpooling(net, rng):
    x, window = net.input("x", 2, *_sizes(rng, 2, 2, 8)), _pooling_window(rng, 2)
    return net.add("MaxUnpooling", net.add("Pooling", x, kind="max", **window), x, **window)


def transposition(net, rng):
    x = net.input("x", *_sizes(rng, rng.integers(1, 7), 1, 3))
    return net.add("TransposeDimensions", x, permutation=tuple(rng.permutation(len(x.type.shape)).tolist()))


def slicing(net, rng):
    x = net.input("x", *_sizes(rng, 3, 3, 9))
    bounds = {"begins": _sizes(rng, 2, -3, 2), "ends": _sizes(rng, 2, -2, 3), "strides": _sizes(rng, 2, -3, 3)}
    return net.add("Slice", x, axes=tuple(rng.permutation(3)[:2].tolist()), **bounds)


def padding(net, rng):
    x, mode = _sample(net, rng, 1, 3), _pick(rng, "constant", "reflect", "symmetric")
    head, foot = (_sizes(rng, len(x.type.shape), 0, 2) for _ in range(2))
    return net.add("Padding", x, head=head, foot=foot, mode=mode, value=1.5)


def stacking(net, rng):
    x, other = _sample(net, rng, 0, 3), net.parameter("p", rng.normal(size=_sizes(rng, rng.integers(3), 1, 2)))
    return net.add("RowStack", x, other, x, axis=int(rng.integers(-4, 2)))


def reduction(net, rng):
    x, kind = _sample(net, rng, 0), _pick(rng, "Sum", "Mean", "Max", "Min", "Prod", "LogSum", "Argmax", "Argmin")
    axes = tuple(axis for axis in range(len(x.type.shape)) if rng.random() < 0.5)
    where = _pick(rng, {"axes": axes}, {"axes": axes}, {}, {"over": "batch"}, {"over": "all"})
    return net.add("ReduceElements", x, reduction=kind, keep_dims=_pick(rng, False, True), **where)


def product(net, rng):
    mapped, reduced, out = (_sizes(rng, rng.integers(3), 1, 3) for _ in range(3))
    shape = _pick(rng, reduced, (math.prod(reduced),)) + out
    weights = net.input("w", *shape) if rng.random() < 0.3 else net.parameter("W", rng.normal(size=shape))
    x = net.input("x", *mapped, *reduced)
    return net.add(_pick(rng, "Times", "Times", "TransposeTimes"), weights, x, output_rank=len(out))


def normalization(net, rng):
    x, spatial = _sample(net, rng), _pick(rng, False, True)
    shape = _pick(rng, (), (1,)) + x.type.shape[: 1 if spatial else None]
    statistics = [net.parameter(name, rng.uniform(0.5, 2, shape)) for name in ("scale", "bias", "mean", "variance")]
    return net.add("BatchNormalization", x, *statistics, spatial=spatial, epsilon=_pick(rng, 0.0, 1e-8, 1e-2))


def indexing(net, rng):
    x = _sample(net, rng, 0, 2)
    if rng.random() < 0.5:
        return net.add("OneHot", x, classes=3, axis=int(rng.integers(-3, 3)))
    table = net.parameter("table", rng.normal(size=(9, *_sizes(rng, rng.integers(3)))))
    return net.add("Gather", net.add("Abs", x), table)


def whole_sample(net, rng):
    x = _sample(net, rng, 0, 3)
    match op := _pick(rng, "Softmax", "Hardmax", "SumColumnElements", "Squeeze", "RowRepeat", "TopK", "pair"):
        case "RowRepeat" | "TopK":
            return net.add(op, x, count=2)
        case "pair":
            pair = _pick(rng, "CosDistance", "KhatriRaoProduct", "SquareError", "CrossEntropyWithSoftmax", "Pow")
            return net.add(pair, net.input("other", *x.type.shape), x)
    return net.add(op, x)


KINDS = (
    convolution,
    transposed_convolution,
    pooling,
    unpooling,
    transposition,
    slicing,
    padding,
    stacking,
    reduction,
    product,
    normalization,
    indexing,
    whole_sample,
)


def random_model(kind, seed):
    """A valid model whose output is "y", and inputs for it."""
    rng = np.random.default_rng(seed)
    while True:
        with suppress(ConvertorError):
            net = Net()
            y = kind(net, rng)
            y.name = "y"
            return net.model(y), {x.name: rng.normal(size=(3, *x.type.shape)).astype("f") for x in net.graph.inputs}
