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


def _is_feature_file(head: bytes) -> bool:
    headers = [struct.unpack(order + "iiHH", head[:12].ljust(12, b"\0")) for order in "><"]
    return any(
        frames > 0 and 0 < period <= 10**7 and size and size % 2 == 0 and 0 < kind & 0o77 < 12
        for frames, period, size, kind in headers
    )


@convertor.hookimpl
def register_data_formats(register: Callable[[convertor.DataFormat], None]) -> None:
    register(
        convertor.DataFormat(
            "htk-script",
            description="A list of HTK feature files; --labels takes an MLF",
            sniff=lambda head: _SCRIPT.match(head[:4096]) is not None,
            reader="convertor_htk.script:read",
        )
    )
    register(
        convertor.DataFormat(
            "htk",
            description="One HTK feature file",
            sniff=_is_feature_file,
            reader="convertor_htk.script:read_one",
        )
    )
