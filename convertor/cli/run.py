"""`convertor run MODEL IN.npz OUT.npz`."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from convertor.cli.arguments import add_reporting, add_source_format, new_parser
from convertor.cli.console import Console, shape_text
from convertor.core.errors import ConvertorError, about
from convertor.core.report import Report


def parser() -> ArgumentParser:
    parser = new_parser("run", "Run a model of any format, on arrays named and laid out as in its ONNX export.")
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("data", metavar="IN.npz", help="the inputs by name; X_lengths gives the lengths of a padded X")
    parser.add_argument("target", metavar="OUT.npz", help="the file to write the outputs to")
    parser.add_argument(
        "--outputs", action="append", metavar="A,B", help="compute these nodes (default: the prediction)"
    )
    add_source_format(parser)
    add_reporting(parser)
    return parser


def run(arguments: Namespace, console: Console) -> int:
    from convertor.conversion.evaluation import feeds_from, opened, prediction_runner
    from convertor.running.npz import write_arrays

    if os.path.realpath(arguments.target) == os.path.realpath(arguments.model):
        raise ConvertorError(f"the outputs would overwrite the model {arguments.model}", "name another file to write")
    report = Report()
    try:
        model, file = opened(arguments.model, arguments.source_format, report)
    finally:
        console.warnings(report.warnings)
    with about(arguments.model):
        runner = prediction_runner(model, file, outputs=arguments.outputs or ())
    feeds = feeds_from(arguments.data, runner)
    with about(arguments.model), runner:
        results = runner.outputs_for(feeds)
    write_arrays(Path(arguments.target), results)
    if arguments.json:
        outputs = [{"name": name, "dtype": str(each.dtype), "shape": each.shape} for name, each in results.items()]
        console.json({"model": arguments.model, "target": arguments.target, "outputs": outputs})
    else:
        console.line(f"{arguments.model} -> {arguments.target}")
        console.table((("output", name, f"{x.dtype} {shape_text(x.shape)}") for name, x in results.items()), "  ")
    return 0
