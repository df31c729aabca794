"""Runs Graphviz's `dot`."""

from __future__ import annotations

import json
import os
import shutil
from typing import Any

from convertor import ConvertorError, Report, run_program

_INSTALL = "install Graphviz (apt install graphviz, brew install graphviz, winget install graphviz) and put it on PATH"
_SOURCE = "<stdin>: "


def render(text: str, format: str, report: Report) -> bytes:
    picture, remarks = _run(text, [f"-T{format}"], f"draw {format.upper()}", "a .dot file can be written without it")
    if remarks:
        report.warn(f"Graphviz: {remarks}")
    return picture


def parse(text: str) -> dict[str, Any]:
    """The graph as `dot -Tdot_json` describes it, with an underscore before each key that Graphviz added."""
    # `dot` always lays a graph out. This engine only packs boxes, in linear time.
    output, _ = _run(text, ["-Tdot_json", "-Kosage", "-Gsplines=none"], "read this DOT file", None)
    try:
        graph: dict[str, Any] = json.loads(output, strict=False, object_pairs_hook=_object)
    except ValueError as error:
        raise ConvertorError("Graphviz did not find exactly one graph in the file") from error
    return graph


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Graphviz lists its own keys first, and attributes of the same names after them. Its own get an underscore."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key.startswith("_") and isinstance(value, str):  # Drawing commands, left by `dot -Txdot`.
            continue
        is_own = not isinstance(value, str) or (key == "name" and found.keys() <= {"_gvid"})
        found[f"_{key.removeprefix('_')}" if is_own else key] = value
    return found


def _run(text: str, arguments: list[str], task: str, alternative: str | None) -> tuple[bytes, str]:
    program = shutil.which("dot")
    if program is None:
        hint = f"{_INSTALL}; {alternative}" if alternative else _INSTALL
        raise ConvertorError(f"Graphviz's program `dot` is needed to {task}, and was not found", hint)
    # With SERVER_NAME set and no GV_FILE_PATH, Graphviz opens no file that a graph names, such as an image.
    environment = {name: value for name, value in os.environ.items() if name != "GV_FILE_PATH"}
    environment["SERVER_NAME"] = "convertor"
    try:
        output, remarks = run_program([program, *arguments], text.encode(), environment=environment)
    except ConvertorError as error:
        raise ConvertorError(f"Graphviz could not {task}: {error.message.replace(_SOURCE, '')}") from error
    return output, remarks.replace(_SOURCE, "")
