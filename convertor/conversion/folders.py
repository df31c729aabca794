"""Converts every model below a folder into a mirror of that folder."""

from __future__ import annotations

import gc
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from signal import SIG_IGN, SIGINT, signal
from typing import Any, Literal

import convertor
from convertor.conversion.diagnosis import unknown_format
from convertor.core.errors import ConvertorError, NotAModelError, unexpected
from convertor.core.files import map_file
from convertor.core.formats import Format
from convertor.core.registry import installed
from convertor.core.report import Report


@dataclass
class Outcome:
    """What became of one file."""

    source: Path
    status: Literal["converted", "skipped", "failed"]
    target: Path | None = None
    reason: str = ""
    hint: str | None = None
    report: Report = field(default_factory=Report)


def convert_archive(
    source: Path, target: Path, format: Format, jobs: int, options: Mapping[str, Any], report: Report
) -> list[Outcome]:
    """An outcome for each file, in the order of their paths. `options` are the keywords of `convert`."""
    if target.exists() and not target.is_dir():
        raise ConvertorError(f"{source} is a folder, but {target} is a file", "name a folder to write to")
    if target.exists() and target.samefile(source):
        raise ConvertorError(f"{target} is the folder being read", "name another, so that no model is overwritten")
    models, outcomes = [], []
    for path, error in _survey(source, target, options.get("source_format")):
        if error is None:
            models.append(path)
        else:
            outcomes.append(_refused(path, error))
    tasks = dict(zip(models, _targets(source, target, models, format), strict=True))
    work = partial(_convert_one, options={"target_format": format.name, **options})
    report.progress("converting", 0, len(tasks))
    for done, outcome in enumerate(_in_parallel(work, tasks, jobs) if jobs > 1 else map(work, tasks.items()), 1):
        outcomes.append(outcome)
        report.progress("converting", done, len(tasks))
    return sorted(outcomes, key=lambda outcome: outcome.source)


def _survey(source: Path, target: Path, only: str | None) -> list[tuple[Path, ConvertorError | None]]:
    """Every file, with the reason if it is no model to convert."""
    found: list[tuple[Path, ConvertorError | None]] = []
    wanted = installed().format_named(only) if only else None

    def unreadable(error: OSError) -> None:
        found.append((Path(error.filename), ConvertorError(f"cannot read the folder: {error.strerror}")))

    for folder, folders, names in os.walk(source, onerror=unreadable):
        folders[:] = [name for name in folders if name != ".git" and Path(folder, name).resolve() != target.resolve()]
        links = [Path(folder, name) for name in folders if Path(folder, name).is_symlink()]
        found += [(path, NotAModelError("a link to a folder is not followed")) for path in links]
        found += [(Path(folder, name), _objection(Path(folder, name), wanted)) for name in names]
    return sorted(found, key=lambda entry: entry[0])


def _objection(path: Path, wanted: Format | None) -> ConvertorError | None:
    if not path.is_file():
        return NotAModelError("it is no ordinary file")
    try:
        data = map_file(path)
    except ConvertorError as error:
        return error
    format = installed().format_of_content(data)
    if wanted is not None and wanted.sniff is not None and format not in (wanted, None):
        return NotAModelError(f"it is not in the format {wanted.name}")
    return None if format or (wanted and not wanted.sniff) else unknown_format(data)


def _targets(source: Path, target: Path, models: list[Path], format: Format) -> list[Path]:
    """A model's own ending gives way to the new one, unless two outputs would then have one name."""
    from convertor.ir import UniqueNames

    suffix = format.suffixes[0] if format.suffixes else f".{format.name}"
    endings = {".cntk", *(each for known in installed().formats.values() for each in known.suffixes)}
    mirrored = [target / path.relative_to(source) for path in models]
    short = [path.with_suffix("") if path.suffix.lower() in endings else path for path in mirrored]

    def key(stem: str | Path) -> str:  # Some file systems ignore case.
        return os.path.abspath(f"{stem}{suffix}").casefold()

    occupied = {os.path.abspath(path).casefold() for path in (*models, *(each for m in mirrored for each in m.parents))}
    names = UniqueNames((path.removesuffix(suffix) for path in occupied if path.endswith(suffix)), key)
    counts = Counter(map(key, short))
    stems = [
        brief if counts[key(brief)] == 1 and str(brief) not in names else whole
        for brief, whole in zip(short, mirrored, strict=True)
    ]
    return [Path(names.claim(str(stem)) + suffix) for stem in stems]


def _refused(path: Path, error: ConvertorError) -> Outcome:
    status: Literal["skipped", "failed"] = "skipped" if isinstance(error, NotAModelError) else "failed"
    return Outcome(path, status, reason=error.message.removeprefix(f"{path}: "), hint=error.hint)


def _convert_one(task: tuple[Path, Path], options: Mapping[str, Any]) -> Outcome:
    source, target = task
    report = Report()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        convertor.convert(source, target, report=report, **options)
        outcome = Outcome(source, "converted", target)
    except Exception as error:
        outcome = _refused(source, error if isinstance(error, ConvertorError) else unexpected(error))
    outcome.report = report
    gc.collect()  # A graph is full of cycles, and holds its file mapped until it is collected.
    return outcome


def _in_parallel(work: Callable[[tuple[Path, Path]], Outcome], tasks: dict[Path, Path], jobs: int) -> Iterator[Outcome]:
    lost = []
    for task, outcome in _in_pool(work, list(tasks.items()), jobs):
        if outcome is None:
            lost.append(task)
        else:
            yield outcome
    for task in lost:  # One death takes the whole pool along, so each suspect is tried alone.
        ((_, outcome),) = _in_pool(work, [task], 1)
        yield outcome or Outcome(
            task[0], "failed", reason="the process that converted it died, perhaps for lack of memory"
        )


def _in_pool(
    work: Callable[[tuple[Path, Path]], Outcome], tasks: list[tuple[Path, Path]], jobs: int
) -> Iterator[tuple[tuple[Path, Path], Outcome | None]]:
    pool = ProcessPoolExecutor(max(1, min(jobs, len(tasks))), get_context("spawn"), signal, (SIGINT, SIG_IGN))
    try:
        futures = {pool.submit(work, task): task for task in tasks}
        for future in as_completed(futures):
            yield futures[future], None if isinstance(future.exception(), BrokenExecutor) else future.result()
    finally:
        # After Ctrl-C the workers finish the files in hand, so none leaves a temporary file behind.
        pool.shutdown(cancel_futures=True)
