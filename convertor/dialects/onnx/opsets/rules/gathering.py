"""Slices, pads, gathers and scatters. What an older opset lacks becomes a Gather of computed indices."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from convertor.core.errors import require
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.rules.ranges import along, count_to, offsets, own_copy, strides
from convertor.dialects.onnx.opsets.table import Result, down, up
from convertor.ir import DType, Graph, Node, TensorType, Value

_END = 2**63 - 1


def _from_front(b: Editor, indices: Value, size: Value) -> Value:
    """Indices that count from the end, as ones that count from the front."""
    known = b.facts.constant(indices)
    if known is not None and (known >= 0).all():
        return indices
    indices = b.cast(indices, DType.INT64)
    return b.Add(indices, b.Mul(b.cast(b.Less(indices, 0), DType.INT64), size))


@down(11, "Gather")
def gather_from_front(b: Editor, node: Node) -> Result:
    x, indices = node.operands
    axis, index = b.axis(node.attributes.get("axis", 0), x), b.facts.constant(indices)
    size = b.size(x, axis)
    if index is not None and not index.ndim and index < 0 and b.facts.constant(size) is None:
        return b.Squeeze(b.Slice(x, [int(index)], [int(index) + 1 or _END], [axis]), [axis])
    node.inputs, node.attributes["axis"] = [x, _from_front(b, indices, size)], axis
    return None


@down(11, "GatherElements")
def gather_elements(b: Editor, node: Node) -> Result:
    x, indices = node.operands
    rank, axis = b.rank(x), b.axis(node.attributes.get("axis", 0), x)
    steps = dict(enumerate(strides(b, x, rank)))
    chosen = b.Mul(_from_front(b, b.cast(indices, DType.INT64), b.size(x, axis)), steps.pop(axis))
    return b.take(b.Reshape(x, [-1]), reduce(b.Add, offsets(b, indices, steps, rank), chosen))


@down(12, "GatherND")
def gather_in_batches(b: Editor, node: Node) -> Result:
    return gather_nd(b, node) if node.attributes.get("batch_dims") else None


@down(11, "GatherND")
def gather_nd(b: Editor, node: Node) -> Result:
    return b.take(*_as_rows(b, *node.operands, batch=node.attributes.get("batch_dims", 0)))


@down(10, "ReverseSequence")
def reverse_by_gathering(b: Editor, node: Node) -> Result:
    x, lengths = node.operands
    order = [*((1, 0) if node.attributes.get("batch_axis", 1) else (0, 1)), *range(2, b.rank(x))]
    x = b.transpose(x, order)
    steps, ends = count_to(b, b.size(x, 1)), b.Unsqueeze(lengths, [1])
    sources = b.Where(b.Less(steps, ends), b.Sub(b.Sub(ends, 1), steps), steps)
    return b.transpose(b.GatherND(x, b.Unsqueeze(sources, [2]), batch_dims=1), order)


def _as_rows(b: Editor, x: Value, indices: Value, *, batch: int = 0) -> tuple[Value, Value]:
    """`x` with the axes that the index tuples span joined into its first, and the row that each tuple names."""
    last, count = b.rank(indices) - 1, b.shape(indices)[-1]
    require(isinstance(count, int), "the length of its index tuples is unknown")
    assert isinstance(count, int)
    steps = strides(b, x, batch + count)
    terms = [
        b.Mul(_from_front(b, b.take(indices, number, last), b.size(x, batch + number)), steps[batch + number])
        for number in range(count)
    ]
    terms += offsets(b, indices, dict(enumerate(steps[:batch])), last)
    rows = b.Reshape(x, b.vector(-1, *(b.size(x, axis) for axis in range(batch + count, b.rank(x)))))
    return rows, reduce(b.Add, terms)


@down(11, "ScatterND")
def scatter_rows(b: Editor, node: Node) -> Result:
    x, indices, updates = node.operands
    rows, places = _as_rows(b, x, indices)
    row = [b.size(rows, axis) for axis in range(1, b.rank(rows))]
    places = along(b, b.Reshape(places, [-1]), len(row))
    shape = b.vector(b.size(places, 0), *row)
    places = b.Expand(places, shape) if row else places
    return b.Reshape(b.ScatterElements(rows, places, b.Reshape(updates, shape), **node.attributes), b.Shape(x))


@up(11, "Scatter")
def rename_scatter(b: Editor, node: Node) -> Result:
    node.op = "ScatterElements"
    return None


@down(11, "ScatterElements")
def scatter_from_front(b: Editor, node: Node) -> Result:
    x, indices, updates = node.operands
    axis = b.axis(node.attributes.get("axis", 0), x)
    node.op, node.attributes = "Scatter", {"axis": axis}
    node.inputs = [x, _from_front(b, indices, b.size(x, axis)), updates]
    return None


@down(29, "ScatterElements ScatterND")
def scatter_mean(b: Editor, node: Node) -> Result:
    require(node.attributes.get("reduction") != "mean", "it reduces by mean")
    return None


@down(18, "ScatterElements ScatterND")
def scatter_extremes(b: Editor, node: Node) -> Result:
    return scatter_reducing(b, node) if node.attributes.get("reduction") in ("max", "min") else None


@down(16, "ScatterElements ScatterND")
def scatter_reducing(b: Editor, node: Node) -> Result:
    """Updates can collide only along the axis, so a Scan applies one slice of them at a time."""
    if (reduction := node.attributes.get("reduction", "none")) == "none":
        return None
    if node.op == "ScatterND":
        return scatter_rows(b, node)
    x, *scanned = node.operands
    rank, axis = b.rank(x), b.axis(node.attributes.get("axis", 0), x)
    state = Value("scattered", TensorType(b.dtype(x), (None,) * rank))
    slices = [Value("slice", TensorType(b.dtype(each), (None,) * (rank - 1))) for each in scanned]
    body = Graph(name=f"{b.scope}/step", inputs=[state, *slices])
    with b.inside(body):
        indices, updates = (b.Unsqueeze(each, [axis]) for each in slices)
        (combined,) = b.node(reduction.capitalize(), b.GatherElements(state, indices, axis=axis), updates)
        body.outputs = [b.ScatterElements(state, indices, combined, axis=axis)]
    order = [axis, *(other for other in range(rank) if other != axis)]
    return b.node("Scan", x, *(b.transpose(each, order) for each in scanned), body=body, num_scan_inputs=2)


@down(11, "CumSum")
def cumulative_sum(b: Editor, node: Node) -> Result:
    x = node.operands[0]
    rank, axis = b.rank(x), b.axis(b.facts.required(node.operands[1], "axis").item(), x)
    order = [axis, *(other for other in range(rank) if other != axis)]
    total, term = (Value(name, TensorType(b.dtype(x), (None,) * (rank - 1))) for name in ("total", "term"))
    body = Graph(name=f"{b.scope}/step", inputs=[total, term])
    with b.inside(body):
        following = b.Add(total, term)
    body.outputs = [following, own_copy(body, total if node.attributes.get("exclusive") else following)]
    zeros = b.Expand(b.constant(0, b.dtype(x)), b.vector(*(b.size(x, other) for other in order[1:])))
    backward = dict.fromkeys(
        ["scan_input_directions", "scan_output_directions"] * node.attributes.get("reverse", 0), (1,)
    )
    _, sums = b.node("Scan", zeros, b.transpose(x, order), outputs=2, body=body, num_scan_inputs=1, **backward)
    sums.type = TensorType(b.dtype(x), tuple(b.shape(x)[each] for each in order))
    return b.transpose(sums, np.argsort(order).tolist())


@down(11, "Slice")
def slice_axes_from_front(b: Editor, node: Node) -> Result:
    shape = node.operands[0].shape or ()
    if (given := node.input(3)) is not None:
        axes = [b.axis(axis, node.operands[0]) for axis in b.facts.required(given, "axes").tolist()]
        node.set_input(3, b.constant(axes, b.dtype(given)))
        shape = shape and tuple(shape[axis] for axis in axes)
    # At opset 10, ONNX infers that a free size survives a Slice, and ONNX Runtime then fails on its buffers.
    if b.opset == 10 and not all(isinstance(size, int) for size in shape):
        return slice_by_attributes(b, node)
    return None


@down(10, "Slice")
def slice_by_attributes(b: Editor, node: Node) -> Result:
    x, starts, ends = node.operands[:3]
    count = b.shape(starts)[0]
    axes = b.facts.argument(node, "axes", range(count) if isinstance(count, int) else None)
    require(axes is not None, "the number of its axes is unknown")
    fixed: dict[str, Any] = {"starts": [], "ends": [], "axes": []}
    for number, (axis, step) in enumerate(zip(axes, b.facts.argument(node, "steps", [1] * len(axes)), strict=True)):
        start, end = (b.cast(b.take(each, number), DType.INT64) for each in (starts, ends))
        bounds: list[Any] = [b.facts.constant(start), b.facts.constant(end), axis]
        if b.opset < 10 and step == 1 and all(bound is not None for bound in bounds):
            for values, bound in zip(fixed.values(), bounds, strict=True):
                values.append(int(bound))
        else:
            x = b.take(x, slice_indices(b, b.size(x, axis), start, end, step), axis)
    return b.native("Slice", x, **fixed) if fixed["axes"] else x


def slice_indices(b: Editor, size: Value, start: Value, end: Value, step: int) -> Value:
    last = size if step > 0 else b.Sub(size, 1)
    if step < 0 and b.facts.constant(end) in (2**31 - 1, _END):  # ONNX Runtime reads these as "all the way" either way.
        end = b.integer(-_END)
    start = b.Min(b.Max(_from_front(b, start, size), 0), last)
    end = b.Min(b.Max(_from_front(b, end, size), 0 if step > 0 else -1), last)
    return b.Range(start, end, b.integer(step))


@down(19, "Pad")
def pad_by_wrapping(b: Editor, node: Node) -> Result:
    if node.attributes.get("mode") != "wrap":
        return None
    pad_all_axes(b, node)
    return pad_by_gathering(b, node)


@down(18, "Pad")
def pad_all_axes(b: Editor, node: Node) -> Result:
    if (given := node.input(3)) is not None:
        x, pads = node.operands[:2]
        axes = [b.axis(axis, x) for axis in b.facts.required(given, "axes").tolist()]
        places = [
            side * len(axes) + axes.index(axis) if axis in axes else 2 * len(axes)
            for side in (0, 1)
            for axis in range(b.rank(x))
        ]
        node.inputs = [x, b.take(b.sizes(pads, [0]), places), node.inputs[2]]
    return None


@down(11, "Pad")
def pad_by_attributes(b: Editor, node: Node) -> Result:
    x, given = node.operands[0], node.input(2)
    pads, fill = b.facts.constant(node.operands[1]), np.zeros(()) if given is None else b.facts.constant(given)
    if pads is None or fill is None or b.dtype(x) not in (DType.FLOAT32, DType.FLOAT16):
        return pad_by_gathering(b, node)
    node.inputs = [x]
    node.attributes |= {"pads": tuple(pads.tolist())} | ({} if given is None else {"value": float(fill.item())})
    return None


@up(11, "Pad")
def pad_by_inputs(b: Editor, node: Node) -> Result:
    x, fill = node.operands[0], node.attributes.pop("value", None)
    pads = b.constant(node.attributes.pop("pads"), DType.INT64)
    node.inputs = [x, pads, None if fill is None else b.constant(fill, b.dtype(x))]
    return None


def pad_by_gathering(b: Editor, node: Node) -> Value:
    x, pads = node.operands[:2]
    rank, mode = b.rank(x), node.attributes.get("mode", "constant")
    for axis in range(rank):
        before, after = _element(b, pads, axis), _element(b, pads, rank + axis)
        if b.facts.constant(before) == 0 and b.facts.constant(after) == 0:
            continue
        size = b.size(x, axis)
        if mode != "constant":  # Negative pads cut cells off before the others copy any.
            x = b.take(x, b.Range(b.Max(b.Neg(before), 0), b.Add(size, b.Min(after, 0)), 1), axis)
            size, before, after = b.size(x, axis), b.Max(before, 0), b.Max(after, 0)
        places = b.Sub(count_to(b, b.Add(b.Add(size, before), after)), before)
        if mode == "constant":  # The fill goes in at index `size`.
            fill = node.input(2) or b.constant(0, b.dtype(x))
            sizes = b.vector(*(1 if other == axis else b.size(x, other) for other in range(rank)))
            x = b.Concat(x, b.Expand(fill, sizes), axis=axis)
            places = b.Where(b.Less(places, 0), size, b.Min(places, size))
        elif mode == "edge":
            places = b.Min(b.Max(places, 0), b.Sub(size, 1))
        elif mode == "wrap":
            places = b.Mod(places, size)
        else:
            last = b.Sub(size, 1)
            places = b.Sub(last, b.Abs(b.Sub(b.Mod(places, b.Max(b.Add(last, last), 1)), last)))
        x = b.take(x, places, axis)
    return x


def _element(b: Editor, vector: Value, index: int) -> Value:
    """One element of a vector, looking through a Concat, some of whose parts may be constants."""
    node: Any = vector.producer
    offset = index
    for part in node.operands if node and node.op == "Concat" else ():
        (length,) = b.shape(part)
        if not isinstance(length, int):
            break
        if offset < length:
            return _element(b, part, offset)
        offset -= length
    return b.take(vector, index)
