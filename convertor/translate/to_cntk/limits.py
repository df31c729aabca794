"""The refusals that many rules share."""

from __future__ import annotations

import math
from collections.abc import Sequence

from convertor.core.errors import ConvertorError, require
from convertor.dialects.cntk.shapes import MOST_AXES
from convertor.ir import SparseTensor

FIX_THE_LENGTH = "--dim NAME=SIZE fixes a free size"
MOST_PIECES = 4096
"""The most slices, groups or steps that one ONNX node is split into."""
_MOST_CELLS = 2**31
_LARGEST_NEW_CONSTANT = 2**24
_MOST_ZEROS_PER_VALUE = 2**10


def mixes_samples() -> ConvertorError:
    hint = "a model that was exported for a batch of exactly 1 has no such limit, and CNTK still runs it on batches"
    return ConvertorError("it mixes the samples of a batch, which CNTK keeps apart", hint)


def require_separate_samples(condition: object) -> None:
    if not condition:
        raise mixes_samples()


def needs_fixed_length() -> ConvertorError:
    return ConvertorError("CNTK cannot do this along a sequence of free length", FIX_THE_LENGTH)


def require_small_constant(count: int, stored: int = 0) -> None:
    """Keep a damaged size from filling the memory. The file itself holds `stored` of the constant's elements."""
    if count > _LARGEST_NEW_CONSTANT + stored:
        raise ConvertorError(f"it would take a constant of {count} elements; the limit is {_LARGEST_NEW_CONSTANT}")


def require_small_when_dense(content: object) -> None:
    if isinstance(content, SparseTensor):
        require_small_constant(math.prod(content.shape), _MOST_ZEROS_PER_VALUE * content.values.size)


def require_addressable(shape: Sequence[int]) -> None:
    require(len(shape) <= MOST_AXES, f"it has a value with {len(shape)} axes; the limit is {MOST_AXES}")
    if min(shape, default=0) < 0 or math.prod(shape) >= _MOST_CELLS:
        raise ConvertorError(f"CNTK cannot hold a value of shape {list(shape)}")
