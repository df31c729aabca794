"""Named tensors as safetensors, for every format that keeps its weights in such a file.

A file is the header's length, a JSON header, and the arrays end to end.
"""

from __future__ import annotations

import json
import math
import struct
from collections import Counter
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.ir.tensor import Tensor
from convertor.ir.types import DType

_LENGTH = struct.Struct("<Q")
_METADATA = "__metadata__"
_LONGEST_HEADER = 100_000_000

_DTYPES = {
    "BOOL": DType.BOOL,
    "U8": DType.UINT8,
    "U16": DType.UINT16,
    "U32": DType.UINT32,
    "U64": DType.UINT64,
    "I8": DType.INT8,
    "I16": DType.INT16,
    "I32": DType.INT32,
    "I64": DType.INT64,
    "F4": DType.FLOAT4_E2M1FN,
    "F6_E2M3": DType.FLOAT6_E2M3FN,
    "F6_E3M2": DType.FLOAT6_E3M2FN,
    "F8_E4M3": DType.FLOAT8_E4M3FN,
    "F8_E4M3FNUZ": DType.FLOAT8_E4M3FNUZ,
    "F8_E5M2": DType.FLOAT8_E5M2,
    "F8_E5M2FNUZ": DType.FLOAT8_E5M2FNUZ,
    "F8_E8M0": DType.FLOAT8_E8M0FNU,
    "F16": DType.FLOAT16,
    "BF16": DType.BFLOAT16,
    "F32": DType.FLOAT32,
    "F64": DType.FLOAT64,
    "C64": DType.COMPLEX64,
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_ALIGNMENT = 8
_TRUNCATED = "is the file truncated?"
_MOST_AXES = 64  # NumPy's limit.


class _Entry(NamedTuple):
    start: int
    stop: int
    name: str
    dtype: DType
    shape: tuple[int, ...]


def read_safetensors(content: memoryview) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors, which stay views of the file's content, and the metadata."""
    header, data = _split(content)
    metadata = header.pop(_METADATA, None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(text, str) for text in metadata.values()):
        raise ConvertorError(f"the header's {_METADATA} holds something other than text")
    entries = [_entry(name, fields) for name, fields in header.items()]
    _check_coverage(entries, len(data))
    tensors = {name: Tensor.from_buffer(dtype, shape, data[start:stop]) for start, stop, name, dtype, shape in entries}
    return tensors, metadata


def _split(data: memoryview) -> tuple[dict[str, Any], memoryview]:
    if len(data) < _LENGTH.size:
        raise ConvertorError(f"{len(data)} bytes cannot hold a header", _TRUNCATED)
    (length,), rest = _LENGTH.unpack_from(data), data[_LENGTH.size :]
    if length > len(rest):
        raise ConvertorError(f"the header needs {length} bytes, but {len(rest)} remain", _TRUNCATED)
    if length > _LONGEST_HEADER:
        raise ConvertorError(f"the header has {length} bytes, and the format allows {_LONGEST_HEADER}")
    try:
        header = json.loads(str(rest[:length], "utf-8"), object_pairs_hook=_distinct)
    except (ValueError, RecursionError) as error:
        raise ConvertorError(f"the header is not valid JSON: {error}") from error
    if not isinstance(header, dict):
        raise ConvertorError("the header is not a JSON object")
    return header, rest[length:]


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ConvertorError(f"the header lists {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice")
    return fields


def _entry(name: str, fields: object) -> _Entry:
    match fields:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [start, stop]} if all(
            type(number) is int and 0 <= number < 2**63 for number in (*shape, start, stop)
        ):
            if code not in _DTYPES:
                raise ConvertorError(f"tensor {name!r} has the unknown element type {code!r}")
            # An empty array takes no bytes, so the file's size does not limit its other dimensions.
            if len(shape) > _MOST_AXES or math.prod(filter(None, shape)) >= 2**59:
                raise ConvertorError(f"tensor {name!r} has a shape that no array can have")
            if math.prod(shape) * _DTYPES[code].bits != 8 * (stop - start):
                raise ConvertorError(f"tensor {name!r} is {code} {shape}, but is given {stop - start} bytes")
            return _Entry(start, stop, name, _DTYPES[code], tuple(shape))
    raise ConvertorError(f"tensor {name!r} lacks a valid dtype, shape or data_offsets")


def _check_coverage(entries: list[_Entry], size: int) -> None:
    position = 0
    for start, stop, name, _, _ in sorted(entries):
        if start != position:
            raise ConvertorError(f"tensor {name!r} starts at byte {start} of the data, not at {position}")
        if stop > size:
            raise ConvertorError(f"tensor {name!r} needs {stop - start} bytes, but {size - start} remain", _TRUNCATED)
        position = stop
    if position < size:
        raise ConvertorError(f"the last {size - position} bytes belong to no tensor")


def write_safetensors(
    file: BinaryIO, tensors: Mapping[str, Tensor], metadata: Mapping[str, str], report: Report
) -> None:
    """Write the tensors. Only one that is lazy is in memory at a time."""
    if faults := [f"{name!r}: {fault}" for name, tensor in tensors.items() if (fault := _fault(name, tensor))]:
        raise ConvertorError("\n  ".join(["safetensors cannot hold these parameters:", *faults]))
    # With the widest elements first, every array is aligned without padding, which the format forbids.
    order = sorted(tensors, key=lambda name: -tensors[name].dtype.bits)
    file.write(_header(tensors, order, metadata))
    for done, name in enumerate(order, 1):
        file.write(tensors[name].buffer())
        report.progress("writing", done, len(order))


def _fault(name: str, tensor: Tensor) -> str | None:
    if tensor.dtype not in _CODES:
        return f"the format has no {tensor.dtype}"
    if tensor.size * tensor.dtype.bits % 8:
        return f"{tensor.type} does not fill whole bytes"
    return "the format reserves that name" if name == _METADATA else None


def _header(tensors: Mapping[str, Tensor], order: list[str], metadata: Mapping[str, str]) -> bytes:
    entries: dict[str, Any] = ({_METADATA: dict(metadata)} if metadata else {}) | dict.fromkeys(tensors)
    start = 0
    for name in order:
        tensor = tensors[name]
        stop = start + tensor.nbytes
        entries[name] = {"dtype": _CODES[tensor.dtype], "shape": tensor.shape, "data_offsets": (start, stop)}
        start = stop
    try:
        text = json.dumps(entries, ensure_ascii=False, separators=(",", ":")).encode()
    except UnicodeEncodeError as error:
        around = error.object[max(error.start - 20, 0) : error.end + 20]
        raise ConvertorError(f"a name is not valid Unicode, which safetensors demands: {around!r}") from error
    if len(text) > _LONGEST_HEADER:
        raise ConvertorError(f"the header would have {len(text)} bytes, and the format allows {_LONGEST_HEADER}")
    text += b" " * (-len(text) % _ALIGNMENT)
    return _LENGTH.pack(len(text)) + text
