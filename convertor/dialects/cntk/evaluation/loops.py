"""Runs a recurrent loop one time step at a time, for all the sequences of a batch together."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.evaluation.kernels import KERNEL_ERRORS, Disturbance, Kernel
from convertor.dialects.cntk.evaluation.packing import Packed, with_rows
from convertor.dialects.cntk.evaluation.sequences import state_rows
from convertor.dialects.cntk.loops import data_inputs, step_order
from convertor.dialects.cntk.operators.sequences import Delay, PastValue, ReconcileDynamicAxis
from convertor.ir import Array, Node, Value


class _Call(NamedTuple):
    kernel: Kernel
    function: Callable[..., Any]
    reads: list[Value]
    result: Value | None
    """None if the node has several outputs."""


class Loop:
    """The sequences are sorted longest first, so those that have not ended are always the first rows of a step."""

    def __init__(self, nodes: list[Node], wanted: Sequence[Value]) -> None:
        inner = {value for node in nodes for value in node.results}
        self.reads = list(dict.fromkeys(value for node in nodes for value in node.operands if value not in inner))
        self.writes = wanted
        kernels = [Kernel(node) for node in step_order(nodes)]
        self._body = [kernel for kernel in kernels if not isinstance(kernel.operator, Delay)]
        self._delays = [kernel.operator for kernel in kernels if isinstance(kernel.operator, Delay)]
        self._forward = isinstance(self._delays[0], PastValue)
        if any(isinstance(delay, PastValue) != self._forward for delay in self._delays):
            raise self._error("it runs both ways")
        if stuck := next((kernel.node for kernel in self._body if kernel.operator.temporal), None):
            raise self._error(f"{stuck.op} (node {stuck.label!r}) cannot be computed step by step")
        read = [value for kernel in self._body for value in kernel.reads]
        read += [delay.node.operands[0] for delay in self._delays]
        self._read_by_steps = list(dict.fromkeys(value for value in read if value not in inner))
        self._initial_states = [self._initial_state(delay, inner) for delay in self._delays]
        # Such as an encoder's output, which attention broadcasts to the steps of the decoder.
        self._same_at_each_step = {value for value in self._read_by_steps if not value.tensor_type.sequence}
        for kernel in self._body:
            if kernel.operator.deterministic and self._same_at_each_step.issuperset(data_inputs(kernel.node)):
                self._same_at_each_step.update(kernel.node.results)
        self._undisturbed_calls = self._calls(None)

    def __call__(self, inputs: list[Packed], disturb: Disturbance | None = None) -> list[Packed]:
        """The value of each of `writes`, from that of each of `reads`."""
        outer = dict(zip(self.reads, inputs, strict=True))
        lengths = self._find_lengths(outer)
        order = np.argsort(-lengths, kind="stable")
        starts, sizes = (np.cumsum(lengths) - lengths)[order], lengths[order]
        first_rows, direction = (starts, 1) if self._forward else (starts + sizes - 1, -1)
        counts = (sizes > np.arange(sizes[0])[:, None]).sum(1).tolist()
        values, sequences = self._outer_values(outer, lengths, order)
        per_sequence = [value for value in self._same_at_each_step if value.tensor_type.batch]
        calls = self._calls(disturb) if disturb else self._undisturbed_calls
        states = [outer[state] if state else None for state in self._initial_states]
        delayed = [(delay.node.operands[0], delay.node.output, deque[Array]()) for delay in self._delays]
        shapes = [tuple(n if isinstance(n, int) else 1 for n in delay.output_type.dims) for delay in self._delays]
        results: list[Array] = []

        def compute(step: int, count: int) -> None:
            for delay, (_, result, history), state, shape in zip(self._delays, delayed, states, shapes, strict=True):
                if step < delay.steps:
                    values[result] = state_rows(delay, state, order[:count], np.array(delay.steps - 1 - step), shape)
                else:
                    values[result] = with_rows(history.popleft()[:count], count)
            _run(calls, values)

        for step, count in enumerate(counts):
            rows = first_rows[:count] + direction * step
            for value, sequence in sequences.items():
                values[value] = sequence.take(rows, 0)
            if step == 0 and shapes != [delay.output_type.dims for delay in self._delays]:
                compute(0, count)  # A trial step shows the free sizes of the states.
                shapes = [values[source].shape[1:] for source, _, _ in delayed]
            if step == 1:
                calls = [call for call in calls if call.result not in self._same_at_each_step]
            if step == 0 or count < counts[step - 1]:
                values |= {value: values[value][:count] for value in per_sequence if value in values}
            compute(step, count)
            for source, _, history in delayed:
                history.append(values[source])
            if step == 0:
                results = [np.empty((sum(counts), *values[v].shape[1:]), values[v].dtype) for v in self.writes]
            for value, result in zip(self.writes, results, strict=True):
                result[rows] = values[value]
        return [Packed(rows, lengths) for rows in results]

    def _calls(self, disturb: Disturbance | None) -> list[_Call]:
        return [
            _Call(kernel, kernel.for_one_step(disturb), kernel.reads, None if kernel.writes[1:] else kernel.writes[0])
            for kernel in self._body
        ]

    def _outer_values(
        self, outer: Mapping[Value, Packed], lengths: Array, order: Array
    ) -> tuple[dict[Value, Array], dict[Value, Array]]:
        """What all steps read alike, in the loop's order of sequences; and the sequences, of which each reads a row."""
        values, sequences = {}, {}
        for value in self._read_by_steps:
            each = outer[value]
            if each.lengths is not None:
                sequences[value] = np.ascontiguousarray(each.over(lengths))
            else:
                values[value] = each.rows[order] if value.tensor_type.batch else np.require(each.rows, None, "A")
        return values, sequences

    def _find_lengths(self, outer: Mapping[Value, Packed]) -> Array:
        """The lengths of the sequences that the loop steps through, or else those of an initial state."""
        for values in (self._read_by_steps, self.reads):
            if found := [lengths for value in values if (lengths := outer[value].lengths) is not None]:
                return max(found, key=np.sum)
        raise self._error("it reads no sequence, so it has no length")

    def _initial_state(self, delay: Delay, inner: set[Value]) -> Value | None:
        for state in delay.node.operands[1:]:
            while state in inner and state.producer and state.producer.op == ReconcileDynamicAxis.op:
                state = state.producer.operands[0]
            if state in inner:
                raise self._error(f"the initial state of {delay.node.label!r} depends on the loop")
            return state
        return None

    def _error(self, message: str) -> ConvertorError:
        return ConvertorError(f"the loop through {self._delays[0].node.label!r}: {message}")


def _run(calls: list[_Call], values: dict[Value, Array]) -> None:
    """This is the inner loop of a recurrent model, where Python's overhead outweighs the arithmetic."""
    fetch = values.__getitem__
    for kernel, function, reads, result in calls:
        try:
            computed = function(*map(fetch, reads))
        except KERNEL_ERRORS as error:
            raise kernel.error_for(error, list(map(fetch, reads))) from error
        if result is None:
            values |= {value: rows for value, rows in zip(kernel.writes, computed, strict=False) if value}
        else:
            values[result] = computed
