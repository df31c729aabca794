"""Operators that make a tensor from its shape: ranges, fills and masks."""

from __future__ import annotations

from functools import reduce

import numpy as np

from convertor.core.errors import require
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.table import Result, down
from convertor.dialects.onnx.types import dtype_of
from convertor.ir import DType, Graph, Node, Tensor, TensorType, Value

_LONGEST_STORED_RANGE = 1 << 17


def count_to(b: Editor, size: Value) -> Value:
    """0, 1, ... below an int64 scalar."""
    return b.Range(b.integer(0), size, b.integer(1))


def along(b: Editor, vector: Value, later_axes: int) -> Value:
    """A vector that broadcasts along one axis, with `later_axes` after it."""
    return b.Unsqueeze(vector, list(range(1, later_axes + 1))) if later_axes else vector


def strides(b: Editor, x: Value, rank: int) -> list[Value]:
    """How far apart neighbours lie along each of the first `rank` axes, if those alone are flattened."""
    found = [b.integer(1)]
    for axis in range(rank - 1, 0, -1):
        found.insert(0, b.Mul(found[0], b.size(x, axis)))
    return found[:rank]


def offsets(b: Editor, like: Value, steps: dict[int, Value], rank: int) -> list[Value]:
    """For each axis in `steps`, the positions along that axis of `like` times the step, to broadcast at `rank`."""
    return [along(b, b.Mul(count_to(b, b.size(like, axis)), step), rank - axis - 1) for axis, step in steps.items()]


def flat_positions(b: Editor, x: Value) -> Value:
    """The index of each element in the flattened tensor."""
    rank = b.rank(x)
    return reduce(b.Add, offsets(b, x, dict(enumerate(strides(b, x, rank))), rank)[::-1] or [b.integer(0)])


@down(11, "Range")
def range_(b: Editor, node: Node) -> Result:
    start, limit, delta = (b.Reshape(each, []) if each.shape else each for each in node.operands)
    dtype, first, step = b.dtype(start), b.facts.constant(start), b.facts.constant(delta)
    span = limit if first == 0 else b.Sub(limit, start)
    if dtype.is_float:
        count = b.cast(b.Ceil(b.Div(span, delta)), DType.INT64)
    else:  # Rounds away from zero.
        sign = b.Where(b.Less(delta, 0), b.constant(-1, dtype), 1)
        count = b.cast(span if step == 1 else b.Div(b.Add(span, b.Sub(delta, sign)), delta), DType.INT64)
    numbers = b.cast(_counter(b, count if _is_size(count) else b.Max(count, 0)), dtype)
    numbers = numbers if step == 1 else b.Mul(numbers, delta)
    return numbers if first == 0 else b.Add(numbers, start)


def _is_size(x: Value) -> bool:
    while x.producer and x.producer.op in ("Gather", "Slice", "Squeeze"):
        x = x.producer.operands[0]
    return x.producer is not None and x.producer.op == "Shape"


def _counter(b: Editor, count: Value) -> Value:
    known = b.facts.constant(count)
    if known is not None and known <= _LONGEST_STORED_RANGE:
        return b.constant(np.arange(known.item(), dtype=np.int64))
    # ONNX Runtime 1.4 can crash on a value of unknown rank, and only a Reshape to a constant tells it this one's.
    if b.opset >= 9:
        return b.Reshape(b.NonZero(b.ConstantOfShape(b.vector(count), value=Tensor(np.ones(1, np.float32)))), [-1])
    body = loop_body(f"{b.scope}/count", [])
    with b.inside(body):  # An Identity would share the step's memory, which ONNX Runtime 1.4 overwrites.
        body.outputs.append(b.Abs(body.inputs[0]))
    # An early Loop must carry a value.
    body.inputs.append(Value("idle", TensorType(DType.INT64, ())))
    body.outputs.insert(1, own_copy(body, body.inputs[-1]))
    numbers = b.native("Loop", count, np.array(True), count, outputs=[DType.INT64] * 2, body=body)[1]
    return b.Reshape(numbers, [-1])


def loop_body(name: str, states: list[Value]) -> Graph:
    """The start of a body for a Loop that runs a given number of times."""
    going = Value("going", TensorType(DType.BOOL, ()))
    body = Graph(name=name, inputs=[Value("step", TensorType(DType.INT64, ())), going, *states])
    body.outputs.append(own_copy(body, going))
    return body


def own_copy(body: Graph, x: Value) -> Value:
    """Each output of a subgraph must be a value of its own, made there."""
    return body.add(Node("Identity", [x], [Value(f"{x.name}/copy", x.type)])).output


@down(9, "ConstantOfShape")
def constant_of_shape(b: Editor, node: Node) -> Result:
    fill = node.attributes.get("value", Tensor(np.zeros(1, np.float32)))
    return b.Expand(b.constant(fill.numpy().reshape(())), node.inputs[0])


@down(8, "Expand")
def expand(b: Editor, node: Node) -> Result:
    x, sizes = node.operands
    count = b.shape(sizes)[0]
    require(isinstance(count, int), "the rank of its result is unknown")
    assert isinstance(count, int)
    rank = max(count, b.rank(x))
    if rank == 0:
        return x
    x = b.Unsqueeze(x, list(range(rank - b.rank(x)))) if rank > b.rank(x) else x
    repeats = b.Where(b.Equal(b.Shape(x), 1), b.sizes([1] * (rank - count), sizes), 1)
    return b.Tile(x, repeats)


@down(9, "EyeLike")
def eye(b: Editor, node: Node) -> Result:
    x = node.operands[0]
    dtype = dtype_of(node.attributes["dtype"]) if "dtype" in node.attributes else b.dtype(x)
    return b.cast(b.Equal(_diagonals(b, x), node.attributes.get("k", 0)), dtype)


@down(14, "Trilu")
def triangle(b: Editor, node: Node) -> Result:
    x, k = node.operands[0], node.input(1) or b.integer(0)
    outside = b.Less if node.attributes.get("upper", 1) else b.Greater
    return b.Where(outside(_diagonals(b, x), k), 0, x)


def _diagonals(b: Editor, x: Value) -> Value:
    """Column minus row, for the last two axes."""
    return b.Sub(count_to(b, b.size(x, -1)), along(b, count_to(b, b.size(x, -2)), 1))


@down(9, "OneHot")
@down(11, "OneHot")
def one_hot(b: Editor, node: Node) -> Result:
    indices, depth = (b.cast(each, DType.INT64) for each in node.operands[:2])
    depth, axis = b.Reshape(depth, []), b.axis(node.attributes.get("axis", -1), indices, 1)
    indices = b.Unsqueeze(b.Where(b.Less(indices, 0), b.Add(indices, depth), indices), [axis])
    hot = b.Equal(indices, along(b, count_to(b, depth), b.rank(indices) - axis - 1))
    return b.take(node.operands[2], b.cast(hot, DType.INT64))
