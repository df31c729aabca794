"""Loads the parameters of one file, by name, into the graph of another."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from convertor.core.errors import ConvertorError, about, listing, suggestion
from convertor.core.report import Report
from convertor.dialects.cntk.builder import producer_of
from convertor.dialects.cntk.training import PRECOMPUTED
from convertor.dialects.table import dialect_of
from convertor.ir import DType, Graph, Model, Node, SparseTensor, Tensor, TensorType, Value, named_parameters, upstream
from convertor.ir.pieces import PIECES_KEY
from convertor.ir.walk import reads
from convertor.passes.prediction import select_outputs
from convertor.passes.upgrade import MODEL_VERSION, upgrade
from convertor.passes.weights.layouts import Layouts
from convertor.passes.weights.pieces import load_pieces, mismatch_error

# Each search for near names looks at every name, so only the first few mismatches get one.
_MOST_SUGGESTIONS = 50
_VARIANCE_SUFFIX = re.compile(r"\.variance(_\d+)?$")
_QUANTIZED = re.compile("[Qq]uantize|QLinear|Integer$|NBits$")

Item = TypeVar("Item")


def load_weights(
    model: Model,
    weights: Model,
    path: Path,
    report: Report,
    *,
    outputs: str | Sequence[str] = (),
    whole_graph: bool = False,
) -> bool:
    """Give the parameters the data in `weights`, read from `path`. Returns whether that has factored any matrix.

    The file must have every trained weight that the result keeps: those of the chosen `outputs`, or else of the
    model's own, and with `whole_graph` those of its other roots too.
    """
    if PIECES_KEY in weights.metadata:
        return load_pieces(model, weights, path, report, _chosen(model, outputs), all_outputs=bool(outputs))
    with about(path):
        upgrade(weights)
    roots = model.graph.roots() if whole_graph and not outputs else ()
    _load_by_name(model, weights, path, report, _needed(model.graph, _chosen(model, outputs)), upstream(roots))
    return False


def _load_by_name(
    model: Model, weights: Model, path: Path, report: Report, needed: set[Value], also_kept: set[Value]
) -> None:
    wanted = named_parameters(model.graph)
    held = {key: value for key, value in named_parameters(weights.graph).items() if value.tensor is not None}
    stored, layouts = with_variance_keys(held, wanted), Layouts(model, weights)
    if wanted and not stored:
        raise ConvertorError(f"{path} holds no weights", "give --weights a .safetensors file or a trained model")
    loaded: dict[Value, Tensor | SparseTensor] = {}
    absent: dict[str, Value] = {}
    mismatches: list[str] = []
    for key, value in wanted.items():
        # A name that is unique here may have been shared in the larger graph that the file was saved from.
        source = key if key in stored or not value.uid or value.uid in wanted else value.uid
        if value.private.get("edited"):
            stored.pop(source, None)
        if source not in stored:
            absent[key] = value
            continue
        given = stored.pop(source)
        assert given.tensor is not None
        try:
            loaded[value] = _fitted(given.tensor, value)
            layouts.add(key, value, given)
        except ConvertorError as error:
            mismatches.append(f"{key!r}: {error.message}")

    is_drawing = any(value.tensor is None for value in wanted.values())
    # A number that is left over may be a trained one under another name. In a drawing, it was deleted or edited.
    spare = (each.dense for each in stored.values() if not is_drawing)
    has_spare_number = any(each and each.size == 1 and each.dtype.is_float for each in spare)
    constants = {key: value for key, value in absent.items() if _is_setting(model, value, has_spare_number)}
    lacking = {key: value for key, value in absent.items() if key not in constants}
    stale = [key for key, value in lacking.items() if value in also_kept and value not in needed and value.tensor]
    missing = [*(key for key, value in lacking.items() if value in needed), *stale]
    mismatches += [f"{key!r}: the graph needs {_expected(absent[key])}, but the file lacks it" for key in missing]
    computed = {value.name for node in model.graph.all_nodes() if not node.inputs for value in node.results}
    mismatches += [
        f"{key!r}: the graph has it inside a node, and not as a parameter" for key in stored if key in computed
    ]
    mismatches += [f"{key!r}: {doubt}" for key, doubt in layouts.doubts().items()]
    if mismatches or (stored and not loaded):
        mismatches += [_unmatched(key, absent, index < _MOST_SUGGESTIONS) for index, key in enumerate(stored)]
        hint = f"the model's outputs do not need {listing(map(repr, stale))}; --outputs keeps only what they need"
        raise mismatch_error(path, mismatches, hint if stale else None)

    if is_drawing:
        _adopt_records(model, weights)
    for value, tensor in loaded.items():
        if value not in model.graph.inputs or value.type is None:
            value.type = replace(_expected(value), dtype=tensor.dtype, shape=tensor.shape, sparse=tensor.type.sparse)
        value.tensor = tensor
    report.note(f"loaded {len(loaded)} of {len(wanted)} parameters from {path}")
    if stored:
        report.warn(f"{path} also holds {listing(map(repr, stored))}, which the graph has no parameter for")
    if constants:
        report.note(f"{path} lacks the constants {listing(map(repr, constants))}, which keep the graph's values")
    if empty := {key: value for key, value in absent.items() if value.tensor is None}:
        _drop(model.graph, list(empty.values()))
        report.warn(f"{path} lacks {listing(map(repr, empty))}; they and the nodes that need them are left out")


def with_variance_keys(stored: Mapping[str, Item], wanted: Collection[str]) -> dict[str, Item]:
    """`stored`, in which a key that differs from a wanted one only by ".variance" has become that one.

    The upgrade appends that to the name of a variance that it computes. Files that version 0.1.0 wrote lack it.
    """
    missing = {_VARIANCE_SUFFIX.sub("", key): key for key in wanted if key not in stored}
    return {
        key if key in wanted else missing.pop(_VARIANCE_SUFFIX.sub("", key), key): item for key, item in stored.items()
    }


def _chosen(model: Model, outputs: str | Sequence[str]) -> list[Value]:
    """The values that --outputs will select, or else the model's outputs."""
    if not outputs:
        return model.graph.outputs
    copy = model.copy()
    originals = dict(zip(copy.graph.values(), model.graph.values(), strict=True))
    select_outputs(copy, outputs)
    return [originals.get(value) or originals[producer_of(value).operands[0]] for value in copy.graph.outputs]


def _needed(graph: Graph, outputs: list[Value]) -> set[Value]:
    """The values that the outputs depend on, or all values if there are no outputs."""
    needed = upstream(outputs or graph.values())
    for node in graph.nodes:
        if not needed.isdisjoint(node.results):
            needed.update(_inner_parameters(node))
    return needed


def _inner_parameters(node: Node) -> list[Value]:
    return [value for body in node.subgraphs() for graph in body.all_graphs() for value in graph.parameters]


def _is_setting(model: Model, value: Value, has_spare_number: bool) -> bool:
    """Whether the parameter does not come from training: a single number such as an epsilon, or indices and sizes."""
    tensor = value.dense
    # The DOT reader marks a value that was typed in. A drawing made from that model has only the name.
    if tensor is not None and (value.private.get("edited") or value.name.endswith(".edited")):
        return True
    is_derived = PRECOMPUTED in value.metadata or any(
        _QUANTIZED.search(node.op) or (node.op == "BatchNormalization" and position < 5)
        for node, position in value.uses
    )
    if tensor is None or (is_derived and tensor.size):
        return False
    if not tensor.dtype.is_float or not tensor.size:
        return True
    return tensor.size == 1 and not has_spare_number and not dialect_of(model).is_trained(value)


def _adopt_records(model: Model, weights: Model) -> None:
    """A drawing lacks the records of its v1 file. If that file gives the weights, it gives those too."""
    version = weights.metadata.get(MODEL_VERSION)
    if version and model.dialect == weights.dialect and model.metadata.setdefault(MODEL_VERSION, version) == version:
        records = {(value.name, value.uid): value.private for value in weights.graph.values()}
        model.graph.private = weights.graph.private | model.graph.private
        for value in model.graph.values():
            value.private = records.get((value.name, value.uid), {}) | value.private


def _expected(value: Value) -> TensorType:
    if (type := value.known_type) and (value.tensor is None or type.shape == value.tensor.shape):
        return type
    return TensorType(None, None) if value.tensor is None else value.tensor.type


def _unmatched(key: str, absent: dict[str, Value], suggest: bool) -> str:
    near = suggestion(key, absent) if suggest else None
    return f"{key!r}: the file has it, but the graph does not" + (f"; {near}" if near else "")


def _fitted(tensor: Tensor | SparseTensor, value: Value) -> Tensor | SparseTensor:
    """The tensor in the parameter's shape and element type."""
    expected = _expected(value)
    shape, dtype = _fitted_shape(tensor.shape, expected), expected.dtype or tensor.dtype
    if shape is None:
        sizes = [size for size in tensor.shape if size != 1]
        transposed = len(sizes) > 1 and _fitted_shape(tuple(reversed(sizes)), expected) is not None
        raise ConvertorError(
            f"the graph needs {expected}, but the file has {tensor.type}" + ", its transpose" * transposed
        )
    if isinstance(tensor, SparseTensor) and expected.sparse and (shape, dtype) == (tensor.shape, tensor.dtype):
        return tensor
    tensor = tensor.to_dense()
    if not _converts_exactly(tensor, dtype):
        raise ConvertorError(f"the graph needs {dtype}, which cannot hold every value of the file's {tensor.dtype}")
    return tensor.reshape(shape).astype(dtype)


def _fitted_shape(stored: tuple[int, ...], expected: TensorType) -> tuple[int, ...] | None:
    if expected.shape is None:
        return stored
    fixed = tuple(size for size in expected.shape if isinstance(size, int))
    if len(fixed) == len(expected.shape):
        return fixed if [size for size in fixed if size != 1] == [size for size in stored if size != 1] else None
    pairs = zip(expected.shape, stored, strict=False)
    fits = len(stored) == len(expected.shape) and all(want == size for want, size in pairs if isinstance(want, int))
    return stored if fits else None


def _converts_exactly(tensor: Tensor, dtype: DType) -> bool:
    if dtype is tensor.dtype:
        return True
    loses_imaginary_part = tensor.dtype.numpy.kind == "c" and dtype.numpy.kind != "c"
    if DType.STRING in (dtype, tensor.dtype) or loses_imaginary_part:
        return False
    if tensor.dtype.is_float and dtype in (DType.FLOAT32, DType.FLOAT64) and tensor.dtype.bits < dtype.bits:
        return True
    original = tensor.numpy()
    with np.errstate(all="ignore"):
        converted = original.astype(dtype.numpy)
        back = (converted if original.dtype.kind == "c" else converted.real).astype(original.dtype)
        same = (back == original) | ((back != back) & (original != original))
        # A negative integer comes back from an unsigned type too.
        return bool(same.all() and ((converted < 0) == (original < 0)).all())


def _drop(graph: Graph, parameters: list[Value]) -> None:
    """Remove parameters that no output needs, and all that is computed from them."""
    # Unlike `downstream`, this leads from a value that a subgraph reads to the results of the node that holds it.
    readers: dict[Value, list[Value]] = {}
    for node in graph.nodes:
        for value in (*reads(node), *_inner_parameters(node)):
            readers.setdefault(value, []).extend(node.results)
    gone, pending = set(parameters), list(parameters)
    while pending:
        fresh = [value for value in readers.get(pending.pop(), ()) if value not in gone]
        gone.update(fresh)
        pending += fresh
    for node in [node for node in graph.nodes if not gone.isdisjoint(node.results)]:
        graph.remove(node)
    for values in (graph.inputs, graph.parameters, *graph.groups.values()):
        values[:] = [value for value in values if value not in gone]
