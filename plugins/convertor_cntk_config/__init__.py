"""The config files of cntk.exe, which say where a model's data is and how it was read."""

from __future__ import annotations

import re
from collections.abc import Callable

import convertor

_SETTING = rb"(?i)\b((command|action|include)[ \t]*=|reader[ \t]*=\s{0,99}[\[{$]|include[ \t]*\")"


def _looks_like_config(head: bytes) -> bool:
    # UTF-16 counts, so that the reader can say what is wrong with it.
    return re.search(_SETTING, head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")) is not None


@convertor.hookimpl
def register_config_formats(register: Callable[[convertor.ConfigFormat], None]) -> None:
    register(
        convertor.ConfigFormat(
            "cntk-config",
            description="The configFile of cntk.exe, with blocks in [ ] or { }",
            sniff=_looks_like_config,
            reader="convertor_cntk_config.config:CntkConfig",
        )
    )
