"""`convertor inspect CONFIG`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from convertor.cli.console import Console
from convertor.conversion.configs.reading import config_format
from convertor.conversion.configs.summary import describe_config
from convertor.core.errors import ConvertorError
from convertor.core.report import Report

_HEADINGS = {"test": "test data", "train": "training data"}


def format_of(path: str) -> str | None:
    with suppress(ConvertorError):
        if found := config_format(path):
            return found.name
    return None


def run(arguments: Namespace, format: str, console: Console) -> int:
    report = Report()
    try:
        description = describe_config(arguments.model, arguments.set or (), report)
    finally:
        console.warnings(report.warnings)
    if arguments.json:
        console.json({"format": format} | description)
        return 0
    console.line(f"{arguments.model} ({format})")
    for name, heading in _HEADINGS.items():
        data = description[name]
        console.line(f"no {heading}: {data['error']}" if "error" in data else f"{heading}, from {data['origin']}")
        console.table(_rows(data), "  ")
    if description["dropout_rate"] is not None:
        console.line(f"dropout rate: {description['dropout_rate']:g}")
    console.notes(report.notes)
    return 0


def _rows(data: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for file in data.get("files", ()):
        yield "file", f"{file['path']} ({file['format']}{'' if file['exists'] else ', not found'})"
        for stream in file["streams"]:
            alias = f" = {stream['in_file']}" * (stream["in_file"] != stream["name"])
            yield "stream", stream["name"] + alias + f", size {stream['size']}" * bool(stream["size"])
        if file["options"]:
            yield "--reader", ",".join(f"{key}={value}" for key, value in file["options"].items())
        if file["label_names"]:
            yield "--label-names", file["label_names"]
    yield from ((f"--{key.replace('_', '-')}", data[key]) for key in ("mean", "label_names") if data.get(key))
