"""Which existing files an output may replace, and the record of the files that convertor wrote.

The record is a folder of the user's, with an empty file named after each fingerprint. So no output needs a mark, every
format is covered, and several processes can add to it at once. Without it, convertor only refuses more.
"""

from __future__ import annotations

import filecmp
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from convertor.core.errors import ConvertorError

_RECORD_VERSION = 1
# A larger file is recognized by its size and modification time, so that it need not be read.
LARGEST_HASHED = 1 << 25
# The record has 256 subfolders, so it remembers about the last 65,000 files.
ENTRIES_PER_FOLDER = 256


@dataclass(frozen=True, kw_only=True)
class OverwriteGuard:
    """Lets an output replace only a file that is empty, has the same bytes, or is as convertor wrote it.

    `named` says that the user chose the main file's name. `expendable(path)` accepts further files, and
    `needs_record(path)` says whether the main file, just written, would not be accepted that way next time.
    """

    force: bool = False
    named: bool = True
    source: Path | None = None
    expendable: Callable[[Path], bool] = lambda path: False
    needs_record: Callable[[Path], bool] = lambda path: True

    def admit(self, path: Path, written: Mapping[Path, Path], removed: Sequence[Path] = ()) -> None:
        """Refuse, or record the new files. `written` maps each destination to its new content, the main file first."""
        main = next(iter(written))
        named = {old: self.named and old == main for old in written}
        lost = [old for old, new in written.items() if not self._may_replace(old, new, named=named[old])]
        lost += [old for old in removed if not self._may_replace(old, None, named=False)]
        if lost:
            shown = [old.name if old.parent == main.parent else str(old) for old in lost]
            names = " and ".join(shown) if len(shown) < 3 else f"{shown[0]} and {len(shown) - 1} other files"
            raise ConvertorError(
                f"cannot write {path}: it would replace {names}, which may hold your own work: "
                "convertor has no record of writing that content there",
                "choose another name, or add --force",
            )
        for old, new in written.items():
            if not named[old] or self.needs_record(new):
                self._record(new, old.name, named=named[old])

    def _may_replace(self, old: Path, new: Path | None, *, named: bool) -> bool:
        if self.force or not old.exists() or not old.stat().st_size or self.expendable(old):
            return True
        # What the user once asked for by name is not replaced as a side effect.
        roles = (True, False) if named else (False,)
        states = [_stamp(old), *([_digest(old)] if old.stat().st_size <= LARGEST_HASHED else [])]
        with suppress(RuntimeError, OSError):
            if any(_entry(old.name, state, named=role).exists() for state in states for role in roles):
                return True
        return new is not None and _same_bytes(old, new)

    def _record(self, new: Path, name: str, *, named: bool) -> None:
        # The bytes of a literal rewrite would also match the user's original.
        by_content = new.stat().st_size <= LARGEST_HASHED and not (self.source and _same_bytes(self.source, new))
        with suppress(RuntimeError, OSError):  # There is no home folder, or it is read-only.
            entry = _entry(name, _digest(new) if by_content else _stamp(new), named=named)
            entry.parent.mkdir(parents=True, exist_ok=True)
            entry.touch()
            if len(entries := list(entry.parent.iterdir())) > ENTRIES_PER_FOLDER:
                for oldest in sorted(entries, key=os.path.getmtime)[:-ENTRIES_PER_FOLDER]:
                    oldest.unlink()


def _same_bytes(first: Path, second: Path) -> bool:
    filecmp.clear_cache()
    return first.exists() and filecmp.cmp(first, second, shallow=False)


def _digest(path: Path) -> str:
    return _sha256(path.read_bytes())


def _sha256(data: bytes) -> str:
    from hashlib import sha256  # Most conversions need no record, and this takes 4 ms.

    return sha256(data).hexdigest()


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size}@{status.st_mtime_ns}"


def _entry(name: str, state: str, *, named: bool) -> Path:
    """The fingerprint leaves out the folder, which may be moved. A copy under another name is the user's own."""
    fingerprint = _sha256(os.fsencode(f"{'named' if named else 'unnamed'}/{name}/{state}"))
    folder = os.environ.get("XDG_STATE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".local/state"
    return Path(folder, "convertor", f"written-{_RECORD_VERSION}", fingerprint[:2], fingerprint[2:32])
