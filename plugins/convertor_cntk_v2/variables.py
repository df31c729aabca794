"""The dictionaries of inputs, parameters, constants and placeholders."""

from __future__ import annotations

from typing import Any

from convertor import ConvertorError
from convertor.cntk import learning_rate
from convertor.ir import Tensor, TensorType, Value
from convertor_cntk_v2.attributes import dynamic_axes
from convertor_cntk_v2.packing import Size
from convertor_cntk_v2.records import FREE_SIZE, UNKNOWN_AXES, UNKNOWN_SHAPE
from convertor_cntk_v2.source_file import Origin
from convertor_cntk_v2.tensors import TYPE_CODES
from convertor_cntk_v2.wire import Axis
from convertor_cntk_v2.wiring import CONSTANT, INPUT, PARAMETER, PLACEHOLDER


def variable_fields(uid: str, name: str | None, value: Value, origin: Origin | None) -> dict[str, Any]:
    """The stored entries that still hold, and new ones for the rest. A placeholder for `value` has the name None.

    The entry "value" of a parameter is left to the caller.
    """
    is_stored = origin is not None and uid in origin.wiring.variables
    old = origin.counterpart(uid) if origin and is_stored else None
    fields: dict[str, Any] = {"version": Size(1), "type": "Variable", "uid": uid, "needs_gradient": False}
    if origin and is_stored:
        fields |= origin.variable_fields(uid)
        fields.pop("value", None)
    if name is None:
        fields["kind"] = Size(PLACEHOLDER)
    elif value.tensor is not None:
        if not (old and old.tensor and bool(learning_rate(old)) == bool(learning_rate(value))):
            is_trained = bool(learning_rate(value))
            fields |= {"kind": Size(PARAMETER if is_trained else CONSTANT), "needs_gradient": is_trained}
    elif not old or old.tensor:
        fields |= {"kind": Size(INPUT), "needs_gradient": False}
    if name is not None and (name or "name" in fields):
        fields["name"] = name
    if not old or old.type != value.type or value.tensor is not None:
        fields |= _type_fields(value, origin)
    return fields


def _type_fields(value: Value, origin: Origin | None) -> dict[str, Any]:
    type = TensorType(value.tensor.dtype, value.tensor.shape) if value.tensor else value.type
    if not isinstance(type, TensorType):
        unknown = [Axis(UNKNOWN_AXES, "UnknownAxes", True)]
        return {"data_type": Size(0), "shape": UNKNOWN_SHAPE, "dynamic_axis": unknown, "is_sparse": False}
    if type.dtype not in TYPE_CODES:
        raise ConvertorError(f"{value.label!r} is {type.dtype}, which a CNTK v2 file cannot hold")
    sizes = UNKNOWN_SHAPE if type.shape is None else type.shape
    return {
        "data_type": Size(TYPE_CODES[type.dtype]),
        "shape": tuple(size if isinstance(size, int) else FREE_SIZE for size in sizes),
        "dynamic_axis": dynamic_axes(type.batch, type.sequence, origin.axis_names if origin else {}),
        "is_sparse": type.sparse,
    }


def dense_tensor(value: Value) -> Tensor:
    """The format has no sparse storage."""
    tensor = value.tensor
    assert tensor is not None
    return tensor if isinstance(tensor, Tensor) else Tensor.lazy(tensor.dtype, tensor.shape, tensor.numpy)
