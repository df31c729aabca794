"""Compares a node with ONNX's schema of its operator at another opset."""

from __future__ import annotations

from collections import defaultdict
from functools import cache
from typing import Any, NamedTuple

from onnx import TensorProto, defs, helper

from convertor.core.errors import require
from convertor.dialects.onnx.types import code_of
from convertor.ir import DType, Node, OptionalType, SequenceType, TensorType, Type, Value


class Signature(NamedTuple):
    """One version of an operator. `inputs` and `outputs` name the type variable of each; the last may repeat."""

    version: int
    defaults: dict[str, Any]
    required: frozenset[str]
    input_counts: range
    most_outputs: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    allowed: dict[str, frozenset[str]]
    mixed: bool
    """Whether the repeated inputs or outputs may differ in type."""


@cache
def signature(op: str, opset: int) -> Signature | None:
    """The version of the operator that is in force at an opset, if it exists there."""
    try:
        schema: Any = defs.get_schema(op, opset, "")
    except defs.SchemaError:
        return None
    formals = [*schema.inputs, *schema.outputs]
    allowed = {each.type_str: frozenset([each.type_str]) for each in formals}
    allowed |= {each.type_param_str: frozenset(each.allowed_type_strs) for each in schema.type_constraints}
    return Signature(
        schema.since_version,
        {name: _default(attribute) for name, attribute in schema.attributes.items()},
        frozenset(name for name, attribute in schema.attributes.items() if attribute.required),
        range(schema.min_input, schema.max_input + 1),
        schema.max_output,
        tuple(each.type_str for each in schema.inputs),
        tuple(each.type_str for each in schema.outputs),
        allowed,
        not all(each.is_homogeneous for each in formals),
    )


def _default(attribute: Any) -> Any:
    value = helper.get_attribute_value(attribute.default_value) if attribute.default_value.type else None
    return value.decode() if isinstance(value, bytes) else tuple(value) if isinstance(value, list) else value


@cache
def next_version(op: str, opset: int, target: int) -> int | None:
    """The next change of the operator that lies on the way from `opset` to `target`."""
    if target < opset:
        current = signature(op, opset)
        return current.version if current and current.version > target else None
    later = (signature(op, each) for each in range(opset + 1, target + 1))
    return next((each.version for each in later if each and each.version > opset), None)


def fit(node: Node, old: Signature, new: Signature) -> None:
    """Drop the attributes, inputs and outputs that `new` lacks, or refuse if they make a difference."""
    for name in [name for name in node.attributes if name not in new.defaults]:
        value = node.attributes[name]
        is_idle = name == "consumed_inputs" or (name == "dilations" and set(value) == {1})
        require(is_idle or value == old.defaults.get(name), f"it needs the attribute {name}")
        del node.attributes[name]
    require(new.required <= node.attributes.keys(), f"it has no {' and no '.join(sorted(new.required))}")
    while node.inputs and node.inputs[-1] is None and len(node.inputs) > new.input_counts.start:
        node.inputs = node.inputs[:-1]
    require(len(node.inputs) in new.input_counts, f"it has {len(node.inputs)} inputs")
    require(not any(node.outputs[new.most_outputs :]), f"it has {len(node.outputs)} outputs")
    if len(node.outputs) > new.most_outputs:
        node.outputs = node.outputs[: new.most_outputs]


def variables(node: Node, schema: Signature) -> dict[str, list[Value]]:
    """The inputs and outputs of known type, by their type variable."""
    found = defaultdict(list)
    for values, names in ((node.inputs, schema.inputs), (node.outputs, schema.outputs)):
        for position, value in enumerate(values):
            if value is not None and type_text(value.type):
                found[names[min(position, len(names) - 1)]].append(value)
    return found


def type_text(type: Type | None) -> str | None:
    """A type as schemas spell it, such as "seq(tensor(float))"."""
    if isinstance(type, SequenceType | OptionalType):
        inner = type_text(type.element)
        return inner and f"{'seq' if isinstance(type, SequenceType) else 'optional'}({inner})"
    return tensor_text(type.dtype) if isinstance(type, TensorType) and type.dtype else None


@cache
def tensor_text(dtype: DType) -> str:
    return f"tensor({TensorProto.DataType.Name(code_of(dtype)).lower()})"
