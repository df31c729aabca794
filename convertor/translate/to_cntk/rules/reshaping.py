"""Constants, and operators that only read or change a shape. None of them moves an element."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.operator import require
from convertor.dialects.onnx.inference import constant_of
from convertor.ir import Tensor
from convertor.translate.to_cntk.operand import (
    Operand,
    integers,
    known,
    mixing,
    moved,
    require_addressable,
    require_apart,
    require_modest,
    require_modest_when_dense,
    sizes_in,
)
from convertor.translate.to_cntk.table import translates
from convertor.translate.to_cntk.translator import Translator, broadcast

_LONGEST_RANGE = 2**24


@translates("Identity")
def identity(b: Translator, x: Operand) -> Operand:
    return x


@translates("Dropout", limits="not in training mode; no mask")
def dropout(
    b: Translator, x: Operand, ratio: Any = None, training_mode: Operand | None = None, *, seed: int = 0
) -> Operand:
    require(training_mode is None or training_mode.scalar == 0, "it may run in training mode")
    return x


@translates("Constant")
def constant(b: Translator, *, sparse_value: object = None, **_: Any) -> Operand:
    require_modest_when_dense(sparse_value)
    tensor = constant_of(b.node.output, b.graph)
    if tensor is None:
        raise ConvertorError("it has no value")
    return Operand(tensor, tensor.shape, tensor.dtype)


def _sizes(b: Translator, x: Operand) -> Operand:
    powers = [axis == x.batch_axis and not b.batch_size for axis in range(x.rank)]
    return known(np.array(b.whole_shape(x), np.int64), np.array(powers, np.int64))


@translates("Shape", limits="a free batch size may serve only in other shapes")
def shape_of(b: Translator, x: Operand, *, start: int = 0, end: int | None = None) -> Operand:
    return moved(lambda sizes: sizes[start:end], _sizes(b, x))


@translates("Size", limits="as Shape")
def size_of(b: Translator, x: Operand) -> Operand:
    sizes = _sizes(b, x)
    return known(sizes.factors.prod(), sizes.powers.sum())


@translates("Range", limits="of constants")
def arange(b: Translator, *bounds: Operand, stash_type: int = 1) -> Operand:
    dtype = bounds[0].dtype
    start, limit, delta = (bound.number for bound in bounds)
    require(delta and (limit - start) / delta <= _LONGEST_RANGE, "its range is too long")
    count = math.ceil(max((limit - start) / delta, 0))
    return known((start + np.arange(count) * delta).astype(dtype.numpy))


@translates("ConstantOfShape")
def filled(b: Translator, shape: Operand, *, value: Tensor | None = None) -> Operand:
    require(value is None or value.size == 1, "its value is not one number")
    return expand(b, known(value.numpy().reshape(()) if value else np.zeros((), np.float32)), shape)


@translates("EyeLike", limits="the main diagonal, in the input's element type")
def eye(b: Translator, like: Operand, *, k: int = 0) -> Operand:
    require(like.rank == 2 and k == 0, "CNTK marks only the main diagonal of a matrix")
    if like.batch_axis is None:
        require_modest(like.size)
        tensor = Tensor.lazy(like.dtype, like.shape, lambda: np.eye(like.shape[0], like.shape[1], 0, like.dtype.numpy))
        return Operand(tensor, like.shape, like.dtype)
    require_apart(like.batch_axis == 0 and like.shape[0] == 1)
    return Operand(b.add("EyeLikeOp", b.value(like, like.shape[1:])), like.shape, like.dtype, 0)


@translates("Expand")
def expand(b: Translator, x: Operand, shape: Operand) -> Operand:
    return expanded(b, x, *sizes_in(shape))


def expanded(b: Translator, x: Operand, sizes: Sequence[int], batch_axis: int | None) -> Operand:
    """`x` broadcast against `sizes`, of which that at `batch_axis` is one sample's part."""
    x = x.with_rank(len(sizes))
    added = x.rank - len(sizes)
    sizes, batch_axis = [1] * added + list(sizes), None if batch_axis is None else batch_axis + added
    if x.batch_axis is not None:
        whole = b.whole_shape(x)[x.batch_axis]
        allowed = (1, whole) if b.batch_size or batch_axis == x.batch_axis else (1,)
        require_apart(sizes[x.batch_axis] in allowed and batch_axis in (None, x.batch_axis))
        require_apart(batch_axis is None or sizes[x.batch_axis] == whole)
        sizes[x.batch_axis], batch_axis = 1, None
    elif batch_axis is not None:
        require_apart(x.shape[batch_axis] == 1)
    shape = broadcast(x.shape, tuple(sizes))
    require_addressable(shape)
    if x.is_known and shape != x.shape:
        require_modest(math.prod(shape))
        x = moved(lambda array: np.broadcast_to(array, shape), x)
    elif shape != x.shape:
        grown = [new if old == 1 else 1 for old, new in zip(x.shape, shape, strict=True)]
        require_modest(math.prod(grown))
        x = b.apply("ElementTimes", x, known(np.broadcast_to(np.float32(1), grown)))
    return x if batch_axis is None else b.on_batch(x, batch_axis)


@translates("Reshape", limits="the batch may merge with the axes behind it, but not move")
def reshape(b: Translator, x: Operand, shape: Operand, *, allowzero: int = 0) -> Operand:
    sizes, batch_axis = sizes_in(shape)
    whole = b.whole_shape(x)
    for axis, size in enumerate(sizes):
        if size == 0 and not allowzero:
            sizes[axis] = whole[x.axis(axis)]
            if axis == x.batch_axis and not b.batch_size:
                require_apart(batch_axis is None)
                batch_axis = axis
    if -1 in sizes:
        axis, given = sizes.index(-1), -math.prod(sizes)
        require(given > 0, f"it cannot reshape to {sizes}")
        if x.batch_axis is not None and not b.batch_size and batch_axis is None:
            require_apart(x.size % given == 0)
            batch_axis = axis
        sizes[axis] = math.prod(whole) // given
    require(math.prod(sizes) == math.prod(whole), f"it cannot reshape {list(whole)} to {sizes}")
    return _reshaped(b, x, sizes, batch_axis)


def _reshaped(b: Translator, x: Operand, sizes: list[int], batch_axis: int | None) -> Operand:
    """`sizes` are for the fixed batch if there is one, and otherwise for one sample."""
    if x.batch_axis is None:
        require_apart(batch_axis is None)
        return x.viewed(sizes, None)
    samples, before = b.batch_size or 1, math.prod(x.shape[: x.batch_axis])
    for axis, size in enumerate(sizes):
        if (b.batch_size or axis == batch_axis) and math.prod(sizes[:axis]) == before and size % samples == 0:
            return x.viewed([*sizes[:axis], size // samples, *sizes[axis + 1 :]], axis)
    raise mixing()


@translates("Flatten")
def flatten(b: Translator, x: Operand, *, axis: int = 1) -> Operand:
    split, whole = axis + x.rank * (axis < 0), b.whole_shape(x)
    batch_axis = None if x.batch_axis is None else int(x.batch_axis >= split)
    return _reshaped(b, x, [math.prod(whole[:split]), math.prod(whole[split:])], batch_axis)


@translates("Squeeze", limits="a free batch needs `axes`")
def squeeze(b: Translator, x: Operand, axes: Operand | Sequence[int] | None = None) -> Operand:
    chosen = {x.sample_axis(axis) for axis in integers(axes or ())}
    if not chosen:
        require(x.batch_axis is None or b.batch_size or x.shape[x.batch_axis] > 1, "its rank depends on the batch size")
        chosen = {axis for axis, size in enumerate(b.whole_shape(x)) if size == 1}
    for axis in sorted(chosen, reverse=True):
        require(x.shape[axis] == 1, f"it drops an axis of size {x.shape[axis]}")
        x = x.regrouped(axis, axis + 1, [])
    return x


@translates("Unsqueeze")
def unsqueeze(b: Translator, x: Operand, axes: Operand | Sequence[int]) -> Operand:
    added = integers(axes)
    result = x.with_rank(x.rank + len(added))
    for axis in sorted(map(result.axis, added)):
        x = x.regrouped(axis, axis, [1])
    return x
