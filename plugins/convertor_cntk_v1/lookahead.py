"""Finds the end of a record of unknown layout, by searching for the next node's name from the table of relations."""

from __future__ import annotations

import re
from functools import cached_property

from convertor_cntk_v1.primitives import NAMES, Cursor, Malformed, pack_text

_END_OF_NODES = pack_text("ENodeList") + pack_text("BRelation")
_CHUNK = 1 << 20

_PRECISION = b"(?:%s)" % b"|".join(name.encode("utf-16-le") for name in ("float", "double", "half"))
_TAG = b"%s(?:,\0%s)?\0\0" % (_PRECISION, _PRECISION)
_OPERATION = b"[A-Za-z]\0(?:[A-Za-z0-9_]\0){0,99}\0\0"


class Lookahead:
    """In each method, `index` is the position of the unclear record, and `offset` is where the next one may start."""

    def __init__(self, data: memoryview, version: int, count: int) -> None:
        self._data = data
        self._count = count
        self._head = re.compile(_TAG * (version >= 7) + _OPERATION)

    def record_follows(self, index: int, offset: int) -> bool:
        if index + 1 == self._count:
            return self._data[offset : offset + len(_END_OF_NODES)] == _END_OF_NODES
        head = self._head.match(self._data, offset)
        return head is not None and self._is_named(index + 1, head.end(), offset)

    def next_record(self, index: int, offset: int) -> int:
        end, _ = self._relations(offset)
        if index + 1 == self._count and offset <= end:
            return end
        head = self._head.search(self._data, offset, end)
        while head and index + 1 < self._count:
            if self._is_named(index + 1, head.end(), offset):
                return head.start()
            head = self._head.search(self._data, head.start() + 1, end)
        raise Malformed(offset, "its operation is unknown, and no record follows it")

    def _is_named(self, index: int, name_offset: int, offset: int) -> bool:
        return Cursor(self._data, name_offset).skips(self._relations(offset)[1][index])

    def _relations(self, offset: int) -> tuple[int, list[str]]:
        if self._table is None:
            raise Malformed(offset, "the table of relations is missing or damaged; is the file truncated?")
        return self._table

    @cached_property
    def _table(self) -> tuple[int, list[str]] | None:
        """Where the list of nodes ends, and their names. The search runs backward, so the weights are not paged in."""
        for stop in range(len(self._data), 0, -_CHUNK):
            start = max(stop - _CHUNK, 0)
            found = bytes(self._data[start : stop + len(_END_OF_NODES)]).rfind(_END_OF_NODES)
            if found >= 0:
                cursor, names = Cursor(self._data, start + found + len(_END_OF_NODES)), []
                try:
                    for _ in range(self._count):
                        names.append(cursor.text())
                        NAMES.read(cursor)
                except Malformed:
                    return None
                return start + found, names
        return None
