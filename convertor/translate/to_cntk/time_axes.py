"""CNTK's sequence axes. Only nodes that both file formats have are used, but for UnpackSequence."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from convertor.core.errors import require
from convertor.ir import UniqueNames, Value
from convertor.translate.to_cntk.bounds import Bounds
from convertor.translate.to_cntk.limits import FIX_THE_LENGTH
from convertor.translate.to_cntk.sizes import BATCH, Length

if TYPE_CHECKING:
    from convertor.translate.to_cntk.translator import Translator

# Floats count exactly this far.
_LONGEST = 2**24


class TimeAxes:
    """Builds the values that describe each axis, such as its positions, once and on first use."""

    def __init__(self, b: Translator) -> None:
        self._b = b
        self._names = UniqueNames([BATCH.name])
        self._layouts: dict[Length, Value] = {}
        self._lengths: dict[str | None, Length] = {None: BATCH}
        self._made: dict[tuple[str, Length], Value] = {}
        self.paddings: dict[object, tuple[Value, int, float]] = {}
        """For a padded sequence: the original, the number of steps put in front of it, and their value."""
        self.selections: dict[object, Value] = {}
        """The Where node of each condition."""
        self.loop: Length | None = None
        """The axis that a loop steps along, while its body is being translated."""

    def new_name(self, wanted: str) -> str:
        return self._names.claim(wanted)

    def define(self, layout: Value, length: Length) -> None:
        """Enter a value that is on the axis, such as an input."""
        self._layouts.setdefault(length, layout)
        self._lengths[layout.tensor_type.sequence] = length

    def length_of(self, value: Value) -> Length:
        return self._lengths[value.tensor_type.sequence]

    def layout(self, length: Length) -> Value:
        """A value on the axis. For `BATCH`, one with a batch axis and no sequence axis."""
        b = self._b
        if length not in self._layouts:
            if length == BATCH:
                require(self._layouts, "it needs a batch axis, and no input has one")
                self.define(self.end_step(self._filled(next(iter(self._layouts)), 0), last=False), BATCH)
            else:  # Where repeats a step as often as its condition says.
                root = length.root
                counts = b.times(self.is_end(root, last=False), self.on(root, self.count(length)))
                self.define(b.add("Where", counts, axis=self.new_name(f"{root.name}_part")), length)
        return self._layouts[length]

    def on(self, length: Length, value: Value) -> Value:
        """`value` on the axis: repeated if it has no sequence axis, and otherwise already of that length."""
        type = value.tensor_type
        if type.batch and (length == BATCH or self.length_of(value) == length):
            return value
        return self._b.add("ReconcileDynamicAxis", value, self.layout(length))

    def together(self, *values: Value) -> list[Value]:
        """The inputs of one node. If one is a sequence, CNTK wants all that have a batch axis on its axis."""
        length = next((self.length_of(value) for value in values if value.tensor_type.sequence), BATCH)
        return [self.on(length, value) if value.tensor_type.batch else value for value in values]

    def _once(self, role: str, length: Length, build: Callable[[], Value]) -> Value:
        if (role, length) not in self._made:
            self._made[role, length] = build()
        return self._made[role, length]

    def _filled(self, length: Length, number: float) -> Value:
        return self._once(str(number), length, lambda: self.on(length, self._b.filled((1,), number)))

    def zeros(self, length: Length) -> Value:
        return self._filled(length, 0)

    def ones(self, length: Length) -> Value:
        return self._filled(length, 1)

    def is_end(self, length: Length, *, last: bool) -> Value:
        """1 at the first or last step, and 0 elsewhere."""
        op = "FutureValue" if last else "PastValue"
        return self._once(op, length, lambda: self._b.add(op, self.zeros(length), initial_value=1.0))

    def positions(self, length: Length) -> Value:
        """0, 1, 2 and so on."""

        def build() -> Value:
            position = self._b.add("PastValue", self.ones(length), shape=(1,))
            self._b.close_loop(position, self._b.plus(position, self.ones(length)))
            self._b.bounds[position] = Bounds(0, _LONGEST)
            return position

        return self._once("positions", length, build)

    def count(self, length: Length) -> Value:
        """The length of each sequence as a number; for `BATCH`, the batch size."""
        return self._once("count", length, lambda: self._count(length))

    def _count(self, length: Length) -> Value:
        b = self._b
        if length.base is not None:
            count = b.plus(self.count(length.base), length.offset) if length.offset else self.count(length.base)
            if length.divisor > 1:  # The half step keeps the rounded reciprocal from giving one too few.
                count = b.add("Floor", b.times(b.plus(count, 0.5), 1 / length.divisor))
            return count if length.limit is None else b.choose("Less", count, length.limit, count, length.limit)
        if length == BATCH:
            count = b.add("ReduceElements", self.ones(BATCH), reduction="Sum", over="batch")
        else:
            count = b.plus(self.end_step(self.positions(length), last=True), 1)
        b.bounds[count] = Bounds(1, _LONGEST)
        return count

    def require_outside_loop(self) -> None:
        require(self.loop is None, "it works along one sequence inside a loop over another", FIX_THE_LENGTH)

    def end_step(self, x: Value, *, last: bool) -> Value:
        """The first or last step of each sequence."""
        length = self.length_of(x)
        index = self._once(
            f"last={last}", length, lambda: self._b.add("Where", self.is_end(length, last=last), axis=None)
        )
        return self.take(x, index)

    def take(self, x: Value, steps: Value) -> Value:
        """From each sequence of `x` the given steps: one, or a sequence of them. CNTK checks their range."""
        return self._b.add("GatherPacked", self._b.add("PackedIndex", x, steps), x)

    def real_steps(self, length: Length) -> Value:
        """For an unpacked axis: 1 at the steps that a sequence has, and 0 in the padding. Its shape is `[time, 1]`."""
        return self._once("real", length, lambda: self._b.add("UnpackSequence", self.ones(length)))
