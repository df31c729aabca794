"""Parses a caffemodel. Large weights are cut out before protobuf parses the rest, and stay views of the file."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from convertor import ConvertorError, require
from convertor.ir import DType, Tensor
from convertor.protobuf import DELIMITED, exchange_messages, fields, header
from convertor_caffe.net import Net, net_of, text
from convertor_caffe.schema import LENIENT, harmless_fields, message_class

_PATHS = {"net": {2: "v1", 100: "layer"}, "layer": {7: "blob"}, "v1": {1: "v0", 6: "blob"}, "v0": {50: "blob"}}
_FLOATS, _DOUBLES, _RAW, _GRADIENTS = 5, 8, 12, (6, 9)
_RAW_TYPES = {0: DType.FLOAT64, 1: DType.FLOAT32, 2: DType.FLOAT16}
_SMALLEST_VIEW = 4096
_MOST_FIELDS = 16
MOST_AXES, MOST_LAYERS = 32, 100_000


class StoredBlob(NamedTuple):
    """`numbers` is flat. `shape` is None if the file states none."""

    numbers: Tensor
    shape: tuple[int, ...] | None


class Caffemodel:
    """`blobs` has the weights by the name of their layer. Of two with one name, the later counts, as in Caffe."""

    def __init__(self, data: memoryview) -> None:
        self.data = data
        self._views: dict[bytes, tuple[int, memoryview]] = {}
        pieces = exchange_messages(data, _PATHS, self._cut, lambda start, stop: stop - start >= _SMALLEST_VIEW)
        self._structure = b"".join(pieces)
        self.blobs: dict[str, list[StoredBlob]] = {}
        message = parse("Weights", self._structure)
        require(len(message.layer) + len(message.layers) <= MOST_LAYERS, f"it has more than {MOST_LAYERS} layers")
        for layer in (*message.layer, *(old.layer if old.HasField("layer") else old for old in message.layers)):
            if not layer.blobs:
                continue
            name = text(layer.name)
            try:
                self.blobs[name] = [stored_blob(blob, self._views.get(blob.view)) for blob in layer.blobs]
            except ConvertorError as error:
                raise ConvertorError(f"layer {name!r}: {error.message}") from error

    def net(self) -> Net:
        """The layers that the file has around its weights, which are usually those of training."""
        message = parse("Net", self._structure)
        layers = message.layer or message.layers
        unknown = {position: list(_unknown_fields(layer)) for position, layer in enumerate(layers)}
        return net_of(message, unknown, is_binary=True)

    @cached_property
    def training_net(self) -> Net | None:
        """The same, for what a deployment prototxt leaves out. None if it cannot be read."""
        with suppress(ConvertorError):
            return self.net()
        return None

    def _cut(self, begin: int, end: int) -> list[memoryview]:
        data, kept, found = self.data, [], []
        for count, (position, number, kind, start, stop) in enumerate(fields(data, begin, end)):
            if count > _MOST_FIELDS:  # The numbers are not packed, but each is a field.
                return [data[begin:end]]
            if number in (_FLOATS, _DOUBLES, _RAW):
                found.append((number, kind, data[start:stop]))
            elif number not in _GRADIENTS:
                kept.append(data[position:stop])
        if len(found) != 1 or found[0][1] != DELIMITED:
            return [data[begin:end]]
        key, view_field = str(begin).encode(), message_class("Blob").DESCRIPTOR.fields_by_name["view"]
        self._views[key] = found[0][0], found[0][2]
        return [*kept, header(view_field.number, len(key)), memoryview(key)]


def parse(name: str, content: bytes) -> Any:
    try:
        return message_class(name).FromString(content)
    except DecodeError as error:
        raise ConvertorError("its structure cannot be parsed; is the file damaged?") from error


def stored_blob(blob: Any, view: tuple[int, memoryview] | None = None) -> StoredBlob:
    """`view` is the number and content of the field that was cut out."""
    if view is None and blob.raw_data:
        view = _RAW, memoryview(blob.raw_data)
    if view is None:
        numbers = Tensor(np.array(blob.double_data or blob.data, np.float64 if blob.double_data else np.float32))
    else:
        field, content = view
        dtype = {_FLOATS: DType.FLOAT32, _DOUBLES: DType.FLOAT64}.get(field) or _RAW_TYPES.get(blob.raw_data_type)
        if dtype is None or content.nbytes % (dtype.bits // 8):
            raise ConvertorError("a blob does not hold floating-point numbers; is the file damaged?")
        numbers = Tensor.from_buffer(dtype, (content.nbytes * 8 // dtype.bits,), content)
    legacy = (blob.num, blob.channels, blob.height, blob.width)
    shape = legacy if any(legacy) else tuple(blob.shape.dim) or None
    if shape is not None:
        require(len(shape) <= MOST_AXES and min(shape) >= 0, "a blob has an impossible shape; is the file damaged?")
        fits = math.prod(shape) == numbers.size
        require(fits, f"a blob of the shape {list(shape)} has {numbers.size} numbers; is the file damaged?")
    return StoredBlob(numbers.astype(DType.FLOAT32), shape)


def _unknown_fields(message: Any, path: str = "") -> Iterator[str]:
    if (name := message.DESCRIPTOR.name) in LENIENT:
        return
    unknown: Any = UnknownFieldSet(message)
    numbers = dict.fromkeys(str(each.field_number) for each in unknown)
    yield from (path + number for number in numbers if number not in harmless_fields(name))
    for described, content in message.ListFields():
        if described.message_type and hasattr(content, "ListFields"):
            yield from _unknown_fields(content, f"{path}{described.name}.")
