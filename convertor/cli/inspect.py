"""`convertor inspect MODEL`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any

from convertor.cli.arguments import add_reporting, add_set, add_source_format, new_parser
from convertor.cli.console import Console, format_text, shape_text, size_text
from convertor.conversion.reading import describe_other_file, load
from convertor.core.errors import NotAModelError, about, listing
from convertor.core.report import Report


def parser() -> ArgumentParser:
    parser = new_parser(
        "inspect",
        "Show a model's inputs, outputs, operators and parameters, the data that a\n"
        "CNTK config names, or the learning rates in a trainer's state (.ckp).",
    )
    parser.add_argument("model", metavar="MODEL|CONFIG|STATE")
    parser.add_argument("--nodes", action="store_true", help="list every node and parameter")
    add_set(parser)
    add_source_format(parser)
    add_reporting(parser)
    return parser


def run(arguments: Namespace, console: Console) -> int:
    from convertor.conversion.summary import describe

    report = Report()
    try:
        model = load(arguments.model, format=arguments.source_format, report=report)
    except NotAModelError:
        from convertor.cli import inspect_config

        if other := describe_other_file(arguments.model, report):
            return _show_other_file(arguments, other, console)
        if format := inspect_config.format_of(arguments.model):
            return inspect_config.run(arguments, format, console)
        raise
    finally:
        console.warnings(report.warnings)
    if arguments.set:
        parser().error("--set applies only to a config")
    with about(arguments.model):
        description = describe(model, nodes=arguments.nodes)
    if arguments.json:
        console.json(description)
        return 0
    console.line(f"{arguments.model} ({format_text(model.format, model.format_version)})")
    for heading, rows in _sections(description, arguments.nodes).items():
        if rows:
            console.line(heading)
            console.table(rows, "  ")
    return 0


def _show_other_file(arguments: Namespace, description: dict[str, Any], console: Console) -> int:
    if arguments.set or arguments.nodes:
        parser().error(f"--set and --nodes do not apply to {description['content']}")
    if arguments.json:
        console.json(description)
        return 0
    console.line(f"{arguments.model} ({description.pop('format')} {description.pop('content')})")
    for heading, rows in description.items():
        exact = [{key: f"{x:.7g}" if isinstance(x, float) else x for key, x in row.items()} for row in rows]
        console.records(heading, exact)
    return 0


def _sections(description: dict[str, Any], nodes: bool) -> dict[str, list[tuple[object, ...]]]:
    parameters, sparse = description["parameters"], description["sparse_inputs"]
    count = description["multiply_adds"]
    work = "unknown, because of free sizes or operators" if count is None else f"{count:,} for a sample or time step"
    total = f"{description['parameter_count']:,} values, {size_text(description['parameter_bytes'])}"
    shown = parameters if nodes else sorted(parameters, key=lambda each: -each["bytes"])[:5]
    rest = [(f"and {len(parameters) - len(shown)} smaller ones", "", "")] if len(shown) < len(parameters) else []
    return {
        "root groups": [(group, listing(names)) for group, names in description["groups"].items() if names],
        "inputs": [(port["name"], _type(port), "sparse" * (port["name"] in sparse)) for port in description["inputs"]],
        "outputs": [(port["name"], _type(port)) for port in description["outputs"]],
        "sizes that --dim can fix": [(", ".join(description["dims"]),)] if description["dims"] else [],
        "operators": list(description["operators"].items()),
        f"parameters: {len(parameters)}, with {total}": [
            *((each["name"], _type(each), size_text(each["bytes"])) for each in shown),
            *rest,
        ],
        "multiply-adds": [(work,)] if description["outputs"] else [],
        "nodes": [
            (_identity(output), output["type"], f"{node['op']}({', '.join(name or '' for name in node['inputs'])})")
            for node in description.get("nodes", ())
            for output in node["outputs"]
        ],
    }


def _type(item: dict[str, Any]) -> str:
    return f"{item['dtype']} {shape_text(item['shape'])}"


def _identity(output: dict[str, Any]) -> str:
    name, uid = output["name"], output["uid"]
    return f"{name} ({uid})" if name and uid else name or uid
