"""Finds the files that a list names, on whichever machine the list was written."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from convertor.core.errors import ConvertorError

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_DEEPEST = 64


def _names_in(folder: Path) -> dict[str, str]:
    """By their case-folded form. Names that differ only in case are left out, since either could be meant."""
    try:
        names = os.listdir(folder)
    except (OSError, ValueError):
        return {}
    counts = Counter(map(str.casefold, names))
    return {name.casefold(): name for name in names if counts[name.casefold()] == 1}


def find_file(path: Path) -> Path | None:
    """The file or folder as Windows finds it: in any letter case, and without entering a folder that `..` leaves."""
    return _found(path, _names_in)


def _found(path: Path, names_in: Callable[[Path], dict[str, str]]) -> Path | None:
    if os.path.exists(path):
        return path
    found = Path()
    for name in Path(os.path.normpath(path)).parts:
        if (own := name if os.path.exists(found / name) else names_in(found).get(name.casefold())) is None:
            return None
        found /= own
    return found


class ListedFiles:
    def __init__(self, folder: Path, note: Callable[[str], None]) -> None:
        self._folder, self._note = folder, note
        self._find = partial(_found, names_in=cache(_names_in))
        self._moved: dict[str, str] = {}
        """The other machine's folders that `folder` stands for. Each maps to itself, so that its text is held once."""
        self._origins: dict[int, str] = {}
        """For the hash of each file that was found, its old folder."""

    def locate(self, listed: str) -> Path:
        listed = listed.replace("\\", "/")
        if listed.startswith(".../"):
            return self._find(self._folder / listed[4:]) or self._folder / listed[4:]
        if _ABSOLUTE.match(listed):
            return Path(listed) if os.path.exists(listed) else self._by_tail(listed)
        beside = self._folder / listed
        if os.path.exists(beside):
            return beside
        return Path(listed) if os.path.exists(listed) else self._find(beside) or self._find(Path(listed)) or beside

    def _by_tail(self, listed: str) -> Path:
        """Below a folder that is known to have moved, a shorter tail would be another file of the same name."""
        cuts = [found.end() for found in re.finditer("/+", listed)][-_DEEPEST:]
        known = [cut for cut in cuts if listed[:cut] in self._moved]
        last = known[0] if known else len(listed)
        tails = ((cut, self._find(self._folder / listed[cut:])) for cut in cuts if cut <= last)
        cut, path = next(((cut, path) for cut, path in tails if path and os.path.isfile(path)), (0, None))
        if path is None:
            return Path(listed)
        old, tail = listed[:cut], listed[cut:]
        if not self._moved:
            self._note(f"{old} is not on this machine, so its files are taken from {self._folder.absolute()}")
        if (first := self._origins.setdefault(hash(path), self._moved.setdefault(old, old))) != old:
            raise ConvertorError(
                f"{first}{tail} and {listed} do not exist, and {path} cannot be both",
                "keep the files' folders beside the list, or correct its paths",
            )
        return path
