"""ONNX file → Model. Large weights are cut out before protobuf parses the rest, and stay views of the file."""

from __future__ import annotations

from collections.abc import Mapping

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from convertor import ConvertorError, Source
from convertor.ir import Model
from convertor.onnx import from_message
from convertor.protobuf import DELIMITED, VARINT, exchange_messages, fields, read_varint
from convertor_onnx.external_data import DataFiles
from convertor_onnx.wire import TENSOR_PATHS

_SMALLEST_VIEW = 4096
# Packed floats and doubles lie in the file as raw data does.
_PACKED_FIELDS: dict[int, int] = {
    TensorProto.FLOAT: TensorProto.FLOAT_DATA_FIELD_NUMBER,
    TensorProto.DOUBLE: TensorProto.DOUBLE_DATA_FIELD_NUMBER,
}
_OTHER_STORAGE = (TensorProto.EXTERNAL_DATA_FIELD_NUMBER, TensorProto.STRING_DATA_FIELD_NUMBER)


def read(source: Source) -> Model:
    views, files = _Views(source.data), DataFiles(source)
    pieces = exchange_messages(source.data, TENSOR_PATHS, views.cut, lambda start, stop: stop - start >= _SMALLEST_VIEW)
    try:
        message = ModelProto.FromString(b"".join(pieces))
    except DecodeError as error:
        raise ConvertorError("the model's structure cannot be parsed; is the file damaged?") from error

    def external(entries: Mapping[str, str], size: int) -> memoryview:
        return views.found.get(entries.get("location", "")) or files.find(entries, size)

    return from_message(message, external, source.report)


class _Views:
    """Replaces a tensor's data by a made-up external location. That starts with a NUL, so no file can have it."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self.found: dict[str, memoryview] = {}

    def cut(self, begin: int, end: int) -> list[memoryview]:
        data = self._data
        data_fields = {TensorProto.RAW_DATA_FIELD_NUMBER}
        parts = []
        for part in fields(data, begin, end):
            _, number, kind, start, stop = part
            if (number, kind) == (TensorProto.DATA_TYPE_FIELD_NUMBER, VARINT):
                data_fields.add(_PACKED_FIELDS.get(read_varint(data, start, stop)[0], 0))
            elif number in data_fields:
                parts.append(part)
            if len(parts) > 1 or number in _OTHER_STORAGE:
                return [data[begin:end]]
        if not parts or parts[0][2] != DELIMITED or parts[0][3] == parts[0][4]:
            return [data[begin:end]]
        position, _, _, start, stop = parts[0]
        location = f"\0{start}"
        self.found[location] = data[start:stop]
        reference = TensorProto(data_location=TensorProto.EXTERNAL)
        reference.external_data.add(key="location", value=location)
        return [data[begin:position], data[stop:end], memoryview(reference.SerializeToString())]
