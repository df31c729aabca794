"""The module's state dict as a safetensors file."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, BinaryIO

from convertor import Report
from convertor.ir import Tensor, pieces_metadata
from convertor_pytorch.program import COUNTERS
from convertor_pytorch.stored import Stored

_CODES = {"bfloat16": "BF16", "bool": "BOOL", "uint8": "U8"}


def way_back(state: Mapping[str, Stored]) -> dict[str, str] | None:
    """The metadata with which --weights puts tuned weights back; None if some have no place in the source file."""
    if any(origin.trained and not origin.key for tensor in state.values() for origin in tensor.origins):
        return None
    pieces = {key: [piece for origin, piece in tensor.pieces if origin.key] for key, tensor in state.items()}
    constants = {key: state[key].array() for key in state if not pieces[key] and key.split(".")[-1] not in COUNTERS}
    return pieces_metadata(pieces, constants)


def write_weights(state: Mapping[str, Stored], metadata: dict[str, str], file: BinaryIO, report: Report) -> None:
    # With the widest elements first, every tensor is aligned.
    order = sorted(state, key=lambda key: -state[key].dtype.bits)
    header: dict[str, Any] = {"__metadata__": {"format": "pt", **metadata}}
    end = 0
    for key in order:
        dtype, shape = state[key].dtype, state[key].shape
        start, end = end, end + state[key].size * dtype.bits // 8
        code = _CODES.get(dtype, f"{dtype[0].upper()}{dtype.bits}")
        header[key] = {"dtype": code, "shape": shape, "data_offsets": (start, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for done, key in enumerate(order, 1):
        file.write(Tensor(state[key].array()).buffer())
        report.progress("writing", done, len(order))
