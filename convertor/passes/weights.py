"""Loads the parameters of one file, by name, into the graph of another."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from convertor.core.errors import ConvertorError, NotAModelError, about, listing, suggestion
from convertor.core.report import Report
from convertor.ir import DType, Graph, Model, SparseTensor, Tensor, TensorType, Value, named_parameters, upstream
from convertor.ir.walk import reads
from convertor.passes.upgrade import upgrade

# Each search for near names looks at every name, so only the first few mismatches get one.
_MOST_SUGGESTIONS = 50
_VARIANCE_SUFFIX = re.compile(r"\.variance(_\d+)?$")

Item = TypeVar("Item")


def load_weights(model: Model, weights: Model, path: Path, report: Report) -> None:
    """Give each parameter the data under its key in `weights`, read from `path`. A mismatch changes nothing."""
    wanted = named_parameters(model.graph)
    stored = with_variance_keys(_stored_tensors(weights, path), wanted)
    if wanted and not stored:
        raise ConvertorError(f"{path} holds no weights", "give --weights a .safetensors file or a trained model")
    loaded: dict[Value, Tensor | SparseTensor] = {}
    absent: dict[str, Value] = {}
    mismatches: list[str] = []
    for key, value in wanted.items():
        # A name that is unique here may have been shared in the larger graph that the file was saved from.
        source = key if key in stored or not value.uid or value.uid in wanted else value.uid
        if source not in stored:
            absent[key] = value
            continue
        try:
            loaded[value] = _fitted(stored.pop(source), value)
        except ConvertorError as error:
            mismatches.append(f"{key!r}: {error.message}")

    needed = _needed(model.graph)
    constants = {key: value for key, value in absent.items() if _is_constant(value)}
    missing = [key for key, value in absent.items() if value in needed and key not in constants]
    mismatches += [f"{key!r}: the graph needs {_expected(absent[key])}, but the file lacks it" for key in missing]
    if mismatches or (stored and not loaded):
        mismatches += [_unmatched(key, absent, index < _MOST_SUGGESTIONS) for index, key in enumerate(stored)]
        raise ConvertorError("\n  ".join([f"the weights in {path} do not fit the graph:", *mismatches]))

    for value, tensor in loaded.items():
        if value not in model.graph.inputs or value.type is None:
            value.type = replace(_expected(value), dtype=tensor.dtype, shape=tensor.shape, sparse=tensor.type.sparse)
        value.tensor = tensor
    report.note(f"loaded {len(loaded)} of {len(wanted)} parameters from {path}")
    if stored:
        report.warn(f"{path} also holds {listing(map(repr, stored))}, which the graph has no parameter for")
    if constants:
        report.note(f"{path} lacks the constants {listing(map(repr, constants))}, which keep the graph's values")
    if stale := [repr(key) for key, value in absent.items() if key not in constants and value.tensor is not None]:
        report.warn(f"{path} lacks {listing(stale)}, which the model's own outputs do not need; they are unchanged")
    if empty := {key: value for key, value in absent.items() if value.tensor is None}:
        _drop(model.graph, list(empty.values()))
        report.warn(f"{path} lacks {listing(map(repr, empty))}; they and the nodes that need them are left out")


def require_graph(model: Model) -> None:
    """Refuse a file that holds only weights, for a conversion that needs a graph."""
    graph = model.graph
    if graph.parameters and not (graph.nodes or graph.inputs or graph.outputs or any(graph.groups.values())):
        raise NotAModelError("it holds weights, but no graph", "load it into one: convertor GRAPH OUT --weights FILE")


def with_variance_keys(stored: Mapping[str, Item], wanted: Collection[str]) -> dict[str, Item]:
    """`stored`, in which a key that differs from a wanted one only by ".variance" has become that one.

    The upgrade appends that to the name of a variance that it computes. Files that version 0.1.0 wrote lack it.
    """
    missing = {_VARIANCE_SUFFIX.sub("", key): key for key in wanted if key not in stored}
    return {
        key if key in wanted else missing.pop(_VARIANCE_SUFFIX.sub("", key), key): item for key, item in stored.items()
    }


def _stored_tensors(source: Model, path: Path) -> dict[str, Tensor | SparseTensor]:
    with about(path):
        upgrade(source)
    return {key: value.tensor for key, value in named_parameters(source.graph).items() if value.tensor is not None}


def _needed(graph: Graph) -> set[Value]:
    """The values that the outputs depend on, or all values if the graph names no outputs."""
    needed = upstream(graph.outputs or graph.values())
    for node in graph.nodes:
        if not needed.isdisjoint(node.results):
            needed.update(value for body in node.subgraphs() for each in body.all_graphs() for value in each.parameters)
    return needed


def _is_constant(value: Value) -> bool:
    """Whether the parameter is a setting and not a weight: a single number such as an epsilon, or integers."""
    tensor = value.tensor
    return isinstance(tensor, Tensor) and (tensor.size <= 1 or not tensor.dtype.is_float)


def _expected(value: Value) -> TensorType:
    if isinstance(value.type, TensorType) and (value.tensor is None or value.type.shape == value.tensor.shape):
        return value.type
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
    if isinstance(tensor, SparseTensor):
        if expected.sparse and (shape, dtype) == (tensor.shape, tensor.dtype):
            return tensor
        tensor = Tensor.lazy(tensor.dtype, tensor.shape, tensor.numpy)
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
    if (
        any(each is DType.STRING for each in (dtype, tensor.dtype))
        or tensor.dtype.numpy.kind == "c" != dtype.numpy.kind
    ):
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
    readers: dict[Value, list[Value]] = {}
    for node in graph.nodes:
        inner = [value for body in node.subgraphs() for each in body.all_graphs() for value in each.parameters]
        for value in (*reads(node), *inner):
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
