"""Finds a formula in a graph: `match(Op("Where", Op("Less", "x", 0), "a", "x"), value)`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from convertor.ir.graph import Node, Value
from convertor.ir.tensor import Tensor
from convertor.ir.types import DType

Pattern: TypeAlias = "Op | OneOf | str | float | list[int] | None"
"""A string captures any value under that name, and equal names are the same value; "_" is any value. A number or a
list is a constant with those elements, and None an input that is left out."""
Constants: TypeAlias = Callable[[Value], Tensor | None]


class Op:
    """A pattern for an output of a node of `op`, or of one of several operators, with exactly these inputs.

    The node has exactly the `attributes`, or with `others` at least those. `name` captures the value, `either_order`
    also tries the inputs in reverse, and `where` is a further test of the node.
    """

    def __init__(
        self,
        op: str | tuple[str, ...],
        /,
        *inputs: Pattern,
        name: str = "_",
        output: int = 0,
        others: bool = False,
        either_order: bool = False,
        where: Callable[[Node], object] | None = None,
        **attributes: Any,
    ) -> None:
        self.ops = (op,) if isinstance(op, str) else op
        self.inputs, self.attributes, self.name, self.output = inputs, attributes, name, output
        self.others, self.either_order, self.where = others, either_order, where


class OneOf:
    """A pattern that is the first of several which lets the whole match."""

    def __init__(self, *choices: Pattern) -> None:
        self.choices = choices


@dataclass(frozen=True)
class Match:
    """`match["x"]` is a captured value. `nodes` are those that matched an `Op`, the outermost first."""

    values: dict[str, Value] = field(default_factory=dict)
    nodes: tuple[Node, ...] = ()

    def __getitem__(self, name: str) -> Value:
        return self.values[name]

    def node(self, op: str) -> Node:
        """The outermost matched node of that operator."""
        return next(node for node in self.nodes if node.op == op)


def match(pattern: Pattern, value: Value, constants: Constants = lambda value: value.dense) -> Match | None:
    """How the pattern fits the nodes that compute `value`, if it does. `constants` gives a constant's tensor."""
    return next(_matches(pattern, value, Match(), constants), None)


def _matches(pattern: Pattern, value: Value | None, found: Match, constants: Constants) -> Iterator[Match]:
    if isinstance(pattern, OneOf):
        for choice in pattern.choices:
            yield from _matches(choice, value, found, constants)
    elif value is None or pattern is None:
        if value is None and pattern is None:
            yield found
    elif isinstance(pattern, str):
        if pattern == "_":
            yield found
        elif found.values.get(pattern, value) is value:
            yield Match(found.values | {pattern: value}, found.nodes)
    elif not isinstance(pattern, Op):
        if holds(constants(value), pattern):
            yield found
    elif (node := value.producer) is not None and _fits(pattern, node, value):
        for named in _matches(pattern.name, value, Match(found.values, (*found.nodes, node)), constants):
            for inputs in (node.inputs, node.inputs[::-1])[: 1 + pattern.either_order]:
                yield from _all_match(pattern.inputs, inputs, named, constants)


def _all_match(
    patterns: Sequence[Pattern], values: Sequence[Value | None], found: Match, constants: Constants
) -> Iterator[Match]:
    if not patterns:
        yield found
        return
    for first in _matches(patterns[0], values[0], found, constants):
        yield from _all_match(patterns[1:], values[1:], first, constants)


def _fits(pattern: Op, node: Node, value: Value) -> bool:
    return (
        node.op in pattern.ops
        and not node.domain
        and len(node.inputs) == len(pattern.inputs)
        and node.outputs.index(value) == pattern.output
        and (pattern.others or node.attributes.keys() == pattern.attributes.keys())
        and all(_has_attribute(node, key, wanted) for key, wanted in pattern.attributes.items())
        and (pattern.where is None or bool(pattern.where(node)))
    )


def _has_attribute(node: Node, key: str, wanted: Any) -> bool:
    actual = node.attributes.get(key)
    return holds(actual, wanted) if isinstance(actual, Tensor) else actual == wanted


def holds(tensor: Tensor | None, numbers: float | list[int]) -> bool:
    """Whether a tensor has these numbers in this shape, as nearly as its element type can."""
    if tensor is None or tensor.shape != np.shape(numbers) or tensor.dtype is DType.STRING:
        return False
    wanted = np.array(numbers, tensor.dtype.numpy if tensor.dtype.is_float else None)
    return np.array_equal(tensor.numpy(), wanted) and np.array_equal(wanted == 0, np.equal(numbers, 0))
