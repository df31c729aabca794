"""`cntk.sequence`: operators along time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from convertor.cntk import Builder
from convertor.compat.axes import Axis
from convertor.compat.errors import require_defaults
from convertor.compat.functions import Function, alias
from convertor.compat.ops.applying import formula, primitive
from convertor.compat.ops.shapes import several_outputs
from convertor.compat.variables import Variable, new_uid
from convertor.ir import Value


def input_variable(
    shape: Any,
    dtype: Any = None,
    needs_gradient: bool = False,
    is_sparse: bool = False,
    sequence_axis: Axis | None = None,
    name: str = "",
) -> Variable:
    axes = Axis.default_batch_axis(), sequence_axis or Axis.default_dynamic_axis()
    return Variable(shape, dtype, needs_gradient, is_sparse, axes, name)


input = input_variable


def _delay(op: str) -> Callable[..., Function]:
    def apply(x: Any, initial_state: Any = None, time_step: int = 1, name: str = "") -> Function:
        return primitive(op, [x, 0 if initial_state is None else initial_state], name, steps=int(time_step))

    return apply


past_value, future_value = _delay("PastValue"), _delay("FutureValue")


def delay(x: Any, initial_state: Any = None, time_step: int = 1, name: str = "") -> Function:
    if time_step == 0:
        return alias(x, name)
    return (past_value if time_step > 0 else future_value)(x, initial_state, abs(time_step), name)


def _near_edge(b: Builder, x: Value, steps: int) -> Value:
    """1 at the first steps of each sequence, or for a negative number at the last."""
    zeros = b.add("ReconcileDynamicAxis", 0, x)
    return b.add("PastValue" if steps > 0 else "FutureValue", zeros, 1, steps=abs(steps))


def _gathered(b: Builder, x: Value, condition: Any, axis: str | None) -> Value:
    return b.add("GatherPacked", b.add("PackedIndex", x, b.add("Where", condition, axis=axis)), x)


def is_first(seq: Any, name: str = "") -> Function:
    return formula("Sequence::IsFirst", [seq], name, lambda b, x: _near_edge(b, x, 1))


def is_last(seq: Any, name: str = "") -> Function:
    return formula("Sequence::IsLast", [seq], name, lambda b, x: _near_edge(b, x, -1))


def slice(seq: Any, begin_index: int, end_index: int, name: str = "") -> Function:
    """An end of 0 is the sequence's. A slice that always has one step has no sequence axis."""
    begin, end, own_axis = begin_index, end_index, new_uid("slice")
    is_single = end - begin == 1 and (begin >= 0 or end <= 0)

    def build(b: Builder, x: Value) -> Value:
        flags = [b.minus(1, _near_edge(b, x, begin)) if begin > 0 else _near_edge(b, x, begin)] if begin else []
        flags += [_near_edge(b, x, end) if end > 0 else b.minus(1, _near_edge(b, x, end))] if end else []
        if not flags:
            return x
        return _gathered(b, x, b.times(*flags) if flags[1:] else flags[0], None if is_single else own_axis)

    return formula("Sequence::Slice", [seq], name, build)


def first(seq: Any, name: str = "") -> Function:
    return slice(seq, 0, 1, name)


def last(seq: Any, name: str = "") -> Function:
    return slice(seq, -1, 0, name)


def where(condition: Any, name: str = "") -> Function:
    return primitive("Where", [condition], name, axis=new_uid("whereNodeDynamicAxis"))


def gather(seq: Any, condition: Any, new_sequence_axis_typeinfo: Any = None, name: str = "") -> Function:
    require_defaults("sequence.gather", new_sequence_axis_typeinfo=(new_sequence_axis_typeinfo, None))
    axis = new_uid("whereNodeDynamicAxis")
    return formula("Sequence::Gather", [seq, condition], name, lambda b, x, flags: _gathered(b, x, flags, axis))


def broadcast_as(operand: Any, broadcast_as_operand: Any, name: str = "") -> Function:
    return primitive("ReconcileDynamicAxis", [operand, broadcast_as_operand], name)


def _sum(b: Builder, x: Value) -> Value:
    return b.add("ReduceElements", x, reduction="Sum", over="time")


def _max(b: Builder, x: Value) -> Value:
    return b.add("ReduceElements", x, reduction="Max", over="time")


def reduce_sum(seq: Any, name: str = "") -> Function:
    return formula("Sequence::ReduceElements", [seq], name, _sum)


def reduce_max(seq: Any, name: str = "") -> Function:
    return formula("Sequence::ReduceElements", [seq], name, _max)


def softmax(seq: Any, name: str = "") -> Function:
    def build(b: Builder, x: Value) -> Value:
        powers = b.add("Exp", b.minus(x, b.add("ReconcileDynamicAxis", _max(b, x), x)))
        return b.divide(powers, b.add("ReconcileDynamicAxis", _sum(b, powers), x))

    return formula("Sequence::Softmax", [seq], name, build)


def unpack(x: Any, padding_value: float, no_mask_output: bool = False, name: str = "") -> Function:
    if no_mask_output:
        return primitive("UnpackSequence", [x], name, padding=float(padding_value))

    def build(b: Builder, x: Value) -> tuple[Value, ...]:
        return several_outputs(b, "UnpackSequence", x, padding=float(padding_value))

    return formula("UnpackSequenceOp", [x], name, build, "_UnpackSequenceMask")


def reconcile_dynamic_axes(x: Any, dynamic_axes_as: Any, name: str = "") -> Function:
    return broadcast_as(x, dynamic_axes_as, name)


def to_sequence(
    x: Any, sequence_lengths: Any = None, sequence_axis_name_prefix: str = "toSequence_", name: str = ""
) -> Function:
    operands = [x] if sequence_lengths is None else [x, sequence_lengths]
    return primitive("ToSequence", operands, name, axis=new_uid(sequence_axis_name_prefix))


def to_sequence_like(x: Any, dynamic_axes_like: Any, name: str = "") -> Function:
    return primitive("ToSequenceLike", [x, dynamic_axes_like], name)
