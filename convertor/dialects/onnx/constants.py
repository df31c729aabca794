"""Evaluates the small values of an ONNX graph that are known before it runs, such as shapes and axes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from convertor.dialects.onnx.inference import constant_of
from convertor.dialects.onnx.types import dtype_of
from convertor.ir import Array, Graph, Node, Shape, TensorType, Value

MOST_ELEMENTS = 4096


def shape_of(value: Value) -> Shape | None:
    """The shape that is recorded on a value; None if its rank is unknown."""
    if value.type is None and value.tensor is not None:
        return value.tensor.shape
    return value.type.shape if isinstance(value.type, TensorType) else None


class Constants:
    """Evaluates on demand and remembers. It reads the operators as every opset from 7 on writes them."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._arrays: dict[Value, Array | None] = {}

    def of(self, value: Value) -> Array | None:
        """The elements, if all of them are known."""
        array = self.partly(value)
        return None if array is None or array.dtype == object else array

    def partly(self, value: Value) -> Array | None:
        """Like `of`, but a shape with free sizes comes as an array of objects, with their names or None."""
        pending = [value]
        while pending:
            current = pending[-1]
            node = current.producer
            if current in self._arrays:
                pending.pop()
            elif node is None or node.domain or node.op not in _EVALUATORS:
                self._arrays[current] = self._stored(current)
            elif node.op in _READ_ONLY_SHAPES or not (new := [x for x in node.operands if x not in self._arrays]):
                self._arrays[current] = self._evaluate(node)
            else:
                pending += new
        return self._arrays[value]

    def _stored(self, value: Value) -> Array | None:
        tensor = constant_of(value, self._graph)
        small = tensor is not None and tensor.size <= MOST_ELEMENTS and tensor.dtype.numpy.kind in "biuf"
        return tensor.numpy() if tensor and small else None

    def _evaluate(self, node: Node) -> Array | None:
        inputs: list[Any]
        if node.op in _READ_ONLY_SHAPES:
            shape = shape_of(node.operands[0])
            if shape is None:
                return None
            inputs = [[None if isinstance(size, int) and size < 0 else size for size in shape]]
        else:
            inputs = [value and self._arrays[value] for value in node.inputs]
            if any(value and array is None for value, array in zip(node.inputs, inputs, strict=True)):
                return None
            moved = len(inputs) if node.op == "Concat" else int(node.op in _MOVING)
            if any(array is not None and array.dtype == object for array in inputs[moved:]):
                return None
        try:
            with np.errstate(all="ignore"):
                result = np.asarray(_EVALUATORS[node.op](*inputs, **node.attributes))
        except (ValueError, TypeError, IndexError, ArithmeticError):
            return None  # Too large, or a form that is left to the runtime.
        if result.dtype == object:
            return result.astype(np.int64) if all(isinstance(size, int) for size in result.flat) else result
        type = node.output.type  # NumPy 1 widens scalars that meet a Python number.
        return result.astype(type.dtype.numpy, copy=False) if isinstance(type, TensorType) and type.dtype else result


def _small(shape: Any) -> tuple[int, ...]:
    sizes = tuple(map(int, shape))
    if math.prod(sizes) > MOST_ELEMENTS:
        raise ValueError("too large to store")
    return sizes


def _elementwise(function: Callable[..., Array]) -> Callable[..., Array]:
    def evaluate(*arrays: Array) -> Array:
        _small(np.broadcast_shapes(*(array.shape for array in arrays)))
        return function(*arrays)

    return evaluate


def _divide(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return a / b
    if not b.all():
        raise ZeroDivisionError
    return np.asarray((a - np.fmod(a, b)) // b)


def _slice(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    index = [slice(None)] * x.ndim
    for number, axis in enumerate(range(len(starts)) if axes is None else axes):
        start = max(int(starts[number]), -x.shape[axis])
        index[axis] = slice(start, int(ends[number]), 1 if steps is None else int(steps[number]))
    return x[tuple(index)]


def _reshape(x: Array, shape: Array, allowzero: int = 0) -> Array:
    return x.reshape(
        [size if size or allowzero else x.shape[axis] for axis, size in enumerate(np.ravel(shape).tolist())]
    )


def _gather(x: Array, indices: Array, axis: int = 0) -> Array:
    _small([indices.size, x.size // x.shape[axis]])
    return np.asarray(np.take(x, indices, axis), x.dtype)


def _cast(x: Array, to: int) -> Array:
    dtype = dtype_of(to).numpy
    if x.dtype == object and dtype == np.int64:
        return x
    if x.dtype == object or dtype.kind not in "biuf":
        raise TypeError("not a plain number")
    return x.astype(dtype)


def _range(start: Array, limit: Array, delta: Array) -> Array:
    (count,) = _small([max(math.ceil((limit.item() - start.item()) / delta.item()), 0)])
    return np.asarray(start + np.arange(count, dtype=start.dtype) * delta)


def _filled(shape: Array, value: Any = None) -> Array:
    return np.full(_small(shape), np.float32(0) if value is None else value.numpy().reshape(()))


def _product(x: Array, *, keepdims: int = 1) -> Array:
    return np.asarray(np.prod(x, keepdims=bool(keepdims), dtype=x.dtype))


ELEMENTWISE: dict[str, Callable[..., Array]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Div": _divide,
    "Equal": np.equal,
    "Exp": np.exp,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *arrays: reduce(np.maximum, arrays),
    "Min": lambda *arrays: reduce(np.minimum, arrays),
    "Mod": np.mod,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: np.maximum(x, x.dtype.type(0)),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Tanh": np.tanh,
    "Where": np.where,
}
_MOVING: dict[str, Callable[..., Any]] = {
    "Cast": _cast,
    "Concat": lambda *arrays, axis: np.concatenate(arrays, axis),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Gather": _gather,
    "Identity": lambda x: x,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": lambda x, axes=None: x.squeeze(tuple(np.ravel(() if axes is None else axes)) or None),
    "Transpose": lambda x, perm=None: x.transpose(perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(np.ravel(axes))),
}
_READ_ONLY_SHAPES: dict[str, Callable[..., Any]] = {
    "Shape": lambda sizes, start=0, end=None: np.array(sizes[start:end], object),
    "Size": lambda sizes: np.int64(math.prod(map(operator.index, sizes))),
}
_EVALUATORS: dict[str, Callable[..., Any]] = {
    **{op: _elementwise(function) for op, function in ELEMENTWISE.items()},
    **_MOVING,
    **_READ_ONLY_SHAPES,
    "ConstantOfShape": _filled,
    "Expand": lambda x, shape: np.broadcast_to(x, _small(np.broadcast_shapes(x.shape, tuple(shape)))),
    "Range": _range,
    "ReduceProd": _product,
}
