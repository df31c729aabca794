"""`Network` → bytes."""

from __future__ import annotations

import struct
from typing import BinaryIO

import numpy as np

from convertor.ir import Array
from convertor_dbn.network import Network, Statistics

_COLUMNS_AT_ONCE = 256


def encode(network: Network, file: BinaryIO) -> None:
    file.write(b"DBN\n%b\0BDBN%b" % (network.comment, struct.pack("<ii", 0, len(network.layers))))
    _statistics(file, "", network.frame)
    if network.ivector:
        file.write(b"BSLF")
        _statistics(file, "ivector", network.ivector)
        file.write(b"ESLF")
    file.write(b"BNET")
    for layer in network.layers:
        file.write(layer.type.encode() + b"\0" + layer.blocks)
        _matrix(file, "W", layer.weights)
        _matrix(file, "a", layer.bias)
        _matrix(file, "b", layer.visible_bias)
        file.write(layer.trailer)
    file.write(b"ENET")
    if network.priors is not None:
        _matrix(file, "Pu", network.priors)
    file.write(b"EDBN")


def _statistics(file: BinaryIO, prefix: str, statistics: Statistics) -> None:
    _matrix(file, f"{prefix}gmean", statistics.mean)
    _matrix(file, f"{prefix}gstddev", statistics.deviation)


def _matrix(file: BinaryIO, name: str, values: Array) -> None:
    matrix = values[:, None] if values.ndim == 1 else values
    file.write(b"BMAT%b\0%b" % (name.encode(), struct.pack("<ii", *matrix.shape)))
    for start in range(0, matrix.shape[1] if matrix.size else 0, _COLUMNS_AT_ONCE):
        file.write(np.ascontiguousarray(matrix[:, start : start + _COLUMNS_AT_ONCE].T, "<f4").data)
    file.write(b"EMAT")
