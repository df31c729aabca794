"""Finds the files that a list names, on whichever machine the list was written."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path

from convertor.core.errors import ConvertorError

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_DEEPEST = 64


class ListedFiles:
    def __init__(self, folder: Path, note: Callable[[str], None]) -> None:
        self._folder, self._note = folder, note
        self._moved: dict[str, str] = {}
        """The other machine's folders that `folder` stands for. Each maps to itself, so that its text is held once."""
        self._origins: dict[int, str] = {}
        """For the hash of each tail that was found, its old folder."""

    def locate(self, listed: str) -> Path:
        listed = listed.replace("\\", "/")
        if listed.startswith(".../"):
            return self._folder / listed[4:]
        if _ABSOLUTE.match(listed):
            return Path(listed) if os.path.exists(listed) else self._by_tail(listed)
        beside = self._folder / listed
        return Path(listed) if not os.path.exists(beside) and os.path.exists(listed) else beside

    def _by_tail(self, listed: str) -> Path:
        """Below a folder that is known to have moved, a shorter tail would be another file of the same name."""
        cuts = [found.end() for found in re.finditer("/+", listed)][-_DEEPEST:]
        known = [cut for cut in cuts if listed[:cut] in self._moved]
        last = known[0] if known else len(listed)
        cut = next((cut for cut in cuts if cut <= last and os.path.isfile(self._folder / listed[cut:])), None)
        if cut is None:
            return Path(listed)
        old, tail = listed[:cut], listed[cut:]
        if not self._moved:
            self._note(f"{old} is not on this machine, so its files are taken from {self._folder.absolute()}")
        if (first := self._origins.setdefault(hash(tail), self._moved.setdefault(old, old))) != old:
            raise ConvertorError(
                f"{first}{tail} and {listed} do not exist, and {self._folder / tail} cannot be both",
                "keep the files' folders beside the list, or correct its paths",
            )
        return self._folder / tail
