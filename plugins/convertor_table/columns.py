"""Chooses the columns that hold the labels and that feed each input."""

from __future__ import annotations

import re
from collections.abc import Collection

from convertor import ConvertorError, DataSource

SPAN = re.compile(r"([0-9]{1,9})(?::([0-9]{1,9}))?")


def label_columns(source: DataSource, header: list[str], width: int) -> list[int]:
    if not (label := source.labels or source.unread_labels):
        return []
    named = _called(label, header)
    if len(named) > 1:
        raise ConvertorError(f"--labels: the columns {named[0]} and {named[1]} are both called {label!r}")
    if (found := named or _span(label, width)) or not source.labels:  # Labels that are not read need not exist.
        return found
    columns = f"the columns are {_listing(header)}" if header else "it has no header"
    raise ConvertorError(
        f"--labels: there is no column {label!r}; {columns}",
        f"give a column's header, its number from 0 to {width - 1}, or FIRST:LAST",
    )


def input_columns(
    source: DataSource, header: list[str], width: int, labels: list[int], empty: Collection[int]
) -> dict[str, list[int]]:
    """The columns of each stream. Those that are not named after an input are `features`."""
    start, dim = source.options.start, source.options.dim
    if dim is not None:
        if (start or 0) + dim > width:
            raise ConvertorError(f"it has {width} columns, too few for start={start or 0} and dim={dim}")
        return {"features": list(range(start or 0, (start or 0) + dim))}
    if start is None and header and not header[0] and 0 not in labels:
        source.note("the first column has no header, so it is left out as the rows' names")
        start = 1
    free = sorted(set(range(start or 0, width)) - {*labels, *empty})
    names = [name if index not in labels and index >= (start or 0) else "" for index, name in enumerate(header)]
    streams = {}
    for name, size in source.inputs.items():
        if name and name != source.labels:
            columns = _of_input(name, size, names) or [each for each in _span(name, width) if each not in labels]
            if len(columns) == size or (columns and ":" in name):  # An ONNX input may be called 0.
                streams[name] = columns
    rest = sorted(set(free).difference(*streams.values()))
    if rest and (not streams or len(streams) < len(source.inputs)):
        return {"features": rest} | streams
    if rest and header:
        source.note(f"no input takes the columns {_listing([header[index] for index in rest])}")
    return streams


def _of_input(name: str, size: int, header: list[str]) -> list[int]:
    """The columns called `x`, or else `x1`, `x_1` or `x[1]` and so on, if there are as many as the input takes."""
    if len(named := _called(name, header)) == size:
        return named
    numbered = re.compile(rf"(?i){re.escape(name)}[ _.\[-]?([0-9]{{1,9}})\]?")
    numbers = {index: int(found[1]) for index, each in enumerate(header) if (found := numbered.fullmatch(each))}
    if len(numbers) != size:
        return []
    if list(numbers.values()) != sorted(numbers.values()):
        raise ConvertorError(
            f"the columns of the input {name!r} are out of order: {_listing([header[index] for index in numbers])}",
            "sort them, or take them as they stand with --stream INPUT=FIRST:LAST",
        )
    return list(numbers)


def _called(name: str, header: list[str]) -> list[int]:
    exact = [index for index, each in enumerate(header) if each == name]
    return exact or [index for index, each in enumerate(header) if each.casefold() == name.casefold()]


def _span(text: str, width: int) -> list[int]:
    """The columns of `NUMBER` or `FIRST:LAST`, if they exist."""
    if (span := SPAN.fullmatch(text)) and (last := int(span[2] or span[1])) < width:
        return list(range(int(span[1]), last + 1))
    return []


def _listing(names: list[str]) -> str:
    return ", ".join(map(repr, names[:30])) + ", ..." * (len(names) > 30)
