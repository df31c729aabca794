"""The inputs and outputs that --ragged and --stateful add to an export: how they are named, and how to find them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, takewhile
from typing import Any, NamedTuple

from convertor.core.errors import ConvertorError
from convertor.ir import DType, Model, Value

SEQUENCE_START = "sequence_start"
# This metadata key gives the roles of added ports that were renamed, since their names no longer do.
_KEY, _VERSION = "convertor.ports", 1


def lengths_name(sequences: str) -> str:
    return f"{sequences}_lengths"


def state_names(number: int) -> tuple[str, str]:
    """The input that takes a state, and the output that gives it for the next chunk."""
    return f"state_{number}", f"next_state_{number}"


class AddedPorts(NamedTuple):
    lengths: dict[Value, Value]
    """For an input of padded sequences, the input that holds their lengths."""
    states: dict[Value, Value]
    """For a state input, the output that is fed back into it."""
    start: Value | None
    """The input that says in which rows of a chunk a new sequence starts."""


def added_ports(model: Model) -> AddedPorts:
    inputs, outputs = ({value.label: value for value in side} for side in (model.graph.inputs, model.graph.outputs))
    roles = _recorded_roles(model) or _roles_by_name(model)
    lengths = {inputs[a]: inputs[b] for a, b in roles["lengths"].items() if a in inputs and b in inputs}
    states = {inputs[a]: outputs[b] for a, b in roles["states"].items() if a in inputs and b in outputs}
    start = inputs.get(roles["start"]) if states else None
    return AddedPorts(lengths, states if start else {}, start)


@contextmanager
def keeping_roles(model: Model) -> Iterator[None]:
    """Inputs and outputs may be renamed inside this block, and `added_ports` still finds them afterwards."""
    lengths, states, start = added_ports(model)
    yield
    roles = {
        "lengths": {a.label: b.label for a, b in lengths.items()},
        "states": {a.label: b.label for a, b in states.items()},
        "start": start.label if start else "",
    }
    model.metadata.pop(_KEY, None)
    if (lengths or states) and roles != _roles_by_name(model):
        model.metadata[_KEY] = json.dumps({"version": _VERSION} | roles)


def _roles_by_name(model: Model) -> dict[str, Any]:
    inputs, outputs = ({value.label: value for value in side} for side in (model.graph.inputs, model.graph.outputs))
    states = dict(takewhile(lambda names: names[0] in inputs and names[1] in outputs, map(state_names, count())))
    lengths = {
        name: lengths_name(name)
        for name, value in inputs.items()
        if (value.rank or 0) > 1 and (own := inputs.get(lengths_name(name))) and own.rank == 1
        if own.dtype is DType.INT64
    }
    return {"lengths": lengths, "states": states, "start": SEQUENCE_START if states else ""}


def _recorded_roles(model: Model) -> dict[str, Any] | None:
    if _KEY not in model.metadata:
        return None
    try:
        record = json.loads(model.metadata[_KEY])
        if record["version"] > _VERSION:
            raise ConvertorError(f"its metadata {_KEY!r} has version {record['version']}", "upgrade convertor")
        pairs = {role: {a: str(b) for a, b in record[role].items()} for role in ("lengths", "states")}
        return {**pairs, "start": str(record["start"])}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ConvertorError(f"its metadata {_KEY!r} is damaged", "export the model again") from error
