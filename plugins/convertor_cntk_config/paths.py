"""Finds the files that a config names, though it was written on Windows, or for another working directory."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from convertor import DataSource, find_file


@dataclass
class Folders:
    """`working` is the directory in which cntk.exe would run."""

    config: Path
    warn: Callable[[str], None]
    note: Callable[[str], None]
    working: Path = Path()

    def locate(self, written: str, beside: Path | None = None) -> Path:
        """CNTK started relative paths in the working directory, which for most owners was the config's folder."""
        path, beside = Path(written.replace("\\", "/")), beside or self.config
        if path.is_absolute() or PureWindowsPath(written).drive:
            return find_file(path) or DataSource(path=beside, note=self.note).locate(written)
        found = [each for folder in (self.working, beside.parent) if (each := find_file(folder / path))]
        if len(found) == 2 and not found[0].samefile(found[1]):
            self.warn(f"{found[0]} is read from the working directory, as in CNTK, though {found[1]} exists too")
        # A missing file is reported where at least the start of its path exists.
        starts_here = len(path.parts) > 1 and path.parts[0] != ".." and os.path.isdir(self.working / path.parts[0])
        return found[0] if found else (self.working if starts_here else beside.parent) / path

    def locate_all(self, written: str, beside: Path | None) -> list[Path]:
        """The files in `a.cntk+b.cntk`, unless the + is part of one name."""
        if os.path.exists(whole := self.locate(written, beside)):
            return [whole]
        return [self.locate(each.strip(), beside) for each in written.split("+")]
