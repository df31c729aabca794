"""Gives the stream `features`, with each word but a sentence's last, and `labels`, with the word after each."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np

from convertor import ConvertorError, DataSource, Samples, about, in_chunks

_CHUNK_WORDS = 1 << 16
_FEWEST_WORDS = 3
_WORD = re.compile(r"[^ \t]+")
_CLASS_LINE = re.compile(r"([0-9]{1,9})[ \t]+\S+[ \t]+([^ \t]+)[ \t]+[0-9]+")


@dataclass(frozen=True, kw_only=True)
class SentenceOptions:
    """`wordclass` is a word list with the columns id, count, word and class. `unk` stands for unlisted words."""

    wordclass: str | None = None
    unk: str = "<unk>"
    end_sequence: str = ""
    label_type: Literal["nextWord", "none"] = "nextWord"


def read(source: DataSource) -> Iterator[dict[str, Samples]]:
    options, vocabulary = source.options, _vocabulary(source)
    unknown, end = vocabulary.get(options.unk), options.end_sequence

    def ids(number: int, words: list[str]) -> list[int]:
        found = [vocabulary.get(word, unknown) for word in words]
        if unknown is None and None in found:
            raise ConvertorError(
                f"line {number}: neither {words[found.index(None)]!r} nor {options.unk!r} is in the word list",
                "name the word that stands for unknown ones with --reader unk=WORD",
            )
        return [each for each in found if each is not None]

    for group in in_chunks(_sentences(source), lambda each: len(each[1]), _CHUNK_WORDS):
        has_labels = options.label_type == "nextWord"
        inputs = [ids(number, words[:-1] if has_labels else words) for number, words in group]
        lengths, indices = np.array([len(each) for each in inputs]), np.fromiter(chain(*inputs), np.int64)
        lines, ones = np.repeat([number for number, _ in group], lengths), np.ones(len(indices), np.int64)
        chunk = {
            "features": Samples(ones.astype(np.float32), lengths=lengths, counts=ones, indices=indices, lines=lines)
        }
        if has_labels:
            # CNTK took the end marker in any case, but only as a label.
            marked = ((n, [end if each.lower() == end.lower() else each for each in words[1:]]) for n, words in group)
            labels = (ids(number, words) for number, words in marked)
            chunk["labels"] = Samples(np.fromiter(chain(*labels), np.int64), lengths=lengths, lines=lines)
        yield chunk


def _sentences(source: DataSource) -> Iterator[tuple[int, list[str]]]:
    short = first_short = 0
    for number, line in source.lines():
        if len(words := _WORD.findall(line)) >= _FEWEST_WORDS:
            yield number, words
        else:
            short, first_short = short + 1, first_short or number
    if short:
        source.warn(f"lines of under {_FEWEST_WORDS} words are left out, as in CNTK: {short}, from line {first_short}")


def _vocabulary(source: DataSource) -> dict[str, int]:
    if (path := source.options.wordclass) is None or source.label_names:
        if not source.label_names:
            raise ConvertorError(
                "it seems to hold sentences, which need a word list",
                "give a file with one word on each line as --label-names, or --reader wordclass=FILE",
            )
        if all(map(_CLASS_LINE.fullmatch, source.label_names)):
            raise ConvertorError("--label-names has a file of word classes", "give it as --reader wordclass=FILE")
        return {word: number for number, word in enumerate(source.label_names)}
    vocabulary = {}
    with about(path):
        for number, line in DataSource(path=Path(path)).lines():
            if not (found := _CLASS_LINE.fullmatch(line)):
                raise ConvertorError(f"line {number}: expected an id, a count, a word and a class")
            vocabulary[found[2]] = int(found[1])
    return vocabulary
