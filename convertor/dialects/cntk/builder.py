"""What a rule builds its replacement with, and the table of rules."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from convertor import ConvertorError, Report
from convertor.cntk import add_node, operator_of
from convertor.ir import Array, DType, Graph, Node, Tensor, Value

Sizes = tuple[int, ...]
Operand = Value | float
Rule = Callable[..., Value | tuple[Value, ...]]
"""Takes the builder, the operator and its inputs. A result need only have the right elements, in the right order."""

RULES: dict[str, Rule] = {}


def rewrites(*ops: str) -> Callable[[Rule], Rule]:
    def enter(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return enter


def is_fixed(value: Value) -> bool:
    shape = getattr(value.type, "shape", None)
    return shape is not None and all(isinstance(size, int) for size in shape)


def shape_of(value: Value) -> Sizes:
    if not is_fixed(value):
        raise ConvertorError(f"its shape would be {value.type}, and a v1 file has only fixed sizes")
    return tuple(size for size in value.tensor_type.dims if isinstance(size, int))


def size_of(value: Value) -> int:
    return math.prod(shape_of(value))


def with_size(shape: Sizes, axis: int, size: int) -> Sizes:
    return (*shape[:axis], size, *shape[axis:][1:])


class Builder:
    def __init__(self, graph: Graph, dtype: DType, report: Report) -> None:
        self.graph = graph
        self.dtype = dtype
        self.report = report
        self.made: dict[Value, str] = {}
        """Each new value, with the label of the node that it helps to compute."""
        self._label = ""
        self._numbers: dict[str, Value] = {}

    def start(self, label: str) -> None:
        self._label = label

    def emit(self, op: str, *inputs: Operand, **attributes: Any) -> Value:
        """Add a node that is written as it stands."""
        operands = [each if isinstance(each, Value) else self.number(each) for each in inputs]
        value = add_node(self.graph, op, *operands, **attributes)
        self.made[value] = self._label
        return value

    def rewritten(self, op: str, *inputs: Operand, **attributes: Any) -> Value:
        """Add what the rule for `op` makes of such a node."""
        value = self.emit(op, *inputs, **attributes)
        node = producer_of(value)
        (result,) = self.apply_rule(node)
        self.graph.remove(node)
        return result

    def apply_rule(self, node: Node) -> list[Value]:
        results = RULES[node.op](self, operator_of(node), *node.operands)
        pairs = zip(results if isinstance(results, tuple) else (results,), node.outputs, strict=False)
        return [self.reshape(new, shape_of(old)) for new, old in pairs if old is not None]

    def number(self, number: float) -> Value:
        key = repr(float(number))
        if key not in self._numbers:
            self._numbers[key] = self.constant(np.array(number))
        return self._numbers[key]

    def constant(self, array: Array) -> Value:
        value = self.graph.add_parameter("", Tensor(array).astype(self.dtype))
        self.made[value] = self._label
        return value

    def filled(self, shape: Sizes, number: float) -> Value:
        require_modest(math.prod(shape))
        return self.constant(np.broadcast_to(number, shape))

    def reshape(self, x: Value, shape: Sizes) -> Value:
        if shape_of(x) == shape:
            return x
        if x in self.made and x.producer and x.producer.op == "Reshape":
            return self.reshape(x.producer.operands[0], shape)
        return self.emit("Reshape", x, shape=shape)

    def flat(self, x: Value) -> Value:
        return self.reshape(x, (size_of(x),))

    def slice(self, x: Value, axis: int, begin: int, end: int) -> Value:
        shape = shape_of(x)
        if end - begin == shape[axis]:
            return x
        return self.emit("Slice", x, axes=(axis % len(shape) - len(shape),), begins=(begin,), ends=(end,))

    def stack(self, pieces: list[Value], axis: int) -> Value:
        """The pieces have one rank."""
        rank = len(shape_of(pieces[0]))
        return self.emit("RowStack", *pieces, axis=axis % rank - rank) if len(pieces) > 1 else pieces[0]

    def pad(self, x: Value, axis: int, front: int, back: int, number: float = 0.0) -> Value:
        """A negative amount cuts."""
        shape = shape_of(x)
        x = self.slice(x, axis, max(0, -front), shape[axis] + min(0, back))
        before, after = (
            [self.filled(with_size((1,) * len(shape), axis, count), number)] if count > 0 else []
            for count in (front, back)
        )
        return self.stack([*before, x, *after], axis)

    def reduce(self, reduction: str, x: Value, axis: int = -1) -> Value:
        rank = len(shape_of(x))
        return self.emit("ReduceElements", x, reduction=reduction, axes=(axis % rank - rank,))

    def times(self, a: Operand, b: Operand) -> Value:
        return self.emit("ElementTimes", a, b)

    def plus(self, a: Operand, b: Operand) -> Value:
        return self.emit("Plus", a, b)

    def minus(self, a: Operand, b: Operand) -> Value:
        return self.emit("Minus", a, b)

    def divide(self, a: Operand, b: Operand) -> Value:
        return self.times(a, self.emit("Reciprocal", b))

    def choose(self, comparison: str, a: Operand, b: Operand, then: Operand, otherwise: Operand) -> Value:
        return self.emit("If", self.emit(comparison, a, b), then, otherwise)


def producer_of(value: Value) -> Node:
    if value.producer is None:
        raise ValueError(f"{value.label!r} is no node's output")
    return value.producer


def require_modest(count: int, limit: int = 2**24) -> None:
    """Keep a damaged attribute from filling the memory."""
    if count > limit:
        raise ConvertorError(f"a v1 file has no such node, and to spell it out would take {count} parts")
