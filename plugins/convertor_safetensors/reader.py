"""safetensors → a model that has parameters and nothing else."""

from __future__ import annotations

import json
import math
from collections import Counter
from typing import Any, NamedTuple

from convertor import ConvertorError, Source
from convertor.ir import DType, Graph, Model, Tensor
from convertor_safetensors.layout import DTYPES, LENGTH, LONGEST_HEADER, METADATA

_TRUNCATED = "is the file truncated?"
_MOST_AXES = 64  # NumPy's limit.


class _Entry(NamedTuple):
    start: int
    stop: int
    name: str
    dtype: DType
    shape: tuple[int, ...]


def read(source: Source) -> Model:
    header, data = _split(source.data)
    metadata = header.pop(METADATA, None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(text, str) for text in metadata.values()):
        raise ConvertorError(f"the header's {METADATA} holds something other than text")
    entries = [_entry(name, fields) for name, fields in header.items()]
    _check_coverage(entries, len(data))
    graph = Graph()
    for start, stop, name, dtype, shape in entries:
        graph.add_parameter(name, Tensor.from_buffer(dtype, shape, data[start:stop]))
    return Model(graph, "cntk", metadata=metadata)


def _split(data: memoryview) -> tuple[dict[str, Any], memoryview]:
    if len(data) < LENGTH.size:
        raise ConvertorError(f"{len(data)} bytes cannot hold a header", _TRUNCATED)
    (length,), rest = LENGTH.unpack_from(data), data[LENGTH.size :]
    if length > len(rest):
        raise ConvertorError(f"the header needs {length} bytes, but {len(rest)} remain", _TRUNCATED)
    if length > LONGEST_HEADER:
        raise ConvertorError(f"the header has {length} bytes, and the format allows {LONGEST_HEADER}")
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
            if code not in DTYPES:
                raise ConvertorError(f"tensor {name!r} has the unknown element type {code!r}")
            # An empty array takes no bytes, so the file's size does not limit its other dimensions.
            if len(shape) > _MOST_AXES or math.prod(filter(None, shape)) >= 2**59:
                raise ConvertorError(f"tensor {name!r} has a shape that no array can have")
            if math.prod(shape) * DTYPES[code].bits != 8 * (stop - start):
                raise ConvertorError(f"tensor {name!r} is {code} {shape}, but is given {stop - start} bytes")
            return _Entry(start, stop, name, DTYPES[code], tuple(shape))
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
