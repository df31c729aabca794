"""Computes ONNX nodes on constants with NumPy. It reads the operators as every opset from 7 on writes them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from convertor.dialects.onnx.types import code_of, dtype_of
from convertor.ir import Array, DType, Node

MOST_ELEMENTS = 4096


def evaluate(node: Node, inputs: Sequence[Array | None], limit: int = MOST_ELEMENTS) -> Array | None:
    """The node's result for these inputs, of which None is one that is left out.

    Returns None for a result of more than `limit` elements, and for an operator or a form that is left to the
    runtime, such as a division of integers by 0. An array of objects stands for a shape with free sizes. It can be
    rearranged, but not computed with.
    """
    if not can_evaluate(node):
        return None
    movable = len(inputs) if node.op == "Concat" else int(node.op in _MOVING)
    if any(array is not None and array.dtype == object for array in inputs[movable:]):
        return None
    try:
        with np.errstate(all="ignore"):
            size = _broadcast_size if node.op in _ELEMENTWISE else _SIZES.get(node.op)
            if size and size(*inputs, **node.attributes) > limit:
                return None
            result = np.asarray(_EVALUATORS[node.op](*inputs, **node.attributes))
    except (ValueError, TypeError, IndexError, ArithmeticError):
        return None
    is_fixed_shape = result.dtype == object and all(isinstance(size, int) for size in result.flat)
    return result.astype(np.int64) if is_fixed_shape else result


def can_evaluate(node: Node) -> bool:
    return not node.domain and node.op in _EVALUATORS


def _broadcast_size(*arrays: Any, **_: Any) -> int:
    return math.prod(np.broadcast_shapes(*(array.shape for array in arrays)))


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
    return np.asarray(np.take(x, indices, axis), x.dtype)


def _cast(x: Array, to: int) -> Array:
    dtype = dtype_of(to).numpy
    if x.dtype == object and dtype == np.int64:
        return x
    if x.dtype == object or dtype.kind not in "biuf":
        raise TypeError("not a plain number")
    return x.astype(dtype)


def _range_length(start: Array, limit: Array, delta: Array) -> int:
    return max(math.ceil((limit.item() - start.item()) / delta.item()), 0)


def _range(start: Array, limit: Array, delta: Array) -> Array:
    return np.asarray(start + np.arange(_range_length(start, limit, delta), dtype=start.dtype) * delta)


def _expanded_shape(x: Array, shape: Array) -> tuple[int, ...]:
    return np.broadcast_shapes(x.shape, tuple(shape.tolist()))


def _filled(shape: Array, value: Any = None) -> Array:
    return np.full(shape.tolist(), np.float32(0) if value is None else value.numpy().reshape(()))


def _reduced(function: np.ufunc, x: Array, axes: Any = None, *, keepdims: int = 1) -> Array:
    axis = tuple(np.ravel(() if axes is None else axes)) or None
    return np.asarray(function.reduce(x, axis, x.dtype, keepdims=bool(keepdims)))


def _pad(x: Array, pads: Any, value: Any = None) -> Array:
    return np.pad(x, np.reshape(pads, (2, -1)).T, constant_values=0 if value is None else value)


def _scatter_sum(x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str) -> Array:
    if reduction != "add":
        raise ValueError(reduction)
    result, places = x.copy(), list[Array](np.indices(indices.shape, sparse=True))
    places[axis] = indices
    np.add.at(result, tuple(places), updates)
    return result


_ELEMENTWISE: dict[str, Callable[..., Array]] = {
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
    "Mod": lambda a, b, fmod=0: np.fmod(a, b) if fmod else np.mod(a, b),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": lambda a, b: np.power(a, b, dtype=np.float64).astype(a.dtype),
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
_EVALUATORS: dict[str, Callable[..., Any]] = {
    **_ELEMENTWISE,
    **_MOVING,
    "CastLike": lambda x, like: _cast(x, code_of(DType.of(like.dtype))),
    "ConstantOfShape": _filled,
    "CumSum": lambda x, axis: np.cumsum(x, axis.item(), x.dtype),
    "Expand": lambda x, shape: np.broadcast_to(x, _expanded_shape(x, shape)),
    "Pad": _pad,
    "Range": _range,
    "ReduceMax": partial(_reduced, np.maximum),
    "ReduceProd": partial(_reduced, np.multiply),
    "ReduceSum": partial(_reduced, np.add),
    "ScatterElements": _scatter_sum,
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Size": lambda x: np.int64(x.size),
}
# The sizes of the other results that can be much larger than their inputs.
_SIZES: dict[str, Callable[..., int]] = {
    "Concat": lambda *arrays, axis: sum(array.size for array in arrays),
    "ConstantOfShape": lambda shape, value=None: math.prod(shape.tolist()),
    "Expand": lambda x, shape: math.prod(_expanded_shape(x, shape)),
    "Gather": lambda x, indices, axis=0: indices.size * (x.size // x.shape[axis]),
    "Pad": lambda x, pads, value=None: math.prod((x.shape + np.reshape(pads, (2, -1)).sum(0)).tolist()),
    "Range": _range_length,
}
