"""Lowers a loop to a Scan. In the body, one step is a batch without a time axis, so the ordinary rules apply."""

from __future__ import annotations

from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import cast

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.binding import operator_of
from convertor.dialects.cntk.loops import is_delay, step_order
from convertor.dialects.cntk.operators.sequences import Delay, FutureValue
from convertor.dialects.cntk.shapes import BATCH, trimmed
from convertor.dialects.onnx.builder import dtype_of
from convertor.ir import Graph, Node, Problem, Shape, TensorType, Value, translate
from convertor.translate.to_onnx.lowering import Lowering
from convertor.translate.to_onnx.operand import Operand
from convertor.translate.to_onnx.rules.delays import initial_state, outer_steps, sample_sizes
from convertor.translate.to_onnx.stream import StreamState


@dataclass(slots=True)
class _State:
    """The Scan state of a delay: the last step, or for a longer delay `[batch, steps, *sample]`, earliest first."""

    delay: Delay
    shape: Shape
    start: Value
    slot: StreamState | None
    current: Value


def lower_loop(b: Lowering, source: Graph, loop: list[Node], outputs: Container[Value]) -> list[Problem]:
    """Lower the loop, and define its values that nodes outside it read or that are among `outputs`."""
    order, inside, operands = step_order(loop), set(loop), b.symbols
    outer = list(dict.fromkeys(value for node in order for value in node.operands if value.producer not in inside))
    if not all(value in operands for value in outer):
        return []
    problems = [
        Problem(node, ConvertorError("it cannot be part of a loop")) for node in order if not _works_step_by_step(node)
    ]
    states, peers = [], [operands[value] for value in outer]
    for node in filter(is_delay, order if not problems else ()):
        try:
            states.append(_open_state(b, node, peers))
        except ConvertorError as error:
            problems.append(Problem(node, error))
    if not problems:
        results = [value for node in order for value in node.results]
        wanted = [value for value in results if value in outputs or not inside.issuperset(value.readers)]
        problems = _Scan(b, states).build(source, order, outer, wanted)
    if problems:
        operands.update((value, dummy) for node in order for value in node.results if (dummy := b.stand_in(value)))
    return problems


def _works_step_by_step(node: Node) -> bool:
    return is_delay(node) or (not operator_of(node).temporal and all(v.tensor_type.sequence for v in node.results))


def _open_state(b: Lowering, node: Node, peers: list[Operand]) -> _State:
    delay, b.scope = cast(Delay, operator_of(node)), node.label
    sample, operands = delay.output_type.dims, b.symbols
    if not all(value in operands for value in node.operands[1:]):
        raise ConvertorError("its initial state comes from its own loop")
    given = initial_state(b, delay, operands[node.operands[1]] if len(node.operands) > 1 else None)
    if delay.steps > 1:
        shape, initial = (delay.steps, *sample), outer_steps(b, delay, given)
    elif given.lead == 2:
        shape, initial = sample, b.Squeeze(outer_steps(b, delay, given), [1])
    else:
        shape, initial = sample, b.shaped(given, given.shape if given.lead else trimmed(given.shape))
    slot = b.stream.open(initial, shape, given.dtype) if b.stream else None
    if slot:
        start = slot.value
    else:
        start = b.Expand(initial, b.sizes(_batch_size(b, delay, peers), *sample_sizes(b, shape, peers)))
    return _State(delay, shape, start, slot, Value(f"{node.label}/state", _step_type(start, shape)))


def _batch_size(b: Lowering, delay: Delay, peers: list[Operand]) -> Value:
    """A trainable model's loop may become a function of its own, so it takes the size from a sequence that it reads."""
    sequences = [peer for peer in peers if peer.lead == 2] if b.trainable else []
    return b.Shape(sequences[0].value, end=1) if sequences else b.time[delay.output_type.sequence].batch


def _step_type(like: Value, shape: Shape) -> TensorType:
    """ONNX Runtime needs the rank of every input and output of a Scan body."""
    return TensorType(dtype_of(like), (None, *(size if isinstance(size, int) else None for size in shape)))


class _Scan:
    def __init__(self, b: Lowering, states: list[_State]) -> None:
        self.b, self.states = b, states
        self.name = states[0].delay.node.label
        self.axis = b.time[states[0].delay.output_type.sequence]
        self.backward = isinstance(states[0].delay, FutureValue)
        self.body = Graph(name=f"{self.name}/step")
        self.scanned: dict[Value, tuple[Value, int]] = {}
        """For each scanned input of the body, the whole sequence and its rank."""
        self.given: set[Value] = set()

    def build(self, source: Graph, order: list[Node], outer: list[Value], wanted: list[Value]) -> list[Problem]:
        b = self.b
        local = {value: self._step_of(b.symbols[value]) for value in outer}
        with self._in_body(local):
            for state in self.states:
                local[state.delay.node.output] = self._read(state)
            if problems := translate(source, b.rules, b, nodes=[node for node in order if not is_delay(node)]):
                return problems
            live = self._step_mask()
            for state in self.states:
                self._give(self._updated(state, local[state.delay.node.operands[0]], live), state.shape)
            for value in wanted:
                self._give(local[value].value, local[value].stored)
        results = self._node()
        for state, final in zip(self.states, results, strict=False):
            if state.slot:
                state.slot.close(final)
        for value, steps in zip(wanted, results[len(self.states) :], strict=True):
            b.scope, step = value.label, local[value]
            b.symbols[value] = b.bind(value, replace(step, value=self._swapped(steps, 2 + len(step.stored)), lead=2))
        return []

    @contextmanager
    def _in_body(self, local: dict[Value, Operand]) -> Iterator[None]:
        b, outer = self.b, self.b.symbols
        b.timed, b.symbols = False, local
        with b.inside(self.body):
            yield
        b.timed, b.symbols = True, outer

    def _scanned(self, sequence: Value, sample: Shape) -> Value:
        step = Value(f"{sequence.name}/step", _step_type(sequence, sample))
        self.scanned[step] = sequence, 2 + len(sample)
        return step

    def _step_of(self, x: Operand) -> Operand:
        return replace(x, value=self._scanned(x.value, x.stored), lead=1) if x.lead == 2 else x

    def _step_mask(self) -> Value | None:
        """The step's padding mask, if needed: padding is at the end, so only backward and stateful loops need it."""
        return self._scanned(self.axis.mask, ()) if self.axis.mask and (self.backward or self.b.stream) else None

    def _read(self, state: _State) -> Operand:
        type, self.b.scope = state.delay.output_type, state.delay.node.label
        oldest = -1 if self.backward else 0
        step = state.current if state.delay.steps == 1 else self.b.Gather(state.current, oldest, axis=1)
        return Operand(step, type, 1, type.dims)

    def _updated(self, state: _State, x: Operand, live: Value | None) -> Value:
        b, delay = self.b, state.delay
        b.scope, x = delay.node.label, b.converted(x, delay.output_type)
        if delay.steps == 1:
            new = b.shaped(x, x.shape)
        elif self.backward:
            new = b.Concat(b.shaped(x, (1, *x.shape)), b.Slice(state.current, [0], [-1], [1]), axis=1)
        else:
            new = b.Concat(b.Slice(state.current, [1], [delay.steps], [1]), b.shaped(x, (1, *x.shape)), axis=1)
        return b.Where(b.time.spread(live, 1, len(state.shape)), new, state.current) if live else new

    def _give(self, value: Value, shape: Shape) -> None:
        """Add an output to the body. ONNX needs each to be a distinct value that a node of the body produces."""
        if value.producer not in self.body.nodes or value in self.given:
            value = self.b.Identity(value)
        value.type = _step_type(value, shape)
        self.given.add(value)
        self.body.outputs.append(value)

    def _node(self) -> list[Value]:
        b, self.b.scope = self.b, self.name
        read = [step for step in self.scanned if step.uses]
        sequences = [self._swapped(*self.scanned[step]) for step in read]
        if not read:  # Something must tell the Scan how many steps to take.
            read = [Value(f"{self.name}/position", TensorType(dtype_of(self.axis.positions), ()))]
            sequences = [self.axis.positions]
        self.body.inputs = [*(state.current for state in self.states), *read]
        for value in (*self.body.inputs, *self.body.outputs) if b.trainable else ():
            if value.tensor_type.dims:  # With the batch size named, shape inference gets through the loop.
                value.type = replace(value.tensor_type, shape=(BATCH, *value.tensor_type.dims[1:]))
        return b.node(
            "Scan",
            *(state.start for state in self.states),
            *sequences,
            outputs=[dtype_of(value) for value in self.body.outputs],
            body=self.body,
            num_scan_inputs=len(read),
            scan_input_directions=self._directions(len(read)),
            scan_output_directions=self._directions(len(self.body.outputs) - len(self.states)),
        )

    def _directions(self, count: int) -> list[int] | None:
        return [1] * count if self.backward and count else None

    def _swapped(self, sequences: Value, rank: int) -> Value:
        """Swap batch and time. ONNX Runtime crashes on an empty sequence unless Scan steps along axis 0."""
        return self.b.transpose(sequences, [1, 0, *range(2, rank)])
