"""`convertor DIR OUTDIR -t FORMAT`."""

from __future__ import annotations

import textwrap
from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any

from convertor.cli.console import Console, progress_bar, report_data
from convertor.conversion.folders import Outcome, convert_folder
from convertor.core.errors import ConvertorError
from convertor.core.options import Options
from convertor.core.registry import installed
from convertor.core.report import Report
from convertor.core.settings import format_settings

_STATUSES = ("converted", "skipped", "failed")
_SKIPPED_ROWS = 30
_WIDTH = 120


def run(arguments: Namespace, options: dict[str, Any], console: Console) -> int:
    """`options` are the keywords of `convert`."""
    source, target, report = Path(arguments.source), Path(arguments.target), Report()
    format = installed().writable_format(target, arguments.target_format)
    format_settings(format, arguments.target_format, Options())  # One error, not one for each file.
    with progress_bar(quiet=arguments.quiet) as report.on_progress:
        outcomes = convert_folder(source, target, format, arguments.jobs or 1, options, report)
    counts: Counter[str] = Counter(outcome.status for outcome in outcomes)
    console.warnings(installed().warnings)
    for outcome in outcomes:
        own = [warning for warning in outcome.report.warnings if warning not in installed().warnings]
        console.warnings(_wrapped(f"{outcome.source}: {warning}") for warning in own)
        if outcome.status == "failed":
            console.error(ConvertorError(_wrapped(f"{outcome.source}: {outcome.reason}"), _wrapped(outcome.hint or "")))
    if not counts["converted"] and not counts["failed"]:
        console.warnings([f"there is no model in {source}"])
    if arguments.json:
        console.json({status: [_as_data(each) for each in outcomes if each.status == status] for status in _STATUSES})
    else:
        _show(_rows(outcomes, source, everything=arguments.verbose), console)
        console.line(", ".join(f"{counts[status]} {status}" for status in _STATUSES))
    return 1 if counts["failed"] else 0


def _as_data(outcome: Outcome) -> dict[str, Any]:
    if outcome.status == "converted":
        return {"source": str(outcome.source), "target": str(outcome.target)} | report_data(outcome.report)
    return {"source": str(outcome.source), "reason": outcome.reason, "hint": outcome.hint}


def _rows(outcomes: list[Outcome], source: Path, *, everything: bool) -> list[tuple[str, str, str]]:
    rows: list[tuple[str, str, str]] = []
    for status in _STATUSES:
        group = [each for each in outcomes if each.status == status]
        if status == "skipped" and len(group) > _SKIPPED_ROWS and not everything:  # A data set, most likely.
            reasons = Counter(map(_brief_reason, group))
            rows += [(status, f"{count} files; -v lists them", reason) for reason, count in reasons.items()]
        else:
            rows += [(status, str(each.source.relative_to(source)), _result(each)) for each in group]
    return rows


def _result(outcome: Outcome) -> str:
    if outcome.target is None:
        return _brief_reason(outcome)
    return f"{outcome.target.name}, verified" if outcome.report.comparison else outcome.target.name


def _brief_reason(outcome: Outcome) -> str:
    """The whole reason for a failure is in its error message."""
    return textwrap.shorten(outcome.reason, _WIDTH - 20, placeholder=" ...")


def _show(rows: list[tuple[str, str, str]], console: Console) -> None:
    """A table, in which a result that would make its row too long goes on a line of its own."""
    column = max((len(name) for _, name, _ in rows if len(name) <= _WIDTH // 3), default=0)
    for status, name, result in rows:
        start = f"{status:9}  {name:{column}}  "
        for line in [start + result] if len(start + result) <= _WIDTH else [start.rstrip(), " " * 13 + result]:
            console.line(line)


def _wrapped(message: str) -> str:
    width = _WIDTH - len("warning: ")
    wrapper = textwrap.TextWrapper(width, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, message.split("\n")))
