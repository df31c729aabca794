"""An If that picks a recurrent node where the runtime computes it rightly, and a Scan where it does not.

The condition runs a stored example of one unit. ONNX Runtime folds it while loading, which leaves the plain node.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from convertor.core.errors import require
from convertor.dialects.onnx.cell import Activation, Cell
from convertor.dialects.onnx.constants import evaluate
from convertor.dialects.onnx.opsets.table import Result
from convertor.dialects.onnx.plain_forms import PLAIN_BRANCH
from convertor.ir import Array, Graph, Node, Value
from convertor.passes.portable.cells import gives_final_state
from convertor.passes.portable.conditions import has_padding_first
from convertor.passes.portable.recurrent import as_scan
from convertor.passes.portable.rewriting import Fitter

_STEPS = (1.5, -1.0, 0.5)
_LENGTH = 2
_INPUT, _RECURRENCE, _PEEPHOLE, _START = 1.0, 0.5, 2.0, 0.8
# Far above the rounding of float16 and bfloat16, and far below what a fault does to the example.
_TOLERANCE = 0.03


def guard_lengths(b: Fitter, node: Node) -> Result:
    """Where a forward layer's lengths are ignored, only the padding changes, and an export reads none of that."""
    return guarded(b, node) if has_padding_first(node) or gives_final_state(b, node) else None


def guarded(b: Fitter, node: Node) -> Result:
    cell = Cell.of(node)
    require(not cell.batch_first, "its batch axis comes first")
    condition = _passes_example(b, node, cell)
    plain, other = Graph(name=PLAIN_BRANCH), Graph(name=f"{b.scope}/loop")
    dtypes = [b.dtype(cell.x)] * len(node.outputs)
    with b.inside(other):
        results = as_scan(b, node, shares_weights=True)
        other.outputs = [b.Identity(each) for each in results[: len(dtypes)]]
    with b.inside(plain):
        plain.outputs = b.native(node.op, *node.inputs, outputs=dtypes, **node.attributes)
    b.kept.update(plain.nodes)
    for outputs in (plain.outputs, other.outputs):
        b.roots.update(outputs)
        for value, old in zip(outputs, node.outputs, strict=True):
            value.type = old.type if old else value.type
    results = b.native("If", condition, outputs=dtypes, then_branch=plain, else_branch=other)
    for value, inner in zip(results, plain.outputs, strict=True):
        value.type = inner.type
    # OpenVINO frees the result of an If too early, unless a node that reads a shape follows it.
    return [value if value.fixed_shape else b.Expand(value, b.Shape(value)) for value in results]


def _passes_example(b: Fitter, node: Node, cell: Cell) -> Value:
    """Whether the runtime gets one unit right that has the node's settings.

    OpenVINO ignores lengths only where the number of steps is free, which a stored example cannot show. So the example
    for lengths has peepholes, which it always ignores.
    """
    op, settings = ("LSTM", {}) if cell.lengths else (node.op, node.attributes)
    gates, directions = (4, 1) if cell.lengths else (len(cell.gates), len(cell.backward))

    def filled(number: float, *shape: int) -> Array:
        return np.full((directions, *shape), number, np.float32)

    inputs: list[Any] = [np.array(_STEPS, np.float32).reshape(-1, 1, 1), filled(_INPUT, gates, 1)]
    inputs += [filled(_RECURRENCE, gates, 1), filled(0, 2 * gates), cell.lengths and np.array([_LENGTH], np.int32)]
    inputs += [filled(_START, 1, 1)] * (2 if op == "LSTM" else 1)
    inputs += [filled(_PEEPHOLE, 3)] if cell.peepholes or cell.lengths else []
    (y,) = b.native(op, *inputs, **settings | {"hidden_size": 1})
    assert y.producer
    b.kept.add(y.producer)
    errors = b.Abs(b.Sub(b.Reshape(y, [-1]), _answer(Cell.of(y.producer)).ravel()))
    return b.Less(b.ReduceMax(errors, keepdims=0), _TOLERANCE)


def _answer(cell: Cell) -> Array:
    answer = np.zeros((len(_STEPS), len(cell.backward)), np.float32)
    for direction, backward in enumerate(cell.backward):
        states = [np.array(_START)] * len(cell.starts)
        for step in range(_LENGTH if cell.lengths else len(_STEPS))[:: -1 if backward else 1]:
            states, answer[step, direction] = cell.step(_OneUnit(), _STEPS[step], *states, direction=direction)
    return answer


class _OneUnit:
    """The `CellOps` of the example."""

    def __init__(self) -> None:
        self.add: Any = np.add
        self.sub: Any = np.subtract
        self.mul: Any = np.multiply
        self.where: Any = np.where

    def totals(self, x: float, hidden: Any, gates: range) -> list[Any]:
        return [sum(self.terms(x, hidden, gate)) for gate in gates]

    def terms(self, x: float, hidden: Any, gate: int) -> tuple[Any, Any]:
        return x * _INPUT, hidden * _RECURRENCE

    def peephole(self, gate: int) -> Any:
        return _PEEPHOLE

    def activate(self, function: Activation, x: Any) -> Any:
        result = evaluate(Node(function.op), [np.asarray(x)])
        require(result is not None, f"its activation {function.op} cannot be computed here")
        return result

    def clip(self, x: Any, limit: float) -> Any:
        return np.clip(x, -limit, limit)
