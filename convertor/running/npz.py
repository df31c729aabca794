"""Arrays by name in NumPy's .npz files. Nothing is ever pickled or unpickled."""

from __future__ import annotations

import lzma
import os
import zipfile
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.core.files import staged_files
from convertor.ir import Array

_HOW_TO_SAVE = "save plain arrays under the inputs' names: numpy.savez(path, NAME=array)"
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError),
    *(ValueError, TypeError, OverflowError, SyntaxError, TokenError, MemoryError),
)

Data = str | os.PathLike[str] | Mapping[str, Any]


def read_inputs(data: Data, names: Collection[str]) -> tuple[list[Any], dict[str, Any]]:
    """The positional and the named inputs in a file or mapping, for a model whose inputs have these `names`."""
    named = dict(data) if isinstance(data, Mapping) else read_arrays(Path(data))
    positional: list[Any] = []
    while (key := f"arr_{len(positional)}") in named and key not in names:  # What numpy.savez(path, x, y) calls them.
        positional.append(named.pop(key))
    return positional, named


def read_arrays(path: Path) -> dict[str, Array]:
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                with archive.open(name) as member:
                    arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
    except OSError as error:
        raise ConvertorError(f"cannot read {path}: {error.strerror or error}") from error
    except _DAMAGE as error:
        raise ConvertorError(f"{path} is damaged, or is no .npz file of plain arrays: {error}", _HOW_TO_SAVE) from error
    return arrays


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Unlike `numpy.savez`, this takes any names, keeps the path as it is, and gives the same bytes each time."""
    with staged_files(path) as stage, zipfile.ZipFile(stage(path), "w") as archive:
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray) or "\0" in name:
                raise ConvertorError(f"an .npz file cannot hold the output {name!r}", "use convertor.evaluate")
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                plain = array.astype(str) if array.dtype.hasobject else array
                np.lib.format.write_array(member, plain, allow_pickle=False)
