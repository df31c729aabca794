"""Normalizations, and the Scale and Bias layers that follow them."""

from __future__ import annotations

from typing import Any

import numpy as np

from convertor import require
from convertor.ir import Tensor, Value
from convertor_caffe.builder import Blob, NetBuilder, layer_rule, stated
from convertor_caffe.schema import enum_name

# In training too, such a layer keeps to its stored statistics.
_FROZEN = {"convertor.time_constant": "inf", "convertor.blend_constant": "inf", "convertor.sample_count": "1"}


@layer_rule("BatchNorm", "batch_norm")
def batch_norm(b: NetBuilder, p: Any, x: Blob) -> Value:
    require(x.rank > 1, "its input has no channels")
    stored = b.stored.blobs(b.layer)
    if stored:
        b.input_sizes.match(x.shape[1], stored[0].numbers.size)
    channels = b.fixed(x.shape[1])
    *sums, count = b.stored.tensors(b.layer, [(channels,), (channels,), (1,)])
    if p.HasField("use_global_stats") and not p.use_global_stats and not b.is_snapshot:
        b.warnings.append("BatchNorm has use_global_stats: false, so as in Caffe it ignores its stored statistics")
        centred = b.Sub(x, b.ReduceMean(x, axes := [0, *range(2, x.rank)]))
        return b.Div(centred, b.Sqrt(b.Add(b.ReduceMean(b.Mul(centred, centred), axes), p.eps)))
    # The file has running sums, and the total of their weights.
    factor = np.float32(1) / total if (total := count.numpy()[0]) else np.float32(0)
    arrays = (np.ones(channels, np.float32), np.zeros(channels, np.float32), *(each.numpy() * factor for each in sums))
    roles = ("weight", "bias", "running_mean", "running_var")
    inputs = [
        b.graph.add_parameter(f"{b.layer.name}.{role}", Tensor(each)) for role, each in zip(roles, arrays, strict=True)
    ]
    for value in inputs:
        value.metadata["convertor.trained"] = "false"
    y = b.BatchNormalization(x, *inputs, epsilon=p.eps, momentum=p.moving_average_fraction)
    if y.producer and p.use_global_stats:
        y.producer.metadata |= _FROZEN
    b.unscaled_norms.add(y)
    return y


@layer_rule("BN", "bn")
def folded_norm(b: NetBuilder, p: Any, x: Blob) -> Value:
    """SegNet's and ENet's, whose statistics a script folds into the weights after training."""
    require(
        enum_name(p, "bn_mode") == "INFERENCE",
        "only SegNet's kind is supported, with `bn_mode: INFERENCE`",
        "for SegNet and ENet, convert the files that their compute_bn_statistics.py writes",
    )
    shape = (b.fixed(x.shape[x.axis(1)]),)
    factor, bias = (b.along(x, each, 1, 1) for each in b.weights({"weight": shape, "bias": shape}))
    return b.Add(b.Mul(x, factor), bias)


def _covered_shape(b: NetBuilder, p: Any, x: Blob, other: Blob | None) -> tuple[int, tuple[Any, ...]]:
    """The first axis that a Scale or Bias applies to, and the shape of its factor."""
    if other is not None:
        axis = x.axis(p.axis) if other.rank else 0
        sizes = list(other.shape)
        while axis + other.rank == x.rank and sizes[-1:] == [1]:  # OpenCV and some forks take a pooled factor.
            sizes.pop()
        b.require_equal(x.shape[axis : axis + len(sizes)], sizes)
        return axis, other.shape
    axis = x.axis(p.axis)
    require(-1 <= p.num_axes <= x.rank - axis, f"its input has no {p.num_axes} axes from axis {axis} on")
    covered = x.shape[axis:] if p.num_axes == -1 else x.shape[axis : axis + p.num_axes]
    if len(covered) == 1 and (stored := b.stored.blobs(b.layer)):
        b.input_sizes.match(covered[0], stored[0].numbers.size)
    return axis, tuple(map(b.fixed, covered))


@layer_rule("Scale", "scale", (1, 2))
def scale(b: NetBuilder, p: Any, x: Blob, other: Blob | None = None) -> Value:
    axis, shape = _covered_shape(b, p, x, other)
    if other is not None:
        factor, *bias = other.value, *(b.weights({"bias": tuple(map(b.fixed, shape))}) if p.bias_term else [])
    else:
        fillers = [p.filler, p.bias_filler] if stated(p, "filler") else []
        factor, *bias = b.weights({"weight": shape} | ({"bias": shape} if p.bias_term else {}), fillers)
        norm = x.value.producer
        # The pair is one layer everywhere else, and trains as one.
        if norm and x.value in b.unscaled_norms and x.value in b.single_use and (axis, len(shape)) == (1, 1):
            source, _, zeros, *statistics = norm.operands
            y = b.BatchNormalization(source, factor, *(bias or [zeros]), *statistics, **norm.attributes)
            assert y.producer is not None
            y.producer.metadata |= norm.metadata
            if b.layer.tops == b.layer.bottoms:  # Otherwise --outputs may ask for its blob.
                b.graph.remove(norm)
            return y
    y = b.Mul(x, b.along(x, factor, axis, len(shape)))
    return b.Add(y, b.along(x, bias[0], axis, len(shape))) if bias else y


@layer_rule("Bias", "bias", (1, 2))
def add_bias(b: NetBuilder, p: Any, x: Blob, other: Blob | None = None) -> Value:
    axis, shape = _covered_shape(b, p, x, other)
    bias = b.weights({"bias": shape}, stated(p, "filler"))[0] if other is None else other.value
    return b.Add(x, b.along(x, bias, axis, len(shape)))


@layer_rule("LRN", "lrn")
def local_response(b: NetBuilder, p: Any, x: Blob) -> Value:
    x.image_size()
    require(p.local_size % 2 == 1 and p.local_size < 2**16, f"its local_size cannot be {p.local_size}")
    if enum_name(p, "norm_region") == "ACROSS_CHANNELS":
        require(p.alpha > 0 and p.beta > 0, "its alpha and beta must be positive")
        return b.LRN(x, size=p.local_size, alpha=p.alpha, beta=p.beta, bias=p.k)
    # Within a channel, Caffe ignores k.
    window = {"kernel_shape": [p.local_size] * 2, "pads": [p.local_size // 2] * 4}
    means = b.AveragePool(b.Mul(x, x), count_include_pad=1, **window)
    return b.Mul(x, b.Pow(b.affine(means, p.alpha, 1), -p.beta))


@layer_rule("MVN", "mvn")
def mean_variance(b: NetBuilder, p: Any, x: Blob) -> Blob:
    require(1 <= x.rank <= 4, "its input must have one to four axes")
    x = b.reshape(x, (*x.shape, *[1] * (4 - x.rank)))
    axes = [1, 2, 3] if p.across_channels else [2, 3]
    y = b.Sub(x, b.ReduceMean(x, axes))
    if p.normalize_variance:  # The epsilon is outside the root.
        y = b.Div(y, b.Add(b.Sqrt(b.ReduceMean(b.Mul(y, y), axes)), p.eps))
    return Blob(y, x.shape)


@layer_rule("Normalize", "norm")
def unit_length(b: NetBuilder, p: Any, x: Blob) -> Value:
    channels = x.shape[x.axis(1)]
    shape = () if p.channel_shared else (b.fixed(channels),)
    (factor,) = b.weights({"weight": shape}, stated(p, "scale_filler"))
    squares = b.ReduceSum(b.Mul(x, x), list(range(1, x.rank)) if p.across_spatial else [1])
    return b.Mul(b.Div(x, b.Sqrt(b.Add(squares, p.eps))), b.along(x, factor, 1, len(shape)))


@layer_rule("Softmax", "softmax")
def softmax(b: NetBuilder, p: Any, x: Blob) -> Value:
    return b.Softmax(x, axis=x.axis(p.axis))
