"""`convertor DIR OUTDIR -t FORMAT`."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any

from convertor.cli.console import Console
from convertor.cli.convert import as_data, conversion_options
from convertor.cli.progress import progress_bar
from convertor.conversion.folders import Outcome, convert_archive
from convertor.core.errors import ConvertorError
from convertor.core.options import Options
from convertor.core.registry import installed
from convertor.core.report import Report
from convertor.core.settings import format_settings

_STATUSES = ("converted", "skipped", "failed")
_SKIPPED_ROWS = 30


def run(arguments: Namespace, console: Console) -> int:
    source, target, report = Path(arguments.source), Path(arguments.target), Report()
    format = installed().writable_format(target, arguments.target_format)
    format_settings(format, arguments.target_format, Options())  # One error, not one for each file.
    with progress_bar(quiet=arguments.quiet) as report.on_progress:
        outcomes = convert_archive(source, target, format, arguments.jobs or 1, conversion_options(arguments), report)
    counts: Counter[str] = Counter(outcome.status for outcome in outcomes)
    console.warnings(installed().warnings)
    for outcome in outcomes:
        own = [warning for warning in outcome.report.warnings if warning not in installed().warnings]
        console.warnings(f"{outcome.source}: {warning}" for warning in own)
        if outcome.status == "failed":
            console.error(ConvertorError(f"{outcome.source}: {outcome.reason}", outcome.hint))
    if not counts["converted"] and not counts["failed"]:
        console.warnings([f"there is no model in {source}"])
    if arguments.json:
        console.json({status: [_as_data(each) for each in outcomes if each.status == status] for status in _STATUSES})
    else:
        console.table(_rows(outcomes, source, everything=arguments.verbose))
        console.line(", ".join(f"{counts[status]} {status}" for status in _STATUSES))
    return 1 if counts["failed"] else 0


def _as_data(outcome: Outcome) -> dict[str, Any]:
    if outcome.status == "converted":
        return {"source": str(outcome.source), "target": str(outcome.target)} | as_data(outcome.report)
    return {"source": str(outcome.source), "reason": outcome.reason, "hint": outcome.hint}


def _rows(outcomes: list[Outcome], source: Path, *, everything: bool) -> list[tuple[object, ...]]:
    rows: list[tuple[object, ...]] = []
    for status in _STATUSES:
        group = [each for each in outcomes if each.status == status]
        if status == "skipped" and len(group) > _SKIPPED_ROWS and not everything:  # A data set, most likely.
            reasons = Counter(each.reason for each in group)
            rows += [(status, f"{count} files; -v lists them", reason) for reason, count in reasons.items()]
        else:
            rows += [(status, each.source.relative_to(source), _result(each)) for each in group]
    return rows


def _result(outcome: Outcome) -> str:
    if outcome.target is None:
        return " ".join(outcome.reason.split())[:200]
    return f"{outcome.target}{', verified' * bool(outcome.report.comparison)}"
