"""Axes, and the special sizes of a shape."""

from __future__ import annotations

from itertools import count
from typing import Any

from convertor.ir import DEFAULT_SEQUENCE_AXIS, TensorType

InferredDimension, FreeDimension = -1, -3
UNKNOWN_SHAPE = (-2,)
_DYNAMIC, _ALL_STATIC, _UNKNOWN, _NEW_LEADING, _ALL = range(2**31 - 1, 2**31 - 6, -1)
_BATCH, _SEQUENCE = "defaultBatchAxis", "defaultDynamicAxis"
_numbers = count()


class Axis:
    """A static axis by its index, or a dynamic one by its name."""

    def __init__(self, key: int | str, is_ordered: bool = True) -> None:
        self.name = key if isinstance(key, str) else f"staticAxisIdx={key}"
        self.is_ordered = is_ordered and key != _BATCH
        self._index = _DYNAMIC if isinstance(key, str) else int(key)

    @property
    def is_static_axis(self) -> bool:
        return self._index not in (_DYNAMIC, _ALL_STATIC, _UNKNOWN, _ALL)

    @property
    def is_dynamic_axis(self) -> bool:
        return self._index == _DYNAMIC

    @property
    def is_batch_axis(self) -> bool:
        return self.name == _BATCH

    @property
    def is_sequence_axis(self) -> bool:
        return self.is_dynamic_axis and not self.is_batch_axis

    def static_axis_index(self, checked: bool = True) -> int:
        if checked and not self.is_static_axis:
            raise ValueError(f"{self} is not a static axis")
        return self._index

    @staticmethod
    def default_batch_axis() -> Axis:
        return Axis(_BATCH)

    @staticmethod
    def default_dynamic_axis() -> Axis:
        return Axis(_SEQUENCE)

    @staticmethod
    def default_input_variable_dynamic_axes() -> tuple[Axis, ...]:
        return Axis(_BATCH), Axis(_SEQUENCE)

    @staticmethod
    def unknown_dynamic_axes() -> tuple[Axis, ...]:
        return (_special(_UNKNOWN, "UnknownAxes"),)

    @staticmethod
    def all_static_axes() -> Axis:
        return _special(_ALL_STATIC, "AllStaticAxes")

    @staticmethod
    def all_axes() -> Axis:
        return _special(_ALL, "AllAxes")

    @staticmethod
    def new_leading_axis() -> Axis:
        return Axis(_NEW_LEADING)

    end_static_axis = new_leading_axis

    @staticmethod
    def new_unique_dynamic_axis(name: str) -> Axis:
        return Axis(f"{name}{next(_numbers)}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Axis) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"Axis('{self.name}')"


def _special(index: int, name: str) -> Axis:
    axis = Axis(index)
    axis.name = name
    return axis


def dynamic_axes_of(type: TensorType) -> tuple[Axis, ...]:
    if type.sequence is None:
        return (Axis(_BATCH),) * type.batch
    return Axis(_BATCH), Axis(_SEQUENCE if type.sequence == DEFAULT_SEQUENCE_AXIS else type.sequence)


def dynamic_fields(axes: Any) -> dict[str, Any]:
    """The `batch` and `sequence` of a `TensorType` with these dynamic axes."""
    axes = [axes] if isinstance(axes, Axis) else list(axes)
    names = [axis.name for axis in axes if not axis.is_batch_axis]
    if len(names) > 1 or not all(axis.is_dynamic_axis for axis in axes):
        raise ValueError(f"{axes} are not a batch axis and at most one sequence axis")
    sequence = next((DEFAULT_SEQUENCE_AXIS if name in (_SEQUENCE, "") else name for name in names), None)
    return {"batch": bool(axes), "sequence": sequence}


def sample_axis(axis: int | Axis, rank: int) -> int:
    """The axis counted from the end, as the operators take it. A new leading axis lies just beyond the rank."""
    if axis == Axis.new_leading_axis():
        return -rank - 1
    index = axis.static_axis_index() if isinstance(axis, Axis) else int(axis)
    if index >= max(rank, 1):
        raise ValueError(f"there is no axis {index} in a sample of rank {rank}")
    return index if index < 0 else index - max(rank, 1)


def shape_tuple(shape: Any) -> tuple[int, ...]:
    return tuple(map(int, shape)) if hasattr(shape, "__iter__") else (int(shape),)
