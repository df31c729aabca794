"""Converts every model below a folder into a mirror of that folder."""

from __future__ import annotations

import gc
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

from convertor.conversion.pipeline import convert_file
from convertor.core.diagnosis import PlaceholderError, placeholder, stands_for_model, unknown_format
from convertor.core.errors import ConvertorError, NotAModelError, unexpected
from convertor.core.files import map_file
from convertor.core.formats import Format
from convertor.core.options import Options
from convertor.core.registry import installed
from convertor.core.report import Report
from convertor.ir import UniqueNames
from convertor.running.processes import in_workers

_DIED = "the process that converted it died, perhaps for lack of memory"


@dataclass
class Outcome:
    """What became of one file."""

    source: Path
    status: Literal["converted", "skipped", "failed"]
    target: Path | None = None
    reason: str = ""
    hint: str | None = None
    report: Report = field(default_factory=Report)


def convert_folder(
    source: Path, target: Path, format: Format, jobs: int, options: Mapping[str, Any], report: Report
) -> list[Outcome]:
    """An outcome for each file, in the order of their paths. `options` are the keywords of `convert`."""
    if target.exists() and not target.is_dir():
        raise ConvertorError(f"{source} is a folder, but {target} is a file", "name a folder to write to")
    if target.exists() and target.samefile(source):
        raise ConvertorError(f"{target} is the folder being read", "name another, so that no model is overwritten")
    files = _list_files(source, target, options.get("source_format"))
    models = [path for path, error in files if error is None]
    outcomes = [_refused(path, error) for path, error in files if error is not None]
    tasks = dict(zip(models, _output_paths(source, target, models, format), strict=True))
    work = partial(_convert_one, root=target, options={"target_format": format.name, **options})
    report.progress("converting", 0, len(tasks))
    results = in_workers(work, tasks.items(), jobs) if jobs > 1 else ((task, work(task)) for task in tasks.items())
    with closing(results):
        for done, ((path, _), outcome) in enumerate(results, 1):
            outcomes.append(outcome or Outcome(path, "failed", reason=_DIED))
            report.progress("converting", done, len(tasks))
    return sorted(outcomes, key=lambda outcome: outcome.source)


def _list_files(source: Path, target: Path, only: str | None) -> list[tuple[Path, ConvertorError | None]]:
    """Every file below `source`, with the reason if it is not to be converted."""
    found: list[tuple[Path, ConvertorError | None]] = []
    wanted = installed().format_named(only) if only else None

    def unreadable(error: OSError) -> None:
        found.append((Path(error.filename), ConvertorError(f"cannot read the folder: {error.strerror}")))

    for folder, folders, names in os.walk(source, onerror=unreadable):
        folders[:] = [name for name in folders if name != ".git" and Path(folder, name).resolve() != target.resolve()]
        links = [Path(folder, name) for name in folders if Path(folder, name).is_symlink()]
        found += [(path, NotAModelError("a link to a folder is not followed")) for path in links]
        found += [(Path(folder, name), _reason_not_to_convert(Path(folder, name), wanted)) for name in names]
    return sorted(found, key=lambda entry: entry[0])


def _reason_not_to_convert(path: Path, wanted: Format | None) -> ConvertorError | None:
    if path.is_symlink() and not os.path.exists(path):
        return ConvertorError(f"it is a link to {path.readlink()}, which does not exist")
    if not os.path.isfile(path):
        return NotAModelError("it is not an ordinary file")
    try:
        data = map_file(path)
    except ConvertorError as error:
        return error
    if missing := placeholder(data):
        return (
            missing
            if stands_for_model(path, data)
            else NotAModelError("a Git LFS pointer, whose name is not that of a model")
        )
    format = installed().format_of_content(data)
    if format and format.weights_format and format is not wanted:
        return NotAModelError("it holds no weights, and is converted with the file that does")
    if wanted is not None and wanted.sniff is not None and format not in (wanted, None):
        return NotAModelError(f"it is not in the format {wanted.name}")
    return None if format or (wanted and not wanted.sniff) else unknown_format(data)


def _output_paths(source: Path, target: Path, models: list[Path], format: Format) -> list[Path]:
    """The new ending replaces a model's own. Where two names would then be equal, it is appended instead."""
    suffix = format.suffixes[0] if format.suffixes else f".{format.name}"
    endings = {".cntk", *(each for known in installed().formats.values() for each in known.suffixes)}
    mirrored = [target / path.relative_to(source) for path in models]
    short = [path.with_suffix("") if path.suffix.lower() in endings else path for path in mirrored]

    def key(stem: str | Path) -> str:  # Some file systems ignore case.
        return os.path.realpath(f"{stem}{suffix}").casefold()

    folders = {folder for path in mirrored for folder in path.parents}
    occupied = {os.path.realpath(path).casefold() for path in (*models, *folders)}
    names = UniqueNames((path.removesuffix(suffix) for path in occupied if path.endswith(suffix)), key)
    counts = Counter(map(key, short))
    stems = [
        brief if counts[key(brief)] == 1 and str(brief) not in names else whole
        for brief, whole in zip(short, mirrored, strict=True)
    ]
    return [Path(names.claim(str(stem)) + suffix) for stem in stems]


def _refused(path: Path, error: ConvertorError) -> Outcome:
    skipped = isinstance(error, NotAModelError) and not isinstance(error, PlaceholderError)
    reason = error.message.removeprefix(f"{path}: ")
    return Outcome(path, "skipped" if skipped else "failed", reason=reason, hint=error.hint)


def _convert_one(task: tuple[Path, Path], root: Path, options: Mapping[str, Any]) -> Outcome:
    source, target = task
    report = Report()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        keywords = dict(options)
        if keywords.get("test_data") is not None:  # Each model gets a folder of its own.
            keywords["test_data"] = Path(keywords["test_data"], target.relative_to(root).with_suffix(""))
        formats = keywords.pop("source_format", None), keywords.pop("target_format")
        convert_file(source, target, *formats, Options.of(keywords), report, named=False)
        outcome = Outcome(source, "converted", target)
    except Exception as error:
        outcome = _refused(source, error if isinstance(error, ConvertorError) else unexpected(error))
    outcome.report = report
    gc.collect()  # The command turns automatic collection off, and a graph has reference cycles.
    return outcome
