"""Resize. Each axis is resampled on its own, by copying entries or by a constant matrix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from convertor.core.errors import require
from convertor.dialects.onnx.resize import Resize
from convertor.ir import Array, Value
from convertor.translate.to_cntk.limits import FIX_THE_LENGTH, require_small_constant
from convertor.translate.to_cntk.operand import Operand, known, sizes_in
from convertor.translate.to_cntk.rules.elementwise import require_float
from convertor.translate.to_cntk.rules.products import matmul
from convertor.translate.to_cntk.rules.rearranging import move_axis, picked
from convertor.translate.to_cntk.rules.shapes import expanded
from convertor.translate.to_cntk.sizes import Size
from convertor.translate.to_cntk.translator import RULES, Translator


@RULES.on("Resize", doc="constant scales or sizes; not along batch or time; no `tf_crop_and_resize`")
def resize(b: Translator, x: Operand, *inputs: Operand | None, **_: Any) -> Operand:
    def entries(value: Value) -> Sequence[Size] | Array:
        given = b.operands[value]
        return given.array.ravel() if given.dtype.is_float else sizes_in(given)

    meaning = Resize.of(b.node, entries, b.full_shape(x))
    for axis, change in meaning.axes.items():
        size = x.shape[x.fixed_axis(axis)]
        require(change.is_fixed, "it resizes to a free size", FIX_THE_LENGTH)
        require_small_constant(change.new)
        if meaning.mode == "nearest":
            x = _copy_entries(b, x, axis, meaning.nearest(axis))
            continue
        require_float(x)
        require(not b.bounds_of(x).masked, "it would spread the infinities in its input")
        require_small_constant(max(size, 2 * meaning.reach(axis)) * change.new)
        (cells, weights), matrix = meaning.taps(axis), np.zeros((size, change.new))
        np.add.at(matrix, (cells, np.arange(change.new)), weights)
        x = _times_matrix(b, x, axis, matrix)
    return x


def _times_matrix(b: Translator, x: Operand, axis: int, matrix: Array) -> Operand:
    return move_axis(b, matmul(b, move_axis(b, x, axis, -1), known(matrix.astype(b.common_dtype(x).numpy))), -1, axis)


def _copy_entries(b: Translator, x: Operand, axis: int, indices: Array) -> Operand:
    size, count = x.shape[axis], len(indices)
    if count % size or not np.array_equal(indices, np.arange(count) // (count // size)):
        return picked(b, x, axis, indices)
    copies = expanded(b, x.unsqueezed(axis + 1), [count // size, *[1] * (x.rank - axis - 1)])
    return copies.regrouped(axis, axis + 2, [count])
