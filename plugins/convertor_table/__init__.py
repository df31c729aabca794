"""Tables of numbers: CSV as spreadsheets save it, and columns as CNTK's UCIFastReader took them."""

from __future__ import annotations

import re
from collections.abc import Callable

import convertor

_CELL = re.compile(rb"[^\s,;|\"']+")
_NUMBER = re.compile(rb"[-+]?\$?\.?\d[\d.]*([eE][-+]?\d+|%)?")  # So that the reader can name a cell such as 5%.


def _is_table(head: bytes) -> bool:
    """Below any titles and the header, most lines must be at least half numbers."""
    if b"\0" in head or head.lstrip().startswith((b"{", b"[", b"<")):
        return False
    rows = [cells for line in head.splitlines()[:60] if (cells := _CELL.findall(line[:400]))]
    rows = rows[len(rows) // 2 :][-5:]
    numeric = [2 * sum(_NUMBER.fullmatch(cell) is not None for cell in cells) >= len(cells) for cells in rows]
    return any(numeric) and 2 * sum(numeric) >= len(rows)


@convertor.hookimpl
def register_data_formats(register: Callable[[convertor.DataFormat], None]) -> None:
    register(
        convertor.DataFormat(
            "table",
            description="CSV, or columns as for CNTK's UCIFastReader; --labels takes a header or a column's number",
            sniff=_is_table,
            reader="convertor_table.reader:read",
            options="convertor_table.layout:TableOptions",
            fallback=True,
        )
    )
