"""ONNX messages in a form in which two can be compared, however their data is stored."""

import onnx
from google.protobuf.message import Message
from onnx import numpy_helper

_DATA_FIELDS = ("float_data", "int32_data", "int64_data", "double_data", "uint64_data", "data_location")


def normalized(model):
    """A copy with raw data, sorted value_info, and no fields that are set to their defaults."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    pending = [copy]
    while pending:
        message = pending.pop()
        if isinstance(message, onnx.TensorProto) and message.data_type != onnx.TensorProto.STRING:
            data = numpy_helper.from_array(numpy_helper.to_array(message)).raw_data
            for name in _DATA_FIELDS:
                message.ClearField(name)
            message.raw_data = data
        if isinstance(message, onnx.GraphProto | onnx.FunctionProto):
            message.value_info.sort(key=lambda info: info.name)
        if isinstance(message, onnx.ValueInfoProto) and not message.type.ByteSize():
            message.ClearField("type")
        for field, content in message.ListFields():
            if field.message_type is not None:
                pending += [content] if isinstance(content, Message) else content
            elif not content and field.containing_oneof is None:
                message.ClearField(field.name)
    return copy
