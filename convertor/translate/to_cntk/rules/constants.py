"""Operators that make a value from attributes and shapes alone."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.operator import require
from convertor.dialects.onnx.inference import constant_of
from convertor.ir import Tensor
from convertor.translate.to_cntk import sizes
from convertor.translate.to_cntk.limits import (
    needs_fixed_length,
    require_separate_samples,
    require_small_constant,
    require_small_when_dense,
)
from convertor.translate.to_cntk.operand import Operand, known, sizes_in
from convertor.translate.to_cntk.rules.shapes import expand
from convertor.translate.to_cntk.steps import positions
from convertor.translate.to_cntk.table import translates
from convertor.translate.to_cntk.translator import Translator


@translates("Constant")
def constant(b: Translator, *, sparse_value: object = None, **_: Any) -> Operand:
    require_small_when_dense(sparse_value)
    tensor = constant_of(b.node.output, b.graph)
    if tensor is None:
        raise ConvertorError("it has no value")
    return Operand(tensor, tensor.shape, tensor.dtype)


@translates("Shape")
def shape_of(b: Translator, x: Operand, *, start: int = 0, end: int | None = None) -> Operand:
    return known(np.array(b.full_shape(x)[start:end], object))


@translates("Size")
def size_of(b: Translator, x: Operand) -> Operand:
    return known(np.array(sizes.product(*b.full_shape(x)), object))


@translates("Range", limits="of constants, or up to the length of a sequence")
def arange(b: Translator, start: Operand, limit: Operand, delta: Operand, *, stash_type: int = 1) -> Operand:
    first, step = start.number, delta.number
    if limit.sizes is None:
        require(step and math.isfinite((limit.number - first) / step), "its range has no end")
        count = math.ceil(max((limit.number - first) / step, 0))
        require_small_constant(count)
        return known((first + np.arange(count) * step).astype(start.dtype.numpy))
    (stop,) = sizes_in(limit)
    length = sizes.sequence_length(stop)
    if length is None or step < 1 or first % 1 or step % 1:
        raise needs_fixed_length()
    steps = positions(b, length.plus(int(step - first) - 1).divided(int(step)))
    steps = b.apply("ElementTimes", steps, step) if step != 1 else steps
    steps = b.apply("Plus", steps, first) if first else steps
    return steps.with_source(b.value(steps), dtype=start.dtype)


@translates("ConstantOfShape")
def filled(b: Translator, shape: Operand, *, value: Tensor | None = None) -> Operand:
    require(value is None or value.size == 1, "its value is not one number")
    return expand(b, known(value.numpy().reshape(()) if value else np.zeros((), np.float32)), shape)


@translates("EyeLike", limits="the main diagonal, in the input's element type")
def eye(b: Translator, like: Operand, *, k: int = 0) -> Operand:
    require(like.rank == 2 and k == 0, "CNTK marks only the main diagonal of a matrix")
    if like.times:
        raise needs_fixed_length()
    if like.batch_axis is None:
        require_small_constant(like.size)
        tensor = Tensor.lazy(like.dtype, like.shape, lambda: np.eye(like.shape[0], like.shape[1], 0, like.dtype.numpy))
        return Operand(tensor, like.shape, like.dtype)
    require_separate_samples(like.batch_axis == 0 and like.shape[0] == 1)
    return like.with_source(b.add("EyeLikeOp", b.value(like, like.shape[1:])))
