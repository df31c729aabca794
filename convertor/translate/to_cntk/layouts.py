"""Which axis of each ONNX input is the batch, and which is time. ONNX does not say."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from convertor.ir import Graph, Shape, TensorType, Value

_RECURRENT = ("LSTM", "GRU", "RNN")
_STATE_INPUTS = (5, 6)


class Layout(NamedTuple):
    batch_size: int | None
    """None if it is free."""
    batch_axes: dict[Value, int]
    """For each input that has one. Any other free axis is time."""


def candidate_layouts(graph: Graph) -> Iterator[Layout]:
    """The plausible layouts, the likeliest first. The first that translates is used.

    The batch usually comes first. Recurrent layers and transformers may have time first, or no batch at all.
    """
    dims = {value: value.type.shape or () for value in graph.inputs if isinstance(value.type, TensorType)}
    states = set(filter(_is_initial_state, dims))
    first = next((shape for value, shape in dims.items() if shape and value not in states), ())
    is_recurrent = any(node.op in (*_RECURRENT, "Scan") for node in graph.nodes)
    may_be_time_first = bool(first) and not _is_called_batch(first[0])
    axes = [0]
    if may_be_time_first and len(first) > 1 and (is_recurrent or not isinstance(first[1], int)):
        axes = [1, 0] if _is_called_batch(first[1]) else [0, 1]
    for axis in axes:
        yield _layout(dims, states, axis)
    if may_be_time_first and is_recurrent and len(first) < 3:
        yield Layout(1, {})


def _is_called_batch(size: object) -> bool:
    return isinstance(size, str) and ("batch" in size.lower() or size in ("N", "B"))


def _is_initial_state(value: Value) -> bool:
    """Whether the input is a recurrent layer's `[directions, batch, hidden]`, or those of several layers."""
    readers = [use.node for use in value.uses if use.position == 0 and use.node.op in ("Slice", "Split", "Identity")]
    uses = [*value.uses, *(use for node in readers for result in node.results for use in result.uses)]
    return any(
        use.node.op in _RECURRENT and use.position in _STATE_INPUTS and not use.node.attributes.get("layout")
        for use in uses
    )


def _layout(dims: dict[Value, Shape], states: set[Value], axis: int) -> Layout:
    usual = {value: min(1 if value in states else axis, len(shape) - 1) for value, shape in dims.items() if shape}
    sizes = [dims[value][position] for value, position in usual.items()]
    free = [size for size in sizes if not isinstance(size, int)]
    batch = free[0] if free else next(iter(sizes), 1)
    # A name on the other axis of another input is time, even where it comes first, as in a `[time, time]` mask.
    others = {size for value in usual if batch in dims[value] for size in dims[value] if isinstance(size, str)} - {
        batch
    }
    axes = {}
    for value, position in usual.items():
        shape = dims[value]
        if isinstance(batch, str) and batch in shape:
            axes[value] = position if shape[position] == batch else shape.index(batch)
        elif shape[position] == batch or not (isinstance(shape[position], int) or shape[position] in others):
            axes[value] = position
    return Layout(batch if isinstance(batch, int) else None, axes)
