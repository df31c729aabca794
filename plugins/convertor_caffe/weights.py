"""Finds the weights of a layer in the caffemodel, as Caffe does: by the layer's name, then by position."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from convertor import ConvertorError
from convertor.ir import Tensor
from convertor_caffe.caffemodel import Caffemodel, StoredBlob, stored_blob
from convertor_caffe.net import Layer

_LARGEST_FILLED = 1 << 24


class Mismatch(ConvertorError):
    """The weights do not belong to these layers."""


class Weights:
    """`used` collects the stored layers that were asked for, and `filled` the layers that have no stored weights."""

    def __init__(self, file: Caffemodel, layers: Sequence[Layer]) -> None:
        self.file = file
        self._trained = {layer.name: layer for layer in file.training_net.layers} if file.training_net else {}
        self._shared: dict[bytes, StoredBlob] = {}
        self._shared_rates: dict[bytes, float] = {}
        self._owners: dict[str, Layer] = {}
        self.used: set[str] = set()
        self.filled: set[str] = set()
        for layer in layers:
            pairs = zip(layer.message.param, file.blobs.get(layer.name, ()), strict=False)
            self._shared |= {param.name: blob for param, blob in pairs if param.name}
            stated = (param for param in layer.message.param if param.name and param.HasField("lr_mult"))
            self._shared_rates |= {param.name: param.lr_mult for param in stated}

    def blobs(self, layer: Layer) -> list[StoredBlob]:
        return self.file.blobs.get(layer.name) or [stored_blob(blob) for blob in layer.message.blobs]

    def shared_name(self, layer: Layer, index: int) -> bytes:
        return layer.message.param[index].name if index < len(layer.message.param) else b""

    def rate_multiplier(self, layer: Layer, index: int) -> float:
        """A deployment prototxt often leaves out the learning rates, which the caffemodel still has."""
        stating = layer if any(param.HasField("lr_mult") for param in layer.message.param) else None
        params = (stating or self._trained.get(layer.name, layer)).message.param
        own = params[index].lr_mult if index < len(params) else 1.0
        return self._shared_rates.get(self.shared_name(layer, index), own)

    def tensors(self, layer: Layer, shapes: Sequence[tuple[int, ...]], fillers: Sequence[Any] = ()) -> list[Tensor]:
        """`fillers` are those that the prototxt states for the first of the weights."""
        if self._owners.setdefault(layer.name, layer) is not layer:
            raise Mismatch("another layer with weights has the same name")
        own = self.blobs(layer)
        if own and len(own) != len(shapes):
            raise Mismatch(f"it needs {len(shapes)} blobs of weights, and the caffemodel has {len(own)}")
        self.used.add(layer.name)
        tensors = []
        for index, shape in enumerate(shapes):
            if blob := self._shared.get(self.shared_name(layer, index)) or (own[index] if own else None):
                tensors.append(_in_shape(blob, shape, exact=not self.shared_name(layer, index)))
            else:
                tensors.append(_filled(fillers, index, shape))
                self.filled.add(layer.name)
        return tensors


def _in_shape(blob: StoredBlob, shape: tuple[int, ...], *, exact: bool) -> Tensor:
    fits = blob.numbers.size == math.prod(shape)
    if fits and exact and blob.shape is not None:
        # Old files give every blob four axes.
        is_padded = len(blob.shape) != len(shape)
        fits = _long_axes(blob.shape) == _long_axes(shape) if is_padded else blob.shape == shape
    if not fits:
        stored = list(blob.shape or blob.numbers.shape)
        raise Mismatch(f"it needs weights of the shape {list(shape)}, and the caffemodel has {stored}")
    return blob.numbers.reshape(shape)


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _filled(fillers: Sequence[Any], index: int, shape: tuple[int, ...]) -> Tensor:
    """Where the caffemodel lacks a layer, Caffe keeps its start values. Only some of them can be meant."""
    is_meant = index < len(fillers) and (fillers[0].type == b"bilinear" or fillers[0].value != 0)
    if is_meant and math.prod(shape) <= _LARGEST_FILLED:
        if fillers[index].type == b"constant":
            return Tensor(np.full(shape, fillers[index].value, np.float32))
        if fillers[index].type == b"bilinear" and len(shape) == 4 and shape[2] == shape[3]:
            ramp = 1 - abs(np.arange(shape[3]) - (shape[3] - 1) / 2) / math.ceil(shape[3] / 2)
            return Tensor(np.broadcast_to(np.outer(ramp, ramp).astype(np.float32), shape))
    raise Mismatch("the caffemodel has no weights for it")
