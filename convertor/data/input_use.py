"""What the nodes that read an input tell about it, where its shape does not."""

from __future__ import annotations

from collections.abc import Iterator

from convertor.ir import Node, Tensor, TensorType, Value


def _downstream(input: Value) -> Iterator[Node]:
    seen, pending = set[Node](), [input]
    while pending:
        for node, _ in pending.pop().uses:
            if node not in seen:
                seen.add(node)
                pending += node.results
                yield node


def is_recurrent(input: Value) -> bool:
    """Whether an ONNX input reaches a recurrence."""
    return any(node.op in ("LSTM", "GRU", "RNN", "Scan", "Loop") for node in _downstream(input))


def has_dynamic_axes(value: Value) -> bool:
    """Whether the value's type says which axes are the batch and time, as in a CNTK model."""
    return isinstance(value.type, TensorType) and value.type.batch


def mixes_samples(input: Value) -> bool:
    """Whether the samples of a batch may affect each other's results, as in a mean over the batch."""
    if has_dynamic_axes(input):
        return not all(has_dynamic_axes(value) for node in _downstream(input) for value in node.results)
    return any(node.op.startswith("Reduce") and _reduces_floats_along_axis_0(node) for node in _downstream(input))


def _reduces_floats_along_axis_0(node: Node) -> bool:
    type, axes = node.operands[0].type, node.attributes.get("axes", (0,))
    if len(node.operands) > 1 and isinstance(stored := node.operands[1].tensor, Tensor):
        axes = stored.numpy().ravel()
    elif len(node.operands) > 1 and (constant := node.operands[1].producer) and "value" in constant.attributes:
        axes = constant.attributes["value"].numpy().ravel()
    is_size = isinstance(type, TensorType) and type.dtype is not None and not type.dtype.is_float
    # An export finds the longest sequence of a batch with a ReduceMax over all axes.
    is_longest = node.op == "ReduceMax" and len(node.operands) == 1 and "axes" not in node.attributes
    return 0 in axes and not (is_size or is_longest)


def vocabulary(ids: Value) -> int | None:
    """The size of the table that an ONNX input of ids looks up."""
    sizes = [
        table.shape[node.attributes.get("axis", 0)]
        for node, position in ids.uses
        if node.op == "Gather" and position == 1 and (table := node.operands[0].tensor)
    ]
    return min(sizes, default=None)
