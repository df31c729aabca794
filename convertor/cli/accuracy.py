"""Prints error counts."""

from __future__ import annotations

from convertor.cli.console import Console, counted
from convertor.core.report import Accuracy, AccuracyComparison


def accuracy_text(accuracy: Accuracy) -> str:
    parts, samples = [], counted(accuracy.samples, "sample")
    if accuracy.errors is not None:
        parts.append(f"{counted(accuracy.errors, 'error')} in {samples} ({accuracy.error_rate:.2%})")
    if accuracy.top5_errors is not None:
        parts.append(f"top-5: {counted(accuracy.top5_errors, 'error')} ({accuracy.top5_error_rate:.2%})")
    if accuracy.rmse is not None:
        parts.append(f"RMSE {accuracy.rmse:.6g}{'' if parts else ' over ' + samples}")
    return "; ".join(parts)


def show_accuracy(
    accuracy: AccuracyComparison | None, console: Console, names: tuple[str, str] = ("source", "target")
) -> None:
    if accuracy is None:
        return
    console.line(f"accuracy of {accuracy.source.output}")
    console.table(zip(names, map(accuracy_text, (accuracy.source, accuracy.target)), strict=True), "  ")
    if accuracy.changed_predictions is not None:
        console.line(f"  {counted(accuracy.changed_predictions, 'prediction')} changed")
