"""Moves the steps of a sequence: picking, shifting, slicing, padding and concatenating along a free time axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from convertor.core.errors import require
from convertor.ir import DType, Value
from convertor.translate.to_cntk.bounds import Bounds
from convertor.translate.to_cntk.limits import FIX_THE_LENGTH, needs_fixed_length
from convertor.translate.to_cntk.operand import Dynamic, Operand, sample_shape
from convertor.translate.to_cntk.sizes import BATCH, Length, Size, sequence_length
from convertor.translate.to_cntk.translator import Translator

# Exporters write the largest int32 or int64 for "to the end".
ANY_SIZE = 2**31 - 1


def positions(b: Translator, length: Length, axis: int = 0, rank: int = 1) -> Operand:
    """0, 1, 2 ... along `axis`. The other axes have size 1."""
    b.time.require_outside_loop()
    return Operand(b.time.positions(length), (1,) * rank, DType.INT64, (Dynamic(axis, length),))


def sequence_value(b: Translator, x: Operand) -> Value:
    b.time.require_outside_loop()
    return b.value(x, sample_shape(x) or (1,))


def on_length(x: Operand, time: Dynamic, value: Value, length: Length | None) -> Operand:
    """`value`, which is like `x` but has another length on the axis `time`. None is a single step."""
    dynamic = [each._replace(length=length) if each == time and length else each for each in x.dynamic]
    result = Operand(value, x.shape, x.dtype, tuple(dynamic))
    return result if length else result.without_dynamic(time)


def step_at(b: Translator, x: Operand, time: Dynamic, index: int) -> Operand:
    """One step, on an axis of size 1. A negative index counts from the end."""
    value = sequence_value(b, x)
    if index in (0, -1):
        return on_length(x, time, b.time.end_step(value, last=index < 0), None)
    count = b.time.count(time.length)
    return on_length(x, time, b.time.take(value, b.plus(count if index < 0 else b.times(count, 0), index)), None)


def window(
    b: Translator,
    x: Operand,
    time: Dynamic,
    length: Length,
    start: int | Value,
    stride: int = 1,
    fill: float | None = None,
) -> Operand:
    """`length` steps, of which step t is `x[start + t * stride]`.

    Outside `x` the result is `fill`. None promises that no step lies outside.
    """
    value = sequence_value(b, x)
    if fill is None and isinstance(start, int) and (padding := b.time.paddings.get(x.source)):
        # Read the sequence from before its padding. A delay is then often enough.
        unpadded, front, fill = padding
        value, start = b.reshape(unpadded, sample_shape(x) or (1,)), start - front
    own = b.time.length_of(value)
    if length == own and stride == 1 and isinstance(start, int):
        op = "PastValue" if start < 0 else "FutureValue"
        shifted = b.add(op, value, steps=abs(start), initial_value=float(fill or 0)) if start else value
        return on_length(x, time, shifted, length)
    steps = b.time.positions(length)
    steps = b.times(steps, stride) if stride != 1 else steps
    steps = b.plus(steps, b.time.on(length, start) if isinstance(start, Value) else start) if start else steps
    if fill is None:
        return on_length(x, time, b.time.take(value, steps), length)
    inside = b.times(b.add("GreaterEqual", steps, 0), b.add("Less", steps, b.time.on(length, b.time.count(own))))
    return on_length(x, time, b.add("If", inside, b.time.take(value, b.times(steps, inside)), fill), length)


def pad_steps(b: Translator, x: Operand, time: Dynamic, front: int, back: int, fill: float) -> Operand:
    """Negative amounts remove steps."""
    result = window(b, x, time, time.length.plus(front + back), -front, fill=fill if max(front, back) > 0 else None)
    if min(front, back) >= 0:
        b.time.paddings[result.source] = sequence_value(b, x), front, fill
    return result


def pad_with_own_steps(b: Translator, x: Operand, time: Dynamic, front: int, back: int, mode: str) -> Operand:
    """Pad's modes `edge` and `reflect`."""
    if mode not in ("edge", "reflect") or min(front, back) < 0:
        raise needs_fixed_length()
    value, length = sequence_value(b, x), time.length.plus(front + back)
    fold = partial(b.add, "RectifiedLinear" if mode == "edge" else "Abs")
    last = b.time.on(length, b.minus(b.time.count(time.length), 1))
    steps = fold(b.minus(b.time.positions(length), front))
    return on_length(x, time, b.time.take(value, b.minus(last, fold(b.minus(last, steps)))), length)


def reverse_steps(b: Translator, x: Operand, time: Dynamic) -> Operand:
    return window(b, x, time, time.length, b.minus(b.time.count(time.length), 1), -1)


def slice_steps(b: Translator, x: Operand, time: Dynamic, start: Size, stop: Size, stride: int) -> Operand:
    """`x[start:stop:stride]`."""
    start, stop = (_from_the_end(bound, time.length) for bound in (start, stop))
    if stride < 0 and isinstance(start, int) and isinstance(stop, int):
        x, start, stop, stride = reverse_steps(b, x, time), -1 - start, -1 - stop, -stride
    if not isinstance(start, int) or stride < 0:
        raise needs_fixed_length()
    start = 0 if start < -ANY_SIZE + 1 else start
    first: int | Value = start
    if not isinstance(stop, int):
        other = sequence_length(stop)
        if other is None or start < 0:
            raise needs_fixed_length()
        length = other.plus(-start)
    elif stop >= ANY_SIZE if start == -1 else stop == start + 1:
        return step_at(b, x, time, start)
    else:
        before_end = 0 if stop >= ANY_SIZE else -stop if stop < 0 else None
        require(start >= 0 or before_end is not None, "its slice depends on the length in two ways", FIX_THE_LENGTH)
        most = stop - start if before_end is None else -start - before_end if start < 0 else None
        require(most is None or most > 0, "its slice is empty")
        length = time.length.plus(-(before_end or 0) - max(start, 0))
        length = length if most is None else length.at_most(most)
        if start < 0:
            first = b.add("RectifiedLinear", b.plus(b.time.count(time.length), start))
    if (first, stride, length) == (0, 1, time.length):
        return x
    return window(b, x, time, length.plus(stride - 1).divided(stride), first, stride)


def _from_the_end(bound: Size, length: Length) -> Size:
    """A bound such as `length - 1` as a negative number."""
    other = sequence_length(bound)
    excess = other.excess_over(length) if other else None
    return bound if excess is None else excess if excess < 0 else ANY_SIZE


def concat_steps(
    b: Translator, before: Sequence[Operand], x: Operand, time: Dynamic, after: Sequence[Operand]
) -> Operand:
    """The sequence `x` between single steps."""
    number, *others = {uniform_number(b, piece) for piece in (*before, *after)}
    if number is not None and not others:
        return pad_steps(b, x, time, len(before), len(after), number)
    result = pad_steps(b, x, time, len(before), len(after), 0.0)
    length = time.length.plus(len(before) + len(after))
    steps = positions(b, length, time.axis, x.rank)
    from_end = steps - replace(steps, source=b.time.count(length), dynamic=())
    places = [(steps, index) for index in range(len(before))] + [(from_end, index) for index in range(-len(after), 0)]
    for (counter, index), piece in zip(places, [*before, *after], strict=True):
        result = b.where(b.apply("Equal", counter, index), piece, result)
    return result


def uniform_number(b: Translator, x: Operand) -> float | None:
    """The number that all elements of `x` are known to have."""
    low, high, _ = b.bounds_of(x)
    return low if low == high else None


def selected_steps(b: Translator, counts: Operand) -> Operand:
    """CNTK's Where: for `[batch, time]` counts, each time index as often as its count says, on a new sequence axis."""
    time = counts.time_on(1) if counts.shape == (1, 1) else None
    require(time, "it selects steps, but not of a sequence of free length")
    if counts.source not in b.time.selections:
        name = b.time.new_name("selection")
        steps = b.time.selections[counts.source] = b.add("Where", sequence_value(b, counts), axis=name)
        b.time.define(steps, Length(name))
        b.bounds[steps] = Bounds(0, ANY_SIZE)
    steps = b.time.selections[counts.source]
    return replace(on_length(counts, counts.times[0], steps, b.time.length_of(steps)), dtype=DType.INT64)


def count_selected_steps(b: Translator, counts: Operand) -> Operand:
    steps = selected_steps(b, counts)
    (time,) = steps.times
    return on_length(steps, time, b.time.count(time.length), None).squeezed(1)


def cut_to_lengths(b: Translator, x: Operand, lengths: Operand) -> Operand:
    """CNTK's ToSequence: the fixed axis 1 becomes a sequence axis, with a length for each sample."""
    require(x.shape[0] == 1 and x.per_sample and lengths.size == 1, "its lengths are not one for each sample")
    name = b.time.new_name("steps")
    counts = b.value(b.where(b.apply("Less", lengths, 1.0), 1.0, lengths), (1,))
    steps = b.value(x, (x.shape[x.fixed_axis(1)], *(x.shape[2:] or (1,))))
    value = b.add("ToSequence", steps, b.time.on(BATCH, counts), axis=name)
    b.time.define(value, Length(name))
    return x.with_source(value, (1, 1, *x.shape[2:])).with_dynamic(Dynamic(1, Length(name)))
