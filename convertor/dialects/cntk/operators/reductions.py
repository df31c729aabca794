"""Operators that look at a whole sample, or at some of its axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from convertor.dialects.cntk.operator import Operator, built_in, require
from convertor.dialects.cntk.shapes import axis_index, flat, may_equal, result_type, size_of, text
from convertor.ir import Array, TensorType


def log_sum_exp(x: Array, axis: int | tuple[int, ...], keepdims: bool = True) -> Array:
    peak = x.max(axis, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0)
    result = np.log(np.exp(x - peak).sum(axis, keepdims=True)) + peak
    return result if keepdims else result.squeeze(axis)


class SoftmaxFamily(Operator):
    """Works on the whole sample, whatever its rank; on a value without dynamic axes, along the last axis only."""

    def infer(self, x: TensorType) -> TensorType:
        return result_type(x.dims, x)

    def evaluate(self, x: Array) -> Array:
        whole_sample = self.output_type.batch or x.ndim == 1
        return self.along_last_axis(flat(x) if whole_sample else x).reshape(x.shape)

    def along_last_axis(self, x: Array) -> Array:
        raise NotImplementedError


@built_in
class Softmax(SoftmaxFamily):
    def along_last_axis(self, x: Array) -> Array:
        weights = np.exp(x - x.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)


@built_in
class LogSoftmax(SoftmaxFamily):
    def along_last_axis(self, x: Array) -> Array:
        shifted = x - x.max(-1, keepdims=True)
        return shifted - log_sum_exp(shifted, -1)


@built_in
class Hardmax(SoftmaxFamily):
    """1 at the first maximum of the whole sample."""

    def along_last_axis(self, x: Array) -> Array:
        result = np.arange(x.shape[-1]) == x.argmax(-1, keepdims=True)
        return result.astype(x.dtype)


_REDUCERS: dict[str, Callable[..., Any]] = {
    "Sum": np.sum,
    "Mean": np.mean,
    "Max": np.max,
    "Min": np.min,
    "Prod": np.prod,
    "LogSum": log_sum_exp,
    "Argmax": np.argmax,
    "Argmin": np.argmin,
}


@built_in
class ReduceElements(Operator):
    """Reduces `axes` of each sample (None: all of them), or time, or the batch, or everything. Indices are floats."""

    reduction: Literal["Sum", "Mean", "Max", "Min", "Prod", "LogSum", "Argmax", "Argmin"]
    over: Literal["sample", "time", "batch", "all"] = "sample"
    axes: tuple[int, ...] | None = None
    keep_dims: bool = True

    def __post_init__(self) -> None:
        require(self.over == "sample" or self.axes is None, f"a reduction over {self.over} takes no axes")
        require(self.over == "sample" or not self.finds_index, f"{self.reduction} works only within a sample")

    @property
    def finds_index(self) -> bool:
        return self.reduction in ("Argmax", "Argmin")

    def sample_axes(self, rank: int) -> tuple[int, ...]:
        if self.over in ("time", "batch"):
            return ()
        if self.axes is None:
            return tuple(range(rank))
        # An axis beyond the rank has size 1, as everywhere in CNTK.
        return tuple(sorted({axis_index(axis, rank) for axis in self.axes if axis >= -rank}))

    def infer(self, x: TensorType) -> TensorType:
        require(self.over != "time" or x.sequence, "it reduces over time, but its input is no sequence")
        require(self.over != "batch" or not x.sequence, "it reduces over the batch, but its input is a sequence")
        axes = self.sample_axes(len(x.dims))
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.dims) if self.keep_dims or axis not in axes)
        return result_type(shape, x) if self.over == "sample" else TensorType(x.dtype, shape, batch=self.over == "time")

    def evaluate(self, x: Array) -> Array:
        """Over time, `x` is one sequence."""
        axes = [axis + 1 for axis in self.sample_axes(x.ndim - 1)] + ([] if self.over == "sample" else [0])
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        gathered = x.transpose(*kept, *axes).reshape(*(x.shape[axis] for axis in kept), -1)
        result = np.asarray(_REDUCERS[self.reduction](gathered, -1, keepdims=True), x.dtype)
        return result.reshape(
            [
                1 if axis in axes else n
                for axis, n in enumerate(x.shape)
                if axis == 0 or self.keep_dims or axis not in axes
            ]
        )


@built_in
class SumColumnElements(Operator):
    """The sum of each sample."""

    def infer(self, x: TensorType) -> TensorType:
        return result_type((1,), x)

    def evaluate(self, x: Array) -> Array:
        return flat(x).sum(1, keepdims=True)


@built_in
class CosDistance(Operator):
    """The cosine similarity of two whole samples; 0 if one is all zero."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require(may_equal(size_of(a.dims), size_of(b.dims)), f"it compares {text(a.dims)} with {text(b.dims)}")
        return result_type((), a, b)

    def evaluate(self, a: Array, b: Array) -> Array:
        a, b = flat(a), flat(b)
        norms = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
        return np.where(norms == 0, 0, (a * b).sum(1) / norms)


@built_in
class TopK(Operator):
    """The largest values along the last axis, descending, and their indices as floats. Ties come in any order."""

    count: int

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        require(x.dims, "its input has no axis")
        size = x.dims[-1]
        require(0 < self.count <= (size if isinstance(size, int) else self.count), f"it takes {self.count} of {size}")
        result = result_type((*x.dims[:-1], self.count), x)
        return result, result

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        indices = np.argsort(-x, axis=-1, kind="stable")[..., : self.count]
        return np.take_along_axis(x, indices, -1), indices.astype(x.dtype)
