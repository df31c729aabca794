"""Inputs, outputs and root groups. The first axis of an input becomes CNTK's batch axis."""

from __future__ import annotations

from collections.abc import Mapping

from convertor.core.errors import ConvertorError, about, listing
from convertor.core.report import Report
from convertor.dialects.cntk.operator import require
from convertor.ir import DType, Graph, TensorType, Value
from convertor.translate.to_cntk.operand import Operand
from convertor.translate.to_cntk.translator import Translator, rename


def freeze_defaults(graph: Graph, report: Report) -> None:
    if defaults := [repr(value.label) for value in graph.inputs if value.tensor is not None]:
        report.note(f"inputs that have a default became parameters: {listing(defaults, 4)}")
        graph.inputs[:] = [value for value in graph.inputs if value.tensor is None]


def fixed_batch_size(graph: Graph) -> int | None:
    """None if an input's first axis is free."""
    firsts = [size for value in graph.inputs for size in _type_of(value).dims[:1]]
    fixed = [size for size in firsts if isinstance(size, int)]
    return None if len(fixed) < len(firsts) else next(iter(fixed), 1)


def real_type(graph: Graph) -> DType:
    dtypes = [value.type.dtype for value in (*graph.inputs, *graph.parameters) if isinstance(value.type, TensorType)]
    first = next((dtype for dtype in dtypes if dtype and dtype.is_float), None)
    return DType.FLOAT64 if first is DType.FLOAT64 else DType.FLOAT32


def _type_of(value: Value) -> TensorType:
    type = value.type
    if not isinstance(type, TensorType) or type.shape is None or type.dtype is None:
        raise ConvertorError(f"input {value.label!r} is no tensor of known rank, which CNTK needs")
    return type


def add_input(b: Translator, value: Value) -> Operand:
    type = _type_of(value)
    dtype, dims = type.dtype or b.real, type.dims
    batched = bool(dims) and (dims[0] == b.batch_size or not isinstance(dims[0], int))
    sample = tuple(size for size in dims[batched:] if isinstance(size, int))
    with about(f"input {value.label!r}"):
        require(
            len(sample) == len(dims) - batched,
            f"it is {type}, but only its first axis may be free",
            "fix the other sizes with --dim NAME=SIZE",
        )
        require(0 not in dims, "it has no elements")
        held = b.holder(dtype)
        result = Value(b.kept_name(value.label), TensorType(held, sample, batch=batched))
        operand = Operand(result, (1,) * batched + sample, dtype, 0 if batched and b.batch_size != 1 else None)
    b.graph.inputs.append(result)
    _note_type(b, f"input {value.label!r}", dtype, held)
    if batched and b.batch_size:
        b.report.note(f"the first axis of the inputs, of size {b.batch_size}, became the batch, which has any size")
    return operand


def add_outputs(b: Translator, source: Graph, operands: Mapping[Value, Operand]) -> dict[Value, Value]:
    outputs: dict[Value, Value] = {}
    taken: set[Value] = set()
    for value in dict.fromkeys(source.outputs):
        with about(f"output {value.label!r}"):
            result = _output_value(b, operands[value], value.label)
        if result.name != value.label and (result.producer is None or result in taken or _is_later_result(result)):
            result = b.add("Pass", result)
        rename(result, value.label)
        _note_type(b, f"output {value.label!r}", operands[value].dtype, result.tensor_type.dtype)
        outputs[value] = result
        taken.add(result)
    b.graph.outputs = list(outputs.values())
    return outputs


def _is_later_result(value: Value) -> bool:
    return value.producer is not None and value is not value.producer.output


def _output_value(b: Translator, x: Operand, name: str) -> Value:
    batch_first = x.shape[:1] == (1,)
    if x.batch_axis is not None:
        require(x.batch_axis == 0 and batch_first, "its first axis is not the batch, as it must be in CNTK")
    elif x.per_sample and not batch_first:
        b.report.note(f"output {name!r} has gained a batch axis in front")
    return b.value(x, x.shape[x.per_sample and batch_first :])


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
