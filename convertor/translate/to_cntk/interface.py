"""The inputs, outputs and root groups of the CNTK model. Its arrays are always `[batch, time, *sample]`."""

from __future__ import annotations

from collections.abc import Mapping

from convertor.core.errors import ConvertorError, about, listing
from convertor.core.report import Report
from convertor.dialects.cntk.operator import require
from convertor.dialects.cntk.shapes import text
from convertor.ir import DEFAULT_SEQUENCE_AXIS, DType, Graph, TensorType, Value
from convertor.passes.axis_order import AXIS_ORDER
from convertor.translate.to_cntk.broadcast import real_steps, unpack
from convertor.translate.to_cntk.operand import Dynamic, Operand
from convertor.translate.to_cntk.sizes import BATCH, Length
from convertor.translate.to_cntk.translator import Translator, rename


def freeze_defaults(graph: Graph, report: Report) -> None:
    if defaults := [repr(value.label) for value in graph.inputs if value.tensor is not None]:
        report.note(f"inputs that have a default became parameters: {listing(defaults, 4)}")
        graph.inputs[:] = [value for value in graph.inputs if value.tensor is None]


def float_type(graph: Graph) -> DType:
    dtypes = [value.type.dtype for value in (*graph.inputs, *graph.parameters) if isinstance(value.type, TensorType)]
    first = next((dtype for dtype in dtypes if dtype and dtype.is_float), None)
    return DType.FLOAT64 if first is DType.FLOAT64 else DType.FLOAT32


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
        _note_type(b, subject, operand.dtype, operand.source.tensor_type.dtype)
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
        b, type = self._b, value.type
        if not isinstance(type, TensorType) or type.shape is None or type.dtype is None:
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
        _note_type(b, subject, x.dtype, result.tensor_type.dtype)
        _note_order(b, subject, result, leading, x.rank)
        outputs[value] = result
        taken.add(result)
    b.graph.outputs = list(outputs.values())
    return outputs


def _is_declared_unpacked(value: Value, x: Operand) -> bool:
    """The export from CNTK marks a time axis that was part of the sample as a feature axis."""
    denotations = dict(enumerate(value.type.axis_denotations)) if isinstance(value.type, TensorType) else {}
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
