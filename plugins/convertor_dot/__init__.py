"""Graphviz: DOT files, which can be edited and read back, and pictures of them."""

import re
from collections.abc import Callable

import convertor

_SNIFFED_BYTES = 1 << 16
_SPACE = rb"(?:\s|//[^\r\n]*|\#[^\r\n]*|/\*.*?\*/)*+"
_ID = rb'(?:[\w.\x80-\xff-]++|"(?:[^"\\]|\\.)*+")'
_HEADER = re.compile(
    rb"(?:\xef\xbb\xbf)?%b(?:strict%b)?(?:di)?graph\b%b%b?%b\{" % (_SPACE, _SPACE, _SPACE, _ID, _SPACE),
    re.IGNORECASE | re.DOTALL,
)


def looks_like_dot(data: memoryview) -> bool:
    return _HEADER.match(data[:_SNIFFED_BYTES]) is not None


@convertor.hookimpl
def register_formats(register: Callable[[convertor.Format], None]) -> None:
    register(
        convertor.Format(
            "dot",
            description="Graphviz drawing that can be edited, without weights",
            suffixes=(".dot", ".gv"),
            sniff=looks_like_dot,
            reader="convertor_dot.reader:read",
            writer="convertor_dot.writer:write_dot",
            graph_only=True,
            whole_graph=True,
        )
    )
    for name in ("svg", "png"):
        register(
            convertor.Format(
                name,
                description=f"{name.upper()} picture, drawn by Graphviz",
                suffixes=(f".{name}",),
                writer=f"convertor_dot.writer:write_{name}",
                whole_graph=True,
            )
        )
