"""The files that hold a model's external data. A model may name only those inside its own folder."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

from convertor import ConvertorError, Source


class DataFiles:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._mapped: dict[str, memoryview] = {}

    def find(self, entries: Mapping[str, str], size: int) -> memoryview:
        """The `size` bytes that a tensor's `external_data` points to."""
        location = entries.get("location", "")
        if location not in self._mapped:
            self._mapped[location] = self._source.map(self._path(location))
        data = self._mapped[location]
        offset, length = _number(entries, "offset", 0), _number(entries, "length", size)
        if length != size:
            raise ConvertorError(f"its external data is said to take {length} bytes, but its shape needs {size}")
        if offset + size > len(data):
            raise ConvertorError(
                f"the data file {location!r} has {len(data)} bytes, but needs {offset + size}; is it truncated?"
            )
        return data[offset : offset + size]

    def _path(self, location: str) -> Path:
        if not location or "\0" in location:
            raise ConvertorError("its external data names no file")
        model, relative = self._source.path, Path(location)
        folder = Path(os.path.realpath(model.parent))
        path = Path(os.path.realpath(folder / relative))
        # In a model cache such as Hugging Face's, the model and its data are both links into one other folder.
        allowed = (folder, Path(os.path.realpath(model)).parent)
        if relative.anchor or ".." in PureWindowsPath(location).parts or not any(map(path.is_relative_to, allowed)):
            raise ConvertorError(
                f"its data file {location!r} lies outside the model's folder",
                "a model may name only files in or below its own folder; if this is a link, put a copy in its place",
            )
        if not os.path.isfile(path):
            raise ConvertorError(f"its data file {location!r} is missing", f"put that file in {folder}")
        return path


def _number(entries: Mapping[str, str], key: str, default: int) -> int:
    text = entries.get(key, str(default))
    if not text.isdecimal() or len(text) > 20:
        raise ConvertorError(f"the {key} of its external data, {text[:30]!r}, is not a number of bytes")
    return int(text)
