"""Bytes → `Network`."""

from __future__ import annotations

import re

import numpy as np

from convertor import ConvertorError
from convertor.ir import Array
from convertor_dbn.network import ACTIVATIONS, Activation, Layer, Network, Statistics

_NUL = re.compile(b"\0")
_TRUNCATED = "is the file truncated?"


class _Cursor:
    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.position = 0
        self.part = "header"

    def error(self, message: str, hint: str | None = None) -> ConvertorError:
        return ConvertorError(f"{self.part} (byte {self.position}): {message}", hint)

    def take(self, size: int, what: str) -> memoryview:
        if size > (remaining := len(self.data) - self.position):
            raise self.error(f"{what} needs {size} bytes, but {remaining} remain", _TRUNCATED)
        self.position += size
        return self.data[self.position - size : self.position]

    def since(self, start: int) -> bytes:
        return bytes(self.data[start : self.position])

    def sees(self, tag: bytes) -> bool:
        return self.data[self.position : self.position + len(tag)] == tag

    def accept(self, tag: bytes) -> bool:
        found = self.sees(tag)
        self.position += len(tag) * found
        return found

    def expect(self, tag: bytes) -> None:
        if (found := bytes(self.take(len(tag), f"the tag {tag.decode()}"))) != tag:
            self.position -= len(tag)
            raise self.error(f"expected the tag {tag.decode()}, but found {found!r}")

    def integer(self) -> int:
        return int.from_bytes(self.take(4, "a number"), "little", signed=True)

    def string(self) -> bytes:
        end = _NUL.search(self.data, self.position)
        if end is None:
            raise self.error("a text has no end", _TRUNCATED)
        return bytes(self.take(end.end() - self.position, "a text")[:-1])

    def matrix(self, name: str) -> Array:
        self.expect(b"BMAT")
        if (found := self.string()) != name.encode():
            raise self.error(f"expected the matrix {name!r}, but found {found[:40]!r}")
        rows, columns = self.integer(), self.integer()
        if min(rows, columns) < 0:
            raise self.error(f"the matrix {name!r} cannot be {rows} x {columns}")
        values = np.frombuffer(self.take(4 * rows * columns, f"the matrix {name!r}"), "<f4")
        self.expect(b"EMAT")
        return values.reshape(columns, rows).T

    def vector(self, name: str, length: int | None = None) -> Array:
        matrix = self.matrix(name)
        if min(matrix.shape) > 1 or length not in (None, matrix.size):
            wanted = "a vector" if length is None else f"a vector of {length}"
            raise self.error(f"{name!r} is {matrix.shape[0]} x {matrix.shape[1]}, not {wanted}")
        return matrix.reshape(-1)

    def statistics(self, prefix: str) -> Statistics:
        mean = self.vector(f"{prefix}gmean")
        return Statistics(mean, self.vector(f"{prefix}gstddev", mean.size))


def decode(data: memoryview) -> Network:
    cursor = _Cursor(data)
    cursor.expect(b"DBN")
    comment = cursor.string().removeprefix(b"\n")  # CNTK's later writer leaves out the newline and the comment.
    cursor.expect(b"BDBN")
    if version := cursor.integer():
        raise cursor.error(f"the version is {version}, and only 0 is known")
    if (count := cursor.integer()) < 1:
        raise cursor.error(f"the network has {count} layers")

    cursor.part = "normalization"
    frame, ivector = cursor.statistics(""), None
    if cursor.accept(b"BSLF"):
        ivector = cursor.statistics("ivector")
        cursor.expect(b"ESLF")

    cursor.expect(b"BNET")
    layers: list[Layer] = []
    for number in range(1, count + 1):
        cursor.part = f"layer {number}"
        layers.append(_layer(cursor, layers[-1].bias.size if layers else None))
    cursor.part = "after the layers"
    cursor.expect(b"ENET")
    priors = cursor.vector("Pu", layers[-1].bias.size) if cursor.sees(b"BMAT") else None
    cursor.expect(b"EDBN")
    if cursor.position < len(data):
        raise cursor.error(f"{len(data) - cursor.position} bytes follow the end of the network")

    network = Network(comment, frame, ivector, layers, priors)
    if not 0 < frame.mean.size <= network.window or network.window % frame.mean.size:
        raise ConvertorError(
            f"the statistics describe a frame of {frame.mean.size}, which does not divide {network.window} inputs",
            "CNTK's writer of February 2016 cut the statistics short; convert the CNTK model itself",
        )
    return network


def _layer(cursor: _Cursor, inputs: int | None) -> Layer:
    type = cursor.string()[:100].decode(errors="replace")
    if type not in ACTIVATIONS:
        raise cursor.error(f"layers of the type {type!r} cannot be read", f"these can: {', '.join(ACTIVATIONS)}")
    start, activation = cursor.position, ACTIVATIONS[type]
    if cursor.accept(b"BTYP"):
        size, kind = cursor.integer(), cursor.integer()
        if size != 4 or kind not in list(Activation):
            raise cursor.error(f"its activation, {kind} in {size} bytes, is unknown")
        if (activation := Activation(kind)) is Activation.LEAKY_ROOT:
            raise cursor.error("its activation is a leaky root, which cannot be read")
        cursor.expect(b"ETYP")
    if cursor.accept(b"BMVN"):
        cursor.matrix("mean")
        cursor.matrix("var")
        cursor.expect(b"EMVN")
    blocks = cursor.since(start)

    weights = cursor.matrix("W")
    if not weights.size:
        raise cursor.error("it has no weights")
    if inputs not in (None, len(weights)):
        raise cursor.error(f"it takes {len(weights)} inputs, but the layer before gives {inputs}")
    bias, visible_bias = cursor.vector("a", weights.shape[1]), cursor.matrix("b")

    start = cursor.position
    if type == "linearnetwork":
        cursor.expect(b"BFLR")
        cursor.take(8, "the block structure")
        cursor.expect(b"EFLR")
    return Layer(type, activation, weights, bias, visible_bias, blocks, cursor.since(start))
