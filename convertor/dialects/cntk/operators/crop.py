"""Crop, whose offsets may follow from the convolutions and poolings that lead to it."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from convertor.core.errors import require
from convertor.dialects.cntk.operator import BUILT_IN, Operator, built_in
from convertor.dialects.cntk.operators.convolution import Convolution
from convertor.dialects.cntk.operators.elementwise import Cast
from convertor.dialects.cntk.operators.normalization import BatchNormalization
from convertor.dialects.cntk.operators.pooling import MaxUnpooling, Pooling
from convertor.dialects.cntk.operators.windows import Slide, require_range
from convertor.dialects.cntk.shapes import result_type, text
from convertor.ir import Array, Node, Shape, TensorType, Value, sorted_nodes, upstream


@built_in
class Crop(Operator):
    """Inputs (x, reference, optionally two ancestors). `offsets` is (y, x); None derives them from the graph."""

    moves_elements = True
    layout_inputs = (1, 2, 3)

    offsets: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        require_range("offsets", self.offsets or (), 0)

    def infer(
        self, x: TensorType, reference: TensorType, first: TensorType | None = None, second: TensorType | None = None
    ) -> TensorType:
        require((first is None) == (second is None), "it takes two ancestors or none")
        require(min(len(x.dims), len(reference.dims)) >= 2, "its inputs need two axes or more")
        _require_inside(self.offsets or (0, 0), reference.dims, x.dims)
        return result_type(x.dims[:-2] + reference.dims[-2:], x)

    def evaluate(self, x: Array, reference: Array, first: Array | None = None, second: Array | None = None) -> Array:
        (top, left), (height, width) = self.corner(x.shape[1:], reference.shape[1:]), reference.shape[-2:]
        return x[..., top : top + height, left : left + width]

    def corner(self, x: Shape, reference: Shape) -> tuple[int, ...]:
        """The offsets, stated or derived. The graph must be typed."""
        offsets = self.offsets or _derived_offsets(self.node)
        _require_inside(offsets, reference, x)
        return offsets


def _require_inside(offsets: tuple[int, ...], reference: Shape, x: Shape) -> None:
    for offset, cut, size in zip(offsets, reference[-2:], x[-2:], strict=True):
        fits = not (isinstance(cut, int) and isinstance(size, int)) or offset + cut <= size
        require(fits, f"{text(reference[-2:])} at {text(offsets)} does not lie within {text(x[-2:])}")


class _Line(NamedTuple):
    """On one axis, index i of a value corresponds to index scale · i + shift of an earlier value."""

    scale: Fraction = Fraction(1)
    shift: Fraction = Fraction(0)

    def then(self, earlier: _Line) -> _Line:
        return _Line(earlier.scale * self.scale, earlier.scale * self.shift + earlier.shift)

    def inverse(self) -> _Line:
        return _Line(1 / self.scale, -self.shift / self.scale)


_Placement = tuple[_Line, ...]
_IN_PLACE = (_Line(), _Line())
_Offsets = dict[Node, tuple[int, ...]]
_NOT_DERIVED = "its offsets cannot be derived"


def _derived_offsets(crop: Node) -> tuple[int, ...]:
    """Earlier crops shift the image too, so they are worked out first."""
    nodes = {value.producer for value in upstream([crop.output], _carried) if value.producer}
    order = sorted_nodes(nodes, _carried)
    known: _Offsets = {}
    for index, node in enumerate(order):
        if _declaration(node) is Crop:
            earlier = (order[before] for before in range(index - 1, -1, -1))
            known[node] = node.attributes.get("offsets") or _align(node, earlier, known)
    return known[crop]


def _align(crop: Node, earlier: Iterator[Node], known: _Offsets) -> tuple[int, ...]:
    """Follow both inputs back to where they meet. The offset is the index in x that lies at the reference's 0."""
    x, reference, *ancestors = crop.operands
    from_x: dict[Value, _Placement] = {x: _IN_PLACE}
    unmet: dict[Value, _Placement] = {reference: _IN_PLACE}
    meetings: list[tuple[Value, _Placement]] = []

    def meets(value: Value) -> bool:
        twin = value if value in from_x else ancestors[0] if value in ancestors[1:] else None
        if twin is not None:
            meetings.append((twin, unmet.pop(value)))
        return twin is not None

    for node in earlier:
        if node.output in from_x:
            _step_back(node, from_x[node.output], from_x, known)
        if node.output in unmet and not meets(node.output):
            _step_back(node, unmet.pop(node.output), unmet, known)
        if not unmet and all(twin in from_x for twin, _ in meetings):
            break
    for value in list(unmet):
        meets(value)
    placements = {_joined(own, tuple(map(_Line.inverse, from_x[twin]))) for twin, own in meetings if twin in from_x}
    require(placements, f"{_NOT_DERIVED}: no convolutions, poolings and elementwise nodes connect its inputs")
    require(len(placements) == 1, f"{_NOT_DERIVED}: the paths between its inputs disagree")
    lines = placements.pop()
    require(all(line.scale == 1 for line in lines), f"{_NOT_DERIVED}: its inputs differ in resolution")
    require(all(line.shift >= 0 for line in lines), f"{_NOT_DERIVED}: its reference starts outside its input")
    return tuple(int(line.shift) for line in lines)


def _step_back(node: Node, placement: _Placement, reached: dict[Value, _Placement], known: _Offsets) -> None:
    if sources := _carried(node)[: 1 if node in known else None]:
        placement = _joined(placement, _own_placement(node, known))
    for source in sources:
        agrees = reached.setdefault(source, placement) == placement
        require(agrees, f"{_NOT_DERIVED}: the paths back to {source.label!r} disagree")


def _joined(later: _Placement, earlier: _Placement) -> _Placement:
    return tuple(map(_Line.then, later, earlier))


def _declaration(node: Node) -> type[Operator]:
    return Operator if node.domain else BUILT_IN.get(node.op, Operator)


def _carried(node: Node) -> list[Value]:
    """The inputs whose height and width map onto the node's output; for a Crop, all inputs."""
    declaration = _declaration(node)
    if declaration is Crop:
        return node.operands
    if declaration.elementwise or declaration is Cast:
        return [value for value in node.operands if value.tensor is None]
    if declaration is Convolution:
        return node.operands[1:]
    return node.operands[:1] if declaration in (Pooling, MaxUnpooling, BatchNormalization) else []


def _own_placement(node: Node, known: _Offsets) -> _Placement:
    """How the node's output indices map to those of its input."""
    if node in known:
        return tuple(_Line(shift=Fraction(offset)) for offset in known[node])
    op, shapes = _declaration(node)(**node.attributes), [value.tensor_type.dims for value in node.operands]
    if isinstance(op, Convolution):
        slides, upwards = list(op.geometry(*shapes).slides), op.transpose
    elif isinstance(op, Pooling | MaxUnpooling):
        slides, upwards = op.slides(shapes[-1]), isinstance(op, MaxUnpooling)
    else:
        return _IN_PLACE
    lines = []
    for slide in [Slide(1, 1), Slide(1, 1), *slides][-2:]:
        front, _ = slide.overhang if upwards and isinstance(op, Convolution) else slide.fixed_pads
        line = _Line(Fraction(slide.stride), Fraction((slide.window - 1) // 2 - front))
        lines.append(line.inverse() if upwards else line)
    return tuple(lines)
