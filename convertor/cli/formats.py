"""`convertor formats`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from convertor.cli.arguments import add_reporting, new_parser
from convertor.cli.console import Console
from convertor.core.registry import installed


def parser() -> ArgumentParser:
    parser = new_parser("formats", "List the formats and passes of all installed plugins.")
    add_reporting(parser)
    return parser


def run(arguments: Namespace, console: Console) -> int:
    registry = installed()
    formats, passes = registry.formats.values(), list(registry.passes)
    console.warnings(registry.warnings)
    if arguments.json:
        described = [
            {"name": each.name, "read": bool(each.reader), "write": bool(each.writer)}
            | {"suffixes": each.suffixes, "description": each.description}
            for each in formats
        ]
        console.json({"formats": described, "passes": passes})
        return 0
    rows = [
        (
            each.name,
            "yes" if each.reader else "no",
            "yes" if each.writer else "no",
            " ".join(each.suffixes),
            each.description,
        )
        for each in formats
    ]
    console.table([("format", "read", "write", "endings", ""), *rows])
    console.line(f"\npasses: {', '.join(passes)}".strip())
    return 0
