"""Evaluates one step of a loop symbolically, giving each value as a `Form`.

The atoms are a `State` before the step, an `Updated` state, an `Applied` function, and values from outside the loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from convertor.dialects.cntk.binding import declaration_of, operator_of, traits_of
from convertor.dialects.cntk.loops import is_delay, step_order
from convertor.dialects.cntk.operators import products
from convertor.ir import Array, DType, Node, Value
from convertor.translate.to_onnx.cells.forms import Form, NotPlainError, Pick, expect
from convertor.translate.to_onnx.training.weights import Weight, acts_in_training, hidden_weight

Probe = Callable[[Weight], Array]
LINEAR = "Linear"
_ACTIVATIONS = {"Sigmoid": "Sigmoid", "StableSigmoid": "Sigmoid", "Tanh": "Tanh", "RectifiedLinear": "Relu"}
_MOST_NODES = 400
_OUTSIDE_DEPTH = 12
_LARGEST_SAMPLE = 1 << 22


@dataclass(eq=False)
class State:
    """A state of the loop. The `delays` read it from `source`, and `update` is the form of that value."""

    source: Value
    delays: list[Node] = field(default_factory=list)
    update: Form = field(init=False)


@dataclass(frozen=True)
class Updated:
    state: State


@dataclass(frozen=True, eq=False)
class Applied:
    """An activation, by its ONNX name, or `LINEAR` for a factor that is not multiplied out."""

    function: str
    argument: Form
    rank: int = field(default_factory=count().__next__)
    """A key for sorting atoms, because the order of a set changes from run to run."""


def sample_size(value: Value) -> int:
    sizes = [size for size in value.tensor_type.dims if isinstance(size, int)]
    expect(len(sizes) == len(value.tensor_type.dims), "one of its values has a free size")
    return math.prod(sizes)


def trace(loop: list[Node], looped: Container[Node], probe: Probe | None = None) -> list[State]:
    """The states of a typed loop. `looped` has the nodes of all loops; another loop's results count as atoms.

    In a trainable model, `probe` gives the numbers that stand in for each hidden weight.
    """
    expect(len(loop) <= _MOST_NODES, "it is larger than any plain cell")
    with np.errstate(all="ignore"):
        return _Tracer(loop, looped, probe).run()


class _Tracer:
    def __init__(self, loop: list[Node], looped: Container[Node], probe: Probe | None) -> None:
        self.probe = probe
        self.order, self.inside, self.looped = step_order(loop), set(loop), looped
        self.type = next(filter(is_delay, loop)).output.tensor_type
        self.forms: dict[Value, Form] = {}
        self.outer_forms: dict[tuple[Value, bool], Form] = {}
        self.parts: dict[tuple[Applied, bytes], Applied] = {}

    def run(self) -> list[State]:
        has_kernel = self.probe or self.type.dtype in (DType.FLOAT32, DType.FLOAT16)
        expect(has_kernel, f"ONNX Runtime has no cell in {self.type.dtype}")
        states: dict[Value, State] = {}
        for delay in filter(is_delay, self.order):
            expect(delay.attributes.get("steps", 1) == 1, "it delays by more than one step")
            expect(
                all(value.producer not in self.inside for value in delay.operands[1:]), "it computes its initial state"
            )
            source = origin(delay.operands[0])
            states.setdefault(source, State(source)).delays.append(delay)
            self.forms[delay.output] = Form.of(states[source], self.size(source))
        for node in self.order:
            expect(self.is_on_own_axes(node.output), "it mixes precisions or sequence axes")
            if not is_delay(node):
                self.forms[node.output] = self.apply(node, self.read)
            if state := states.get(node.output):
                state.update = self.forms[node.output]
                self.forms[node.output] = Form.of(Updated(state), state.update.size)
        return list(states.values())

    def size(self, value: Value) -> int:
        expect(0 < sample_size(value) <= _LARGEST_SAMPLE, "one of its values is too large")
        return sample_size(value)

    def elements(self, value: Value) -> Array | None:
        if self.probe and (weight := hidden_weight(value)):
            return self.probe(weight)
        return value.dense.numpy().astype(np.float32, copy=False) if value.dense else None

    def is_on_own_axes(self, value: Value) -> bool:
        type = value.known_type
        return type is not None and (type.dtype, type.sequence) == (self.type.dtype, self.type.sequence)

    def read(self, value: Value, multiplied: bool, depth: int = _OUTSIDE_DEPTH) -> Form:
        if value.producer in self.inside:
            return self.forms[value]
        if (elements := self.elements(value)) is not None:
            return Form({}, elements.reshape(self.size(value)))
        expect(value.tensor_type.batch, "its weights are computed")
        expect(value.tensor_type.sequence in (None, self.type.sequence), "it mixes precisions or sequence axes")
        if (value, multiplied) not in self.outer_forms:
            form = self.opened(value, multiplied, depth) if depth else None
            self.outer_forms[value, multiplied] = form or Form.of(value, self.size(value))
        return self.outer_forms[value, multiplied]

    def opened(self, value: Value, multiplied: bool, depth: int) -> Form | None:
        """The form of a value from outside the loop, traced back through at most one matrix product."""
        node = value.producer
        if node is None or node in self.looped or not self.is_on_own_axes(value):
            return None
        linear = ("Plus", "Minus", "Negate", "Slice", *products.MATRIX_PRODUCTS)
        scaling = node.op in ("ElementTimes", "DiagTimes") and any(each.tensor is not None for each in node.operands)
        if not (_is_transparent(node) or (scaling and not self.probe) or (node.op in linear and not multiplied)):
            return None
        try:
            form = self.apply(node, lambda operand, under: self.read(operand, multiplied or under, depth - 1))
        except NotPlainError:
            return None
        picks = [map for map in form.terms.values() if isinstance(map, Pick)]
        return form if form.terms and (len(form.terms) == 1 or not picks) else None

    def apply(self, node: Node, read: Callable[[Value, bool], Form]) -> Form:
        """The form of a node's output. `read`'s second argument says that a matrix will multiply the operand."""
        expect(not node.domain and declaration_of(node), f"it has the operator {node.op}")
        operator, operands, size = operator_of(node), node.operands, self.size(node.output)

        def spread(value: Value) -> Form:
            return read(value, False).taken(np.broadcast_to(_positions(value)[0], _shape(node.output)).ravel())

        if _is_transparent(node):
            return read(operands[0], False)
        match node.op:
            case "Plus":
                return spread(operands[0]).plus(spread(operands[1]))
            case "Minus":
                return spread(operands[0]).plus(spread(operands[1]).scaled(-1))
            case "Negate":
                return spread(operands[0]).scaled(-1)
            case "ElementTimes":
                return _multiply(*map(spread, operands))
            case "DiagTimes":
                return _multiply(*(read(value, False) for value in operands))
            case "Slice" | "TransposeDimensions":
                form = read(operands[0], False)
                return self.narrowed(form.taken(operator.evaluate(_positions(operands[0])).ravel()))
            case "RowStack":
                total = Form({}, np.zeros(size, np.float32))
                for position, value in enumerate(operands):
                    form = read(value, True)
                    marks = [np.full((1, *_shape(each)), -1) for each in operands]
                    marks[position] = _positions(value)
                    total = total.plus(form.taken(operator.evaluate(*marks).ravel()))
                return total
            case "Times" | "TransposeTimes" | "LookupTable":
                weights, x = operands
                if (elements := self.elements(weights)) is None:
                    raise NotPlainError("its weights are computed")
                expect(sample_size(weights) == self.size(x) * size, "it multiplies part of a sample at a time")
                matrix = elements[None]
                if isinstance(operator, products.Times):
                    matrix = operator.matrices(matrix, self.size(x))
                return read(x, True).times_matrix(matrix[0])
        expect(node.op in _ACTIVATIONS, f"it has the operator {node.op}")
        return Form.of(Applied(_ACTIVATIONS[node.op], read(operands[0], False)), size)

    def narrowed(self, form: Form) -> Form:
        """Turn a slice of an activation into the activation of a slice: some cells apply one to all their gates."""
        result = Form({}, form.bias)
        for product, map in form.terms.items():
            whole, *others = product
            if not others and isinstance(whole, Applied) and isinstance(map, Pick) and not map.is_diagonal:
                key = (whole, map.index.tobytes())
                part = self.parts.setdefault(key, Applied(whole.function, whole.argument.taken(map.index)))
                result = result.plus(Form.of(part, form.size).scaled(map.scale))
            else:
                result = result.plus(Form({product: map}, np.zeros_like(form.bias)))
        return result


def _multiply(a: Form, b: Form) -> Form:
    if not a.terms or not b.terms:
        return a.scaled(b.bias) if a.terms else b.scaled(a.bias)
    a, b = (form if form.is_elementwise else Form.of(Applied(LINEAR, form), form.size) for form in (a, b))
    return a.times(b)


def _is_transparent(node: Node) -> bool:
    """Whether the node passes its input's elements on, in their order."""
    return traits_of(node).keeps_order and not acts_in_training(node)


def origin(value: Value) -> Value:
    """The value before any reshapes and identity nodes that lead to this one."""
    while value.producer and _is_transparent(value.producer):
        value = value.producer.operands[0]
    return value


def _shape(value: Value) -> tuple[int, ...]:
    return tuple(size for size in value.tensor_type.dims if isinstance(size, int))


def _positions(value: Value) -> Array:
    """The flat index of each element, as a batch of one sample for `Operator.evaluate`."""
    expect(sample_size(value) <= _LARGEST_SAMPLE, "one of its values is too large")
    return np.arange(sample_size(value)).reshape(1, *_shape(value))
