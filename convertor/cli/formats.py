"""`convertor formats`."""

from __future__ import annotations

import textwrap
from argparse import ArgumentParser, Namespace
from typing import Any

from convertor.cli.arguments import add_reporting, new_parser
from convertor.cli.console import Console
from convertor.core.data_formats import DataFormat
from convertor.core.errors import ConvertorError
from convertor.core.formats import Format
from convertor.core.registry import imported, installed
from convertor.core.runtimes import Runtime
from convertor.core.settings import described_options, reader_key


def parser() -> ArgumentParser:
    parser = new_parser("formats", "List the formats, runtimes and passes of all installed plugins.")
    add_reporting(parser)
    return parser


def run(arguments: Namespace, console: Console) -> int:
    registry = installed()
    formats, passes = registry.formats.values(), list(registry.passes)
    options = {each.name: _options(each, console) for each in formats}
    data_formats: list[dict[str, Any]] = [
        {"name": each.name, "description": each.description}
        | {"options": [option | {"name": reader_key(option["name"])} for option in _options(each, console)]}
        for each in registry.data_formats.values()
    ]
    runtimes = list(map(_described_runtime, registry.runtimes.values()))
    config_formats = [{"name": each.name, "description": each.description} for each in registry.config_formats.values()]
    console.warnings(registry.warnings)
    if arguments.json:
        described = [
            {"name": each.name, "read": bool(each.reader), "write": bool(each.writer)}
            | {"suffixes": each.suffixes, "description": each.description, "options": options[each.name]}
            for each in formats
        ]
        console.json(
            {
                "formats": described,
                "data_formats": data_formats,
                "config_formats": config_formats,
                "runtimes": runtimes,
                "passes": passes,
            }
        )
        return 0
    yes_no = {True: "yes", False: "no"}
    rows = [
        (each.name, yes_no[bool(each.reader)], yes_no[bool(each.writer)], " ".join(each.suffixes), each.description)
        for each in formats
    ]
    console.table([("format", "read", "write", "endings", ""), *rows])
    if typed := [(f"-t {name}:{','.join(map(_option_text, own))}",) for name, own in options.items() if own]:
        console.line("options for writing, with their defaults")
        console.table(typed, "  ")
    console.line("data formats")
    console.table(([each["name"], each["description"]] for each in data_formats), "  ")
    sharing: dict[str, list[str]] = {}
    for each in (each for each in data_formats if each["options"]):
        sharing.setdefault(", ".join(map(_option_text, each["options"])), []).append(each["name"])
    console.line("options for --reader, with their defaults")
    for keys, names in sharing.items():
        for line in textwrap.wrap(f"{', '.join(names)}: {keys}", 116, subsequent_indent="  ", break_on_hyphens=False):
            console.line(f"  {line}")
    console.line("runtimes")
    console.table(map(_runtime_row, runtimes), "  ")
    console.line("formats for --config")
    console.table(([*each.values()] for each in config_formats), "  ")
    console.line(f"passes: {', '.join(passes)}")
    return 0


def _described_runtime(runtime: Runtime) -> dict[str, Any]:
    return {
        "name": runtime.name,
        "description": runtime.description,
        "opset": runtime.opset,
        "runner": runtime.runner is not None,
        "installed": runtime.version() if runtime.runner else None,
    }


def _runtime_row(runtime: dict[str, Any]) -> list[str]:
    runner = "not installed" if runtime["installed"] is None else f"runs {runtime['installed']}".strip()
    opset = f"opset {runtime['opset']}" if runtime["opset"] else "any opset"
    return [runtime["name"], opset, runner if runtime["runner"] else "no runner", runtime["description"]]


def _options(format: Format | DataFormat, console: Console) -> list[dict[str, Any]]:
    try:
        return described_options(imported(format.options))
    except ConvertorError as error:
        console.warnings([error.message])
        return []


def _option_text(option: dict[str, Any]) -> str:
    placeholder = option["type"].replace(" or ", "|").upper()
    return f"{option['name']}={placeholder if option['default'] is None else option['default']}"
