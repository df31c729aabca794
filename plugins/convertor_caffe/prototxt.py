"""Parses a prototxt."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any

from google.protobuf import text_format

from convertor import ConvertorError, require
from convertor_caffe.net import Net, net_of
from convertor_caffe.schema import LENIENT, harmless_fields, message_class
from convertor_caffe.sniffing import text_of

_LARGEST = 1 << 23


def parse_prototxt(data: memoryview) -> Net:
    require(len(data) <= _LARGEST, f"a prototxt may have {_LARGEST >> 20} MB at most, and this has {len(data) >> 20}")
    lines, message = re.split(r"\r\n?|\n", text_of(data)), message_class("Net")()
    try:
        text_format.Parse("\n".join(lines), message, allow_unknown_field=True)
        unknown = _unknown_fields(lines, message.DESCRIPTOR)
    except text_format.ParseError as error:
        line, reason = error.GetLine(), re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error))
        raise ConvertorError(f"line {line}: {reason[:200]}" if line else reason[:200]) from error
    except (RecursionError, ValueError) as error:
        raise ConvertorError(f"it is not in protobuf's text format: {str(error)[:200]}") from error
    return net_of(message, unknown, is_binary=False)


def _unknown_fields(lines: list[str], net: Any) -> dict[int, list[str]]:
    """The fields that the parser skipped without a word, by the position of their layer."""
    tokens, found = text_format.Tokenizer(lines), defaultdict[int, list[str]](list)
    opened: list[tuple[str, Any]] = [("", net)]
    position, previous, name = -1, "", ""
    while not tokens.AtEnd():
        token, message = tokens.token, opened[-1][1]
        if token in (":", "{", "<") and previous.isidentifier():
            name = previous
            if message and len(opened) > 1 and not _is_known(message, name):
                found[position].append(".".join([*(outer for outer, _ in opened[2:]), name]))
        if token in ("{", "<"):
            field = message.fields_by_name.get(name) if message else None
            is_layer = len(opened) == 1 and name in ("layer", "layers")
            position += is_layer
            opened.append((name, field.message_type if field and (is_layer or len(opened) > 1) else None))
        elif token in ("}", ">") and len(opened) > 1:
            name, _ = opened.pop()
        previous = token
        tokens.NextToken()
    require(len(opened) == 1, f"it ends inside `{opened[-1][0]}`; is the file truncated?")
    return found


def _is_known(message: Any, name: str) -> bool:
    return message.name in LENIENT or name in message.fields_by_name or name in harmless_fields(message.name)
