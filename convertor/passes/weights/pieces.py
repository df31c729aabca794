"""Loads a weights file whose tensors are rearranged pieces of the parameters, such as one saved from PyTorch."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from pathlib import Path

import numpy as np

from convertor.core.errors import ConvertorError, about
from convertor.core.report import Report
from convertor.dialects.table import dialect_of
from convertor.ir import Array, Model, Piece, Tensor, Value, named_parameters, upstream
from convertor.ir.pieces import PIECES_KEY, checksum, read_pieces
from convertor.passes.weights.factors import add_factors


def mismatch_error(path: Path, mismatches: list[str], hint: str | None) -> ConvertorError:
    return ConvertorError(
        "\n  ".join([f"the weights in {path} do not fit the graph:", *dict.fromkeys(mismatches)]), hint
    )


def load_pieces(
    model: Model, weights: Model, path: Path, report: Report, outputs: list[Value], *, all_outputs: bool
) -> bool:
    """Copy each piece to its place. All other elements keep their values. Returns whether matrices were factored.

    The pieces must reach the trained weights of one of the `outputs`, or with `all_outputs` those of each.
    """
    with about(path):
        pieces, constants = read_pieces(weights.metadata[PIECES_KEY])
    factors = add_factors(model, (piece for each in pieces.values() for piece in each))
    stored, named = named_parameters(weights.graph), named_parameters(model.graph)
    wanted = named | {value.uid: value for value in named.values() if value.uid}
    arrays: dict[Value, Array] = {}
    mismatches = [f"{key!r}: the file has it, but the module as written did not" for key in stored if key not in pieces]
    for key, value in stored.items():
        if key in constants and value.tensor and checksum(value.tensor.numpy()) != constants[key]:
            mismatches.append(f"{key!r}: it has changed, but the graph has no parameter for it, so it must stay frozen")
    for key, each in pieces.items():
        try:
            for piece in each:
                _put_back(piece, stored.get(key), wanted, arrays)
            if each and (tensor := stored[key].tensor) and prod(tensor.shape) != sum(prod(p.shape) for p in each):
                raise ConvertorError(f"it is {tensor.type}, which is larger than its place in {each[0].parameter!r}")
        except ConvertorError as error:
            mismatches.append(f"{key!r}: {error.message}")
    mismatches += [
        f"{value.name!r}: the file has no numbers for some of this SVD factor"
        for value in factors
        if value not in arrays or np.isnan(arrays[value]).any()
    ]
    if mismatches:
        hint = "give the model file that the module was written from, and keep the module's layers as they were"
        raise mismatch_error(path, mismatches, hint)
    is_trained = dialect_of(model).is_trained
    others = {value: key for key, value in named.items() if value.tensor and value not in arrays and is_trained(value)}
    stale = [[others[value] for value in upstream([output]) if value in others] for output in outputs if others]
    if stale and (any if all_outputs else all)(stale):
        lines = [
            f"{key!r}: an output needs it, but the module did not have it" for keys in stale for key in sorted(keys)
        ]
        raise mismatch_error(path, lines, "choose the module's outputs with --outputs")
    for value, array in arrays.items():
        value.tensor = Tensor(array)
    report.note(f"loaded {len(arrays)} of {len(named)} parameters from {path}; the others keep their values")
    if factors:
        report.note(f"{path} holds the SVD factors of {len(factors) // 2} matrices, which now take their place")
    return bool(factors)


def _put_back(piece: Piece, source: Value | None, wanted: Mapping[str, Value], arrays: dict[Value, Array]) -> None:
    value = wanted.get(piece.parameter)
    if source is None or source.tensor is None:
        raise ConvertorError("the file lacks it")
    if value is None or (target := value.dense) is None:
        raise ConvertorError(f"it belongs in the parameter {piece.parameter!r}, which the graph lacks")
    if target.size != piece.size:
        raise ConvertorError(f"it belongs in {piece.size} elements, but {piece.parameter!r} is {target.type}")
    if value not in arrays:
        arrays[value] = np.array(target.numpy(), order="C")
    try:
        block, place = piece.in_tensor(source.tensor.numpy()), piece.in_parameter(arrays[value])
        fits = block.shape == place.shape and np.can_cast(block.dtype, place.dtype, "same_kind")
    except (ValueError, IndexError, TypeError):
        fits = False
    if not fits:
        raise ConvertorError(f"it is {source.tensor.type}, which does not fit its place in {piece.parameter!r}")
    with np.errstate(over="ignore"):
        place[...] = -block if piece.negated else block
    if (np.isfinite(block) & ~np.isfinite(place)).any():
        raise ConvertorError(f"it has values beyond the range of {target.dtype}")
