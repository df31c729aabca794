"""`convertor compare A B`, and how every command prints a comparison and an error count."""

from __future__ import annotations

import dataclasses
from argparse import ArgumentParser, Namespace

from convertor.cli.arguments import add_comparing, add_data_options, add_reporting, data_options, new_parser
from convertor.cli.console import Console, counted, progress_bar
from convertor.core.errors import ConvertorError
from convertor.core.findings import Accuracy, AccuracyComparison, Comparison
from convertor.core.report import Report


def parser() -> ArgumentParser:
    parser = new_parser("compare", "Run two models of any formats on the same inputs. Exit with 1 if they differ.")
    parser.add_argument("first", metavar="A", help="the reference")
    parser.add_argument("second", metavar="B", help="the model to compare with it")
    parser.add_argument(
        "--outputs", action="append", metavar="A,B", help="compare these nodes (default: the prediction)"
    )
    parser.add_argument("--runtime", metavar="NAME", help="run B in this runtime, or A if only A is ONNX")
    add_comparing(parser)
    add_data_options(parser)
    add_reporting(parser)
    return parser


def run(arguments: Namespace, console: Console) -> int:
    from convertor.conversion.comparisons import compare, where_and_how

    report = Report()
    options = {name: getattr(arguments, name) for name in ("data", "rtol", "atol", "runtime")} | data_options(arguments)
    try:
        with progress_bar(quiet=arguments.quiet) as report.on_progress:
            result = compare(
                arguments.first, arguments.second, outputs=arguments.outputs or (), report=report, **options
            )
    finally:
        console.warnings(report.warnings)
    if arguments.json:
        models = {"first": arguments.first, "second": arguments.second}
        accuracy = report.accuracy and dataclasses.asdict(report.accuracy)
        rest = {"accuracy": accuracy, "notes": report.notes, "warnings": report.warnings}
        console.json(models | dataclasses.asdict(result) | rest)
    else:
        show_comparison(result, console, "they agree", "they differ")
        show_accuracy(report.accuracy, console, (arguments.first, arguments.second))
        console.notes(report.notes)
    if _is_inconclusive(result) and not result.agrees:
        raise ConvertorError(f"cannot tell whether {arguments.second} agrees with {arguments.first}: {result.reason}")
    if not result.agrees:
        raise ConvertorError(f"{arguments.second} differs from {arguments.first}{where_and_how(result)}")
    return 0


def _is_inconclusive(result: Comparison) -> bool:
    unproved = ("inconclusive",) if result.agrees else ("inconclusive", "random")
    return result.node is None and any(each.verdict in unproved for each in result.outputs)


def show_comparison(result: Comparison, console: Console, agreeing: str, differing: str) -> None:
    counts = {"run": result.trials, "inner value": result.inner_values, "parameter": result.parameters}
    extent = ", ".join(counted(count, what) for what, count in counts.items() if count)
    heading = agreeing if result.agrees else differing
    if _is_inconclusive(result):
        heading = "inconclusive"
    elif result.agrees and any(each.verdict == "lossy" for each in result.outputs):
        heading = "measured, with no tolerance to meet"
    rows = [
        {"output": each.name, "largest_error": each.error, "relative": each.relative_error}
        | ({} if each.top1_share is None else {"top-1_agreement": f"{each.top1_share:.1%}"})
        | {"verdict": each.verdict}
        for each in result.outputs
    ]
    title = f"{heading} ({extent})" if extent else heading
    if result.runtime:
        title += f" in {result.runtime}"
    if rows:
        console.records(title, rows)
    else:
        console.line(title)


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
