"""Errors at single nodes, collected so that one message can report them all."""

from __future__ import annotations

from typing import NamedTuple

from convertor.core.errors import ConvertorError, listing
from convertor.ir import Node


class Problem(NamedTuple):
    node: Node
    error: ConvertorError


def refusal(problems: list[Problem], failing: str, hint: str | None = None) -> ConvertorError:
    """One error for all the problems. `failing` completes "2 nodes ...", as in "cannot be converted"."""
    labels: dict[tuple[str, str], list[str]] = {}
    for node, error in problems:
        labels.setdefault((node.op, error.message), []).append(repr(node.label))
    lines = [f"{op} (node{'s' * (len(names) > 1)} {listing(names, 4)}): {why}" for (op, why), names in labels.items()]
    hints = [error.hint for _, error in problems if error.hint] + ([hint] if hint else [])
    heading = f"{len(problems)} node{'s' * (len(problems) > 1)} {failing}:"
    return ConvertorError("\n  ".join([heading, *lines]), "; ".join(dict.fromkeys(hints)) or None)
