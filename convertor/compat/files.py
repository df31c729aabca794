"""Loading and saving functions."""

from __future__ import annotations

import os
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import convertor
from convertor.cntk import Call, Outline, learning_rate, outline_of
from convertor.compat import legacy
from convertor.compat.axes import Axis
from convertor.compat.functions import Function, as_composite, new_function, variable_of
from convertor.compat.onnx_axes import shape_in_onnx, without_dynamic_axes
from convertor.compat.primitives import api_name
from convertor.compat.to_graph import Operation, model_to_save
from convertor.compat.variables import Constant, Variable, new_variable
from convertor.ir import Model, Tensor, Value

_CNTK_FORMATS = ("cntk-v1", "cntk-v2")


class ModelFormat(Enum):
    CNTKv2 = 0
    ONNX = 1


def load_model(model: Any, device: Any = None, format: Any = None) -> Function:
    """Takes a path or a file's bytes, in any format that convertor reads. The content says which."""
    is_content = isinstance(model, bytes | bytearray | memoryview)
    if not is_content and not os.path.isfile(model):
        raise ValueError(f"Cannot load the model {model} that is neither a file nor a byte buffer.")
    try:
        original = convertor.load(bytes(model) if is_content else model)
        loaded = original if is_content and original.format in _CNTK_FORMATS else _in_memory(original, model)
    except convertor.ConvertorError as error:
        raise RuntimeError(str(error)) from None
    if loaded.format == "cntk-v1":
        legacy.upgrade_as_shown(loaded)
    else:
        convertor.upgrade(loaded)
    function = as_composite(_root(outline_of(loaded.graph), loaded), loaded.graph.name)
    if original.format != "onnx":
        return function
    shapes = {value.label: value.tensor_type.dims for value in original.graph.inputs}
    outputs = [value.tensor_type.dims for value in original.graph.outputs]
    return without_dynamic_axes(function, [shapes[each.name] for each in function.arguments], outputs)


def _in_memory(model: Model, path: Any) -> Model:
    """A CNTK model that does not depend on a file, which the program may overwrite."""
    if model.format in _CNTK_FORMATS:
        return convertor.load(Path(path).read_bytes())
    with TemporaryDirectory() as folder:
        convertor.save(model, translated := Path(folder, "model"), format="cntk-v2")
        return convertor.load(translated.read_bytes())


def _root(outline: Outline, model: Model) -> Function:
    variables = {uid: _leaf(uid, value, uid in outline.placeholders) for uid, value in outline.variables.items()}
    functions = {uid: _function(call) for uid, call in outline.calls.items()}
    for uid, function in functions.items():
        call = outline.calls[uid]
        function._placeholders = [new_variable("Placeholder", *alias) for alias, _ in call.arguments]
        if not function._combines:
            function._outputs = tuple(new_variable("Output", *alias, owner=function) for alias in call.outputs)
        variables |= {each.uid: each for each in (*function._placeholders, *function._outputs)}
    for uid, variable in variables.items():
        variable._origin = model, uid
    for uid, function in functions.items():
        call = outline.calls[uid]
        function._operands = [*(variables[each] for each in call.inputs), *_implied_operands(call, model)]
        if call.root:
            weights = function._operands[: len(call.inputs) - len(call.arguments)]
            function._operands = [*weights, *(variables[bound] for _, bound in call.arguments)]
            function._body = functions[call.root]
    for function in functions.values():
        function._connect()
    return functions[outline.root]


def _leaf(uid: str, value: Value, is_unbound: bool) -> Variable:
    if value.tensor is None:
        type = None if value.shape is None else value.type
        return new_variable("Placeholder" if is_unbound else "Input", value.name, uid, type=type)
    kind, tensor = "Parameter" if learning_rate(value) else "Constant", value.tensor.to_dense()
    name = value.aliases[-1].name if value.aliases and not value.aliases[-1].uid else value.name  # Before the upgrade.
    return new_variable(kind, name, uid, tensor=tensor, type=tensor.type)


def _implied_operands(call: Call, model: Model) -> list[Variable]:
    """The constants that CNTK adds to the nodes of old files as it loads them."""
    if (node := call.node) is None or node.domain:
        return []
    dtype = node.operands[0].dtype.numpy if node.operands and node.operands[0].dtype else None
    if node.op == "BatchNormalization" and len(node.inputs) == 5:
        is_v1 = model.format == "cntk-v1"
        return [variable_of(Constant(0, (1,) * is_v1, dtype, name=f"{call.name}.run_sample_count" * is_v1))]
    if node.op in ("PastValue", "FutureValue") and len(node.inputs) == 1:
        return [variable_of(Constant(node.attributes.get("initial_value", 0), dtype=dtype))]
    return []


def _function(call: Call) -> Function:
    node = call.node
    operation = node and Operation(node.op, node.attributes, node.domain, node.metadata)
    if call.attributes is not None:
        attributes: dict[str, Any] | None = {key: _attribute(key, each) for key, each in call.attributes.items()}
    else:
        attributes = legacy.attributes_of(node) if node else None
    op_name = api_name(node.op) if node else call.label
    return new_function(op_name, call.name, call.uid, operation=operation, attributes=attributes)


def _attribute(key: str, stored: Any) -> Any:
    if key in ("autoPadding", "sharing"):
        return list(reversed(stored))
    if isinstance(stored, Mapping) and stored.keys() == {"index", "name", "ordered"}:
        order, is_static = "ordered" if stored["ordered"] else "unordered", Axis(stored["index"]).is_static_axis
        return (order, "static", stored["index"]) if is_static else (order, "dynamic", stored["name"])
    if isinstance(stored, tuple) and not all(type(each) is int for each in stored):
        return [_attribute("", each) for each in stored]
    return stored.numpy() if isinstance(stored, Tensor) else stored


def save_model(function: Function, filename: Any, format: Any = None, external_data: bool = False) -> None:
    function = as_composite(function)
    options: dict[str, Any] = {"format": "cntk-v2"}
    if ModelFormat(format or 0) is ModelFormat.ONNX:
        options = {"format": "onnx", "external_data": external_data}
        if any(each.has_sequence_axis() for each in function.arguments):
            shapes = ([*map(shape_in_onnx, side)] for side in (function.arguments, function.outputs))
            function = without_dynamic_axes(function, *shapes)
        elif any(each.has_batch_axis() for each in function.arguments):
            options["dims"] = {"batch": 1}
    Path(filename).parent.mkdir(parents=True, exist_ok=True)
    try:
        convertor.save(model_to_save(function), filename, **options)
    except convertor.ConvertorError as error:
        error.hint = error.hint and error.hint.replace("add --force", "delete what is in the way")  # No flags here.
        raise


def restore_weights(function: Function, filename: Any) -> None:
    """From a saved function of the same structure."""
    saved = load_model(filename)
    own, others = ([*each.parameters, *each.constants] for each in (function, saved))
    if [each.shape for each in own] != [each.shape for each in others]:
        raise ValueError(f"{filename} holds a function with other weights")
    for weight, other in zip(own, others, strict=True):
        weight.value = other.value
