"""Operators that move, select or join elements."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any

from convertor.cntk import Builder
from convertor.compat.axes import Axis, sample_axis, shape_tuple
from convertor.compat.errors import UnsupportedError
from convertor.compat.functions import Function
from convertor.compat.ops.applying import formula, primitive
from convertor.ir import Node, Value

CONSTANT_PAD, REFLECT_PAD, SYMMETRIC_PAD = range(3)


def several_outputs(b: Builder, op: str, x: Value, **attributes: Any) -> tuple[Value, ...]:
    node = b.graph.add(Node(op, [x], [Value(), Value()], attributes))
    b.infer(node)
    return tuple(node.results)


def _axes(axes: Any, x: Value) -> tuple[int, ...]:
    return tuple(sample_axis(each, x.rank or 0) for each in (axes if isinstance(axes, list | tuple) else [axes]))


def reshape(x: Any, shape: Any, begin_axis: Any = None, end_axis: Any = None, name: str = "") -> Function:
    def gap(axis: Any, default: int) -> int:
        if axis is None or axis == Axis.new_leading_axis():
            return default if axis is None else -1
        index = axis.static_axis_index() if isinstance(axis, Axis) else int(axis)
        return index - (index < 0)

    sizes = tuple(max(size, -1) for size in shape_tuple(shape))
    return primitive("Reshape", [x], name, shape=sizes, start=gap(begin_axis, 0), stop=gap(end_axis, -1))


def squeeze(x: Any, axes: Any = None, name: str = "") -> Function:
    return formula(
        "Squeeze", [x], name, lambda b, x: b.add("Squeeze", x, axes=None if axes is None else _axes(axes, x))
    )


def expand_dims(x: Any, axis: int, name: str = "") -> Function:
    """As in CNTK, and unlike NumPy, the new axis comes after the given one."""
    gap = int(axis) + (axis >= 0)
    return primitive("Reshape", [x], name, shape=(1,), start=gap, stop=gap)


def flatten(x: Any, axis: Any = None, name: str = "") -> Function:
    """Two axes: all that come before `axis`, and the rest."""

    def build(b: Builder, x: Value) -> Value:
        if x.fixed_shape is None:
            raise UnsupportedError("flatten of a sample with free sizes")
        cut = int(axis or 0)
        cut += (cut < 0) * (len(x.fixed_shape) + 1)
        return b.add("Reshape", x, shape=(math.prod(x.fixed_shape[:cut]), math.prod(x.fixed_shape[cut:])))

    return formula("Flatten", [x], name, build)


def transpose(x: Any, perm: Sequence[int], name: str = "") -> Function:
    return primitive("TransposeDimensions", [x], name, permutation=tuple(int(each) % len(perm) for each in perm))


def swapaxes(x: Any, axis1: Any = 0, axis2: Any = 1, name: str = "") -> Function:
    return formula(
        "TransposeAxes", [x], name, lambda b, x: b.add("TransposeDimensions", x, axes=_axes([axis1, axis2], x))
    )


def slice(x: Any, axis: Any, begin_index: Any, end_index: Any, strides: Any = None, name: str = "") -> Function:
    bounds = {"begins": shape_tuple(begin_index), "ends": shape_tuple(end_index)}
    steps = None if strides is None else shape_tuple(strides)
    return formula("Slice", [x], name, lambda b, x: b.add("Slice", x, axes=_axes(axis, x), strides=steps, **bounds))


def indexed(x: Any, key: Any) -> Any:
    """`x[key]`. An integer keeps its axis, and a list picks several elements."""
    keys = key if isinstance(key, tuple) else (key,)
    shift = 0
    for position, each in enumerate(keys):
        axis = position + shift
        if each is Ellipsis:
            shift = -len(keys)
        elif isinstance(each, list | tuple):
            x = splice(*(slice(x, axis, index, index + 1) for index in each), axis=axis)
        elif not isinstance(each, builtins.slice):
            x = slice(x, axis, each, each + 1)
        elif each.start or each.stop:  # CNTK ignores the step of `::2`.
            x = slice(x, axis, each.start or 0, each.stop or 0, each.step)
    return x


def splice(*inputs: Any, axis: Any = -1, name: str = "") -> Function:
    def build(b: Builder, *pieces: Value) -> Value:
        return b.add("RowStack", *pieces, axis=sample_axis(axis, max(each.rank or 0 for each in pieces)))

    return formula("Splice", inputs, name, build)


def pad(x: Any, pattern: Any, mode: int = CONSTANT_PAD, constant_value: float = 0, name: str = "") -> Function:
    head, foot = map(shape_tuple, zip(*pattern, strict=True))
    kind = ("constant", "reflect", "symmetric")[mode]
    return primitive("Padding", [x], name, head=head, foot=foot, mode=kind, value=float(constant_value))


def one_hot(x: Any, num_classes: int, sparse_output: bool = False, axis: Any = -1, name: str = "") -> Function:
    def build(b: Builder, x: Value) -> Value:
        return b.add("OneHot", x, classes=int(num_classes), axis=sample_axis(axis, (x.rank or 0) + 1))

    function = formula("OneHotOp", [x], name, build)
    function.output._sparse = sparse_output
    return function


def gather(reference: Any, indices: Any, axis: Any = None, name: str = "") -> Function:
    if axis not in (None, 0):
        raise UnsupportedError("gather along another axis than the first")
    return primitive("Gather", [indices, reference], name)


def unpack_batch(x: Any, name: str = "") -> Function:
    return primitive("UnpackBatchAxis", [x], name)


def to_batch(x: Any, name: str = "") -> Function:
    return primitive("ToBatchAxisNode", [x], name)
