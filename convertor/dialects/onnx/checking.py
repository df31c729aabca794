"""Runs ONNX's checker and strict shape inference on a model. Neither is shown the data of large weights."""

from __future__ import annotations

import re
from copy import deepcopy

from google.protobuf.message import Error as ProtobufError
from onnx import ModelProto, TensorProto, checker, shape_inference

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.dialects.onnx.fields import SourceFile, messages_in

# ONNX's C++ code also reports through the standard exceptions, which arrive as the last four.
ONNX_ERRORS = (
    checker.ValidationError,
    shape_inference.InferenceError,
    ProtobufError,
    ValueError,
    RuntimeError,
    IndexError,
    MemoryError,
)
_LONGEST_MESSAGE = 600
_WRONG_SHAPE = "Inferred shape and existing shape differ"
# What every node says that comes after one whose inference failed.
_KNOCK_ON = re.compile(r"\[TypeInferenceError\] .*(expected to have|instead is null)")
_EXPERIMENTAL = {
    *("ATen", "Affine", "ConstantFill", "Crop", "DynamicSlice", "GRUUnit", "GivenTensorFill", "ImageScaler"),
    *("ParametricSoftplus", "Scale", "ScaledTanh"),
}


def invalid(reason: object) -> ConvertorError:
    return ConvertorError(f"the model is not valid ONNX: {_shortened(reason)}")


def check_message(message: ModelProto, origin: SourceFile | None, report: Report) -> None:
    """Raise a ConvertorError for a fault. One that the ONNX source `origin` had already is only a warning."""
    faults = _faults(message)
    if not faults:
        return
    inherited = _faults(_as_read(origin)) if origin else []
    subjects = set(map(_subject, inherited))
    own = [fault for fault in faults if _subject(fault) not in subjects]
    if any(_WRONG_SHAPE in fault for fault in inherited):  # It shows again at a Cast that was put beside the value.
        own = [fault for fault in own if not (fault.startswith("(op_type:Cast") and _WRONG_SHAPE in fault)]
    if own:
        raise invalid(" ".join(own))
    report.warn(f"the source fails ONNX's checker, and so does the result: {_shortened(' '.join(faults))}")


def check_nodes(message: ModelProto) -> None:
    """Raise a ConvertorError for a faulty node. Unlike ONNX's checker, allow inputs and outputs of unknown rank."""
    message = _without_experimental_operators(message)
    del message.graph.output[:]
    try:
        shape_inference.infer_shapes(message, check_type=True, strict_mode=True)
        for port in message.graph.input:
            if port.type.HasField("tensor_type"):
                port.type.tensor_type.shape.SetInParent()
        checker.check_model(message)
    except ONNX_ERRORS as error:
        raise invalid(" ".join(_by_node(error))) from error


def _faults(message: ModelProto) -> list[str]:
    """The checker's first complaint, and that of each node whose inference fails."""
    message, faults = _without_experimental_operators(message), []
    try:
        checker.check_model(message, full_check=True)
    except shape_inference.InferenceError as error:
        return _by_node(error)
    except ONNX_ERRORS as error:
        faults.append(str(error))
    try:
        if faults:  # The checker stopped before its inference.
            shape_inference.infer_shapes(message, check_type=True, strict_mode=True)
    except ONNX_ERRORS as error:
        faults += _by_node(error)
    return faults


def _without_experimental_operators(message: ModelProto) -> ModelProto:
    """The checker would print a warning to standard output for these. In another domain it passes over them."""
    if any(node.op_type in _EXPERIMENTAL for node in message.graph.node):
        message = deepcopy(message)
        message.opset_import.add(domain="experimental", version=1)
        for node in message.graph.node:
            if node.op_type in _EXPERIMENTAL and not node.domain:
                node.domain = "experimental"
    return message


def _by_node(error: Exception) -> list[str]:
    text = str(error).removeprefix("[ShapeInferenceError] Inference error(s): ")
    first, *others = re.split(r"\n(?=\(op_type:)", text.strip())
    return [first, *(each for each in others if not _KNOCK_ON.search(each))]


def _subject(fault: str) -> str:
    """What a complaint is about: the node, or else its words without the names and numbers that options may change."""
    node = re.match(r"\(op_type:.*?\): \[", fault)
    return node[0] if node else re.sub(r"'.*?'|\d+", "", fault.partition("\n")[0])


def _as_read(origin: SourceFile) -> ModelProto:
    """The source's message, changed so that the checker does not look for its data files."""
    message = ModelProto()
    message.CopyFrom(origin.message)
    for tensor in messages_in(message):
        if isinstance(tensor, TensorProto) and tensor.data_location == TensorProto.EXTERNAL:
            tensor.ClearField("external_data")
            tensor.external_data.add(key="location", value="#")
    return message


def _shortened(reason: object) -> str:
    text = " ".join(str(reason).split())
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:_LONGEST_MESSAGE]}..."
