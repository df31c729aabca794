"""Softmax and reductions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from convertor.core.errors import require
from convertor.dialects.cntk.operator import Operator, built_in
from convertor.dialects.cntk.shapes import axis_index, flat, may_equal, result_type, size_of, text
from convertor.ir import Array, TensorType

SMALLEST_NORM = 1e-30
"""CosDistance divides by this in place of a smaller norm."""


def log_sum_exp(x: Array) -> Array:
    """Reduces the last axis to size 1."""
    peak = x.max(-1, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0)
    return np.asarray(np.log(np.exp(x - peak).sum(-1, keepdims=True)) + peak)


def _running_log_sum(x: Array) -> Array:
    """CNTK adds one element at a time, which gives NaN as soon as the total and an element are the same infinity."""
    undefined = ((x == np.inf).sum(-1) > 1) | ((x[..., :2] == -np.inf).sum(-1) > 1)
    return np.where(undefined, np.nan, log_sum_exp(x)[..., 0])


def _running_extreme(pick: np.ufunc, x: Array) -> Array:
    """CNTK computes `best > element ? best : element`, so a NaN makes it forget the earlier elements."""
    result: Array = pick.reduce(x, -1)
    if np.isnan(result).any():
        forgotten = np.logical_or.accumulate(np.isnan(x[..., ::-1]), -1)[..., ::-1]
        result = pick.reduce(np.where(forgotten, x[..., -1:], x), -1)
    return result


def _index_of_maximum(x: Array) -> Array:
    """CNTK skips a NaN, unless it is the first element."""
    missing = np.isnan(x)
    missing[..., 0] = False
    return np.asarray((np.where(missing, -np.inf, x) if missing.any() else x).argmax(-1))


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
    cancels = True

    def along_last_axis(self, x: Array) -> Array:
        shifted = x - x.max(-1, keepdims=True)
        return shifted - log_sum_exp(shifted)


@built_in
class Hardmax(SoftmaxFamily):
    """1 at the first maximum of the whole sample."""

    exact = True

    def along_last_axis(self, x: Array) -> Array:
        result = np.arange(x.shape[-1]) == _index_of_maximum(x)[..., None]
        return result.astype(x.dtype)


# Each removes the last axis. CNTK accumulates in float64.
_REDUCERS: dict[str, Callable[[Array], Any]] = {
    "Sum": partial(np.sum, axis=-1, dtype=np.float64),
    "Mean": lambda x: x.sum(-1, np.float64).astype(np.promote_types(x.dtype, np.float32)) / x.shape[-1],
    "Prod": partial(np.prod, axis=-1, dtype=np.float64),
    "Max": partial(_running_extreme, np.maximum),
    "Min": partial(_running_extreme, np.minimum),
    "LogSum": _running_log_sum,
    "Argmax": _index_of_maximum,
    "Argmin": lambda x: _index_of_maximum(-x),
}


@built_in
class ReduceElements(Operator):
    """Reduces `axes` of each sample (None: all of them), or time, or the batch, or everything. Indices are floats.

    A mean that lists an axis twice divides by its size twice, as in CNTK.
    """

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

    @property
    def is_exact(self) -> bool:
        return self.finds_index or self.reduction in ("Max", "Min")

    def sample_axes(self, rank: int) -> tuple[int, ...]:
        if self.over in ("time", "batch"):
            return ()
        if self.axes is None:
            return tuple(range(rank))
        # An axis beyond the rank has size 1, as everywhere in CNTK.
        return tuple(sorted({axis_index(axis, rank) for axis in self.axes if axis >= -rank}))

    def extra_divisors(self, rank: int) -> list[int]:
        """The axes by whose sizes a mean is divided once more, because `axes` repeats them."""
        listed = Counter(axis_index(axis, rank) for axis in self.axes or () if axis >= -rank)
        return list((listed - Counter(set(listed))).elements()) if self.reduction == "Mean" else []

    def infer(self, x: TensorType) -> TensorType:
        require(self.over != "time" or x.sequence, "it reduces over time, but its input is no sequence")
        require(self.over != "batch" or not x.sequence, "it reduces over the batch, but its input is a sequence")
        axes = self.sample_axes(len(x.dims))
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.dims) if self.keep_dims or axis not in axes)
        return result_type(shape, x) if self.over == "sample" else TensorType(x.dtype, shape, batch=self.over == "time")

    def evaluate(self, x: Array) -> Array:
        """A reduction over time is called once for each sequence."""
        axes = [axis + 1 for axis in self.sample_axes(x.ndim - 1)] + ([] if self.over == "sample" else [0])
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        gathered = x.transpose(*kept, *axes).reshape(*(x.shape[axis] for axis in kept), -1)
        result = _REDUCERS[self.reduction](gathered)
        for axis in self.extra_divisors(x.ndim - 1):
            result = result / x.shape[axis + 1]
        return np.asarray(result, x.dtype).reshape(
            [
                1 if axis in axes else n
                for axis, n in enumerate(x.shape)
                if axis == 0 or self.keep_dims or axis not in axes
            ]
        )


@built_in
class SumColumnElements(Operator):
    """The sum of each sample."""

    sums = True

    def infer(self, x: TensorType) -> TensorType:
        return result_type((1,), x)

    def evaluate(self, x: Array) -> Array:
        return flat(x).sum(1, keepdims=True)


@built_in
class CosDistance(Operator):
    """The cosine similarity of two whole samples; 0 if one is all zero."""

    sums = True

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require(may_equal(size_of(a.dims), size_of(b.dims)), f"it compares {text(a.dims)} with {text(b.dims)}")
        return result_type((), a, b)

    def evaluate(self, a: Array, b: Array) -> Array:
        a, b = flat(a), flat(b)
        first, second = (np.linalg.norm(each.astype(np.float64), axis=1).clip(SMALLEST_NORM) for each in (a, b))
        return np.asarray((a * b).sum(1) / first / second, a.dtype)


@built_in
class TopK(Operator):
    """The largest values along the last axis, descending, and their indices as floats. Ties come in any order.

    CNTK leaves a NaN at an arbitrary place. Here it comes first, so that it is never lost.
    """

    exact = True
    count: int

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        require(x.dims, "its input has no axis")
        size = x.dims[-1]
        require(0 < self.count <= (size if isinstance(size, int) else self.count), f"it takes {self.count} of {size}")
        result = result_type((*x.dims[:-1], self.count), x)
        return result, result

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        indices = np.lexsort((-x, ~np.isnan(x)))[..., : self.count]
        return np.take_along_axis(x, indices, -1), indices.astype(x.dtype)
