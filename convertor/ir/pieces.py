"""Says where the tensors of a weights file lie in a model's parameters, when a format has rearranged them."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.ir.types import Array

PIECES_KEY = "convertor.pieces"
_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Piece:
    """A block of a tensor, of `shape` and with its first element at the index `corner`.

    Its element `[i, j, ...]` is element `offset + i * strides[0] + j * strides[1] + ...` of the flattened parameter
    whose key is `parameter`, which has `size` elements; or minus that element, if it is `negated`.
    """

    parameter: str
    size: int
    corner: tuple[int, ...]
    shape: tuple[int, ...]
    offset: int
    strides: tuple[int, ...]
    negated: bool = False

    def in_tensor(self, tensor: Array) -> Array:
        """A view of the block in the tensor."""
        ranges = tuple(slice(start, start + size) for start, size in zip(self.corner, self.shape, strict=True))
        return tensor[ranges] if ranges else tensor

    def in_parameter(self, parameter: Array) -> Array:
        """A view of the same elements in the parameter. Raises ValueError if some lie outside it."""
        flat = np.ascontiguousarray(parameter).reshape(-1)
        strides = [stride * flat.itemsize for stride in self.strides]
        return np.ndarray(self.shape, flat.dtype, flat.view(np.uint8).data, self.offset * flat.itemsize, strides)


def pieces_metadata(pieces: Mapping[str, Sequence[Piece]], constants: Mapping[str, Array]) -> dict[str, str]:
    """The metadata with which `--weights` puts each tensor of a file, by its key, back into the parameters.

    The pieces of a tensor must cover it. A tensor without pieces is skipped.
    If it is among the `constants`, a file in which it has changed is refused.
    """
    content = {
        "version": _VERSION,
        "tensors": {key: [asdict(piece) for piece in each] for key, each in pieces.items()},
        "constants": {key: checksum(array) for key, array in constants.items()},
    }
    return {PIECES_KEY: json.dumps(content, separators=(",", ":"))}


def checksum(array: Array) -> int:
    """Widening the element type does not change it."""
    return zlib.crc32(np.asarray(array, "<f8").tobytes())


def read_pieces(text: str) -> tuple[dict[str, list[Piece]], dict[str, object]]:
    """The pieces of each tensor, and the checksums of the constants."""
    try:
        stored = json.loads(text)
        if stored["version"] != _VERSION:
            raise ConvertorError(f"its metadata {PIECES_KEY!r} has version {stored['version']!r}", "upgrade convertor")
        pieces = {key: [_checked(Piece(**piece)) for piece in each] for key, each in stored["tensors"].items()}
        return pieces, dict(stored["constants"])
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise ConvertorError(f"its metadata {PIECES_KEY!r} is damaged") from error


def _checked(piece: Piece) -> Piece:
    numbers = [piece.size, piece.offset, *piece.corner, *piece.shape, *piece.strides]
    if not isinstance(piece.parameter, str) or not all(type(each) is int and 0 <= each < 2**48 for each in numbers):
        raise ValueError(piece)
    return piece
