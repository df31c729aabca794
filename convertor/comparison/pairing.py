"""Which input or output of one model is which of the other."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from convertor.core.errors import ConvertorError, listing
from convertor.core.report import Report
from convertor.data.spec import ArraySpec
from convertor.running.runner import Runner


class Pairs(NamedTuple):
    both: list[tuple[ArraySpec, ArraySpec]]
    only_first: list[ArraySpec]
    only_second: list[ArraySpec]


def data_inputs(runner: Runner) -> list[ArraySpec]:
    """The inputs, without sequence lengths and those that have a default."""
    return [spec for spec in runner.inputs if not (spec.optional or spec.lengths_of)]


def _uid(spec: ArraySpec) -> str:
    # An export names a value by its uid if it has no name of its own, and v1 stores the uid of the node.
    return (spec.value.uid or spec.name).removesuffix("_Output_0")


def pair_up(first: Sequence[ArraySpec], second: Sequence[ArraySpec], kind: str, report: Report) -> Pairs:
    """By name, then by uid, then by position. `kind` is "input" or "output"."""
    partners: dict[ArraySpec, ArraySpec] = {}
    left, right = list(first), list(second)
    for method in ("name", "uid", "position"):
        if method == "position":
            found = dict(zip(left, right, strict=True)) if len(left) == len(right) else {}
        else:
            key = _uid if method == "uid" else attrgetter("name")
            index = {key(spec): spec for spec in right}
            found = {spec: index.pop(key(spec)) for spec in left if key(spec) in index}
        if found and method != "name":
            described = listing(f"{a.name!r} with {b.name!r}" for a, b in found.items())
            report.note(f"paired the {kind}{'s' if len(found) > 1 else ''} {described} by {method}")
        partners |= found
        taken = set(found.values())
        left, right = [spec for spec in left if spec not in found], [spec for spec in right if spec not in taken]
    if left and right and (kind == "input" or not partners):
        raise ConvertorError(
            f"the {kind}s cannot be paired: {listing(map(str, left))} against {listing(map(str, right))}",
            "--outputs names the nodes to compare",
        )
    return Pairs([(spec, partners[spec]) for spec in first if spec in partners], left, right)
