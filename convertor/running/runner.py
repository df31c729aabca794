"""What the runners of both dialects have in common."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from convertor.dialects.cntk.evaluation.packing import live_steps
from convertor.dialects.cntk.shapes import text
from convertor.ir import Array, DType, Model, Shape, Value

LENGTHS = "_lengths"


@dataclass(frozen=True, eq=False)
class Slot:
    """An input or output as an array. `dtype` is None for what is no tensor, and `shape` if the rank is unknown.

    `timed` says that axis 1 is known to be time. An input with `lengths_of` holds the lengths of that input.
    """

    name: str
    value: Value
    dtype: DType | None
    shape: Shape | None
    timed: bool = False
    optional: bool = False
    lengths_of: str | None = None

    def __str__(self) -> str:
        form = f"{self.dtype or self.value.type} {'' if self.shape is None else text(self.shape)}".strip()
        return f"{self.name!r} ({form}{', optional' * self.optional})"


class Result(NamedTuple):
    """A computed value. It has `lengths` if it is known to be padded sequences."""

    array: Any
    lengths: Array | None = None

    @property
    def live(self) -> Array:
        """The array without padding: `[steps, *sample]` in place of `[batch, time, *sample]`."""
        return self.array if self.lengths is None else self.array[live_steps(self.lengths, self.array.shape[1])]


@dataclass(frozen=True)
class Noise:
    """Random errors of about the relative `size` of rounding. The same seed with the opposite size mirrors them."""

    size: float
    seed: int

    def added(self, generator: np.random.Generator, array: Array, scale: Array | float) -> Array:
        errors = self.size * generator.uniform(-1, 1, array.shape) * scale
        return np.where(np.isfinite(errors), array + errors, array).astype(array.dtype)


def fractional_scale(array: Array) -> Array:
    """The magnitudes, but 0 for whole numbers: those are exact, and may be indices or flags."""
    return np.where(array == np.rint(array), 0, np.abs(array))


class Runner:
    model: Model
    inputs: list[Slot]
    outputs: list[Slot]

    def run(self, feeds: Mapping[str, Any], wanted: Sequence[Value], noise: Noise | None = None) -> dict[Value, Result]:
        """Any values of the main graph, from inputs that `bind` has checked."""
        raise NotImplementedError

    def outputs_for(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        results = self.run(feeds, [slot.value for slot in self.outputs])
        return {slot.name: results[slot.value].array for slot in self.outputs}
