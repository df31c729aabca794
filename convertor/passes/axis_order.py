"""CNTK wants batch and time first, so a translation from ONNX may reorder the axes of an input or output."""

from __future__ import annotations

from dataclasses import replace

from convertor.ir import Model, Node, TensorType, Value

AXIS_ORDER = "axis order"
"""The key in `Value.private` of such an input or output: the ONNX axes, in CNTK's order."""


def with_axis_order_of(translated: Model, source: Model) -> Model:
    """The ONNX model `source`, with Transpose nodes that give its inputs and outputs the translation's order."""
    ports = (*translated.graph.inputs, *translated.graph.outputs)
    orders = {value.name: value.private[AXIS_ORDER] for value in ports if AXIS_ORDER in value.private}
    if not orders:
        return source
    source = source.copy()
    graph = source.graph
    for values in (graph.inputs, graph.outputs):
        for position, inner in enumerate(values):
            if (order := orders.get(inner.name)) is None:
                continue
            outer = values[position] = Value(inner.name, _transposed_type(inner, order))
            inner.name += "/original order"
            if values is graph.inputs:
                graph.add(Node("Transpose", [outer], [inner], {"perm": tuple(map(order.index, range(len(order))))}))
            else:
                graph.add(Node("Transpose", [inner], [outer], {"perm": order}))
    return source


def _transposed_type(value: Value, order: tuple[int, ...]) -> TensorType | None:
    type = value.known_type
    if type is None or type.shape is None:
        return None
    return replace(type, shape=tuple(type.shape[axis] for axis in order), axis_denotations=())
