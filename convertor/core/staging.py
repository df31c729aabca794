"""Output files: they are written in a temporary folder, and replace the old files only once all are complete."""

from __future__ import annotations

import io
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from convertor.core.errors import ConvertorError
from convertor.core.overwriting import OverwriteGuard

INTERRUPTED = "convertor was killed while it replaced this model and the files that go with it."
"""The first line of the note that takes a model's place while its companion files are replaced."""

_LARGE_WRITE = 1 << 17

Move = tuple[Path, Path]


@contextmanager
def staged_files(path: Path, *, force: bool = False, guard: OverwriteGuard | None = None) -> Iterator[Stage]:
    """Yield a `Stage` for `path` and its companion files. They are put in place unless the block or the guard raises.

    The default guard replaces only what convertor wrote, unless `force` is set.
    """
    stage = Stage()
    try:
        yield stage
        stage.close()
        (guard or OverwriteGuard(force=force)).admit(path, stage.written, stage.removed)
        stage.commit()
    except OSError as error:
        hint = None if path.parent.is_dir() else f"create the folder {path.parent} first"
        raise ConvertorError(f"cannot write {path}: {error.strerror or error}", hint) from error
    finally:
        stage.discard()


class Stage:
    """Call it with a destination to get a file to write. The first is the main file, which refers to the others.

    The files lie side by side under their final names, so they can be loaded before they replace anything.
    """

    def __init__(self) -> None:
        self._files: dict[Path, BinaryIO] = {}
        self._folders: dict[Path, Path] = {}
        self._dispensable: list[Path] = []
        self.removed: list[Path] = []

    def __call__(self, destination: Path, *, is_companion: bool = True) -> BinaryIO:
        """A file that is no companion of the main file may lie in another folder."""
        real = Path(os.path.realpath(destination))  # A symbolic link stays a link.
        if real.exists() and not real.is_file():
            raise ConvertorError(f"cannot write {real}: it is not an ordinary file", "name a file to write")
        if real in self._files:
            raise ConvertorError(f"two of the files to write would be {real}", "choose another name")
        main = next(iter(self._files), real)
        temporary = self._folder_beside(main if is_companion else real) / "new" / destination.name
        file = self._files[real] = io.BufferedRandom(_ReservingFile(str(temporary), "x+"))
        _copy_permissions(real if real.exists() else main, file)
        return file

    def make_folder(self, folder: Path) -> None:
        """It is removed again if nothing is put into it."""
        self._dispensable += [each for each in (*reversed(folder.parents), folder) if not os.path.lexists(each)]
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConvertorError(f"cannot make the folder {folder}: {error.strerror}", "choose another name") from error

    def remove(self, path: Path) -> None:
        """Have a file go when the others are put in place, and its folder too if that is then empty."""
        self.removed.append(path)
        self._dispensable.append(path.parent)

    @property
    def written(self) -> dict[Path, Path]:
        """Where the content for each destination lies."""
        return {real: Path(file.name) for real, file in self._files.items()}

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def commit(self) -> None:
        moves = [(self._on_same_disk(written, real), real) for real, written in self.written.items()]
        if len(moves) > 1:
            moves = self._in_safe_order(moves[0], moves[1:])
        moves = [*map(self._set_aside, self.removed), *moves]
        done: list[Move] = []
        try:
            try:
                _move_all(moves, done)
            except KeyboardInterrupt:
                _move_all(moves, done)
                raise
        except OSError:
            folders, self._folders = self._folders, {}  # If undoing fails too, the old files must not be deleted.
            _move_all([(new, old) for old, new in reversed(done)], [])
            self._folders = folders
            raise

    def discard(self) -> None:
        for file in self._files.values():
            with suppress(OSError):  # On a full disk, closing fails again.
                file.close()
        for folder in self._folders.values():
            shutil.rmtree(folder, ignore_errors=True)
        for folder in reversed(self._dispensable):
            with suppress(OSError):
                folder.rmdir()

    def _in_safe_order(self, main: Move, companions: list[Move]) -> list[Move]:
        """Order the renames so that, wherever they stop, no model is left with another model's companion files.

        The old main file goes first and the new one comes last. In between, a text file that explains how to
        recover has its name.
        """
        folder = self._folder_beside(main[1])
        moves = [self._set_aside(main[1])]
        if main[1].exists():
            advice = f"To get the old model back, move the files in {folder / 'old'} to where they were."
            (folder / "note").write_bytes(os.fsencode(f"{INTERRUPTED}\n{advice}\n"))
            moves.append((folder / "note", main[1]))
        for companion in companions:
            moves += [self._set_aside(companion[1]), companion]
        return [*moves, main]

    def _set_aside(self, path: Path) -> Move:
        (old := self._folder_beside(path) / "old").mkdir(exist_ok=True)
        return path, old / path.name

    def _on_same_disk(self, written: Path, destination: Path) -> Path:
        """A companion may be a link to another disk, and a rename cannot cross disks."""
        moved = self._folder_beside(destination) / "new" / written.name
        return written if moved == written else Path(shutil.move(written, moved))

    def _folder_beside(self, path: Path) -> Path:
        if path.parent not in self._folders:
            # Not `mkdtemp`: on Windows, files would inherit the access rights of its private folder.
            folder = self._folders[path.parent] = path.with_name(f".convertor-{os.urandom(6).hex()}.tmp")
            folder.mkdir()
            (folder / "new").mkdir()
        return self._folders[path.parent]


class _ReservingFile(io.FileIO):
    """Reserves the disk space for a large write in one call, which makes writing to ext4 about a quarter faster."""

    def write(self, data: Any, /) -> int:
        if (size := memoryview(data).nbytes) >= _LARGE_WRITE and sys.platform == "linux":
            _fallocate()(self.fileno(), 0, self.tell(), size)  # If it fails, the write reports what matters.
        return super().write(data)


@cache
def _fallocate() -> Any:
    """Not `os.posix_fallocate`, which falls back to writing a byte to every block, as on network drives."""
    from ctypes import CDLL, c_int, c_int64

    libc = CDLL(None)
    function = getattr(libc, "fallocate64", None) or libc.fallocate  # musl has only the second.
    function.argtypes = (c_int, c_int, c_int64, c_int64)
    return function


def _move_all(moves: list[Move], done: list[Move]) -> None:
    """Make the moves that `done` lacks. This can be called again after an interruption at any point."""
    for source, destination in moves[len(done) :]:
        if source.exists():
            source.replace(destination)
        done.append((source, destination))


def _copy_permissions(old: Path, file: BinaryIO) -> None:
    if os.name == "posix" and old.exists():
        status = old.stat()
        for owner in (status.st_uid, -1):  # Only root may give a file away, but others may set its group.
            with suppress(OSError):
                os.fchown(file.fileno(), owner, status.st_gid)
        with suppress(OSError):  # FAT and some network drives have no modes.
            os.fchmod(file.fileno(), stat.S_IMODE(status.st_mode) & 0o777)
