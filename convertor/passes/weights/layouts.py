"""Finds tensors that have a parameter's name and shape, but may hold its elements in another order."""

from __future__ import annotations

import math
import re
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from convertor.dialects.table import dialect_of
from convertor.ir import Array, Model, Value

if TYPE_CHECKING:
    from convertor.dialects.layers import LinearLayers

_PYTORCH_MATRIX = re.compile(r"(^|[._])weight$")
_PYTORCH_GATES = re.compile(r"(^|\.)(weight|bias)_(ih|hh)")
_CORNER = 64
"""So many elements of each axis are compared."""
_STANDARD_DEVIATIONS = 4.5
_MOST_VIEWS = 16


class Layouts:
    """Pairs of a parameter of `model` and a tensor of `weights` that fits its shape."""

    def __init__(self, model: Model, weights: Model) -> None:
        self._model, self._weights = model, weights
        self._pairs: dict[str, tuple[Value, Value]] = {}

    def add(self, key: str, parameter: Value, given: Value) -> None:
        if given.dense and given.dense.dtype.is_float:
            self._pairs[key] = parameter, given

    def doubts(self) -> dict[str, str]:
        """By key, why the tensor cannot be taken as it lies."""
        return {key: doubt for key, pair in self._pairs.items() if (doubt := self._doubt(key, *pair))}

    def _doubt(self, key: str, parameter: Value, given: Value) -> str | None:
        sizes = _long_axes(given)
        has_gates = _PYTORCH_GATES.search(key) and any(node.op in ("GRU", "LSTM") for node in parameter.readers)
        if len(set(sizes)) == len(sizes) and not has_gates:
            return None
        if given.uses:  # The file is a model, which shows how it reads the tensor.
            ours, theirs = _orders(self._own_layers, parameter), _orders(self._given_layers, given)
            if ours and theirs:
                return None if ours == theirs else "one model multiplies by the matrix, and the other by its transpose"
        if parameter.dense and parameter.dense.dtype.is_float:
            old, new = _corner(parameter), _corner(given)
            likeness = _likeness(old, new)
            swaps = [pair for pair in combinations(range(len(sizes)), 2) if sizes[pair[0]] == sizes[pair[1]]]
            if any(1 - _likeness(old, new.swapaxes(*pair)) < (1 - likeness) / 2 for pair in swaps):
                return "the file has it transposed, to judge by the graph's values"
            if likeness:
                return None
        elif self._weights.metadata.get("format") != "pt":
            return None
        is_matrix = len(sizes) == 2 and _PYTORCH_MATRIX.search(key) and self._has_inputs_first(parameter)
        if not given.uses and (has_gates or (is_matrix and not self._is_in_the_graphs_order)):
            return (
                "the name is PyTorch's, which orders the elements otherwise; give a model file, or use the module's "
                "own save()"
            )
        return None

    def _has_inputs_first(self, parameter: Value) -> bool:
        return _orders(self._own_layers, parameter) == {False}

    @cached_property
    def _is_in_the_graphs_order(self) -> bool:
        """An oblong matrix that PyTorch would have stored transposed has fitted, so the file is no state dict."""
        oblong = (pair[0] for pair in self._pairs.values() if len(set(sizes := _long_axes(pair[1]))) == 2 == len(sizes))
        return any(map(self._has_inputs_first, oblong))

    @cached_property
    def _own_layers(self) -> LinearLayers:
        return dialect_of(self._model).linear_layers(self._model)

    @cached_property
    def _given_layers(self) -> LinearLayers:
        return dialect_of(self._weights).linear_layers(self._weights)


def _long_axes(value: Value) -> list[int]:
    return [size for size in value.fixed_shape or () if size != 1]


def _orders(layers: LinearLayers, parameter: Value) -> set[bool]:
    """For each layer that multiplies by a matrix, whether the matrix is stored with the outputs first."""
    sizes, shape = _long_axes(parameter), parameter.fixed_shape
    if len(sizes) != 2 or shape is None:
        return set()
    # Each element is its row, so a layer's matrix shows whether rows became inputs.
    rows = np.broadcast_to(np.arange(sizes[0], dtype=np.float32)[:, None], sizes).reshape(shape)
    orders, pending = set(), [(parameter, rows)]
    for value, array in pending:
        for node, position in value.uses:
            if position == 0 and len(pending) < _MOST_VIEWS and (moved := layers.rearranged(node, array)) is not None:
                pending.append((node.output, moved))
            elif layer := layers.layer(node, position, array.shape):
                matrix = layer.matrix(array)
                orders.add(bool(matrix[0, 0] == matrix[-1, 0]))
    return orders


def _corner(value: Value) -> Array:
    assert value.dense is not None
    sizes = _long_axes(value)
    return value.dense.numpy().reshape(sizes)[(slice(_CORNER),) * len(sizes)].astype(np.float64)


def _likeness(one: Array, other: Array) -> float:
    """The correlation of the elements, or 0 if it is weak or could be chance."""
    if one.shape != other.shape or one.size < 4:
        return 0
    with np.errstate(all="ignore"):
        correlation = float(np.corrcoef(one.ravel(), other.ravel())[0, 1])
    least = max(math.tanh(_STANDARD_DEVIATIONS / math.sqrt(one.size - 3)), 0.5)
    return round(correlation, 6) if correlation > least else 0
