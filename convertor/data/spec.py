"""A model's inputs and outputs as arrays, laid out as in the ONNX export, and what their readers tell of them."""

from __future__ import annotations

import math
from dataclasses import dataclass

from convertor.dialects.cntk.shapes import text
from convertor.dialects.onnx.operators import traits_of
from convertor.ir import DType, Node, Shape, Value, downstream


@dataclass(frozen=True, eq=False)
class ArraySpec:
    """An input or output. `dtype` is None if it is not a tensor, and `shape` is None if its rank is unknown.

    `timed` says that axis 1 is known to be time. An input with `lengths_of` holds the sequence lengths of that input.
    """

    name: str
    value: Value
    dtype: DType | None
    shape: Shape | None
    timed: bool = False
    optional: bool = False
    lengths_of: str | None = None

    @property
    def dims(self) -> Shape:
        """The shape, or () if the rank is unknown."""
        return self.shape or ()

    @property
    def is_sparse(self) -> bool:
        return (type := self.value.known_type) is not None and type.sparse

    def sizes_from(self, axis: int) -> list[int]:
        """The sizes from this axis on, with 1 for each free size."""
        return [size if isinstance(size, int) else 1 for size in self.dims[axis:]]

    @property
    def sample_size(self) -> int:
        """How many numbers a sample or step has."""
        return math.prod(self.sizes_from(1 + self.timed))

    def __str__(self) -> str:
        form = f"{self.dtype or self.value.type} {'' if self.shape is None else text(self.shape)}".strip()
        return f"{self.name!r} ({form}{', optional' if self.optional else ''})"


def _nodes_after(input: Value) -> set[Node]:
    return {node for value in downstream([input]) for node in value.readers}


def is_recurrent(input: Value) -> bool:
    """Whether an ONNX input reaches a recurrence."""
    return any(node.op in ("LSTM", "GRU", "RNN", "Scan", "Loop") for node in _nodes_after(input))


def has_dynamic_axes(value: Value) -> bool:
    """Whether the value's type says which axes are the batch and time, as in a CNTK model."""
    return (type := value.known_type) is not None and type.batch


def mixes_samples(input: Value) -> bool:
    """Whether the samples of a batch may affect each other's results, as in a mean over the batch."""
    if has_dynamic_axes(input):
        return not all(map(has_dynamic_axes, downstream([input])))
    return any(traits_of(node).reduces and _reduces_floats_along_axis_0(node) for node in _nodes_after(input))


def _reduces_floats_along_axis_0(node: Node) -> bool:
    dtype, given, axes = node.operands[0].dtype, node.input(1), node.attributes.get("axes", (0,))
    if given and (stored := given.dense or (given.producer and given.producer.attributes.get("value"))):
        axes = stored.numpy().ravel()
    is_size = dtype is not None and not dtype.is_float
    # An export finds the longest sequence of a batch with a ReduceMax over all axes.
    is_longest = node.op == "ReduceMax" and given is None and "axes" not in node.attributes
    return 0 in axes and not (is_size or is_longest)


def vocabulary(ids: Value) -> int | None:
    """The size of the table that an ONNX input of ids looks up."""
    sizes = [
        table.shape[node.attributes.get("axis", 0)]
        for node, position in ids.uses
        if node.op == "Gather" and position == 1 and (table := node.operands[0].tensor)
    ]
    return min(sizes, default=None)
