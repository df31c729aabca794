"""Splits a typed graph into the values that depend on the input and those that are constant."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from convertor import ConvertorError
from convertor.cntk import Operator, operator_of, traits_of
from convertor.ir import Array, DType, Graph, Node, Value, downstream, sorted_nodes, upstream

_MOST_PROBED_AXES = 16


def node_error(node: Node, why: str, hint: str | None = None) -> ConvertorError:
    hint = hint or "DBN holds a chain of affine layers with sigmoids; --outputs can end the model at an earlier node"
    return ConvertorError(f"node {node.label!r} ({node.op}) cannot be written as DBN: {why}", hint)


@contextmanager
def _at(node: Node) -> Iterator[None]:
    try:
        yield
    except ConvertorError as error:
        raise node_error(node, error.message, error.hint) from error


def operator(node: Node) -> Operator:
    """The operator of a node whose inputs are typed. If its output could not be typed, raise the reason."""
    with _at(node):
        found = operator_of(node)
        if found.refusal:
            raise ConvertorError(found.refusal)
        if node.output.type is None:
            if all(value.shape is not None for value in node.operands):
                found.infer(*found.input_types)
            raise ConvertorError("its shape cannot be worked out")
    return found


def shape_of(value: Value) -> tuple[int, ...]:
    fixed = value.fixed_shape
    if fixed is None or min(fixed, default=1) < 1:
        raise ConvertorError(f"{value.label!r} is {value.type or 'untyped'}, and DBN needs samples of a fixed size")
    return fixed


def size_of(value: Value) -> int:
    return math.prod(shape_of(value))


def require_float32(value: Value) -> None:
    if (dtype := value.tensor_type.dtype) is not DType.FLOAT32:
        hint = "convert it with --dtype float32"
        raise ConvertorError(f"{value.label!r} is {dtype or 'untyped'}, and DBN holds only float32", hint)


def is_op(node: Node, *ops: str) -> bool:
    return node.op in ops and not node.domain


def is_identity(node: Node) -> bool:
    """Whether the node's result is its input, element for element."""
    if is_op(node, "TransposeDimensions"):
        before = shape_of(node.operands[0])
        if (long_axes := sum(size > 1 for size in before)) > _MOST_PROBED_AXES:
            return False
        # Two elements per axis are enough to see whether the order of the elements changes.
        probe = np.arange(2**long_axes)
        moved = operator(node).evaluate(probe.reshape(1, *(min(size, 2) for size in before)))
        return np.array_equal(moved.ravel(), probe)
    return traits_of(node).keeps_order or is_op(node, "Cast")


class Dataflow:
    def __init__(self, graph: Graph) -> None:
        self.variables = set(downstream(value for value in graph.inputs if value.tensor is None))
        self._arrays: dict[Value, Array] = {}

    def variable_operands(self, node: Node) -> list[Value]:
        return [value for value in node.operands if value in self.variables]

    def array(self, value: Value) -> Array:
        """The elements of a constant value."""
        if value.tensor is not None:
            # A scalar may be stored in any precision; CNTK converts it to that of the graph.
            if value.tensor.dtype.is_float and math.prod(value.tensor.shape) > 1:
                require_float32(value)
            return value.tensor.numpy().astype(np.float32, copy=False)
        if value not in self._arrays:
            needed = upstream([value], lambda node: [each for each in node.operands if each not in self._arrays])
            nodes = dict.fromkeys(each.producer for each in needed if each.producer)
            for node in sorted_nodes(sorted(nodes, key=lambda each: each.label)):
                self._compute(node)
        return self._arrays[value]

    def _compute(self, node: Node) -> None:
        found = operator(node)
        if not found.can_precompute:
            raise node_error(node, "its value cannot be computed at conversion time")
        if node.output.tensor_type.batch:
            raise node_error(node, "it turns a constant into a batch")
        arrays = [self.array(value)[None] for value in node.operands]
        with _at(node):
            computed = found.evaluate(*arrays)
        for value, rows in zip(node.outputs, computed if isinstance(computed, tuple) else (computed,), strict=False):
            if value is not None:
                self._arrays[value] = rows.reshape(shape_of(value)).astype(np.float32, copy=False)
