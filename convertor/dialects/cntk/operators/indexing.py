"""Operators that turn indices into elements. CNTK's indices are floats."""

from __future__ import annotations

import numpy as np

from convertor.core.errors import require
from convertor.dialects.cntk.operator import Operator, built_in
from convertor.dialects.cntk.shapes import axis_index, may_equal, result_type, text
from convertor.ir import Array, TensorType


@built_in
class Gather(Operator):
    """`table[indices]`. Fractions are cut off."""

    moves_elements = True
    index_inputs = (0,)

    def infer(self, indices: TensorType, table: TensorType) -> TensorType:
        require(table.dims and not table.batch, "its table must have a static axis, and no dynamic ones")
        return result_type(indices.dims + table.dims[1:], table, indices)

    def evaluate(self, indices: Array, table: Array) -> Array:
        require(np.all((indices > -1) & (indices < table.shape[1])), f"an index lies outside 0 to {table.shape[1] - 1}")
        return table[0][indices.astype(np.int64)]


@built_in
class OneHot(Operator):
    """Inserts an axis of `classes` at `axis` of the result. An index out of range gives zeros."""

    exact = True
    classes: int
    axis: int = -1
    index_inputs = (0,)

    def infer(self, indices: TensorType) -> TensorType:
        require(self.classes > 0, f"it has {self.classes} classes")
        axis = axis_index(self.axis, len(indices.dims) + 1)
        return result_type((*indices.dims[:axis], self.classes, *indices.dims[axis:]), indices)

    def evaluate(self, indices: Array) -> Array:
        hot = np.floor(indices)[..., None] == np.arange(self.classes)
        return np.moveaxis(hot, -1, 1 + axis_index(self.axis, indices.ndim)).astype(indices.dtype)


@built_in
class EyeLikeOp(Operator):
    """Ones on the diagonal of a value with two axes, of which the batch may be one."""

    exact = True
    layout_inputs = (0,)

    def infer(self, like: TensorType) -> TensorType:
        require(not like.sequence and len(like.dims) + like.batch == 2, f"its input is {like}, not a matrix")
        return result_type(like.dims, like)

    def evaluate(self, like: Array) -> Array:
        return np.eye(like.shape[-2], like.shape[-1], dtype=like.dtype).reshape(like.shape)


@built_in
class Diagonal(Operator):
    """The diagonal of a square matrix without dynamic axes, with a last axis of size 1."""

    moves_elements = True

    def infer(self, x: TensorType) -> TensorType:
        require(not x.batch and len(x.dims) == 2 and may_equal(*x.dims), f"{text(x.dims)} is not one square matrix")
        return result_type((x.dims[0], 1), x)

    def evaluate(self, x: Array) -> Array:
        return np.diagonal(x, axis1=1, axis2=2)[..., None]
