"""The features that well-known runtimes lack or get wrong, and how to do without each."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from convertor.ir import Node
from convertor.passes.opset.table import Rule


class Workaround(NamedTuple):
    """`applies` reads only the node and stored tensors, so that looking for the features needs no type inference."""

    applies: Callable[[Node], object]
    rule: Rule
    problem: str
    """For the note, as in "OpenCV 4 lacks Hardmax"."""
    is_free: bool
    """Whether it costs no time in ONNX Runtime, so that every export gets it."""


WORKAROUNDS: dict[str, list[Workaround]] = {}


def avoids(
    ops: str, problem: str, when: Callable[[Node], object] = lambda node: True, *, is_free: bool = False
) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for op in ops.split():
            WORKAROUNDS.setdefault(op, []).append(Workaround(when, rule, problem, is_free))
        return rule

    return register
