"""`convertor run MODEL DATA [OUT.npz]`."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import convertor
from convertor.cli.arguments import (
    add_data_options,
    add_force,
    add_reporting,
    add_source_format,
    data_options,
    new_parser,
    positive,
)
from convertor.cli.compare import accuracy_text, show_comparison
from convertor.cli.console import Console, progress_bar, shape_text
from convertor.core.errors import ConvertorError
from convertor.core.findings import Prediction, RunResult
from convertor.core.report import Report


def parser() -> ArgumentParser:
    parser = new_parser(
        "run",
        "Run a model on a data file: count its errors, save its outputs,\nor print its predictions.",
        usage="convertor run MODEL DATA [OUT.npz] [options]\n       convertor run MODEL [OUT.npz] --config FILE",
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model in any format that convertor reads")
    add("data", metavar="DATA", nargs="?", help="a data file; `convertor formats` lists the formats")
    add("target", metavar="OUT.npz", nargs="?", help="the file to write the outputs to")
    add("--data", action="append", dest="more_data", metavar="FILE", help="join this file with DATA; repeatable")
    add("--outputs", action="append", metavar="A,B", help="compute these nodes (default: the prediction)")
    add("--runtime", metavar="NAME", help="run an ONNX model in this runtime; see `convertor formats`")
    add("--top", type=positive, metavar="K", help="print the K best classes of each sample, with their scores")
    add_source_format(parser)
    add_force(parser)
    add_reporting(parser)
    add_data_options(parser)
    add = parser.add_argument_group("checking").add_argument
    add("--expect", metavar="FILE", help="compare with outputs from CNTK: the text of its write command, .npy or .npz")
    add(
        "--rtol", type=float, metavar="X", help="the error allowed, as a share of the largest magnitude (default: 1e-4)"
    )
    add("--atol", type=float, metavar="X", help="the absolute error on top of that (default: the text's rounding)")
    return parser


def run(arguments: Namespace, console: Console) -> int:
    if not arguments.expect and (arguments.rtol, arguments.atol) != (None, None):
        parser().error("--rtol and --atol apply only with --expect")
    _sort_out_files(arguments)
    report, predictions = Report(), list[Prediction]()
    on_prediction: Callable[[Prediction], None] | None = None
    options = data_options(arguments)
    has_labels = _apply_config(arguments, options, report, console) if arguments.config else arguments.labels
    only_predicts = not (arguments.target or has_labels or arguments.expect)
    if only_predicts or arguments.top:
        on_prediction = predictions.append if arguments.json else lambda each: console.line(_prediction_text(each))
    prints_as_it_goes = bool(on_prediction) and not arguments.json and bool(sys.stdout and sys.stdout.isatty())
    keywords = {
        name: getattr(arguments, name)
        for name in ("top", "expect", "rtol", "atol", "source_format", "force", "runtime")
    }
    try:
        with progress_bar(quiet=arguments.quiet or prints_as_it_goes) as report.on_progress:
            result = convertor.run(
                arguments.model,
                options.pop("data", arguments.data),
                arguments.target,
                outputs=arguments.outputs or (),
                on_prediction=on_prediction,
                report=report,
                **keywords,
                **options,
            )
    finally:
        console.warnings(report.warnings)
    if arguments.json:
        printed = {"predictions": [_prediction_data(each) for each in predictions]} if on_prediction else {}
        console.json(_as_data(arguments, result) | printed | {"notes": report.notes, "warnings": report.warnings})
    elif not only_predicts:
        _show(arguments, result, console)
        console.notes(report.notes)
    if (comparison := result.comparison) is not None and not comparison.agrees:
        raise ConvertorError(f"the output {comparison.node!r} differs from {arguments.expect}: {comparison.reason}")
    return 0


def _sort_out_files(arguments: Namespace) -> None:
    """If flags name the data, a lone .npz file after the model is the output."""
    has_data = arguments.more_data or arguments.config
    if has_data and not arguments.target and (arguments.data or "").lower().endswith(".npz"):
        arguments.data, arguments.target = None, arguments.data
    if arguments.more_data:
        arguments.data = [*filter(None, [arguments.data]), *arguments.more_data]
    if arguments.data is None and not has_data:
        parser().error("the following arguments are required: DATA")


def _apply_config(arguments: Namespace, options: dict[str, Any], report: Report, console: Console) -> bool:
    """Puts the config's job in its place among the options, and tells whether it has labels."""
    from convertor.conversion.configs.jobs import required_data
    from convertor.data.options import DataOptions

    config, settings = options.pop("config"), options.pop("set")
    model = {"outputs": arguments.outputs or (), "source_format": arguments.source_format}
    flags = DataOptions(**options)
    try:
        options["data"] = required_data(arguments.model, arguments.data, config, settings, flags, report, **model)
    except ConvertorError:
        console.warnings(report.warnings)
        raise
    return bool(flags.over(options["data"]).labels)


def _prediction_data(prediction: Prediction) -> dict[str, Any]:
    return {name: value for name, value in vars(prediction).items() if name != "top" or value}


def _prediction_text(prediction: Prediction) -> str:
    if prediction.top:
        steps = (", ".join(f"{name} {score:.4g}" for name, score in best) for best in prediction.top)
        return f"{prediction.name}: {' | '.join(steps)}"
    values = (f"{each:.7g}" if isinstance(each, float) else str(each) for each in prediction.values)
    return f"{prediction.name}: {' '.join(values)}"


def _as_data(arguments: Namespace, result: RunResult) -> dict[str, Any]:
    outputs = [{"name": name, "dtype": str(each.dtype), "shape": each.shape} for name, each in result.outputs.items()]
    accuracy, comparison = (None if each is None else asdict(each) for each in (result.accuracy, result.comparison))
    files = {"model": arguments.model, "data": arguments.data, "target": arguments.target, "runtime": result.runtime}
    return files | {"count": result.count, "outputs": outputs, "accuracy": accuracy, "comparison": comparison}


def _show(arguments: Namespace, result: RunResult, console: Console) -> None:
    if arguments.runtime:
        console.line(f"run in {result.runtime}")
    if arguments.target:
        console.line(f"{arguments.model} -> {arguments.target}")
        rows = (("output", name, f"{each.dtype} {shape_text(each.shape)}") for name, each in result.outputs.items())
        console.table(rows, "  ")
    if result.accuracy:
        console.line(f"{result.accuracy.output}: {accuracy_text(result.accuracy)}")
    if result.comparison is not None:
        show_comparison(
            result.comparison, console, f"agrees with {arguments.expect}", f"differs from {arguments.expect}"
        )
