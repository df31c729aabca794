"""Recognises `sequence.first`, `last` and `slice`.

CNTK saves each as a gather whose condition is built by delaying a sequence of zeros with an initial state of 1.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from convertor.dialects.cntk.binding import operator_of
from convertor.dialects.cntk.operator import Operator
from convertor.dialects.cntk.operators import elementwise, products, rearranging, reductions, sequences
from convertor.dialects.cntk.operators.sequences import SequenceSlice
from convertor.dialects.onnx.simplifying import drop_unused
from convertor.ir import Graph, Node, Op, Value, match, sorted_nodes
from convertor.translate.to_onnx.ids import Embedding

# A larger constant is not worth comparing element by element.
_LARGEST_CONSTANT = 4096
_KEEP_FLAGS = (sequences.ReconcileDynamicAxis, elementwise.Cast, rearranging.Slice)
_GATHER = Op("GatherPacked", Op("PackedIndex", "_", Op("Where", "condition", others=True)), "x")


class Flags(NamedTuple):
    """A value whose elements are all `inside` at the steps `[begin:end]`, and all `outside` at the others."""

    inside: float
    outside: float
    begin: int = 0
    end: int | None = None

    @classmethod
    def uniform(cls, number: float) -> Flags:
        return cls(number, number)

    @property
    def is_uniform(self) -> bool:
        return self.inside == self.outside

    def selection(self) -> tuple[int, int | None] | None:
        """The begin and end of the steps that are 1, if those form one slice and all other steps are 0."""
        if (self.inside, self.outside) == (1, 0):
            return self.begin, self.end
        if (self.inside, self.outside) == (0, 1) and (self.begin == 0) != (self.end is None):
            return (0, self.begin) if self.end is None else (self.end, None)
        return None


_ZERO = Flags.uniform(0)


def find_slices(graph: Graph) -> None:
    """Turn each gather whose steps depend only on the sequence's length into a SequenceSlice."""
    flags = find_flags(graph)
    for node in graph.nodes:
        if node.op == sequences.GatherPacked.op:
            _rewrite_gather(node, flags)
    drop_unused(graph)


def find_flags(graph: Graph) -> dict[Value, Flags]:
    flags = {value: found for value in graph.parameters if (found := _constant_flags(value))}
    for node in sorted_nodes(graph.nodes):
        if found := _flags_of(operator_of(node), [flags.get(value) for value in node.operands]):
            flags[node.output] = found
    return flags


def _constant_flags(value: Value) -> Flags | None:
    if value.dense is None or not 0 < value.dense.size <= _LARGEST_CONSTANT:
        return None
    array = value.dense.numpy()
    return Flags.uniform(float(array.flat[0])) if (array == array.flat[0]).all() else None


def _flags_of(operator: Operator, inputs: list[Flags | None]) -> Flags | None:
    if isinstance(operator, elementwise.ConstantOp):
        return Flags.uniform(operator.value)
    if _is_zero(operator, inputs):
        return _ZERO
    if operator.keeps_order or isinstance(operator, _KEEP_FLAGS):
        same_axis = operator.input_types[0].sequence == operator.output_type.sequence
        return inputs[0] if inputs[0] and (same_axis or inputs[0].is_uniform) else None
    known = [each for each in inputs if each]
    if len(known) < len(inputs):
        return None
    if isinstance(operator, sequences.Delay) and all(each.is_uniform for each in known):
        state = known[1].inside if len(known) > 1 else operator.initial_value
        edge = (0, operator.steps) if isinstance(operator, sequences.PastValue) else (-operator.steps, None)
        return Flags(state, known[0].inside, *edge)
    if isinstance(operator, elementwise.ElementTimes) and (both := _intersection(*known)):
        return both
    windows = {(each.begin, each.end) for each in known if not each.is_uniform}
    if isinstance(operator, elementwise.Unary | elementwise.Binary | elementwise.If) and len(windows) < 2:
        with np.errstate(all="ignore"):
            inside, outside = operator.evaluate(*(np.array([each.inside, each.outside], float) for each in known))
        return Flags(float(inside), float(outside), *next(iter(windows), (0, None)))
    return None


def _is_zero(operator: Operator, inputs: list[Flags | None]) -> bool:
    """Before CNTK could broadcast a constant, it made zeros as x - x or 0 * x."""
    if isinstance(operator, elementwise.Minus):
        return operator.node.inputs[0] is operator.node.inputs[1]
    if isinstance(operator, elementwise.ElementTimes | products.Times | Embedding):
        return _ZERO in inputs
    sums = isinstance(operator, reductions.ReduceElements) and operator.reduction == "Sum"
    return (sums or isinstance(operator, reductions.SumColumnElements)) and inputs == [_ZERO]


def _intersection(*factors: Flags) -> Flags | None:
    selections = [found for each in factors if (found := each.selection())]
    begins = [begin for begin, end in selections if end is None]
    ends = [end for begin, end in selections if begin == 0 and end is not None]
    return Flags(1, 0, begins[0], ends[0]) if begins and ends else None


def _rewrite_gather(gather: Node, flags: Mapping[Value, Flags]) -> None:
    found = match(_GATHER, gather.output)
    if found is None or not found["x"].tensor_type.sequence:
        return
    x, condition, axis = found["x"], found["condition"], found.node("Where").attributes["axis"]
    selection = flags[condition].selection() if condition in flags else None
    if selection and condition.tensor_type.sequence:
        begin, end = selection
        if axis is not None or (end or 0) - begin == 1:
            gather.op, gather.inputs = SequenceSlice.op, [x]
            gather.attributes = {"begin": begin, "end": end, "axis": axis}
