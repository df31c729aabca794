"""CNTK's binary data format (CBF), as its script ctf2bin wrote it."""

from __future__ import annotations

from collections.abc import Callable

import convertor

MAGIC = b"cntk_bin"[::-1]


@convertor.hookimpl
def register_data_formats(register: Callable[[convertor.DataFormat], None]) -> None:
    register(
        convertor.DataFormat(
            "cbf",
            description="CNTK binary format: dense and sparse streams, and sequences",
            sniff=lambda head: head.startswith(MAGIC),
            reader="convertor_cbf.reader:read",
        )
    )
