"""Normalization, by stored statistics or by those of each sample."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from convertor.core.errors import require
from convertor.translate.to_cntk import guards
from convertor.translate.to_cntk.operand import Operand
from convertor.translate.to_cntk.rules.activations import scaled
from convertor.translate.to_cntk.rules.elementwise import converted, widened
from convertor.translate.to_cntk.rules.rearranging import padded, sliced
from convertor.translate.to_cntk.rules.reductions import lp_norm, reduced
from convertor.translate.to_cntk.translator import RULES, Translator

_MOST_NEIGHBOURS = 1024


def _per_channel(x: Operand, *vectors: Operand) -> list[Operand]:
    return [vector.regrouped(vector.rank, vector.rank, [1] * (x.rank - 1 - vector.rank)) for vector in vectors]


def _affine(b: Translator, x: Operand, scale: Operand, bias: Operand | None = None) -> Operand:
    x = x * scale
    return x + bias if bias else x


def _inverse_root(b: Translator, variance: Operand, epsilon: float) -> Operand:
    return guards.reciprocal(b, guards.square_root(b, variance + epsilon))


@RULES.on("BatchNormalization", doc="not in training mode")
def batch_normalization(
    b: Translator,
    x: Operand,
    *statistics: Operand,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Operand:
    require(not training_mode and len(b.node.results) == 1, "it is in training mode", "export the model for inference")
    statistics = (*statistics[:2], *(replace(each, trainable=False) for each in statistics[2:]))
    if x.rank > 1 and x.shape[0] == 1 and not (x.dynamic_on(1) or x.unpacked or b.time.loop):
        require(all(each.shape == x.shape[1:2] for each in statistics), "its statistics do not fit its channels")
        vectors = [b.value(each, each.shape) for each in statistics]
        value = b.add("BatchNormalization", b.value(x, x.shape[1:]), *vectors, spatial=x.rank > 2, epsilon=epsilon)
        return x.with_source(value)
    scale, bias, mean, variance = _per_channel(x, *statistics)
    factor = scale * _inverse_root(b, variance, epsilon)
    return _affine(b, x - mean, factor, bias)


def _standardized(b: Translator, x: Operand, axes: Sequence[int], epsilon: float, *, centred: bool = True) -> Operand:
    wide = widened(b, x)
    if centred:
        wide = wide - reduced(b, "Mean", wide, axes)
    variance = reduced(b, "Mean", wide * wide, axes)
    return converted(b, wide * _inverse_root(b, variance, epsilon), x.dtype)


@RULES.on("LayerNormalization", "RMSNormalization", doc="only the first output")
def layer_normalization(
    b: Translator,
    x: Operand,
    scale: Operand,
    bias: Operand | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Operand:
    axes = range(x.axis(axis), x.rank)
    return _affine(b, _standardized(b, x, axes, epsilon, centred=b.node.op == "LayerNormalization"), scale, bias)


@RULES.on("InstanceNormalization")
def instance_normalization(
    b: Translator, x: Operand, scale: Operand, bias: Operand, *, epsilon: float = 1e-5
) -> Operand:
    return _affine(b, _standardized(b, x, range(2, x.rank), epsilon), *_per_channel(x, scale, bias))


@RULES.on("GroupNormalization")
def group_normalization(
    b: Translator,
    x: Operand,
    scale: Operand,
    bias: Operand,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Operand:
    channels = x.shape[x.fixed_axis(1)]
    require(num_groups > 0 and channels % num_groups == 0, "its groups do not fit its channels")
    require(scale.shape == bias.shape == (channels,), "its scale or bias does not fit its channels")
    groups = x.regrouped(1, 2, [num_groups, channels // num_groups])
    vectors = [each.regrouped(0, 1, groups.shape[1:3]) for each in (scale, bias)]
    result = _affine(b, _standardized(b, groups, range(2, groups.rank), epsilon), *_per_channel(groups, *vectors))
    return result.regrouped(1, 3, [channels])


@RULES.on("MeanVarianceNormalization")
def mean_variance_normalization(b: Translator, x: Operand, *, axes: Sequence[int] = (0, 2, 3)) -> Operand:
    return _standardized(b, x, axes, 1e-18)


@RULES.on("LpNormalization")
def lp_normalization(b: Translator, x: Operand, *, axis: int = -1, p: int = 2) -> Operand:
    """CNTK's reciprocal of 0 is 0, which is just what a vector of zeros needs."""
    wide = widened(b, x)
    return converted(b, wide * b.apply("Reciprocal", lp_norm(b, wide, [axis], p)), x.dtype)


@RULES.on("LRN")
def local_response(
    b: Translator, x: Operand, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Operand:
    require(size > 0, f"its size is {size}")
    channels = x.shape[x.fixed_axis(1)]
    before, after = min((size - 1) // 2, channels - 1), min(size // 2, channels - 1)
    require(before + after < _MOST_NEIGHBOURS, f"it spans more than {_MOST_NEIGHBOURS} channels")
    wide = widened(b, x)
    squares = padded(b, wide * wide, {1: (before, after)})
    neighbours = [sliced(b, squares, {1: range(start, start + channels)}) for start in range(before + after + 1)]
    energy = scaled(b, reduce(operator.add, neighbours), alpha / size) + bias
    return converted(b, wide * b.apply("Pow", energy, -beta), x.dtype)
