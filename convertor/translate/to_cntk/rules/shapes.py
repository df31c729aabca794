"""Operators that change a shape, repeat elements, or make a value from shapes alone."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from convertor.core.errors import require
from convertor.ir import DType, Tensor
from convertor.translate.to_cntk import sizes
from convertor.translate.to_cntk.broadcast import unpack
from convertor.translate.to_cntk.limits import (
    FIX_THE_LENGTH,
    mixes_samples,
    needs_fixed_length,
    require_addressable,
    require_separate_samples,
    require_small_constant,
)
from convertor.translate.to_cntk.operand import Dynamic, Operand, integers, known, moved, sizes_in
from convertor.translate.to_cntk.sizes import BATCH, Length, Size, factor_of, lengths_of, product, quotient, size
from convertor.translate.to_cntk.steps import positions
from convertor.translate.to_cntk.translator import RULES, Translator, broadcast


@RULES.on("Identity")
def identity(b: Translator, x: Operand) -> Operand:
    return x


@RULES.on("Dropout", doc="not in training mode; no mask output")
def dropout(
    b: Translator, x: Operand, ratio: Operand | None = None, training_mode: Operand | None = None, *, seed: int = 0
) -> Operand:
    require(training_mode is None or training_mode.scalar == 0, "it may run in training mode")
    return x


@RULES.on("Expand")
def expand(b: Translator, x: Operand, shape: Operand) -> Operand:
    return expanded(b, x, sizes_in(shape))


def expanded(b: Translator, x: Operand, shape: Sequence[Size]) -> Operand:
    """`x` broadcast against `shape`."""
    x = x.with_rank(len(shape))
    fixed: list[int] = []
    added: list[Dynamic] = []
    for axis, (own, wanted) in enumerate(zip(b.full_shape(x), [1] * (x.rank - len(shape)) + [*shape], strict=True)):
        lengths = () if wanted == own else lengths_of(wanted)
        is_new_batch = BATCH in lengths
        if wanted not in (1, own) and (own != 1 if is_new_batch else x.batch_axis == axis):
            raise mixes_samples()
        require_separate_samples(not is_new_batch or x.batch_axis is None)
        if len(lengths) > 1 or (wanted != 1 and isinstance(wanted, int) and x.dynamic_on(axis) and wanted != own):
            raise needs_fixed_length()
        fixed.append(1 if wanted == own else factor_of(wanted))
        added += [Dynamic(axis, length) for length in lengths]
    x = _repeated(b, x, broadcast(x.shape, tuple(fixed)))
    for each in added:
        x = _on_axis(b, x, each)
    return x


def _repeated(b: Translator, x: Operand, shape: tuple[int, ...]) -> Operand:
    require_addressable(shape)
    if shape == x.shape:
        return x
    grown = [new if old == 1 else 1 for old, new in zip(x.shape, shape, strict=True)]
    # Copies of weights would drift apart in training. Those for a fixed batch are merged again when they meet it.
    if x.is_known and (not x.trainable or b.batch_size in set(grown) - {1}):
        require_small_constant(math.prod(shape))
        return moved(lambda array: np.broadcast_to(array, shape), x)
    require_small_constant(math.prod(grown))
    return x * known(np.broadcast_to(np.float32(1), grown))


def _on_axis(b: Translator, x: Operand, added: Dynamic) -> Operand:
    """`x` repeated for each sample or time step."""
    if added.length == BATCH or not (x.times or b.time.loop):
        return x.with_source(b.time.on(added.length, b.value(x, unpacked=True))).with_dynamic(added)
    if x.shape[added.axis] > 1:
        raise needs_fixed_length()
    ones = Operand(b.time.ones(added.length), (1,) * x.rank, DType.BOOL, (added,))
    return b.apply("ElementTimes", unpack(b, ones) if b.time.loop else ones, x, dtype=x.dtype)


@RULES.on("Tile")
def tile(b: Translator, x: Operand, repeats: Operand) -> Operand:
    counts = sizes_in(repeats)
    require(len(counts) == x.rank, "its repeats do not fit its input")
    for axis, count in enumerate(counts):
        if count != 1:
            shape = b.full_shape(x)
            copies = expanded(b, x.unsqueezed(axis), [count if each == axis else 1 for each in range(x.rank + 1)])
            x = reshaped(b, copies, [*shape[:axis], product(count, shape[axis]), *shape[axis + 1 :]])
    return x


@RULES.on("Reshape", doc="batch and time may merge with their neighbours, but not move")
def reshape(b: Translator, x: Operand, shape: Operand, *, allowzero: int = 0) -> Operand:
    full = b.full_shape(x)
    sizes = [full[x.axis(axis)] if n == 0 and not allowzero else n for axis, n in enumerate(sizes_in(shape))]
    sizes = _with_own_length(x, sizes)
    if -1 in sizes:
        given = product(-1, *sizes)
        require(factor_of(given) > 0, "its shape has a 0 or a second -1")
        total = product(*full)
        # Rounding is right for a Div node, but not here.
        rest = quotient(total, given) if factor_of(total) % factor_of(given) == 0 else None
        _require_fit(x, rest is not None)
        sizes[sizes.index(-1)] = rest or 0
    return reshaped(b, x, sizes)


def _with_own_length(x: Operand, sizes: list[Size]) -> list[Size]:
    """A shape may name the length of another sequence, which is then the same."""
    named = [length for each in sizes for length in lengths_of(each) if length != BATCH]
    if -1 in sizes or len(named) != 1 or len(x.times) != 1:
        return sizes
    own = x.times[0].length
    return [size(factor_of(n), *(own if each != BATCH else each for each in lengths_of(n))) for n in sizes]


def _require_fit(x: Operand, condition: object) -> None:
    require(condition or not x.times, "it would move or split a time axis, or give it a fixed size", FIX_THE_LENGTH)
    require_separate_samples(condition or x.batch_axis is None)
    require(condition, f"its new shape does not fit {list(x.shape)}")


def reshaped(b: Translator, x: Operand, sizes: Sequence[Size]) -> Operand:
    """Each dynamic factor must keep its place in memory, and so have as many fixed elements before it as it had."""
    waiting, placed = list(x.dynamic), []
    shape: list[int] = []
    for axis, entry in enumerate(sizes):
        factor, lengths = factor_of(entry), Counter[Length](lengths_of(entry))
        while waiting:
            length = waiting[0].length
            outer, rest = divmod(math.prod(x.shape[: waiting[0].axis]) * waiting[0].outer, math.prod(shape) or 1)
            samples = b.batch_size if length == BATCH else None
            if rest or not outer or factor % (outer * (samples or 1)) or not (samples or lengths[length]):
                break
            factor //= samples or 1
            lengths -= Counter([length])
            placed.append(waiting.pop(0)._replace(axis=axis, outer=outer))
        _require_fit(x, not lengths.total())
        shape.append(factor)
    _require_fit(x, not waiting and math.prod(shape) == x.size)
    return x.viewed(shape, placed)


@RULES.on("Flatten")
def flatten(b: Translator, x: Operand, *, axis: int = 1) -> Operand:
    split, full = axis + x.rank * (axis < 0), b.full_shape(x)
    return reshaped(b, x, [product(*full[:split]), product(*full[split:])])


@RULES.on("Squeeze", doc="without `axes`, it keeps batch and time even where their size is 1")
def squeeze(b: Translator, x: Operand, axes: Operand | None = None) -> Operand:
    chosen = {x.fixed_axis(axis) for axis in (integers(axes) if axes else ())}
    if not chosen:
        full = b.full_shape(x)
        if any(lengths_of(each) and factor_of(each) == 1 for each in full):
            b.report.note(f"Squeeze {b.node.label!r} names no axes; it now keeps a batch or time axis of size 1")
        chosen = {axis for axis, each in enumerate(full) if each == 1}
    for axis in sorted(chosen, reverse=True):
        require(x.shape[axis] == 1, f"it drops an axis of size {x.shape[axis]}")
        x = x.squeezed(axis)
    return x


@RULES.on("Unsqueeze")
def unsqueeze(b: Translator, x: Operand, axes: Operand) -> Operand:
    added = integers(axes)
    for axis in sorted(map(x.with_rank(x.rank + len(added)).axis, added)):
        x = x.unsqueezed(axis)
    return x


@RULES.on("Constant")
def constant(b: Translator, **_: Any) -> Operand:
    return b.stored(b.node.output)


@RULES.on("Shape")
def shape_of(b: Translator, x: Operand, *, start: int = 0, end: int | None = None) -> Operand:
    return known(np.array(b.full_shape(x)[start:end], object))


@RULES.on("Size")
def size_of(b: Translator, x: Operand) -> Operand:
    return known(np.array(sizes.product(*b.full_shape(x)), object))


@RULES.on("Range", doc="of constants, or up to the length of a sequence")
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
    steps = steps * step if step != 1 else steps
    steps = steps + first if first else steps
    return steps.with_source(b.value(steps), dtype=start.dtype)


@RULES.on("ConstantOfShape")
def filled(b: Translator, shape: Operand, *, value: Tensor | None = None) -> Operand:
    require(value is None or value.size == 1, "its value is not one number")
    return expand(b, known(value.numpy().reshape(()) if value else np.zeros((), np.float32)), shape)


@RULES.on("EyeLike", doc="the main diagonal, in the input's element type")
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
