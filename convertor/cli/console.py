"""Everything that the command prints. Results go to standard output, all else to standard error."""

from __future__ import annotations

import dataclasses
import errno
import io
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TextIO

from convertor.core.errors import ConvertorError
from convertor.core.report import Report

if TYPE_CHECKING:
    from rich.progress import Progress

_DELAY_SECONDS = 0.3
_COLOURS = {"error": "bold red", "warning": "yellow", "hint": "cyan"}


class OutputClosed(Exception):
    """The program that reads our output, such as `head`, has stopped reading. That needs no message."""


def printable(text: object) -> str:
    """The text with control characters escaped, so that a name from a model cannot control the terminal."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in str(text))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def shape_text(shape: Sequence[int | str | None] | None) -> str:
    return "" if shape is None else f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def size_text(count: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if count < 1000:
            return f"{count:.{0 if unit == 'bytes' else 1}f} {unit}"
        count /= 1000
    return f"{count:.2f} GB"


def format_text(name: str, version: str) -> str:
    return f"{name}, {'version ' if version[0].isdigit() else ''}{version}" if version else name


def report_data(report: Report) -> dict[str, Any]:
    """The report for --json."""
    data = dataclasses.asdict(dataclasses.replace(report, on_progress=None))
    del data["on_progress"]
    return data


def _cell_text(key: str, value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float) and key.endswith("share"):
        return f"{value:.1%}"
    if isinstance(value, tuple | list):
        return (" x " if all(isinstance(each, int) for each in value) else ", ").join(map(str, value))
    if isinstance(value, float):
        return f"{value:.3g}"
    return "" if value is None else str(value)


class Console:
    def __init__(self) -> None:
        self.quiet = False
        sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115 (it is None if the caller has closed it)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")

    def line(self, text: str = "") -> None:
        if not self.quiet:
            self._write(f"{printable(text)}\n")

    def table(self, rows: Iterable[Sequence[object]], indent: str = "") -> None:
        cells = [[printable(cell) for cell in row] for row in rows]
        widths = [min(max(map(len, column)), 60) for column in zip(*cells, strict=True)]
        for row in cells:
            self.line(indent + "  ".join(map(str.ljust, row, widths)).rstrip())

    def records(self, topic: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """A table with a column for each key."""
        if keys := list(dict.fromkeys(key for row in rows for key in row)):
            self.line(topic)
            cells = ([_cell_text(key, row.get(key)) for key in keys] for row in rows)
            self.table([[key.replace("_", " ") for key in keys], *cells], "  ")

    def notes(self, messages: Iterable[str]) -> None:
        for message in messages:
            self.line(f"note: {message}")

    def json(self, data: Any) -> None:
        valid = json.loads(json.dumps(data), parse_constant=lambda _: None)  # JSON has no NaN or Infinity.
        self._write(f"{json.dumps(valid, indent=2)}\n")

    def flush(self) -> None:
        if sys.stdout:
            self._write("")

    def _write(self, text: str) -> None:
        if sys.stdout is None:
            raise ConvertorError("cannot write to standard output: it is closed", "-q prints nothing there")
        try:
            sys.stdout.write(text)
            sys.stdout.flush()
        except OSError as error:
            _silence(sys.stdout)
            if error.errno in (errno.EPIPE, errno.EINVAL):  # Windows reports a closed pipe as EINVAL.
                raise OutputClosed from error
            raise ConvertorError(f"cannot write to standard output: {error.strerror}") from error

    def warnings(self, messages: Iterable[str]) -> None:
        for message in messages:
            self._diagnostic("warning", message)

    def error(self, error: ConvertorError) -> None:
        self._diagnostic("error", error.message)
        if error.hint:
            self._diagnostic("hint", error.hint)

    def _diagnostic(self, kind: str, message: str) -> None:
        text = "\n".join(map(printable, message.split("\n")))
        if sys.stderr.isatty():
            from rich.console import Console as Terminal
            from rich.text import Text

            Terminal(stderr=True, soft_wrap=True).print(Text.assemble((f"{kind}: ", _COLOURS[kind]), text))
            return
        try:
            print(f"{kind}: {text}", file=sys.stderr, flush=True)
        except OSError:  # Only the exit status is left to report with.
            _silence(sys.stderr)


def _silence(stream: TextIO) -> None:
    """Point a failed stream at the null device. Otherwise Python tries its buffer again on exit, and complains."""
    with suppress(OSError), open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), stream.fileno())


@contextmanager
def progress_bar(*, quiet: bool) -> Iterator[Callable[[str, int, int], None] | None]:
    """Yield a callback for `Report.on_progress`, or None off a terminal. Only long work shows the bar."""
    started = time.monotonic()
    bar: Progress | None = None

    def update(task: str, done: int, total: int) -> None:
        nonlocal bar
        if bar is None:
            if time.monotonic() - started < _DELAY_SECONDS:
                return
            bar = _start_bar()
        bar.update(bar.task_ids[0], description=printable(task), completed=done, total=total)

    try:
        yield update if sys.stderr.isatty() and not quiet else None
    finally:
        if bar is not None:
            bar.stop()


def _start_bar() -> Progress:
    from rich.console import Console as Terminal
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    bar = Progress(*columns, console=Terminal(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task("")
    bar.start()
    return bar
