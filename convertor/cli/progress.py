"""A progress bar for work that turns out to be long, on a terminal only."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from convertor.cli.console import printable

if TYPE_CHECKING:
    from rich.progress import Progress

_DELAY_SECONDS = 0.3


@contextmanager
def progress_bar(*, quiet: bool) -> Iterator[Callable[[str, int, int], None] | None]:
    """Yield a callback for `Report.on_progress`, or None where no bar is shown."""
    started = time.monotonic()
    bar: Progress | None = None

    def update(task: str, done: int, total: int) -> None:
        nonlocal bar
        if bar is None:
            if time.monotonic() - started < _DELAY_SECONDS:
                return
            bar = _start()
        bar.update(bar.task_ids[0], description=printable(task), completed=done, total=total)

    try:
        yield update if sys.stderr.isatty() and not quiet else None
    finally:
        if bar is not None:
            bar.stop()


def _start() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task("")
    bar.start()
    return bar
