"""Runs a loop step by step, on all the sequences that are still going at once."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Mapping

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.evaluation.kernels import Disturbance, Kernel
from convertor.dialects.cntk.evaluation.packing import Packed, with_rows
from convertor.dialects.cntk.evaluation.sequences import state_rows
from convertor.dialects.cntk.loops import step_order
from convertor.dialects.cntk.operators.sequences import Delay, PastValue, ReconcileDynamicAxis
from convertor.ir import Array, Node, Value


class Loop:
    """The sequences are taken longest first, so those still going are always the first rows of a step."""

    def __init__(self, nodes: list[Node], outer: Mapping[Value, Packed], disturb: Disturbance | None) -> None:
        self._outer = outer
        kernels = [Kernel(node, disturb) for node in step_order(nodes)]
        self._body = [kernel for kernel in kernels if not isinstance(kernel.operator, Delay)]
        self._delays = [kernel.operator for kernel in kernels if isinstance(kernel.operator, Delay)]
        self._forward = isinstance(self._delays[0], PastValue)
        if any(isinstance(delay, PastValue) != self._forward for delay in self._delays):
            raise self._fault("it runs both ways")
        if stuck := next((kernel.node for kernel in self._body if kernel.operator.temporal), None):
            raise self._fault(f"{stuck.op} (node {stuck.label!r}) cannot be computed step by step")
        read = [value for kernel in self._body for value in kernel.node.operands]
        read += [delay.node.operands[0] for delay in self._delays]
        self._read = {value: outer[value] for value in read if value in outer}
        self._lengths = self._find_lengths()
        self._order = np.argsort(-self._lengths, kind="stable")
        self._states = {delay.node: self._state_of(delay) for delay in self._delays}
        self._shapes = {
            delay.node: tuple(size if isinstance(size, int) else 1 for size in delay.output_type.dims)
            for delay in self._delays
        }

    def run(self, wanted: Collection[Value]) -> dict[Value, Packed]:
        lengths, total = self._lengths[self._order], int(self._lengths.sum())
        starts = (np.cumsum(self._lengths) - self._lengths)[self._order]
        self._read = {
            value: each if each.lengths is None else Packed(each.over(self._lengths), self._lengths)
            for value, each in self._read.items()
        }
        history: dict[Node, deque[Array]] = {delay.node: deque(maxlen=delay.steps) for delay in self._delays}
        results: dict[Value, Array] = {}
        for step in range(lengths[0]):
            going = np.count_nonzero(lengths > step)
            rows = starts[:going] + (step if self._forward else lengths[:going] - 1 - step)
            if step == 0 and any(self._shapes[delay.node] != delay.output_type.dims for delay in self._delays):
                trial = self._step(0, rows, history)  # It shows the free sizes of the states.
                self._shapes = {delay.node: trial[delay.node.operands[0]].rows.shape[1:] for delay in self._delays}
            values = self._step(step, rows, history)
            for delay in self._delays:
                history[delay.node].append(values[delay.node.operands[0]].rows)
            for value in wanted:
                computed = values[value].rows
                if step == 0:
                    results[value] = np.empty((total, *computed.shape[1:]), computed.dtype)
                results[value][rows] = computed
        return {value: Packed(rows, self._lengths) for value, rows in results.items()}

    def _step(self, step: int, rows: Array, history: Mapping[Node, deque[Array]]) -> dict[Value, Packed]:
        owners = self._order[: len(rows)]
        values = {
            value: Packed(each.rows[owners if each.lengths is None else rows]) if value.tensor_type.batch else each
            for value, each in self._read.items()
        }
        for delay in self._delays:
            if step >= delay.steps:
                earlier = with_rows(history[delay.node][0][: len(rows)], len(rows))
            else:
                beyond = np.array(delay.steps - 1 - step)
                earlier = state_rows(delay, self._states[delay.node], owners, beyond, self._shapes[delay.node])
            values[delay.node.output] = Packed(earlier)
        for kernel in self._body:
            values |= kernel([values[value] for value in kernel.node.operands])
        return values

    def _find_lengths(self) -> Array:
        """Those of the sequences that it steps through; failing that, of an initial state."""
        for values in (self._read, self._outer):
            if found := [each.lengths for each in values.values() if each.lengths is not None]:
                return max(found, key=np.sum)
        raise self._fault("it reads no sequence, so it has no length")

    def _state_of(self, delay: Delay) -> Packed | None:
        for state in delay.node.operands[1:]:
            while state not in self._outer and state.producer and state.producer.op == ReconcileDynamicAxis.op:
                state = state.producer.operands[0]
            if state not in self._outer:
                raise self._fault(f"the initial state of {delay.node.label!r} depends on the loop")
            return self._outer[state]
        return None

    def _fault(self, message: str) -> ConvertorError:
        return ConvertorError(f"the loop through {self._delays[0].node.label!r}: {message}")
