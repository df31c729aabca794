"""HTK feature files, the script files that list them, and their labels in an MLF."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable

import convertor

# `name=path[first,last]`, or a path alone that has a folder or an ending. Images belong to an image list.
_SCRIPT = re.compile(
    rb"(?i)(\xef\xbb\xbf)?\s*(#!MLF!#|[^\0\r\n|]+\[ *\d+ *, *\d+ *\]"
    rb"|(?=[^\r\n]*([/\\]|\.[a-z]\w*\s*$))"
    rb"(?![^\r\n]*\.(bmp|dib|gif|jfif?|jif|jpe|jpe?g|pjp(eg)?|png|p[bgnp]m|tiff?|webp)\b)[^\0-\x1f|,;\"{<]+)"
    rb"[ \t]*([\r\n]|\Z)",
    re.MULTILINE,
)
# Kaldi's archives, its script files, and tables under a title can start as HTK's files do.
_KALDI_ARCHIVE = re.compile(rb"[!-~]+ \0B[FDC][MV]")
_KALDI_LINE = re.compile(rb"^\W*(ark|scp)(,\w+)*:|^\S+[ \t].*(:\d+(\[.*\])?|\.mat)\s*$")
_TABLE_ROW = re.compile(rb"\d[,;\t]([^\]/\\]*$|[-+.\d]+[,;\t])|^\s*[-+.\d]+ +[-+.\d]+(\s|$)")
_OPTIONS = "convertor_htk.script:HtkOptions"


def _is_script(head: bytes) -> bool:
    if not (found := _SCRIPT.match(head[:4096])):
        return False
    lines = [line[:400] for line in head.splitlines()[:8]]
    is_other = any(_KALDI_LINE.search(line) or _TABLE_ROW.search(line) for line in lines)
    return found[2] == b"#!MLF!#" or b"=" in found[2] or not is_other


def _is_feature_file(head: bytes) -> bool:
    headers = [struct.unpack(order + "iiHH", head[:12].ljust(12, b"\0")) for order in "><"]
    return not _KALDI_ARCHIVE.match(head) and any(
        frames > 0 and 0 < period <= 10**7 and size and size % 2 == 0 and 0 < kind & 0o77 < 12
        for frames, period, size, kind in headers
    )


@convertor.hookimpl
def register_data_formats(register: Callable[[convertor.DataFormat], None]) -> None:
    register(
        convertor.DataFormat(
            "htk-script",
            description="A list of HTK feature files; --labels takes an MLF",
            sniff=_is_script,
            reader="convertor_htk.script:read",
            options=_OPTIONS,
        )
    )
    register(
        convertor.DataFormat(
            "htk",
            description="One HTK feature file",
            sniff=_is_feature_file,
            reader="convertor_htk.script:read_one",
            options=_OPTIONS,
        )
    )
