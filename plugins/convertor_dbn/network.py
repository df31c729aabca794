"""What a DBN file holds, and its bytes."""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import BinaryIO, NamedTuple

import numpy as np

from convertor import ConvertorError
from convertor.ir import Array

_NUL = re.compile(b"\0")
_TRUNCATED = "is the file truncated?"
_COLUMNS_AT_ONCE = 256

PRIVATE = "dbn"
"""The key in `private` under which a model keeps its original `Network`, and each Times node its `StoredLayer`."""


class Activation(IntEnum):
    """Numbered as in a layer's BTYP block."""

    NONE = 0
    SIGMOID = 1
    RELU = 2
    SOFTMAX = 3
    LEAKY_ROOT = 4
    SOFTPLUS = 5


FIRST_SIGMOID = "rbmgaussbernoulli"
OUTPUT = "perceptron"
TYPES = {
    Activation.SIGMOID: "rbmbernoullibernoulli",
    Activation.NONE: "rbmisalinearbernoulli",
    Activation.SOFTMAX: OUTPUT,
    Activation.RELU: "relunetwork",
    Activation.SOFTPLUS: "softplusnetwork",
}
ACTIVATIONS = {
    FIRST_SIGMOID: Activation.SIGMOID,
    **{type: activation for activation, type in TYPES.items()},
    "linearnetwork": Activation.NONE,
}


@dataclass(frozen=True, eq=False)
class StoredLayer:
    """activation(x @ weights + bias). The other fields do not affect the result.

    `visible_bias` is used only in pretraining. `blocks` and `trailer` are the bytes before and after the matrices.
    """

    type: str
    activation: Activation
    weights: Array
    bias: Array
    visible_bias: Array
    blocks: bytes = b""
    trailer: bytes = b""


class Statistics(NamedTuple):
    mean: Array
    deviation: Array


@dataclass(frozen=True, eq=False)
class Network:
    """The input is a window of frames, followed by an utterance's i-vector if there are statistics for one."""

    comment: bytes
    frame: Statistics
    ivector: Statistics | None
    layers: list[StoredLayer]
    priors: Array | None

    @property
    def inputs(self) -> int:
        return len(self.layers[0].weights)

    @property
    def window(self) -> int:
        """The number of inputs that come from frames."""
        return self.inputs - (self.ivector.mean.size if self.ivector else 0)

    def normalization(self) -> tuple[Array, Array]:
        """The mean and the inverse deviation of each input. DBN.exe does not divide by a deviation of 0."""
        mean, deviation = (np.resize(each, self.window) for each in self.frame)
        if self.ivector:
            mean, deviation = np.append(mean, self.ivector.mean), np.append(deviation, self.ivector.deviation)
        with np.errstate(all="ignore"):
            return mean, 1 / np.where(deviation == 0, 1, deviation)


def prior_fault(priors: Array, tolerance: float = 1e-2) -> str | None:
    """Why the numbers are not probabilities, or None. Priors summed over millions of frames miss 1 slightly."""
    with np.errstate(all="ignore"):
        if not (priors >= 0).all():
            return "some are not numbers" if np.isnan(priors).any() else "some are negative, as logarithms would be"
        total = float(priors.sum(dtype=np.float64))
    return None if abs(total - 1) <= tolerance else f"they sum to {total:.6g}"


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
    layers: list[StoredLayer] = []
    for number in range(1, count + 1):
        cursor.part = f"layer {number}"
        layers.append(_decode_layer(cursor, layers[-1].bias.size if layers else None))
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


def _decode_layer(cursor: _Cursor, inputs: int | None) -> StoredLayer:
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
    return StoredLayer(type, activation, weights, bias, visible_bias, blocks, cursor.since(start))


def encode(network: Network, file: BinaryIO) -> None:
    file.write(b"DBN\n%b\0BDBN%b" % (network.comment, struct.pack("<ii", 0, len(network.layers))))
    _encode_statistics(file, "", network.frame)
    if network.ivector:
        file.write(b"BSLF")
        _encode_statistics(file, "ivector", network.ivector)
        file.write(b"ESLF")
    file.write(b"BNET")
    for layer in network.layers:
        file.write(layer.type.encode() + b"\0" + layer.blocks)
        _encode_matrix(file, "W", layer.weights)
        _encode_matrix(file, "a", layer.bias)
        _encode_matrix(file, "b", layer.visible_bias)
        file.write(layer.trailer)
    file.write(b"ENET")
    if network.priors is not None:
        _encode_matrix(file, "Pu", network.priors)
    file.write(b"EDBN")


def _encode_statistics(file: BinaryIO, prefix: str, statistics: Statistics) -> None:
    _encode_matrix(file, f"{prefix}gmean", statistics.mean)
    _encode_matrix(file, f"{prefix}gstddev", statistics.deviation)


def _encode_matrix(file: BinaryIO, name: str, values: Array) -> None:
    matrix = values[:, None] if values.ndim == 1 else values
    file.write(b"BMAT%b\0%b" % (name.encode(), struct.pack("<ii", *matrix.shape)))
    for start in range(0, matrix.shape[1] if matrix.size else 0, _COLUMNS_AT_ONCE):
        file.write(np.ascontiguousarray(matrix[:, start : start + _COLUMNS_AT_ONCE].T, "<f4").data)
    file.write(b"EMAT")
