"""Puts a `FusedCell` in place of each recognised loop."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256
from typing import Any

import numpy as np

from convertor.dialects.cntk.builder import producer_of
from convertor.dialects.cntk.inference import add_node, infer_node
from convertor.dialects.cntk.interface import settle_output_shapes
from convertor.dialects.cntk.operators.sequences import SequenceSlice
from convertor.dialects.cntk.shapes import trimmed
from convertor.dialects.onnx.simplifying import drop_unused
from convertor.ir import Array, Graph, Node, Op, Tensor, Value, match, replace_node
from convertor.translate.to_onnx.cells.layers import CellLayer, end_of_run
from convertor.translate.to_onnx.cells.loop_forms import origin, sample_size
from convertor.translate.to_onnx.rules.recurrent import FusedCell


def replace_loops(graph: Graph, layers: list[CellLayer]) -> None:
    """Other values of a loop that the graph reads keep their nodes, which now run on the whole output sequence."""
    settle_output_shapes(graph)
    rewriter, single = _Rewriter(graph), dict.fromkeys(layers)
    for layer in layers:
        for node, position in layer.layout_uses:
            node.set_input(position, layer.hidden)
    for joined, *pair in list(_pairs(graph, layers)):
        rewriter.fuse(joined, pair)
        for half, layer in enumerate(pair):
            rewriter.cut(layer.hidden, joined, half)
            del single[layer]
    for layer in single:
        rewriter.fuse(layer.hidden, [layer])
    drop_unused(graph)


def _pairs(graph: Graph, layers: list[CellLayer]) -> Iterator[tuple[Value, CellLayer, CellLayer]]:
    """Each splice of a forward and a backward layer that one bidirectional node can compute."""
    unpaired = {layer.hidden: layer for layer in layers if not layer.final_memories}
    for node in graph.nodes:
        if not match(Op("RowStack", "_", "_", others=True), node.output):
            continue
        forward, backward = (unpaired.get(origin(value)) for value in node.operands)
        if forward and backward and _are_halves(forward, backward, node.output):
            del unpaired[forward.hidden], unpaired[backward.hidden]
            yield node.output, forward, backward


def _are_halves(forward: CellLayer, backward: CellLayer, joined: Value) -> bool:
    a, b = ((each.cell.kind, each.cell.linear_before_reset, each.cell.inputs) for each in (forward, backward))
    # A computed start could depend on the other half.
    computed = any(isinstance(start, Value) and start.producer for start in (*forward.starts, *backward.starts))
    return (
        (forward.cell.backward, backward.cell.backward, computed) == (False, True, False)
        and a == b
        and forward.hidden.type == backward.hidden.type
        and trimmed(joined.tensor_type.dims) == (2 * sample_size(forward.hidden),)
    )


class _Rewriter:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.parameters: dict[tuple[object, ...], Value] = {}

    def fuse(self, result: Value, layers: list[CellLayer]) -> None:
        cell, label = layers[0].cell, result.label
        arrays = dict(zip("WRBP", map(np.stack, zip(*(each.weights for each in layers), strict=True)), strict=True))
        if not arrays["P"].any():
            del arrays["P"]
        weights = [self.parameter(f"{label}.{name}", array) for name, array in arrays.items()]
        for value in weights:  # In a trainable model they hold positions, which are float64.
            value.type = replace(value.tensor_type, dtype=cell.dtype)
        starts = [self.start(each, state) for state in range(len(cell.states)) for each in layers]
        inputs = cell.inputs
        if len(inputs) > 1:
            flat = [add_node(self.graph, "Reshape", value, shape=(-1,)) for value in inputs]
            inputs = [add_node(self.graph, "RowStack", *flat, name=f"{label}.input")]
        node = self.redefine(
            result,
            FusedCell.op,
            [*inputs, *weights, *starts],
            kind=cell.kind,
            direction="bidirectional" if len(layers) == 2 else "reverse" if cell.backward else "forward",
            activations=tuple(name for each in layers for name in each.cell.activations),
            hidden_size=sample_size(layers[0].hidden),
            linear_before_reset=cell.linear_before_reset,
            peepholes="P" in arrays,
            shape=result.tensor_type.dims,
        )
        if final_memories := layers[0].final_memories:
            node.outputs = [result, Value(f"{label}.memory")]
            infer_node(node)
            for value in final_memories:
                self.redefine(value, "Reshape", node.results[1:], shape=value.tensor_type.dims)

    def start(self, layer: CellLayer, state: int) -> Value:
        start = layer.starts[state]
        if not isinstance(start, Value):
            return self.parameter(f"{layer.hidden.label}.start", np.array(start, layer.cell.dtype.numpy))
        if start.tensor_type.sequence:  # The first state is the last step of that sequence.
            return add_node(self.graph, SequenceSlice.op, start, **end_of_run(backward=layer.cell.backward))
        return start

    def cut(self, hidden: Value, joined: Value, half: int) -> None:
        size = sample_size(hidden)
        part = add_node(self.graph, "Slice", joined, axes=(-1,), begins=(half * size,), ends=(half * size + size,))
        self.redefine(hidden, "Reshape", [part], shape=hidden.tensor_type.dims)

    def redefine(self, value: Value, op: str, inputs: list[Value], **attributes: Any) -> Node:
        old = producer_of(value)
        new = producer_of(add_node(self.graph, op, *inputs, name=old.name, **attributes))
        replace_node(self.graph, old, new.results, [new])
        return new

    def parameter(self, name: str, array: Array) -> Value:
        """Equal arrays become one parameter, so that cells that shared their weights still do."""
        key = (array.shape, array.dtype, sha256(np.ascontiguousarray(array).data).digest())
        if key not in self.parameters:
            self.parameters[key] = self.graph.add_parameter(name, Tensor(array))
        return self.parameters[key]
