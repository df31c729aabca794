"""Losses and metrics. Each gives one number for the whole minibatch, and takes the labels first."""

from __future__ import annotations

import numpy as np

from convertor.core.errors import require
from convertor.dialects.cntk.operator import Operator, built_in
from convertor.dialects.cntk.operators.elementwise import clipped_log
from convertor.dialects.cntk.operators.reductions import log_sum_exp
from convertor.dialects.cntk.shapes import flat, may_equal, result_type, size_of, text
from convertor.ir import Array, TensorType


def _total(x: Array) -> Array:
    return np.reshape(x.sum(), 1)


class Total(Operator):
    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.dtype, ())


class Criterion(Operator):
    def infer(self, labels: TensorType, prediction: TensorType) -> TensorType:
        fits = may_equal(size_of(labels.dims), size_of(prediction.dims))
        require(fits, f"it compares {text(labels.dims)} with {text(prediction.dims)}")
        return TensorType(prediction.dtype, ())


@built_in
class SumElements(Total):
    def evaluate(self, x: Array) -> Array:
        return _total(x)


@built_in
class MatrixL1Reg(Total):
    def evaluate(self, x: Array) -> Array:
        return _total(np.abs(x))


@built_in
class MatrixL2Reg(Total):
    def evaluate(self, x: Array) -> Array:
        return np.sqrt(_total(x * x))


@built_in
class SquareError(Criterion):
    def evaluate(self, labels: Array, prediction: Array) -> Array:
        return _total(np.square(flat(labels) - flat(prediction)))


@built_in
class CrossEntropy(Criterion):
    def evaluate(self, labels: Array, prediction: Array) -> Array:
        return _total(-flat(labels) * clipped_log(flat(prediction)))


@built_in
class CrossEntropyWithSoftmax(Criterion):
    cancels = True

    def evaluate(self, labels: Array, prediction: Array) -> Array:
        return _total(flat(labels) * (log_sum_exp(flat(prediction)) - flat(prediction)))


@built_in
class Logistic(Criterion):
    """Minus the log of the probability given to each label of 0 or 1. Weights are scaled to sum to the batch size."""

    cancels = True

    def infer(self, labels: TensorType, prediction: TensorType, weights: TensorType | None = None) -> TensorType:
        super().infer(labels, weights or prediction)
        return super().infer(labels, prediction)

    def evaluate(self, labels: Array, prediction: Array, weights: Array | None = None) -> Array:
        labels, prediction = flat(labels), flat(prediction)
        losses = -clipped_log(labels * prediction + (1 - labels) * (1 - prediction))
        return _total(losses if weights is None else losses * flat(weights) / weights.sum() * len(losses))


@built_in
class ClassificationError(Criterion):
    """The number of samples whose label is not among the `top` best scores."""

    index_inputs = (2,)

    def infer(self, labels: TensorType, prediction: TensorType, top: TensorType | None = None) -> TensorType:
        require(top is None or (size_of(top.dims) == 1 and not top.batch), "its third input is not one number")
        return super().infer(labels, prediction)

    def evaluate(self, labels: Array, prediction: Array, top: Array | None = None) -> Array:
        best = np.argsort(-flat(prediction), axis=1, kind="stable")[:, : 1 if top is None else int(top.item())]
        return _total((best != flat(labels).argmax(1, keepdims=True)).all(1).astype(prediction.dtype))


class TrainingOnly(Operator):
    refusal = "it only serves training"

    def infer(self, first: TensorType, *others: TensorType) -> TensorType:
        return TensorType(first.dtype, ())


@built_in
class CosDistanceWithNegativeSamples(TrainingOnly):
    def infer(self, first: TensorType, *others: TensorType) -> TensorType:
        return result_type((None,), first)


@built_in
class EpochAccumulator(TrainingOnly):
    def infer(self, first: TensorType, *others: TensorType) -> TensorType:
        return TensorType(first.dtype, first.dims)


@built_in
class EditDistanceError(TrainingOnly):
    substitution_cost: float = 1.0
    deletion_cost: float = 1.0
    insertion_cost: float = 1.0
    squash: bool = False
    ignored_tokens: tuple[int, ...] = ()


@built_in
class ForwardBackward(TrainingOnly):
    blank_token: int = 0
    delay_limit: int = -1


@built_in
class LambdaRank(TrainingOnly):
    pass


@built_in
class NDCG1Eval(TrainingOnly):
    pass


@built_in
class SequenceWithSoftmax(TrainingOnly):
    pass


@built_in
class LatticeSequenceWithSoftmax(TrainingOnly):
    pass


@built_in
class ClassBasedCrossEntropyWithSoftmax(TrainingOnly):
    pass


@built_in
class NCEBasedCrossEntropyWithSoftmax(TrainingOnly):
    pass


@built_in
class DummyCriterion(TrainingOnly):
    pass
