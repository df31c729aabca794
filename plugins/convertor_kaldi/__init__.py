"""Kaldi's features, in an archive or listed in a script file, and their alignments."""

from __future__ import annotations

import re
from collections.abc import Callable

import convertor

_START = rb"(\xef\xbb\xbf)?\s*"
# A key, and then a binary object or the bracket that opens one in text.
ARCHIVE = re.compile(_START + rb"[^\0- ]+[ \t]+(\0B|\[\s)")
# A key, and then `path:offset`, a matrix file or a command. Or else a specifier, as in the `rx` file of CNTK's reader.
SCRIPT = re.compile(
    _START + rb"((ark|scp)(,\w+)*:|[^\0- ,;|]+[ \t]+[^\0\r\n,;]*"
    rb"([./\\][A-Za-z_][^\0- :]*:\d+(\[[\d:,]+\])?|\.(mat|ark)|[a-z][^\0\r\n]* \|)[ \t]*([\r\n]|\Z))"
)


@convertor.hookimpl
def register_data_formats(register: Callable[[convertor.DataFormat], None]) -> None:
    def add(name: str, description: str, start: re.Pattern[bytes]) -> None:
        register(
            convertor.DataFormat(
                name,
                description=f"{description}; --labels takes alignments",
                sniff=lambda head: start.match(head[:1024]) is not None,
                reader="convertor_kaldi.reader:read",
                options="convertor_kaldi.reader:KaldiOptions",
                fallback=True,
            )
        )

    add("kaldi-ark", "A Kaldi archive of features", ARCHIVE)
    add("kaldi-scp", "A Kaldi script file that lists features", SCRIPT)
