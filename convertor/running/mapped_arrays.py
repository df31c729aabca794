"""Passes weights to a child process as places in a file that both map, so that they are never copied."""

from __future__ import annotations

import mmap
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from convertor.core.files import file_behind, map_file

if TYPE_CHECKING:
    from convertor.ir import Array


class Place(NamedTuple):
    file: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]


def place_of(array: Array) -> Place | None:
    """Where a contiguous array lies, if it is a view of a file."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if not isinstance(owner, mmap.mmap) or (file := file_behind(owner)) is None:
        return None
    return Place(file, array.ctypes.data - np.frombuffer(owner, np.uint8).ctypes.data, array.dtype.str, array.shape)


def arrays_at(places: Mapping[str, Place | Array]) -> dict[str, Array]:
    """Each place becomes a view of its file, and arrays stay as they are."""
    files = {file: map_file(file) for file in {each.file for each in places.values() if isinstance(each, Place)}}
    return {
        name: np.ndarray(each.shape, each.dtype, files[each.file], each.offset) if isinstance(each, Place) else each
        for name, each in places.items()
    }
