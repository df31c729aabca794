"""The inputs, outputs and root groups of the CNTK model. Its arrays are always `[batch, time, *sample]`.

ONNX does not say which axis of an input is the batch and which is time, so there are several layouts to try.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from convertor.core.errors import ConvertorError, about, require
from convertor.dialects.cntk.shapes import text
from convertor.dialects.onnx.cell import RECURRENT, is_initial_state
from convertor.ir import DEFAULT_SEQUENCE_AXIS, DType, Graph, Shape, TensorType, Value
from convertor.passes.axis_order import AXIS_ORDER
from convertor.translate.to_cntk.broadcast import real_steps, unpack
from convertor.translate.to_cntk.operand import Dynamic, Operand
from convertor.translate.to_cntk.sizes import BATCH, Length
from convertor.translate.to_cntk.translator import Translator, rename


class Inputs:
    """Adds the inputs. Those whose free sizes have the same name share a sequence axis."""

    def __init__(self, b: Translator, *, single_sample: bool) -> None:
        """With `single_sample`, no input has a batch axis in ONNX, and all gain one."""
        self._b, self._single_sample = b, single_sample
        self._lengths: dict[object, Length] = {}

    def add(self, value: Value, batch_axis: int | None) -> Operand:
        b, subject = self._b, f"input {value.label!r}"
        operand = self.operand(value, batch_axis)
        assert isinstance(operand.source, Value)
        b.graph.inputs.append(operand.source)
        _note_type(b, subject, operand.dtype, operand.source.dtype)
        dims = value.tensor_type.dims
        if batch_axis is not None and b.batch_size:
            place = "the first axis" if batch_axis == 0 else f"axis {batch_axis}"
            b.report.note(f"{place} of the inputs, of size {b.batch_size}, became the batch, which has any size")
        if batch_axis is None and operand.per_sample:
            b.report.note(f"{subject} has gained a batch axis in front")
        for time in operand.times:
            b.report.note(f"the free size {dims[time.axis] or 'in ' + subject!s} became a sequence axis")
        _note_order(b, subject, operand.source, [batch_axis, *(each.axis for each in operand.times)], len(dims))
        return operand

    def operand(self, value: Value, batch_axis: int | None) -> Operand:
        b, type = self._b, value.known_type
        if type is None or type.shape is None or type.dtype is None:
            raise ConvertorError(f"input {value.label!r} is no tensor of known rank, which CNTK needs")
        sample = {axis: size for axis, size in enumerate(type.shape) if axis != batch_axis and isinstance(size, int)}
        free = [axis for axis in range(len(type.shape)) if axis != batch_axis and axis not in sample]
        with about(f"input {value.label!r}"):
            message = f"it is {type}, but only its batch axis and one time axis may be free"
            require(len(free) <= 1, message, "fix the other sizes with --dim NAME=SIZE")
            require(0 not in type.shape, "it has no elements")
            dtype = b.cntk_dtype(type.dtype)
        dynamic = [Dynamic(axis, self._length(type.shape[axis] or value)) for axis in free]
        sequence = dynamic[0].length.name if dynamic else None
        batch = batch_axis is not None or bool(free) or self._single_sample
        result = Value(b.kept_name(value.label), TensorType(dtype, (*sample.values(),), batch=batch, sequence=sequence))
        if batch:
            b.time.define(result, dynamic[0].length if dynamic else BATCH)
        if batch_axis is not None and b.batch_size != 1:
            dynamic.append(Dynamic(batch_axis, BATCH))
        shape = tuple(sample.get(axis, 1) for axis in range(len(type.shape)))
        return Operand(result, shape, type.dtype).viewed(shape, dynamic)

    def stand_in(self, value: Value, layout: Layout) -> Operand | None:
        """An input in place of a value that could not be translated, if ONNX's inference knows its type."""
        # Integers are mostly shapes, for which a stand-in would only cause more errors.
        if not (value.dtype and value.dtype.is_float and value.shape) or None in value.shape:
            return None
        batch_sizes = {each.tensor_type.dims[axis] for each, axis in layout.batch_axes.items()}
        axis = next((axis for axis, size in enumerate(value.shape) if size in batch_sizes), None)
        with suppress(ConvertorError):
            return self.operand(value, axis) if axis is not None or layout.batch_size == 1 else None
        return None

    def _length(self, key: object) -> Length:
        """CNTK programs expect the default axis, so the first free size becomes that."""
        if key not in self._lengths:
            name = key if self._lengths and isinstance(key, str) else DEFAULT_SEQUENCE_AXIS
            self._lengths[key] = Length(self._b.time.new_name(name))
        return self._lengths[key]


def add_outputs(b: Translator, source: Graph) -> dict[Value, Value]:
    outputs: dict[Value, Value] = {}
    taken: set[Value] = set()
    for value in dict.fromkeys(source.outputs):
        x, subject = b.computed(b.operands[value]), f"output {value.label!r}"
        with about(subject):
            x = unpack(b, x) if _is_declared_unpacked(value, x) else x
            x = b.where(real_steps(b, x, x.unpacked), x, 0.0) if x.unpacked else x
            leading = _leading_axes(b, x, subject)
            result = b.value(x, [size for axis, size in enumerate(x.shape) if axis not in leading], unpacked=True)
        is_shared = result.producer is None or result in taken or result is not result.producer.output
        if result.name != value.label and is_shared:
            result = b.add("Pass", result)
        rename(result, value.label)
        _note_type(b, subject, x.dtype, result.dtype)
        _note_order(b, subject, result, leading, x.rank)
        outputs[value] = result
        taken.add(result)
    b.graph.outputs = list(outputs.values())
    return outputs


def _is_declared_unpacked(value: Value, x: Operand) -> bool:
    """The export from CNTK marks a time axis that was part of the sample as a feature axis."""
    denotations = dict(enumerate(value.known_type.axis_denotations if value.known_type else ()))
    return [denotations.get(each.axis) for each in x.times] == ["DATA_FEATURE"]


def _leading_axes(b: Translator, x: Operand, subject: str) -> list[int | None]:
    """The ONNX axes that become the batch, the sequence axis and an unpacked axis. None is a new axis."""
    message = "its batch or time axis is merged with another axis, and CNTK keeps those apart"
    require(all(x.shape[each.axis] == 1 for each in x.dynamic), message)
    times = [each.axis for each in sorted(x.times, key=lambda each: each.unpacked)]
    batch_axis = x.batch_axis
    if batch_axis is None and x.per_sample:
        place = int(0 in times)
        if x.shape[place : place + 1] == (1,) and place not in times:
            batch_axis = place
        else:
            b.report.note(f"{subject} has gained a batch axis in front")
    elif batch_axis in times:
        b.report.note(f"{subject} had batch and time merged into one axis, and now has both")
    return [batch_axis, *times]


def _note_order(b: Translator, subject: str, value: Value, leading: list[int | None], rank: int) -> None:
    order = list(dict.fromkeys([*(axis for axis in leading if axis is not None), *range(rank)]))
    if order != sorted(order):
        value.private[AXIS_ORDER] = tuple(order)
        b.report.note(f"{subject} now has its axes in the order {text(tuple(order))}: CNTK puts batch and time first")


def _note_type(b: Translator, subject: str, dtype: DType, held: DType | None) -> None:
    if not dtype.is_float:
        b.report.note(f"{subject} was {dtype} and is now {held}, since CNTK has only floats")


def carry_groups(source: Graph, target: Graph, survivors: Mapping[Value, Value]) -> None:
    for group, members in source.groups.items():
        if kept := [survivors[value] for value in members if value in survivors]:
            target.groups[group] = kept
    grouped = {value for members in target.groups.values() for value in members}
    for group, roots in (("features", target.inputs), ("outputs", target.outputs)):
        if loose := [value for value in roots if value not in grouped]:
            target.groups.setdefault(group, []).extend(loose)


class Layout(NamedTuple):
    batch_size: int | None
    """None if it is free."""
    batch_axes: dict[Value, int]
    """For each input that has one. Any other free axis is time."""


def candidate_layouts(graph: Graph) -> Iterator[Layout]:
    """The plausible layouts, the likeliest first. The first that translates is used.

    The batch usually comes first. Recurrent layers and transformers may have time first, or no batch at all.
    """
    dims = {value: value.shape or () for value in graph.inputs}
    states = set(filter(is_initial_state, dims))
    first = next((shape for value, shape in dims.items() if shape and value not in states), ())
    is_recurrent = any(node.op in (*RECURRENT, "Scan") for node in graph.nodes)
    may_be_time_first = bool(first) and not _is_called_batch(first[0])
    axes = [0]
    if may_be_time_first and len(first) > 1 and (is_recurrent or not isinstance(first[1], int)):
        axes = [1, 0] if _is_called_batch(first[1]) else [0, 1]
    for axis in axes:
        yield _layout(dims, states, axis)
    if may_be_time_first and is_recurrent and len(first) < 3:
        yield Layout(1, {})


def _is_called_batch(size: object) -> bool:
    return isinstance(size, str) and ("batch" in size.lower() or size in ("N", "B"))


def _layout(dims: dict[Value, Shape], states: set[Value], axis: int) -> Layout:
    usual = {value: min(1 if value in states else axis, len(shape) - 1) for value, shape in dims.items() if shape}
    sizes = [dims[value][position] for value, position in usual.items()]
    free = [size for size in sizes if not isinstance(size, int)]
    batch = free[0] if free else next(iter(sizes), 1)
    # A name on the other axis of another input is time, even where it comes first, as in a `[time, time]` mask.
    others = {size for value in usual if batch in dims[value] for size in dims[value] if isinstance(size, str)} - {
        batch
    }
    axes = {}
    for value, position in usual.items():
        shape = dims[value]
        if isinstance(batch, str) and batch in shape:
            axes[value] = position if shape[position] == batch else shape.index(batch)
        elif shape[position] == batch or not (isinstance(shape[position], int) or shape[position] in others):
            axes[value] = position
    return Layout(batch if isinstance(batch, int) else None, axes)
