"""What a conversion has to tell its caller. The library itself never prints."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convertor.core.findings import AccuracyComparison, Comparison


@dataclass(frozen=True)
class Port:
    """An input or output of a model. In `shape`, a string is a symbolic size and None an unknown one."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None


@dataclass(kw_only=True)
class Report:
    """Filled in as a conversion runs.

    `requires` is set by a writer to the oldest program that loads the file, such as "CNTK 2.5 or later".
    `plan` describes the steps between reading and writing.
    `tables` holds rows of plain values by topic, for example a row for each matrix that a pass changed.
    `lossy` is set by a step that changes the results because the user asked for it, such as SVD or narrowing.
    `on_progress(task, done, total)` is called during long work.
    """

    source_name: str = ""
    source_format: str = ""
    source_version: str = ""
    target_format: str = ""
    target_version: str = ""
    requires: str = ""
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    plan: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    lossy: bool = False
    comparison: Comparison | None = None
    accuracy: AccuracyComparison | None = None
    on_progress: Callable[[str, int, int], None] | None = field(default=None, repr=False, compare=False)

    def note(self, message: str) -> None:
        """Record something that was done as asked, but is worth knowing."""
        if message not in self.notes:
            self.notes.append(message)

    def warn(self, message: str) -> None:
        """Record something that may make the result differ from what the user expects."""
        if message not in self.warnings:
            self.warnings.append(message)

    def progress(self, task: str, done: int, total: int) -> None:
        if self.on_progress:
            self.on_progress(task, done, total)
