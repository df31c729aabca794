"""Where an ONNX model's inputs may have their batch. ONNX does not say, so each guess is tried in turn."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from convertor.dialects.onnx.cell import RECURRENT, is_initial_state
from convertor.dialects.onnx.facts import Facts
from convertor.ir import Dim, Model, Value

_MOST_SIZES = 3


class Batch(NamedTuple):
    axes: tuple[int | None, ...]
    """For each input of the graph, its batch axis."""
    size: int
    """The number of samples that the model was made for."""

    def inputs_of(self, model: Model) -> dict[Value, int]:
        return {x: axis for x, axis in zip(model.graph.inputs, self.axes, strict=True) if axis is not None}


class OutputAxis(NamedTuple):
    """Where a run showed the batch of an output."""

    axis: int
    is_alone: bool
    """Whether the axis holds nothing but the batch."""
    is_new: bool
    """Whether the source's output lacks that axis."""


def possible_batches(model: Model) -> list[Batch]:
    """The likeliest comes first. The first input of the highest rank decides."""
    inputs = [x for x in model.graph.inputs if x.tensor is None and x.shape]
    if not inputs:
        return []
    main = max(inputs, key=lambda x: x.rank or 0)
    batches = []
    for axis in _main_axes(model, main):
        dim = main.tensor_type.dims[axis]
        for size in [dim] if _is_fixed(dim) else [1, *_built_in_sizes(model)]:
            assert isinstance(size, int)
            axes = (
                axis if x is main else _axis_of(x, (size, dim), axis) if x in inputs else None
                for x in model.graph.inputs
            )
            batches.append(Batch(tuple(axes), size))
    return batches


def _main_axes(model: Model, x: Value) -> list[int]:
    first, *rest = x.tensor_type.dims
    if not rest or _is_named(first, "batch") or any(node.op == "Conv" for node in x.readers):
        return [0]
    if _feeds_recurrence(x) or _is_named(rest[0], "batch"):
        return [1]
    if first == 1:
        return [0]
    if _is_named(first, "^t$|time|seq|step"):
        return [1]
    if rest[0] == 1:  # A fixed [8, 1, 28, 28] is more likely a batch of grey images than a sequence.
        return [0, 1] if _is_fixed(first) and len(rest) > 2 else [1, 0]
    return [0, 1] if len(rest) > 1 and any(node.op in RECURRENT for node in model.graph.nodes) else [0]


def _axis_of(x: Value, dims: tuple[Dim, Dim], main_axis: int) -> int | None:
    shape = x.tensor_type.dims
    fitting = [axis for axis, dim in enumerate(shape[:2]) if dim in dims or _is_named(dim, "batch")]
    if not _is_fixed(dims[1]):  # Exporters often give the batch of each input another name.
        if shape == (1,):
            return None
        fitting = fitting or [axis for axis, dim in enumerate(shape) if axis == main_axis and not _is_fixed(dim)]
    if 1 in fitting and _feeds_recurrence(x):
        return 1
    return fitting[0] if fitting else None


def _built_in_sizes(model: Model) -> Iterator[int]:
    """An input may be declared free while a Reshape holds the example's batch size."""
    facts = Facts(model)
    targets = (facts.constant(node.operands[-1]) for node in model.graph.nodes if node.op == "Reshape")
    sizes = {int(target[0]): None for target in targets if target is not None and target.size and target[0] > 1}
    yield from list(sizes)[:_MOST_SIZES]


def _feeds_recurrence(x: Value) -> bool:
    """Recurrent operators take their sequences and their states with the batch second."""
    return is_initial_state(x) or any(node.op in RECURRENT and not node.attributes.get("layout") for node in x.readers)


def _is_fixed(dim: Dim) -> bool:
    return isinstance(dim, int) and dim > 0


def _is_named(dim: Dim, pattern: str) -> bool:
    return isinstance(dim, str) and re.search(pattern, dim, re.IGNORECASE) is not None
