"""The sizes and lengths of the sequence axes.

A sequence is `[batch, time, ...]`, padded at its end. The padding may hold anything, even NaN, so it is masked with
Where, and only before a node that combines steps. Nodes built here that nothing reads are removed at the end.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from convertor.dialects.onnx.builder import Builder
from convertor.ir import DType, Value
from convertor.translate.to_onnx.operand import Operand


@dataclass(frozen=True, slots=True)
class Axis:
    """`batch` and `size` are int64 `[1]`, `positions` counts up to `size`, and `ends` is the lengths as a column.

    `lengths`, `[batch]`, and `mask`, `[batch, time]`, are None if every sequence fills the axis.
    """

    batch: Value
    size: Value
    positions: Value
    ends: Value
    lengths: Value | None
    mask: Value | None


class TimeAxes:
    def __init__(self, b: Builder) -> None:
        self._b = b
        self._axes: dict[str | None, Axis] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._axes

    def __getitem__(self, name: str | None) -> Axis:
        return self._axes[name]

    def define(self, name: str, sequences: Value, lengths: Value | None) -> None:
        """Define the axis from a value that has it, unless it is defined already."""
        if name in self._axes:
            return
        b = self._b
        scope, b.scope = b.scope, name
        batch, size = b.Shape(sequences, end=1), b.Shape(sequences, start=1, end=2)
        positions = self.count_to(size)
        ends = b.Expand(size, b.sizes(batch, [1])) if lengths is None else b.Unsqueeze(lengths, [1])
        self._axes[name] = Axis(batch, size, positions, ends, lengths, lengths and b.Less(positions, ends))
        b.scope = scope

    def lengths(self, x: Operand) -> Value | None:
        """The int64 `[batch]` lengths of the sequences in `x`; None if they are known to fill the time axis."""
        return self[x.type.sequence].lengths if x.lead == 2 else None

    def masked(self, x: Operand, fill: float) -> Operand:
        """`x` with `fill` for its padding."""
        mask = self[x.type.sequence].mask if x.lead == 2 else None
        if mask is None:
            return x
        return replace(x, value=self._b.Where(self.spread(mask, 2, len(x.stored)), x.value, fill))

    def spread(self, value: Value, rank: int, added: int) -> Value:
        """A value of `rank` with axes of size 1 after its own, so that it broadcasts against samples."""
        return self._b.Unsqueeze(value, list(range(rank, rank + added))) if added else value

    def count_to(self, size: Value | int) -> Value:
        """0, 1, … below `size`."""
        stop = np.array(size, np.int64) if isinstance(size, int) else self._b.Squeeze(size, [0])
        return self._b.Range(np.array(0, np.int64), stop, np.array(1, np.int64))

    def longest(self, lengths: Value) -> Value:
        """The size, as int64 `[1]`, of an axis that holds these lengths. It is at least 1: few operators take 0."""
        return self._b.Max(self._b.ReduceMax(lengths), 1)

    def take(self, sequences: Value, steps: Value) -> Value:
        """Gather different steps from each sequence. `steps` is `[batch]` or `[batch, count]`."""
        return self._b.GatherND(sequences, self._b.Unsqueeze(steps, [-1]), batch_dims=1)


def uncast(value: Value) -> Value | None:
    """The integers that these floats were cast from. CNTK's indices are floats, which round large integers."""
    source = value.producer.operands[0] if value.producer and value.producer.op == "Cast" else value
    return source if source.tensor_type.dtype is DType.INT64 else None
