"""Adds typed `cntk` nodes and constants to a graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.dialects.cntk.inference import infer_node
from convertor.dialects.cntk.training import LEARNING_RATE
from convertor.ir import Array, DType, Graph, GraphBuilder, Node, Tensor, Value

Sizes = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Term:
    """A value that takes `+ - * /`, with values, numbers and other terms. Each adds a node through `builder`."""

    builder: Builder
    value: Value

    def __add__(self, other: Operand) -> Term:
        return self._apply(self.builder.plus, self, other)

    def __radd__(self, other: Operand) -> Term:
        return self._apply(self.builder.plus, other, self)

    def __sub__(self, other: Operand) -> Term:
        return self._apply(self.builder.minus, self, other)

    def __rsub__(self, other: Operand) -> Term:
        return self._apply(self.builder.minus, other, self)

    def __mul__(self, other: Operand) -> Term:
        return self._apply(self.builder.times, self, other)

    def __rmul__(self, other: Operand) -> Term:
        return self._apply(self.builder.times, other, self)

    def __truediv__(self, other: Operand) -> Term:
        return self._apply(self.builder.divide, self, other)

    def __rtruediv__(self, other: Operand) -> Term:
        return self._apply(self.builder.divide, other, self)

    def __neg__(self) -> Term:
        return self.builder.apply("Negate", self)

    def _apply(self, method: Callable[[Operand, Operand], Value], a: Operand, b: Operand) -> Term:
        return Term(self.builder, method(a, b))


Operand = Value | Term | float


class Builder(GraphBuilder):
    """Adds nodes to `graph`, and infers the type of each. A Python number given as an input becomes a constant.

    `b.choose("Less", x, 0, b.times(x, 0.01), x)` is a leaky ReLU. Axes are NumPy axes of the sample. The methods that
    take an axis need fixed sizes.
    """

    identity = "Pass"

    def __init__(self, graph: Graph, dtype: DType = DType.FLOAT32, report: Report | None = None) -> None:
        super().__init__(graph)
        self.dtype = dtype
        """The element type of new constants."""
        self.report = report or Report()
        self.label = ""
        """Set it to say what the next nodes are for, such as the name of the node that they replace."""
        self.added: dict[Value, str] = {}
        """Each new value, with the `label` at that time."""
        self._numbers: dict[tuple[DType, str], Value] = {}

    def new_name(self, role: str) -> str:
        """The name for a new value; `role` is its operator or "constant". Override it to give them names."""
        return ""

    def infer(self, node: Node) -> None:
        infer_node(node)

    def add(self, op: str, *inputs: Operand, name: str = "", **attributes: Any) -> Value:
        """Add a node with one output, and return that output."""
        operands = [self.value_of(each) for each in inputs]
        node = self.graph.add(Node(op, operands, attributes=attributes, name=name or self.new_name(op)))
        self.added[node.output] = self.label
        self.infer(node)
        return node.output

    def value_of(self, x: Operand) -> Value:
        return x if isinstance(x, Value) else x.value if isinstance(x, Term) else self.number(x)

    def term(self, x: Operand) -> Term:
        """`x` for use in a formula: `(1 - b.term(z)) * h`."""
        return Term(self, self.value_of(x))

    def apply(self, op: str, *inputs: Operand, **attributes: Any) -> Term:
        """As `add`, for use in a formula: `b.apply("Sigmoid", x) * x`."""
        return Term(self, self.add(op, *inputs, **attributes))

    def constant(self, array: Array) -> Value:
        """A parameter that training does not change."""
        value = self.graph.add_parameter(self.new_name("constant"), Tensor(array).astype(self.dtype))
        value.metadata[LEARNING_RATE] = "0"
        self.added[value] = self.label
        return value

    def number(self, number: float) -> Value:
        key = self.dtype, repr(float(number))
        if key not in self._numbers:
            self._numbers[key] = self.constant(np.array(number))
        return self._numbers[key]

    def filled(self, shape: Sizes, number: float) -> Value:
        require_at_most(math.prod(shape))
        return self.constant(np.broadcast_to(number, shape))

    def reshape(self, x: Value, shape: Sizes) -> Value:
        if x.tensor_type.shape == shape:
            return x
        if x in self.added and x.producer and x.producer.op == "Reshape":
            return self.reshape(x.producer.operands[0], shape)
        return self.add("Reshape", x, shape=shape)

    def flat(self, x: Value) -> Value:
        return self.reshape(x, (size_of(x),))

    def slice(self, x: Value, axis: int, begin: int, end: int) -> Value:
        if end - begin == shape_of(x)[axis]:
            return x
        return self.add("Slice", x, axes=(_from_the_end(x, axis),), begins=(begin,), ends=(end,))

    def stack(self, pieces: Sequence[Value], axis: int) -> Value:
        """Concatenate values of equal rank."""
        return self.add("RowStack", *pieces, axis=_from_the_end(pieces[0], axis)) if len(pieces) > 1 else pieces[0]

    def pad(self, x: Value, axis: int, front: int, back: int, number: float = 0.0) -> Value:
        """Concatenate constants to both ends of an axis. A negative amount removes elements."""
        shape = shape_of(x)
        x = self.slice(x, axis, max(0, -front), shape[axis] + min(0, back))
        before, after = (
            [self.filled(with_size((1,) * len(shape), axis, count), number)] if count > 0 else []
            for count in (front, back)
        )
        return self.stack([*before, x, *after], axis)

    def reduce(self, reduction: str, x: Value, axis: int = -1) -> Value:
        """Reduce one axis, which stays with size 1."""
        return self.add("ReduceElements", x, reduction=reduction, axes=(_from_the_end(x, axis),))

    def times(self, a: Operand, b: Operand) -> Value:
        return self.add("ElementTimes", a, b)

    def plus(self, a: Operand, b: Operand) -> Value:
        return self.add("Plus", a, b)

    def minus(self, a: Operand, b: Operand) -> Value:
        return self.add("Minus", a, b)

    def divide(self, a: Operand, b: Operand) -> Value:
        """As in CNTK, a division by 0 gives 0."""
        return self.times(a, self.add("Reciprocal", b))

    def choose(self, comparison: str, a: Operand, b: Operand, then: Operand, otherwise: Operand) -> Value:
        """`then` where the comparison operator holds for `a` and `b`, and `otherwise` elsewhere."""
        return self.add("If", self.add(comparison, a, b), then, otherwise)

    def close_loop(self, delayed: Value, source: Value) -> None:
        """Make the PastValue or FutureValue that gives `delayed` read `source`, which may depend on it.

        Add the delay first with any input of the right type, then the loop's body, and then call this.
        """
        producer_of(delayed).set_input(0, source)


def shape_of(value: Value) -> Sizes:
    """The sample shape, which must be fixed."""
    if (shape := value.fixed_shape) is None:
        raise ConvertorError(f"it needs fixed sizes, but would have a value of type {value.type}")
    return shape


def size_of(value: Value) -> int:
    return math.prod(shape_of(value))


def with_size(shape: Sizes, axis: int, size: int) -> Sizes:
    return (*shape[:axis], size, *shape[axis:][1:])


def producer_of(value: Value) -> Node:
    if value.producer is None:
        raise ValueError(f"{value.label!r} is no node's output")
    return value.producer


def require_at_most(count: int, limit: int = 2**24) -> None:
    """Keep a damaged attribute from filling the memory."""
    if count > limit:
        raise ConvertorError(f"composing it from other nodes would take {count} parts; the limit is {limit}")


def _from_the_end(x: Value, axis: int) -> int:
    rank = len(x.tensor_type.dims)
    return axis % rank - rank
