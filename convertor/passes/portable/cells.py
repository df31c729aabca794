"""LSTM, GRU and RNN nodes that stay such nodes, with other inputs or attributes."""

from __future__ import annotations

from typing import Any

import numpy as np

from convertor.dialects.onnx.cell import USUAL_ACTIVATIONS, Cell
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.rules.ranges import count_to
from convertor.dialects.onnx.opsets.table import Result
from convertor.ir import DType, Node, Op, Tensor, Value, match
from convertor.passes.portable.recurrent import as_scan
from convertor.passes.portable.rewriting import Fitter

_FIRST_WITH_REVERSE_SEQUENCE = 10
_LENGTHS = 4


def without_cell(b: Fitter, node: Node) -> Result:
    """A runtime without loops gains only where the Scan is then unrolled."""
    return as_scan(b, node) if b.has_operator("Scan") or isinstance(b.shape(node.operands[0])[0], int) else None


def without_early_reset(b: Fitter, node: Node) -> Result:
    return without_cell(b, node) or state_activations(b, node)


def state_zeros(b: Editor, node: Node) -> Result:
    cell = Cell.of(node)
    sizes: list[Value | int] = [len(cell.backward), b.size(cell.x, int(not cell.batch_first))]
    zeros = b.Expand(b.constant(0, b.dtype(cell.x)), b.vector(*sizes[:: -1 if cell.batch_first else 1], cell.size))
    node.inputs = [*map(node.input, range(5)), *(start or zeros for start in cell.starts), *node.inputs[7:]]
    return None


def state_activations(b: Editor, node: Node) -> Result:
    """OpenCV 4 refuses a list of activations, and so fails to load what it would miscompute."""
    node.attributes.setdefault("activations", USUAL_ACTIVATIONS[node.op] * len(Cell.of(node).backward))
    return None


def without_lengths(b: Editor, node: Node) -> Result:
    """A forward layer meets the padding after the steps that count, so only its output needs a mask."""
    cell = Cell.of(node)
    if cell.backward != (False,) or cell.batch_first or gives_final_state(b, node):
        return as_scan(b, node)
    inputs = [None if position == _LENGTHS else value for position, value in enumerate(node.inputs)]
    while inputs[-1] is None:
        inputs.pop()
    steps = b.Unsqueeze(count_to(b, b.size(cell.x, 0)), [1, 2, 3])
    live = b.Less(steps, b.Unsqueeze(_lengths(b, cell), [1]))
    return b.Where(live, b.native(node.op, *inputs, **node.attributes)[0], 0)


def gives_final_state(b: Editor, node: Node) -> bool:
    return any(value and (value.uses or value in b.roots) for value in node.outputs[1:])


def run_forward(b: Fitter, node: Node) -> Result:
    """Each backward direction becomes a forward layer between two reversals, which leave the padding at the end."""
    cell = Cell.of(node)
    can_reverse = b.opset >= _FIRST_WITH_REVERSE_SEQUENCE and b.has_operator("ReverseSequence")
    if not can_reverse or cell.batch_first or gives_final_state(b, node):
        return None
    lengths, parts = _lengths(b, cell), []
    for number, backward in enumerate(cell.backward):
        x = b.ReverseSequence(cell.x, lengths) if backward else cell.x
        rest = [
            _direction_of(b, value, number) if value and position != _LENGTHS and len(cell.backward) > 1 else value
            for position, value in enumerate(node.inputs[1:], 1)
        ]
        (y,) = b.native(node.op, x, *rest, **_forward_settings(node, cell, number))
        parts.append(b.Unsqueeze(b.ReverseSequence(b.Squeeze(y, [1]), lengths), [1]) if backward else y)
    return b.Concat(*parts, axis=1) if len(parts) > 1 else parts[0]


def _lengths(b: Editor, cell: Cell) -> Value:
    assert cell.lengths
    found = match(Op("Cast", "x", others=True), cell.lengths)
    return found["x"] if found and found["x"].dtype is DType.INT64 else b.cast(cell.lengths, DType.INT64)


def _direction_of(b: Editor, value: Value, number: int) -> Value:
    if tensor := b.facts.stored(value):
        name = f"{value.name}.{('forward', 'reverse')[number]}"
        return b.root.add_parameter(name, Tensor(np.asarray(tensor.numpy()[number : number + 1])))
    return b.Slice(value, [number], [number + 1], [0])


def _forward_settings(node: Node, cell: Cell, number: int) -> dict[str, Any]:
    settings = {key: each for key, each in node.attributes.items() if key != "direction" and "activation" not in key}
    if "activations" in node.attributes:
        own = cell.activations[number]
        settings["activations"] = [each.op for each in own]
        for key in ("alpha", "beta"):
            settings[f"activation_{key}"] = [each.attributes[key] for each in own if key in each.attributes] or None
    return settings
