"""What is known about an ONNX model before it runs."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.onnx.builder import OPSET
from convertor.dialects.onnx.constants import MOST_ELEMENTS, can_evaluate, evaluate
from convertor.dialects.onnx.inference import constant_of
from convertor.dialects.onnx.single_node import input_position, output_types
from convertor.ir import Array, Dim, Model, Node, Shape, Tensor, TensorType, Type, Value

TRAINING_SWITCH = "convertor.training_switch"
"""Marks, in its metadata, a stored flag that training turns on. It is no constant."""

# For each operator, the input that states the shape of its result.
_SHAPE_INPUTS = {"ConstantOfShape": 0, "Expand": 1, "MaxUnpool": 2, "Reshape": 1}
# The arguments that had another name as attributes.
_OLD_NAMES = {("Pad", "constant_value"): "value"}


class Facts:
    """Answers questions about the values and nodes of an `onnx` model. It computes on demand, and remembers."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._arrays: dict[Value, Array | None] = {}
        self._trained: dict[Value, bool] = {}
        self._refined: set[Value] = set()

    @property
    def opset(self) -> int:
        return self.model.opsets.get("", OPSET)

    def stored(self, value: Value) -> Tensor | None:
        """The data of an initializer or a Constant node, of any size, without reading it. A default is not stored."""
        return constant_of(value, self.model.graph)

    def constant(self, value: Value) -> Array | None:
        """The elements of a value that stored data and fixed sizes decide, if it has at most 4,096."""
        array = self.partly(value)
        return None if array is None or array.dtype == object else array

    def partly(self, value: Value) -> Array | None:
        """Like `constant`, but a shape with free sizes comes as an array of objects, with their names or None."""
        pending = [value]
        while pending:
            current = pending[-1]
            node = current.producer
            if current in self._arrays:
                pending.pop()
            elif node is None or not node.operands or not can_evaluate(node):
                tensor = None if TRAINING_SWITCH in current.metadata else self.stored(current)
                is_small = tensor and tensor.size <= MOST_ELEMENTS and tensor.dtype.numpy.kind in "biuf"
                self._arrays[current] = tensor.numpy() if tensor and is_small else None
            elif node.op in ("Shape", "Size"):
                self._arrays[current] = _sizes(node)
            elif new := [x for x in node.operands if x not in self._arrays]:
                pending += new
            else:
                self._arrays[current] = self._evaluate(node)
        return self._arrays[value]

    def _evaluate(self, node: Node) -> Array | None:
        inputs = [self._arrays[value] if value else None for value in node.inputs]
        if node.op == "CastLike" and (dtype := node.operands[-1].dtype):
            inputs[-1] = np.empty(0, dtype.numpy)
        is_known = all(array is not None for value, array in zip(node.inputs, inputs, strict=True) if value)
        return evaluate(node, inputs) if is_known else None

    def forget_constants(self) -> None:
        """Call this after shapes or nodes have changed in a way that changes values."""
        self._arrays.clear()

    def input(self, node: Node, name: str) -> Value | None:
        """The input that ONNX's schema calls `name`; None if the node does not have it."""
        if node.op == "Resize" and len(node.inputs) == 2:  # Opset 10
            return {"X": node.inputs[0], "scales": node.inputs[1]}.get(name)
        position = input_position(node.op, name)
        return None if position is None else node.input(position)

    def argument(self, node: Node, name: str, default: Any = None) -> Any:
        """A setting as a number, string or list, whether it is an attribute or an input in the node's opset.

        Raises a ConvertorError if it is computed at run time.
        """
        if (value := self.input(node, name)) is not None:
            return self.required(value, name).tolist()
        given = node.attributes.get(_OLD_NAMES.get((node.op, name), name), default)
        return list(given) if isinstance(given, tuple) else given

    def required(self, value: Value, role: str) -> Array:
        """Like `constant`, but raises a ConvertorError that calls the value the node's input `role`."""
        if (array := self.constant(value)) is None:
            raise ConvertorError(f"its input {role!r} is computed at run time")
        return array

    def is_trained(self, value: Value) -> bool:
        """Whether a stored value is a weight that training changes, and not a mask, a statistic or a setting."""
        if value not in self._trained:
            from convertor.dialects.onnx.trained import looks_trained  # A plain export never asks.

            tensor = self.stored(value)
            self._trained[value] = tensor is not None and looks_trained(value, tensor)
        return self._trained[value]

    def set_untrained(self, value: Value) -> None:
        """Spare the guess for a constant that a rewrite made."""
        self._trained[value] = False

    def infer(self, node: Node, opset: int | None = None) -> None:
        """Make the types of the node's outputs as exact as its inputs' types and constants allow.

        `opset` is the one that the node is written for, if that is not the model's. A node with subgraphs is skipped.
        """
        if node.domain or any(node.subgraphs()) or not all(value.type for value in node.operands):
            return
        constants = [self.constant(value) if value else None for value in node.inputs]
        for value, type in zip(node.outputs, output_types(node, opset or self.opset, constants), strict=True):
            if value is not None and type is not None:
                self._refine(value, type)
        if node.results and node.output.dtype and (shape := self._stated_shape(node)) is not None:
            self._refine(node.output, TensorType(node.output.dtype, shape))

    def fill_gaps(self, node: Node, opset: int | None = None) -> None:
        """Like `infer`, but only where more may be known than ONNX's inference of the whole model knew."""
        shapes = [value.shape for value in node.results]
        if None in shapes or (any(None in shape for shape in shapes if shape) and self._knows_more(node)):
            self.infer(node, opset)

    def _knows_more(self, node: Node) -> bool:
        computed = (value for value in node.operands if value.producer and value.producer.op != "Constant")
        return any(value in self._refined or self.partly(value) is not None for value in computed)

    def _stated_shape(self, node: Node) -> Shape | None:
        """ONNX gives up on a shape input of which only the length or some sizes are known."""
        given = node.input(_SHAPE_INPUTS[node.op]) if node.op in _SHAPE_INPUTS else None
        if given is None or given.rank != 1 or self.constant(given) is not None:
            return None
        known, (length,) = self.partly(given), given.fixed_shape or (None,)
        source = node.operands[0].shape if node.op == "Expand" else ()
        if source is None or (known is None and (length is None or length > MOST_ELEMENTS)):
            return None
        sizes: list[Dim] = [None] * (length or 0) if known is None else known.tolist()
        if node.op == "Expand":  # A 1 stands for any size, and a free size may be 1.
            sizes = [size if isinstance(size, int) and size > 1 else None for size in sizes]
        return (*[None] * (len(source) - len(sizes)), *(None if size in (0, -1) else size for size in sizes))

    def _refine(self, value: Value, type: Type) -> None:
        old = value.type
        if isinstance(old, TensorType) and isinstance(type, TensorType):
            shape = old.shape if type.shape is None else type.shape
            if old.shape is not None and shape is not None and len(old.shape) == len(shape):
                pairs = zip(old.shape, shape, strict=True)
                shape = tuple(new if isinstance(new, int) or size is None else size for size, new in pairs)
            type = replace(old, dtype=type.dtype or old.dtype, shape=shape)
        if type != old:
            value.type = type
            self._refined.add(value)


def _sizes(node: Node) -> Array | None:
    """The result of a Shape or Size node."""
    if (shape := node.operands[0].shape) is None:
        return None
    sizes = [None if isinstance(size, int) and size < 0 else size for size in shape]
    sizes = sizes[node.attributes.get("start", 0) : node.attributes.get("end")]
    fixed = [size for size in sizes if isinstance(size, int)]
    if node.op == "Size":
        return np.array(count, np.int64) if fixed == sizes and (count := math.prod(fixed)) < 2**63 else None
    return np.array(sizes, np.int64 if fixed == sizes else object)
