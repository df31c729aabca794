"""The inputs and outputs of a Scan, by their role."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from convertor.core.errors import require
from convertor.ir import Graph, Node, Value

_Whole = TypeVar("_Whole", bound=Value | None)


class ScanState(NamedTuple):
    start: Value
    current: Value
    """The body's input."""
    following: Value
    """The body's output."""
    final: Value | None

    @property
    def is_invariant(self) -> bool:
        """TensorFlow passes a loop's weights as states that never change."""
        value = self.following
        while value.producer and value.producer.op == "Identity":
            value = value.producer.operands[0]
        return value is self.current


class ScanInput(NamedTuple):
    whole: Value
    step: Value
    """The body's input: `whole` at one index of `axis`."""
    axis: int
    backward: bool


class ScanOutput(NamedTuple):
    whole: Value | None
    step: Value
    """The body's output, which is stacked along `axis`."""
    axis: int
    backward: bool


@dataclass(frozen=True)
class Scan:
    """A Scan of opset 9 or later. An axis counts from the front, unless the rank is unknown."""

    body: Graph
    states: tuple[ScanState, ...]
    inputs: tuple[ScanInput, ...]
    outputs: tuple[ScanOutput, ...]

    @classmethod
    def of(cls, node: Node) -> Scan:
        body, scanned = node.attributes.get("body"), node.attributes.get("num_scan_inputs")
        require(isinstance(body, Graph) and isinstance(scanned, int), "it has no body or no num_scan_inputs")
        assert isinstance(body, Graph) and isinstance(scanned, int)
        given, count = node.operands, len(node.inputs) - scanned
        require(0 <= count < len(given) == len(node.inputs) == len(body.inputs), "its inputs do not fit its body")
        require(max(count, len(node.outputs)) <= len(body.outputs), "its outputs do not fit its body")
        results = [*node.outputs, *[None] * (len(body.outputs) - len(node.outputs))]
        return cls(
            body,
            tuple(map(ScanState, given[:count], body.inputs, body.outputs, results)),
            tuple(ScanInput(*each) for each in _described(node, "input", given[count:], body.inputs[count:])),
            tuple(ScanOutput(*each) for each in _described(node, "output", results[count:], body.outputs[count:])),
        )

    @classmethod
    def of_loop(cls, node: Node) -> Scan:
        """The states and outputs of a Loop, which scans no input."""
        body, count = node.attributes["body"], max(len(node.inputs) - 2, 0)
        starts = [value for value in node.inputs[2:] if value]
        fits = len(starts) == count == len(body.inputs) - 2 and max(count, len(node.outputs)) < len(body.outputs)
        require(fits, "its inputs and outputs do not fit its body")
        steps = body.outputs[1:]
        results = [*node.outputs, *[None] * (len(steps) - len(node.outputs))]
        outputs = (ScanOutput(*each) for each in _described(node, "output", results[count:], steps[count:]))
        return cls(body, tuple(map(ScanState, starts, body.inputs[2:], steps, results)), (), tuple(outputs))

    @property
    def length(self) -> int | None:
        """The number of steps, if it is fixed."""
        sizes = (each.whole.shape[each.axis] for each in self.inputs if each.whole.shape)
        return next((size for size in sizes if isinstance(size, int)), None)


def _described(
    node: Node, side: str, wholes: Sequence[_Whole], steps: Sequence[Value]
) -> list[tuple[_Whole, Value, int, bool]]:
    axes, directions = (
        node.attributes.get(f"scan_{side}_{name}") or [0] * len(steps) for name in ("axes", "directions")
    )
    require(len(axes) == len(directions) == len(steps), f"its lists do not fit its scan {side}s")
    return [
        (whole, step, _from_front(axis, whole, step), bool(direction))
        for whole, step, axis, direction in zip(wholes, steps, axes, directions, strict=True)
    ]


def _from_front(axis: int, whole: Value | None, step: Value) -> int:
    rank = (whole and whole.rank) or (None if step.rank is None else step.rank + 1)
    if rank is None:
        return axis
    require(-rank <= axis < rank, f"it scans axis {axis} of a value with {rank} axes")
    return axis % rank
