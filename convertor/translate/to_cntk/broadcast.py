"""Makes the dynamic axes of several operands agree, so that CNTK broadcasts them as ONNX does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from convertor.core.errors import require
from convertor.dialects.cntk.builder import with_size
from convertor.ir import DType
from convertor.translate.to_cntk.limits import FIX_THE_LENGTH, needs_fixed_length, require_separate_samples
from convertor.translate.to_cntk.operand import Dynamic, Operand, in_place_of, known, sample_shape
from convertor.translate.to_cntk.sizes import BATCH

if TYPE_CHECKING:
    from convertor.translate.to_cntk.translator import Translator


def aligned(b: Translator, operands: Sequence[Operand]) -> tuple[list[Operand], tuple[Dynamic, ...]]:
    """The operands at one rank, and the dynamic axes of their elementwise combination."""
    rank = max(x.rank for x in operands)
    operands = [b.computed(x).with_rank(rank) for x in operands]
    dynamic: list[Dynamic] = []
    for axis in sorted({each.axis for x in operands for each in x.dynamic}):
        first, *others = sorted((x for x in operands if x.dynamic_on(axis)), key=lambda x: not _unpacks(x, axis))
        if any(_signature(x, axis) != _signature(first, axis) for x in others):
            require_separate_samples(all(x.batch_axis != axis for x in operands))
            raise needs_fixed_length()
        dynamic += first.dynamic_on(axis)
        operands = [x if x.dynamic_on(axis) else _constant_along(b, x, first, axis) for x in operands]
    require_separate_samples(sum(each.length == BATCH for each in dynamic) <= 1)
    times = [each for each in dynamic if each.length != BATCH]
    if len(times) == 2 and not any(each.unpacked for each in times):
        dynamic = [each._replace(unpacked=each is times[1]) for each in dynamic]
    is_held = len(times) <= 2 and sum(each.unpacked for each in dynamic) <= 1
    require(is_held, "it has more sequence axes than CNTK can combine", FIX_THE_LENGTH)
    return [_on_axes(b, x, dynamic) for x in operands], tuple(dynamic)


def _unpacks(x: Operand, axis: int) -> bool:
    return any(each.unpacked for each in x.dynamic_on(axis))


def _signature(x: Operand, axis: int) -> tuple[int, list[tuple[bool, int]]]:
    return x.shape[axis], [(each.length == BATCH, each.outer) for each in x.dynamic_on(axis)]


def _constant_along(b: Translator, x: Operand, other: Operand, axis: int) -> Operand:
    """`x` has a fixed size where `other` is dynamic. That fits if it is 1, or if `x` repeats for a fixed batch."""
    if x.shape[axis] == 1:
        return x
    if other.batch_axis != axis:
        raise needs_fixed_length()
    require_separate_samples(x.is_known and x.shape[axis] == b.full_shape(other)[axis])
    outer, rows = other.dynamic_on(axis)[0].outer, other.shape[axis]
    samples = x.regrouped(axis, axis + 1, [outer, x.shape[axis] // rows, rows // outer]).array
    first = samples.take([0], axis + 1)
    require_separate_samples(np.all(samples == first))
    first = first.reshape(with_size(x.shape, axis, rows))
    return in_place_of(x, known(first))


def on_fixed_batch(b: Translator, x: Operand) -> Operand:
    """A constant that repeats its first row for a fixed batch, such as a start state, gets the batch axis."""
    if not x.is_known or x.trainable or x.shape[:1] != (b.batch_size,) or b.batch_size == 1 or x.sizes is not None:
        return x
    if np.any(x.array != x.array[:1]):
        return x
    row = known(x.array[:1])
    return Operand(b.time.on(BATCH, b.value(row, row.shape[1:] or (1,))), row.shape, x.dtype, (Dynamic(0, BATCH),))


def _on_axes(b: Translator, x: Operand, dynamic: Sequence[Dynamic]) -> Operand:
    """Sequences that meet on one ONNX axis have equal lengths, even if CNTK has them on different axes."""
    wanted = [each for each in dynamic if x.dynamic_on(each.axis)]
    for own, target in zip(x.dynamic, wanted, strict=True):
        if target.unpacked and not own.unpacked:
            require(len(x.times) == 1, "it has more sequence axes than CNTK can combine", FIX_THE_LENGTH)
            x = unpack(b, x)
        elif own.length != target.length and not own.unpacked:
            x = x.with_source(b.time.on(target.length, b.value(x, unpacked=True)))
    return x.viewed(x.shape, wanted) if wanted else x


def unpack(b: Translator, x: Operand) -> Operand:
    """Move the sequence axis of `x` into its sample."""
    b.report.note("attention over a free length needs a free axis in the sample, which only cntk-v2 files have")
    value = b.add("UnpackSequence", b.value(x, sample_shape(x) or (1,)))
    return Operand(value, x.shape, x.dtype, tuple(each._replace(unpacked=each.length != BATCH) for each in x.dynamic))


def real_steps(b: Translator, x: Operand, unpacked: Dynamic) -> Operand:
    """False where the unpacked axis of `x` is padding, because another sequence of the batch is longer."""
    return Operand(b.time.real_steps(unpacked.length), (1,) * x.rank, DType.BOOL, (unpacked,))


def repack(b: Translator, x: Operand) -> Operand:
    """Make the unpacked axis a sequence axis again, if `x` has no other."""
    if x.unpacked is None or len(x.times) > 1 or b.time.loop is not None:
        return x
    value = b.add("ToSequenceLike", b.value(x, unpacked=True), b.time.layout(x.unpacked.length))
    return Operand(value, x.shape, x.dtype, tuple(each._replace(unpacked=False) for each in x.dynamic))
