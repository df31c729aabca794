"""CNTK's text format (CTF)."""

from __future__ import annotations

import re
from collections.abc import Callable

import convertor

_FIRST_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*\d*[ \t]*\|")


@convertor.hookimpl
def register_data_formats(register: Callable[[convertor.DataFormat], None]) -> None:
    register(
        convertor.DataFormat(
            "ctf",
            description="CNTK text format: dense and sparse streams, and sequences",
            sniff=lambda head: _FIRST_LINE.match(head) is not None,
            reader="convertor_ctf.reader:read",
            options="convertor_ctf.reader:CtfOptions",
        )
    )
