"""Checked access to the decoded dictionaries, and the special values of axes and sizes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from convertor import ConvertorError
from convertor.ir import DEFAULT_SEQUENCE_AXIS
from convertor_cntk_v2.wire import Axis, StoredArray

DYNAMIC_AXIS, ALL_STATIC_AXES, UNKNOWN_AXES, END_OF_AXES, ALL_AXES = range(2**31 - 1, 2**31 - 6, -1)
INFERRED_SIZE, FREE_SIZE = -1, -3
UNKNOWN_SHAPE = (-2,)
BATCH_AXIS = Axis(DYNAMIC_AXIS, "defaultBatchAxis", False)
DEFAULT_AXIS_NAME = "defaultDynamicAxis"

_Value = TypeVar("_Value")
_KINDS = {
    bool: "a flag",
    int: "an integer",
    float: "a real number",
    str: "a string",
    tuple: "a shape",
    list: "a list",
    dict: "a dictionary",
    Axis: "an axis",
    StoredArray: "a tensor",
}


class Record:
    """A dictionary that checks the type of each entry it returns. `owner` names it in error messages."""

    __slots__ = ("entries", "owner")

    def __init__(self, entries: dict[str, Any], owner: str) -> None:
        self.entries = entries
        self.owner = owner

    def __contains__(self, key: str) -> bool:
        return key in self.entries

    def get(self, key: str, kind: type[_Value], default: _Value | None = None) -> _Value:
        """The entry, which must be there unless it has a default."""
        value = self.entries.get(key, default)
        if type(value) is kind:
            return value
        raise self.error(f"{key!r} is not {_KINDS[kind]}" if key in self.entries else f"{key!r} is missing")

    def each(self, key: str, kind: type[_Value], default: list[_Value] | None = None) -> list[_Value]:
        items: list[_Value] = self.get(key, list, default)
        for item in items:
            if type(item) is not kind:
                raise self.error(f"an item of {key!r} is not {_KINDS[kind]}")
        return items

    def error(self, what: str) -> ConvertorError:
        return ConvertorError(f"{self.owner}: {what}")


def dynamic_axes(batch: bool, sequence: str | None, axis_names: Mapping[str, str]) -> list[Axis]:
    if sequence is None:
        return [BATCH_AXIS] * batch
    name = DEFAULT_AXIS_NAME if sequence == DEFAULT_SEQUENCE_AXIS else axis_names.get(sequence, sequence)
    return [Axis(DYNAMIC_AXIS, name, True), BATCH_AXIS]


def is_sequence_axis(axis: Axis) -> bool:
    return axis.index == DYNAMIC_AXIS and axis.ordered and axis.name != BATCH_AXIS.name
