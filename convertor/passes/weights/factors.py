"""Factors the matrices of which a weights file holds the SVD factors, so that those have a place to go."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from convertor.ir import Model, Piece, Value, named_parameters
from convertor.passes.svd.weights import Weights


def add_factors(model: Model, pieces: Iterable[Piece]) -> list[Value]:
    """The pieces belong in `W-V` and `W-U` where the model has `W`. Returns the new parameters, which hold NaN."""
    sizes, named = {piece.parameter: piece.size for piece in pieces}, named_parameters(model.graph)
    known = named | {value.uid: value for value in named.values() if value.uid}
    wanted = {
        value: (sizes[f"{key}-V"], sizes[f"{key}-U"])
        for key, value in known.items()
        if all(f"{key}-{letter}" in sizes and f"{key}-{letter}" not in known for letter in "VU")
    }
    if not wanted:
        return []
    weights, factored = Weights(model), {}
    for weight in (weight for weight in weights.all if weight.value in wanted and not weight.reason_to_skip):
        weights.reconcile(weight)
        inputs, outputs = weight.matrix_shape
        rank, dtype = wanted[weight.value][0] // inputs, weight.tensor.dtype.numpy
        fits = wanted[weight.value] == (inputs * rank, rank * outputs) and 0 < rank < min(inputs, outputs)
        if fits and not weight.reason_to_skip:
            factored[weight] = np.full((inputs, rank), np.nan, dtype), np.full((rank, outputs), np.nan, dtype)
    weights.replace(factored)
    old = set(named.values())
    return [value for value in named_parameters(model.graph).values() if value not in old and _is_factor(value)]


def _is_factor(value: Value) -> bool:
    return value.name.endswith(("-V", "-U"))
