"""Activations, and the layers that combine blobs element by element."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from convertor import require
from convertor.ir import DType, Value
from convertor_caffe.builder import MANY, Blob, NetBuilder, layer_rule, stated
from convertor_caffe.schema import enum_name


@layer_rule("ReLU", "relu")
def relu(b: NetBuilder, p: Any, x: Blob) -> Value:
    return b.LeakyRelu(x, alpha=p.negative_slope) if p.negative_slope else b.Relu(x)


@layer_rule("ReLU6", "relu6")
def relu6(b: NetBuilder, p: Any, x: Blob) -> Value:
    require(not b.layer.message.relu_param.negative_slope, "forks differ in whether its relu_param counts")
    return b.Clip(relu(b, p, x), None, p.n) if p.negative_slope else b.Clip(x, 0, p.n)


@layer_rule("PReLU", "prelu")
def prelu(b: NetBuilder, p: Any, x: Blob) -> Value:
    channels = x.shape[x.axis(1)]
    (slope,) = b.weights({"weight": (1 if p.channel_shared else b.fixed(channels),)}, stated(p, "filler"))
    return b.PRelu(x, slope if p.channel_shared else b.along(x, slope, 1, 1))


@layer_rule("ELU", "elu")
def elu(b: NetBuilder, p: Any, x: Blob) -> Value:
    return b.Elu(x, alpha=p.alpha)


@layer_rule("Sigmoid", "sigmoid")
def sigmoid(b: NetBuilder, p: Any, x: Blob) -> Value:
    return b.Sigmoid(x)


@layer_rule("TanH", "tanh")
def tanh(b: NetBuilder, p: Any, x: Blob) -> Value:
    return b.Tanh(x)


@layer_rule("AbsVal")
def absolute(b: NetBuilder, p: Any, x: Blob) -> Value:
    return b.Abs(x)


@layer_rule("BNLL")
def softplus(b: NetBuilder, p: Any, x: Blob) -> Value:
    return b.Softplus(x)


@layer_rule("Swish", "swish")
def swish(b: NetBuilder, p: Any, x: Blob) -> Value:
    return b.Mul(x, b.Sigmoid(b.affine(x, p.beta)))


@layer_rule("Clip", "clip")
def clip(b: NetBuilder, p: Any, x: Blob) -> Value:
    require(p.HasField("min") and p.HasField("max") and p.min <= p.max, "it needs a min, and a max that is no smaller")
    return b.Clip(x, p.min, p.max)


@layer_rule("Threshold", "threshold")
def threshold(b: NetBuilder, p: Any, x: Blob) -> Value:
    return b.Cast(b.Greater(x, p.threshold), to=DType.FLOAT32)


@layer_rule("Power", "power")
def power(b: NetBuilder, p: Any, x: Blob) -> Value:
    y = b.affine(x, p.scale, p.shift)
    return y if p.power == 1 else b.Pow(y, p.power)


def _log_of_base(p: Any) -> float:
    require(p.base == -1 or (0 < p.base < math.inf and p.base != 1), f"its base cannot be {p.base}")
    return 1 if p.base == -1 else math.log(p.base)


@layer_rule("Exp", "exp")
def exponential(b: NetBuilder, p: Any, x: Blob) -> Value:
    return b.Exp(b.affine(x, p.scale * _log_of_base(p), p.shift * _log_of_base(p)))


@layer_rule("Log", "log")
def logarithm(b: NetBuilder, p: Any, x: Blob) -> Value:
    return b.affine(b.Log(b.affine(x, p.scale, p.shift)), 1 / _log_of_base(p))


@layer_rule("Dropout", "dropout")
def dropout(b: NetBuilder, p: Any, x: Blob) -> Value:
    """Faster R-CNN's fork can leave the scaling to the prediction."""
    require(0 <= p.dropout_ratio < 1, f"its dropout_ratio cannot be {p.dropout_ratio}")
    return b.affine(b.Dropout(x, np.array(p.dropout_ratio, np.float32)), 1 if p.scale_train else 1 - p.dropout_ratio)


@layer_rule("Eltwise", "eltwise", (2, MANY))
def combine(b: NetBuilder, p: Any, *bottoms: Blob) -> Value:
    for other in bottoms[1:]:
        b.require_equal(bottoms[0].shape, other.shape)
    require(len(p.coeff) in (0, len(bottoms)), "it needs one coeff for each bottom")
    operation, values = enum_name(p, "operation"), [blob.value for blob in bottoms]
    if operation != "SUM":
        require(operation == "MAX" or not p.coeff, "only a sum can have coefficients")
        return reduce(b.Max if operation == "MAX" else b.Mul, values)
    first, *factors = p.coeff or [1] * len(values)
    total = b.affine(values[0], first)
    for value, factor in zip(values[1:], factors, strict=True):
        total = b.Sub(total, value) if factor == -1 else b.Add(total, b.affine(value, factor))
    return total


@layer_rule("Axpy", bottoms=3)
def scale_and_add(b: NetBuilder, p: Any, scale: Blob, x: Blob, y: Blob) -> Blob:
    """SENet's: a factor for each channel of each sample."""
    b.require_equal(x.shape, y.shape)
    b.require_equal(scale.shape, (*x.shape[:2], *[1] * (scale.rank - 2)))
    require(scale.rank <= x.rank, "its factor has more axes than its input")
    return Blob(b.Add(b.Mul(x, b.along(x, scale.value, 0, scale.rank)), y), x.shape)
