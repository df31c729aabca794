"""Input files: mapping and releasing them, protecting them from being overwritten, and telling what only wraps one."""

from __future__ import annotations

import gc
import mmap
import os
import re
import traceback
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from convertor.core.errors import ConvertorError

StrPath = str | os.PathLike[str]

# A smaller file is read instead, so that it is closed at once. So is a pipe, whose size is 0.
SMALLEST_MAPPED = 1 << 22
_mappings: WeakKeyDictionary[mmap.mmap, tuple[Path, os.stat_result]] = WeakKeyDictionary()
LFS_HINT = "run `git lfs pull`, or download the file itself"

_ARCHIVES = {
    rb"PK(\x03\x04|\x05\x06)": "a zip archive",
    rb"\x1f\x8b": "a gzip archive",
    rb"BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd": "a compressed archive",
    rb".{257}ustar": "a tar archive",
}


def map_file(path: Path) -> memoryview:
    try:
        with path.open("rb") as file:
            if (status := os.fstat(file.fileno())).st_size < SMALLEST_MAPPED:
                return memoryview(file.read())
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            _mappings[mapping] = Path(os.path.realpath(path)), status
            return memoryview(mapping)
    except OSError as error:
        raise ConvertorError(f"cannot read {path}: {error.strerror}") from error


def file_behind(mapping: mmap.mmap) -> Path | None:
    """The file that `map_file` mapped, unless it has been moved or replaced since."""
    with suppress(KeyError, OSError):
        path, status = _mappings[mapping]
        if os.path.samestat(status, now := path.stat()) and status.st_mtime_ns == now.st_mtime_ns:
            return path
    return None


def unload_pages() -> None:
    """Take the mapped files' pages out of this process's memory. They stay in the system's cache, ready to be read."""
    if hasattr(mmap, "MADV_DONTNEED"):
        for mapping in list(_mappings):
            mapping.madvise(mmap.MADV_DONTNEED)


@contextmanager
def releasing_files() -> Iterator[None]:
    """A decorator that closes the files which the function mapped: Windows cannot replace or delete a mapped file.

    A graph has reference cycles, so its weights keep their file mapped until the garbage collector runs.
    """
    earlier = set(_mappings)
    try:
        yield
    except (ConvertorError, KeyboardInterrupt) as error:
        cause: BaseException | None = error
        while cause:  # The local variables in a traceback refer to the model too.
            traceback.clear_frames(cause.__traceback__)
            cause = cause.__context__
        raise
    finally:
        # The command turns the collector off for speed; outside Windows, its mapped files lock nothing.
        if not earlier.issuperset(_mappings) and (gc.isenabled() or os.name == "nt"):
            gc.collect()


class InputFiles:
    """The files that a conversion to `target` reads, known by identity and not by name.

    Only converting a model onto itself may replace an input: that model's file and its companions, such as external
    data. `models` are the model files that the user named, and `others` are further inputs, such as test data.
    """

    def __init__(self, target: Path, models: Iterable[StrPath | None] = (), others: Iterable[StrPath] = ()) -> None:
        self._target = _identity(target)
        self._models = {_identity(path) for path in models if path is not None}
        self._protected = set(map(_identity, others))
        self._reading_target = False
        self._rewritten: set[Hashable] = set()

    @property
    def in_place(self) -> bool:
        return self._target in self._models

    def map(self, path: Path) -> memoryview:
        """Like `map_file`. A file that is not a model counts as a companion of the model that was mapped last."""
        data, identity = map_file(path), _identity(path)
        if identity in self._models:
            self._reading_target = identity == self._target
        if self._reading_target:
            self._rewritten.add(identity)
            return memoryview(bytes(data))  # Windows cannot replace a file while it is mapped.
        self._protected.add(identity)
        return data

    def protect(self, paths: Iterable[StrPath | None]) -> None:
        """Add inputs that are never replaced, such as those that only a config names."""
        self._protected |= {_identity(path) for path in paths if path is not None}

    def is_rewritten(self, path: Path) -> bool:
        """Whether the file was read as a part of the model that is converted onto itself."""
        return _identity(path) in self._rewritten

    def require_replaceable(self, path: Path) -> None:
        if _identity(path) in self._protected:
            raise ConvertorError(f"it would overwrite {path.name}, which the conversion reads", "choose another name")


def _identity(path: StrPath) -> Hashable:
    """Equal for two names of one file: through links, or in another letter case where the file system ignores it."""
    try:
        status = os.stat(path)
    except OSError:
        return os.path.abspath(path)
    # Some network drives on Windows give every file the number 0.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(os.path.realpath(path))


def kind_of_archive(head: bytes) -> str | None:
    return next((kind for pattern, kind in _ARCHIVES.items() if re.match(pattern, head, re.DOTALL)), None)


def is_lfs_pointer(head: bytes) -> bool:
    return re.match(rb"\W*version https://(git-lfs|hawser)", head.replace(b"\0", b"")) is not None
