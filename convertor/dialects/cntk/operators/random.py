"""Operators that draw random numbers."""

from __future__ import annotations

from typing import Literal

import numpy as np

from convertor.core.errors import require
from convertor.dialects.cntk.operator import Operator, built_in
from convertor.dialects.cntk.operators.criteria import TrainingOnly
from convertor.dialects.cntk.shapes import result_type, size_of
from convertor.ir import Array, DType, TensorType


@built_in
class RandomDistribution(Operator):
    """Draws numbers like its input, or without one in `shape`. The distribution is CNTK's; the draws are not.

    The arguments are low and high, mean and deviation, location and scale, or the probability of a 1.
    """

    distribution: Literal["uniform", "normal", "gumbel", "bernoulli"]
    arguments: tuple[float, ...]
    shape: tuple[int, ...] = ()
    dtype: Literal["float64", "float32", "float16"] = "float32"
    layout_inputs = (0,)
    deterministic = False

    def __post_init__(self) -> None:
        count = 1 if self.distribution == "bernoulli" else 2
        require(len(self.arguments) == count, f"the {self.distribution} distribution takes {count} arguments")
        require(all(size > 0 for size in self.shape), "its shape is not fixed")

    def infer(self, like: TensorType | None = None) -> TensorType:
        return TensorType(DType(self.dtype), self.shape) if like is None else result_type(like.dims, like)

    def evaluate(self, like: Array | None = None) -> Array:
        like = np.empty((1, *self.shape), self.dtype) if like is None else like
        generator = np.random.default_rng()
        if self.distribution == "bernoulli":
            return np.asarray(generator.random(like.shape) < self.arguments[0], like.dtype)
        draws = getattr(generator, self.distribution)(*self.arguments, like.shape)
        return draws.astype(like.dtype)


@built_in
class RandomSample(TrainingOnly):
    count: int = 1
    duplicates: bool = True

    def infer(self, first: TensorType, *others: TensorType) -> TensorType:
        return TensorType(first.dtype, (self.count, size_of(first.dims)))


@built_in
class RandomSampleInclusionFrequency(RandomSample):
    def infer(self, first: TensorType, *others: TensorType) -> TensorType:
        return TensorType(first.dtype, (size_of(first.dims),))
