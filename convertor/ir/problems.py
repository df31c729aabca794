"""Errors at single nodes, collected so that one message can report them all."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from convertor.core.errors import ConvertorError, listing
from convertor.ir.graph import Node


class Problem(NamedTuple):
    node: Node
    error: ConvertorError


class SubgraphError(ConvertorError):
    """Raised by the rule of a loop or branch, so that the problems in its body are listed in place of its own."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(problems[0].error.message)
        self.problems = list(problems)


def problems_of(node: Node, error: ConvertorError) -> list[Problem]:
    return error.problems if isinstance(error, SubgraphError) else [Problem(node, error)]


def refusal(problems: Sequence[Problem], failing: str, hint: str | None = None) -> ConvertorError:
    """One error for all the problems. `failing` completes "2 nodes ...", as in "cannot be converted"."""
    groups: dict[tuple[str, str], dict[Node, str]] = {}
    for node, error in problems:
        groups.setdefault((node.op, error.message), {})[node] = repr(node.label)
    lines = [
        f"{op} (node{'s' * (len(labels) > 1)} {listing(labels.values(), 4)}): {why}"
        for (op, why), labels in groups.items()
    ]
    hints = [error.hint for _, error in problems if error.hint] + ([hint] if hint else [])
    count = len({problem.node for problem in problems})
    heading = f"{count} node{'s' * (count > 1)} {failing}:"
    return ConvertorError("\n  ".join([heading, *lines]), "; ".join(dict.fromkeys(hints)) or None)
