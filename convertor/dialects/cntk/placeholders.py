"""Gives shapes and sequence axes to the inputs of a function that was saved before it was applied to any.

Such an input first gets free sizes. Type inference carries their names to the nodes whose weights fix them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count, takewhile

from convertor.dialects.cntk.binding import operator_of, traits_of
from convertor.dialects.cntk.inference import infer_types
from convertor.dialects.cntk.loops import data_inputs, is_delay
from convertor.dialects.cntk.operators.convolution import Convolution
from convertor.dialects.cntk.operators.normalization import BatchNormalization, PerDimension
from convertor.dialects.cntk.operators.products import LookupTable, Times, TransposeTimes
from convertor.dialects.cntk.operators.recurrent import OptimizedRNNStack
from convertor.dialects.cntk.shapes import size_of, trimmed
from convertor.ir import Dim, Graph, Node, Shape, UniqueNames, Value, downstream

_HIGHEST_RANK = 5
_OPEN = "convertor.placeholder"


def shape_placeholders(graph: Graph, sizes: Mapping[str, int] | None = None) -> dict[str, int]:
    """Shape the inputs that have no shape, as far as the weights or `sizes` tell. Return the other `sizes`.

    `{"x": 4}` makes the input x a vector, and `{"x_dim0": 3, "x_dim1": 4}` a matrix. They also replace a shape
    that an earlier call took from the weights.
    """
    left = dict(sizes or {})
    placeholders = [each for each in graph.inputs if (each.known_type and each.shape is None) or _OPEN in each.private]
    if not placeholders:
        return left
    for value in placeholders:
        value.private[_OPEN] = True
        names = [value.label] if value.label in left else list(takewhile(left.__contains__, _size_names(value)))
        if names:
            _set_shape(value, tuple(map(left.pop, names)))
    _shape_from_weights(graph, [value for value in placeholders if value.shape is None])
    _separate_sequence_axes(graph, placeholders)
    return left


def _size_names(value: Value) -> Iterator[str]:
    """As the reader names free sizes."""
    return (f"{value.label}_dim{axis}" for axis in count())


def _set_shape(value: Value, shape: Shape | None) -> None:
    value.type = replace(value.tensor_type, shape=shape)


def _set_rank(value: Value, rank: int) -> None:
    _set_shape(value, tuple(name for name, _ in zip(_size_names(value), range(rank), strict=False)))


def _shape_from_weights(graph: Graph, inputs: list[Value]) -> None:
    _choose_ranks(graph, inputs)
    # A sum could also broadcast a size of 1, so it counts only where no product tells.
    while found := _free_sizes(graph, inputs, broadcasting=False) or _free_sizes(graph, inputs, broadcasting=True):
        for value in inputs:
            _set_shape(value, tuple(found.get(size, size) for size in value.tensor_type.dims))
        infer_types(graph)
    for value in inputs:
        if not any(isinstance(size, int) for size in value.tensor_type.dims):
            _set_shape(value, None)


def _choose_ranks(graph: Graph, inputs: list[Value]) -> None:
    """Give each input the lowest rank at which most of the nodes after it fit."""

    def misfits(value: Value, rank: int) -> int:
        _set_rank(value, rank)
        infer_types(graph)
        return _count_misfits(value)

    for value in inputs:
        _set_rank(value, 1)
    infer_types(graph)
    for value in inputs:
        if _count_misfits(value):
            misfits(value, min(range(1, _HIGHEST_RANK + 1), key=lambda rank: misfits(value, rank)))


def _count_misfits(value: Value) -> int:
    """The values after this one that have no type, or that are computed as if it had leading axes of size 1."""
    own = set(value.tensor_type.dims)

    def lacks_axes(node: Node) -> bool:
        demands = [*_demands(node, broadcasting=False), *_demands(node, broadcasting=True)]
        return any(own.intersection(dims := x.tensor_type.dims) and len(dims) < len(shape) for x, shape in demands)

    return sum(each.type is None or bool(each.producer and lacks_axes(each.producer)) for each in downstream([value]))


def _free_sizes(graph: Graph, inputs: list[Value], *, broadcasting: bool) -> dict[Dim, int]:
    """The free sizes of the inputs that some node fixes."""
    free = {size for value in inputs for size in value.tensor_type.dims if isinstance(size, str)}
    found: dict[Dim, int] = {}
    for node in graph.nodes:
        for x, shape in _demands(node, broadcasting=broadcasting):
            for own, wanted in _matched_sizes(x, shape):
                if own in free and isinstance(wanted, int) and wanted > broadcasting:
                    found.setdefault(own, wanted)
    return found


def _demands(node: Node, *, broadcasting: bool) -> Iterator[tuple[Value, Shape]]:
    """The inputs of the node whose last axes are fixed by its other inputs, with the sizes of those."""
    if node.output.type is None:
        return
    op, shapes = operator_of(node), [value.tensor_type.dims for value in node.operands]
    if broadcasting:
        if op.elementwise or is_delay(node):
            yield from ((value, trimmed(other)) for value in node.operands for other in shapes)
    elif isinstance(op, TransposeTimes):
        yield node.operands[1], shapes[0][-1:]
    elif isinstance(op, Times):
        yield node.operands[1], shapes[0][: max(len(shapes[0]) - op.output_rank, 0)]
    elif isinstance(op, LookupTable):
        yield node.operands[1], shapes[0][:1]
    elif isinstance(op, Convolution) and len(kernel := shapes[0]) > 2 and isinstance(channels := kernel[1], int):
        yield node.operands[1], (kernel[0] if op.transpose else channels * op.groups, *(None for _ in kernel[2:]))
    elif isinstance(op, BatchNormalization):
        yield node.operands[0], (size_of(shapes[1]), *(None for _ in shapes[0][1:])) if op.spatial else shapes[1]
    elif isinstance(op, PerDimension):
        yield node.operands[0], trimmed(shapes[1])
    elif isinstance(op, OptimizedRNNStack):
        yield node.operands[1], (op.input_width(shapes[0]),)


def _matched_sizes(x: Value, shape: Shape) -> Iterator[tuple[Dim, Dim]]:
    """Each size of `x` with the one that it should be. Of a splice, one piece may have what the others leave."""
    yield from zip(x.tensor_type.dims[::-1], shape[::-1], strict=False)
    while x.producer and traits_of(x.producer).keeps_order and x.producer.operands[0].shape == x.shape:
        x = x.producer.operands[0]
    if x.producer and x.producer.op == "RowStack" and x.rank == len(shape) == 1 and isinstance(shape[0], int):
        sizes = [size_of(piece.tensor_type.dims) for piece in x.producer.operands]
        free = [size for size in sizes if not isinstance(size, int)]
        if len(set(free)) == 1:
            yield free[0], (shape[0] - sum(size for size in sizes if isinstance(size, int))) // len(free)


def _separate_sequence_axes(graph: Graph, inputs: list[Value]) -> None:
    """Give each input an axis of its own, as an encoder and a decoder need, unless a node pairs their steps."""
    names = UniqueNames(value.tensor_type.sequence or "" for value in graph.inputs)
    for value in [value for value in inputs if value.tensor_type.sequence][1:]:
        value.type = replace(value.tensor_type, sequence=names.claim(f"{value.label}_time"))
    while paired := _paired_axes(graph):
        kept, *others = paired
        for value in graph.inputs:
            if value.tensor_type.sequence in others:
                value.type = replace(value.tensor_type, sequence=kept)


def _paired_axes(graph: Graph) -> list[str]:
    """Axes of the inputs that one node steps through together."""
    infer_types(graph)
    axes = list(dict.fromkeys(axis for value in graph.inputs if (axis := value.tensor_type.sequence)))
    for node in graph.nodes:
        if not traits_of(node).temporal:
            read = {type.sequence for value in data_inputs(node) if (type := value.known_type)}
            if len(paired := [axis for axis in axes if axis in read]) > 1:
                return paired
    return []
