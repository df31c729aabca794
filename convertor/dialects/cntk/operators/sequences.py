"""Operators that work along time. Values whose sequence axes have the same name have the same lengths."""

from __future__ import annotations

from dataclasses import dataclass, replace

from convertor.core.errors import require
from convertor.dialects.cntk.operator import Operator, built_in
from convertor.dialects.cntk.shapes import broadcast_shapes, may_equal, padded, result_type, size_of, text
from convertor.ir import TensorType


class Temporal(Operator):
    temporal = True


def _on_axes_of(layout: TensorType, x: TensorType) -> TensorType:
    return replace(x, batch=layout.batch, sequence=layout.sequence)


@dataclass(kw_only=True)
class Delay(Temporal):
    """Shifts a sequence by `steps`. The vacated steps take the second input, or else `initial_value`.

    `shape` is the sample shape if the file gives it, which helps to type a loop.
    """

    moves_elements = True
    steps: int = 1
    initial_value: float = 0.0
    shape: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        require(0 < self.steps < 2**31, f"it delays by {self.steps} steps")

    def infer(self, x: TensorType, state: TensorType | None = None) -> TensorType:
        if state is not None:
            both = broadcast_shapes(x.dims, state.dims)
            fits = all(map(may_equal, both, padded(x.dims, len(both))))
            require(fits, f"its initial state, {text(state.dims)}, is larger than its input, {text(x.dims)}")
        return result_type(x.dims, x)


@built_in
class PastValue(Delay):
    """`y[t] = x[t - steps]`. Before the start of a sequence it gives `state`, or else `initial_value`."""


@built_in
class FutureValue(Delay):
    """`y[t] = x[t + steps]`. After the end of a sequence it gives `state`, or else `initial_value`."""


@built_in
class Where(Temporal):
    """The time indices, with t repeated `condition[t]` times, on the new `axis`. If that is None, only the first."""

    exact = True
    makes_axis = True
    axis: str | None
    index_inputs = (0,)

    def infer(self, condition: TensorType) -> TensorType:
        require(condition.batch and size_of(condition.dims) == 1, "its condition is not a sequence of single numbers")
        return TensorType(condition.dtype, (), batch=True, sequence=self.axis)


@built_in
class PackedIndex(Temporal):
    """Time indices into the sequences of the first input."""

    moves_elements = True
    layout_inputs = axes_inputs = (0,)
    index_inputs = (1,)

    def infer(self, layout: TensorType, indices: TensorType) -> TensorType:
        return indices


@built_in
class GatherPacked(Temporal):
    moves_elements = True
    index_inputs = (0,)

    def infer(self, indices: TensorType, x: TensorType) -> TensorType:
        return _on_axes_of(indices, x)


@built_in
class SequenceSlice(Temporal):
    """`x[begin:end]` of each sequence, on the new `axis`. If that is None, the single step at `begin`.

    No file has this operator: CNTK saves a slice as a Where and a gather, which the ONNX export recognises.
    """

    moves_elements = True
    op = "convertor::SequenceSlice"
    makes_axis = True
    begin: int
    end: int | None
    axis: str | None

    def infer(self, x: TensorType) -> TensorType:
        require(x.sequence, "its input is no sequence")
        return replace(x, sequence=self.axis)


@built_in
class ScatterPacked(Temporal):
    """Zeros on the axes of the first input, with each step of `x` added at its index."""

    layout_inputs = axes_inputs = (0,)
    index_inputs = (1,)

    def infer(self, layout: TensorType, indices: TensorType, x: TensorType) -> TensorType:
        return _on_axes_of(layout, x)


@built_in
class ReconcileDynamicAxis(Operator):
    """`x` on the dynamic axes of `layout`. A value with no time axis, or with one step, is repeated over time."""

    moves_elements = True
    layout_inputs = axes_inputs = (1,)

    def infer(self, x: TensorType, layout: TensorType) -> TensorType:
        require(layout.batch, "its second input has no dynamic axes")
        return _on_axes_of(layout, x)


@built_in
class UnpackSequence(Temporal):
    """Time becomes the first axis of the sample, filled up with `padding`. A second output marks the real steps."""

    moves_elements = True
    padding: float = 0.0

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        require(x.sequence, "its input is no sequence")
        return TensorType(x.dtype, (x.sequence, *x.dims), batch=True), TensorType(x.dtype, (x.sequence,), batch=True)


@built_in
class ToSequence(Temporal):
    """The first axis of the sample becomes the sequence `axis`, cut to the given lengths."""

    moves_elements = True
    makes_axis = True
    axis: str
    index_inputs = (1,)

    def infer(self, x: TensorType, lengths: TensorType | None = None) -> TensorType:
        require(x.dims and x.batch, "its input needs a batch axis and a static axis")
        require(not x.sequence, "its input is a sequence already")
        single = lengths is None or (size_of(lengths.dims) == 1 and not lengths.sequence)
        require(single, "its second input is not one number for each sequence")
        return TensorType(x.dtype, x.dims[1:], batch=True, sequence=self.axis)


@built_in
class ToSequenceLike(Temporal):
    moves_elements = True
    layout_inputs = axes_inputs = (1,)

    def infer(self, x: TensorType, layout: TensorType) -> TensorType:
        require(x.dims and x.batch, "its input needs a batch axis and a static axis")
        require(layout.sequence and not x.sequence, "only its second input may be a sequence, and it must be")
        return _on_axes_of(layout, replace(x, shape=x.dims[1:]))
