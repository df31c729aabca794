"""`convertor IN OUT`."""

from __future__ import annotations

import dataclasses
import os
from argparse import ArgumentParser, Namespace
from typing import Any

import convertor
from convertor.cli.arguments import (
    SUBCOMMANDS,
    AddPair,
    add_comparing,
    add_data_options,
    add_force,
    add_reporting,
    add_source_format,
    fixed_size,
    new_parser,
    positive,
    two_names,
)
from convertor.cli.console import Console, format_text, progress_bar, report_data, shape_text
from convertor.core.errors import ConvertorError
from convertor.core.options import Options
from convertor.core.report import Report

_DESCRIPTION = """Convert a CNTK, Caffe or ONNX model, without the framework that made it.

  convertor in.model out.onnx --verify   to ONNX, and check the result
  convertor in.model net.py              to PyTorch source
  convertor DIR OUTDIR -t onnx           every model below a folder"""

_OTHER_COMMANDS = """other commands, each with its own --help:
  convertor inspect MODEL                show what a model holds
  convertor run MODEL DATA [OUT.npz]     count errors, or give predictions
  convertor compare A B                  check that two models agree
  convertor formats                      list the formats, runtimes and passes"""


def parser() -> ArgumentParser:
    parser = new_parser("", _DESCRIPTION, usage="convertor IN OUT [options]", epilog=_OTHER_COMMANDS)
    parser.add_argument("source", metavar="IN", help="the model to read, or a folder of models")
    parser.add_argument("target", metavar="OUT", help="the file to write, or a folder")
    parser.add_argument("--version", action="version", version=f"convertor {convertor.__version__}")
    add_source_format(parser)
    parser.add_argument(
        "-t",
        "--to",
        dest="target_format",
        metavar="FORMAT[:KEY=VALUE,...]",
        help="the output's format (default: by ending), and its options",
    )
    parser.add_argument("-j", "--jobs", type=positive, metavar="N", help="for a folder: convert N models at a time")
    add_force(parser)
    add_reporting(parser)

    checking = parser.add_argument_group("checking")
    checking.add_argument("--verify", action="store_true", help="run the source and the result, and compare them")
    checking.add_argument(
        "--test-data", metavar="FOLDER", help="write inputs and the source's answers, for another runtime to replay"
    )
    add_comparing(checking)
    add_data_options(parser)

    add = parser.add_argument_group("inputs and outputs").add_argument
    add(
        "--outputs", action="append", metavar="A,B", help="export these nodes, by name or uid (default: the prediction)"
    )
    add("--rename", action=AddPair, type=two_names, metavar="OLD=NEW", help="rename an input or output; repeatable")
    add(
        "--dim",
        action=AddPair,
        dest="dims",
        type=fixed_size,
        metavar="NAME=SIZE",
        help="fix a size, such as batch=1; repeatable",
    )
    add("--softmax", action="store_true", help="turn the outputs' scores into probabilities")
    add("--ragged", action="store_true", help="take padded sequences of unequal length, with their lengths")
    add("--stateful", action="store_true", help="take a stream chunk by chunk, with the state as inputs and outputs")
    add("--image-input", action="store_true", help="take uint8 RGB images of any size; see --mean and --crop")
    add(
        "--sparse-as-ids",
        nargs="?",
        const=True,
        metavar="A,B",
        help="take int64 ids in place of one-hot rows for these inputs (default: the sparse ones)",
    )
    add("--free-batch", action="store_true", help="let an ONNX file with a fixed batch size take any batch size")

    add = parser.add_argument_group("weights and precision").add_argument
    add("--weights", metavar="FILE", help="take the weights from this file or model; for a prototxt, its caffemodel")
    add(
        "--pass",
        action="append",
        dest="passes",
        metavar="NAME[:KEY=VALUE,...]",
        help="run a pass that `convertor formats` lists; repeatable",
    )

    add("--dtype", choices=("float64", "float32", "float16"), help="compute and store in this precision")
    add("--keep-io-types", action="store_true", help="with --dtype, leave the inputs' and outputs' types as they are")

    add = parser.add_argument_group("compression").add_argument
    add(
        "--svd",
        action="append",
        metavar="[PATTERN=]RATIO",
        help="factor matrices, keeping this share of the sum of their singular values; repeatable",
    )
    add("--svd-config", metavar="FILE", help="read --svd's patterns and ratios from CNTK's SVD config")
    add("--svd-size", metavar="SHARE", help="factor matrices, keeping this share of the parameters' bytes")
    add("--svd-align", type=int, metavar="N", help="round ranks up to a multiple of N (default: 8)")
    data: dict[str, Any] = {"nargs": "?", "const": True, "metavar": "FILE"}
    add(
        "--quantize",
        action="store_true",
        help="quantize to int8: dynamically, or statically with --calibrate",
    )
    add("--calibrate", **data, help="fit SVD or --quantize to this data (default: the training data of --config)")

    add = parser.add_argument_group("training").add_argument
    add(
        "--tune",
        **data,
        help="recover accuracy after SVD, or fine-tune with --labels, on this data (default: as for --calibrate)",
    )
    add("--epochs", type=positive, metavar="N", help="tune for at most N passes over the data (default: 100)")
    add(
        "--dropout",
        type=float,
        metavar="RATE",
        help="the dropout rate for PyTorch source and --tune; CNTK v1 files lack it",
    )

    add = parser.add_argument_group("ONNX").add_argument
    add("--runtime", metavar="NAME", help="fit the file to this runtime, and verify it there; see `convertor formats`")
    add("--opset", type=int, metavar="N", help="the opset to write, from 7 (default: 18, or an ONNX source's own)")
    add(
        "--portable", action="store_true", help="fit the file to OpenVINO, OpenCV and tract at once, at a cost in speed"
    )
    add("--external-data", action="store_true", help="put the weights in OUT.data (automatic over 2 GiB)")
    return parser


def conversion_options(arguments: Namespace) -> dict[str, Any]:
    """The keywords for `convertor.convert`."""
    given: dict[str, Any] = {field.name: getattr(arguments, field.name, None) for field in dataclasses.fields(Options)}
    try:
        Options.of(given)
    except ConvertorError as error:
        parser().error(error.message)
    return given | {"source_format": arguments.source_format, "target_format": arguments.target_format}


def run(arguments: Namespace, console: Console) -> int:
    if os.path.isdir(arguments.source):
        from convertor.cli import folders

        if not arguments.target_format:
            parser().error("converting a folder needs a format, such as -t onnx")
        return folders.run(arguments, conversion_options(arguments), console)
    if arguments.jobs:
        parser().error("-j applies only to a folder")
    if arguments.source in SUBCOMMANDS:
        parser().error(f"put {arguments.source} before any flag; for a file of that name, write ./{arguments.source}")
    report = Report()
    try:
        with progress_bar(quiet=arguments.quiet) as report.on_progress:
            convertor.convert(arguments.source, arguments.target, report=report, **conversion_options(arguments))
    except ConvertorError as error:
        _show_plan(arguments, report, console)
        console.warnings(report.warnings)
        if arguments.json:
            console.json(_result(arguments, report) | {"reason": error.message, "hint": error.hint})
        elif report.comparison is not None:  # The figures show how the result differs.
            _show(arguments, report, console)
        raise
    _show_plan(arguments, report, console)
    console.warnings(report.warnings)
    _show(arguments, report, console)
    return 0


def _result(arguments: Namespace, report: Report) -> dict[str, Any]:
    return {"source": arguments.source, "target": arguments.target} | report_data(report)


def _show_plan(arguments: Namespace, report: Report, console: Console) -> None:
    if arguments.verbose and not arguments.json and (report.plan or report.target_format):
        console.line("plan" if report.plan else "plan: no steps; the model is written as it was read")
        console.table(enumerate(report.plan, 1), "  ")


def _show(arguments: Namespace, report: Report, console: Console) -> None:
    if arguments.json:
        console.json(_result(arguments, report))
        return
    source = format_text(report.source_format, report.source_version)
    target = format_text(report.target_format, report.target_version)
    console.line(f"{arguments.source} ({source}) -> {arguments.target} ({target})")
    ports = [("input", port) for port in report.inputs] + [("output", port) for port in report.outputs]
    console.table(((kind, port.name, f"{port.dtype} {shape_text(port.shape)}") for kind, port in ports), "  ")
    if report.requires:
        console.line(f"requires {report.requires}")
    for topic, rows in report.tables.items():
        console.records(topic, rows)
    if report.comparison is not None:
        from convertor.cli.compare import show_accuracy, show_comparison

        show_comparison(report.comparison, console, "verified", "not verified")
        show_accuracy(report.accuracy, console)
    console.notes(report.notes)
