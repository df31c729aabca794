"""Mapped input, and output that replaces the old files only once it is complete."""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from convertor.core.errors import ConvertorError


def map_file(path: Path) -> memoryview:
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size == 0:  # An empty file or a pipe cannot be mapped.
                return memoryview(file.read())
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise ConvertorError(f"cannot read {path}: {error.strerror}") from error


class InputFiles:
    """The files that a conversion to `target` reads."""

    def __init__(self, target: Path) -> None:
        self._target = os.path.realpath(target)
        self._read: set[str] = set()

    def map(self, path: Path) -> memoryview:
        """Like `map_file`, but copies what may be overwritten: Windows cannot replace a mapped file."""
        data, real = map_file(path), os.path.realpath(path)
        self._read.add(real)
        return memoryview(data.tobytes()) if real.startswith(self._target) else data

    def __contains__(self, path: Path) -> bool:
        return os.path.realpath(path) in self._read


@contextmanager
def staged_files(path: Path) -> Iterator[Callable[[Path], BinaryIO]]:
    """Yield a function that opens a temporary stand-in for `path`, or for a file that goes with it.

    When the block ends well they are all renamed, the first one last, since it is the one that refers to the others.
    """
    staged: list[tuple[BinaryIO, Path, Path]] = []

    def stage(destination: Path) -> BinaryIO:
        destination = Path(os.path.realpath(destination))
        if destination.exists() and not destination.is_file():
            raise ConvertorError(f"cannot write {destination}: it is not an ordinary file", "name a file to write")
        temporary = destination.with_name(f".convertor-{os.urandom(6).hex()}.tmp")
        staged.append((temporary.open("x+b"), temporary, destination))
        return staged[-1][0]

    try:
        yield stage
        for file, _, _ in staged:
            file.close()
        try:
            _rename_all(staged)
        except KeyboardInterrupt:  # Stopping halfway would pair an old model with new weights.
            _rename_all(staged)
            raise
    except OSError as error:
        hint = None if path.parent.is_dir() else f"create the folder {path.parent} first"
        raise ConvertorError(f"cannot write {path}: {error.strerror or error}", hint) from error
    finally:
        for file, temporary, _ in staged:
            with suppress(OSError):  # On a full disk, closing fails again.
                file.close()
            temporary.unlink(missing_ok=True)


def _rename_all(staged: list[tuple[BinaryIO, Path, Path]]) -> None:
    for _, temporary, destination in reversed(staged):
        if temporary.exists():
            temporary.replace(destination)
