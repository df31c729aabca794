"""Model → ONNX file. Large weights go from their tensors straight into the file."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import BinaryIO

from onnx import StringStringEntryProto, TensorProto

from convertor import Report, Target
from convertor.ir import Model, Tensor
from convertor.onnx import to_message
from convertor.protobuf import exchange_messages, header
from convertor_onnx.wire import TENSOR_PATHS

# The limit is 2 GiB, but protobuf's C++ parser refuses the last few bytes below it too.
PROTOBUF_LIMIT = 2**31 - 2**10
_LEFT_OUT = StringStringEntryProto(key="location").SerializeToString()
_WRITE_BYTES = 1 << 26

Pieces = list[memoryview | Tensor]


def write(model: Model, target: Target) -> None:
    target.report.progress("checking", 0, 1)
    message, left_out = to_message(model, target.report)
    structure = message.SerializeToString()
    pieces = _place_weights(structure, left_out, _embed)
    if left_out and (target.options.external_data or _size(pieces) > PROTOBUF_LIMIT):
        data_file = _DataFile(f"{target.path.name}.data")
        pieces = _place_weights(structure, left_out, data_file.add)
        _stream(data_file.pieces, target.companion(data_file.name), target.report)
        target.report.note(f"the weights are in {data_file.name}; keep it beside {target.path.name}")
    elif target.options.external_data:
        target.report.note("no tensor is large enough for external data, so the model is one file")
    _stream(pieces, target.file, target.report)
    target.report.target_version = f"opset {model.opsets['']}" if "" in model.opsets else f"IR {message.ir_version}"


def _place_weights(
    structure: bytes, left_out: dict[str, Tensor], place: Callable[[TensorProto, Tensor], Pieces]
) -> Pieces:
    data = memoryview(structure)

    def exchange(start: int, stop: int) -> Pieces:
        message = TensorProto.FromString(structure[start:stop])
        if message.data_location != TensorProto.EXTERNAL:
            return [data[start:stop]]
        tensor = left_out[message.external_data[0].value]
        message.ClearField("external_data")
        message.ClearField("data_location")
        return place(message, tensor)

    return exchange_messages(
        data, TENSOR_PATHS, exchange, lambda start, stop: structure.find(_LEFT_OUT, start, stop) >= 0
    )


def _embed(message: TensorProto, tensor: Tensor) -> Pieces:
    return [memoryview(message.SerializeToString()), header(TensorProto.RAW_DATA_FIELD_NUMBER, tensor.nbytes), tensor]


class _DataFile:
    """The layout of an external data file."""

    def __init__(self, name: str) -> None:
        # A model holds only UTF-8, so other bytes in the file's name are spelt as in a URL.
        self.name = re.sub("[\ud800-\udfff]", lambda match: f"%{ord(match[0]) - 0xDC00 & 0xFFFF:02X}", name)
        self.pieces: Pieces = []
        self._end = 0

    def add(self, message: TensorProto, tensor: Tensor) -> Pieces:
        # A runtime can map a tensor that starts on a page; on Windows, on a multiple of 64 KiB.
        padding = -self._end % (1 << 16 if tensor.nbytes >= 1 << 20 else 1 << 12)
        message.data_location = TensorProto.EXTERNAL
        for key, value in {"location": self.name, "offset": self._end + padding, "length": tensor.nbytes}.items():
            message.external_data.add(key=key, value=str(value))
        self.pieces += [memoryview(bytes(padding)), tensor]
        self._end += padding + tensor.nbytes
        return [memoryview(message.SerializeToString())]


def _size(pieces: Pieces) -> int:
    return sum(piece.nbytes for piece in pieces)


def _stream(pieces: Pieces, file: BinaryIO, report: Report) -> None:
    done, total = 0, _size([piece for piece in pieces if isinstance(piece, Tensor)])
    for piece in pieces:
        if isinstance(piece, memoryview):
            file.write(piece)
            continue
        with piece.buffer().cast("B") as data:
            for start in range(0, len(data), _WRITE_BYTES):
                done += file.write(data[start : start + _WRITE_BYTES])
                report.progress("writing weights", done, total)
