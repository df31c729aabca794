"""Sentences for a language model, one on each line, as CNTK's LMSequenceReader took them."""

from __future__ import annotations

import re
from collections.abc import Callable

import convertor

_MARKED = re.compile(rb"(?i)(\xef\xbb\xbf)?\s*(</?s>\s|[^\0\r\n]*\s</s>[ \t]*([\r\n]|\Z))")
_WORD = re.compile(rb"<\w+>|[A-Za-z\x80-\xff'.-]+")


def _holds_sentences(head: bytes) -> bool:
    """Without markers, it takes several lines that are nearly all words."""
    if _MARKED.match(head[:4096]):
        return True
    lines, tokens = head[:4096].splitlines(), head[:4096].split()
    words = sum(_WORD.fullmatch(each) is not None for each in tokens)
    return b"\0" not in head and len(lines) > 1 and words >= max(0.9 * len(tokens), 3 * len(lines))


@convertor.hookimpl
def register_data_formats(register: Callable[[convertor.DataFormat], None]) -> None:
    register(
        convertor.DataFormat(
            "sentences",
            description="Sentences, as for CNTK's LMSequenceReader; --label-names takes the word list",
            sniff=_holds_sentences,
            reader="convertor_sentences.reader:read",
            options="convertor_sentences.reader:SentenceOptions",
            fallback=True,
        )
    )
