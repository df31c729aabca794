"""CNTK's own data formats: the text format (CTF), and the binary one, which is only recognised."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NoReturn

import convertor

_FIRST_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*\d*[ \t]*\|")


def _refuse_binary(source: convertor.DataSource) -> NoReturn:
    raise convertor.ConvertorError(
        "it is in CNTK's binary data format (CBF), which cannot be read", "use the CTF text file that it was made from"
    )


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
    register(
        convertor.DataFormat(
            "cbf",
            description="CNTK binary data format: recognised, but not read",
            sniff=lambda head: head.startswith(b"cntk_bin"[::-1]),
            reader=_refuse_binary,
        )
    )
