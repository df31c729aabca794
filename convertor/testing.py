"""Checks for the author of a format plugin. They raise `AssertionError`, so they suit any test runner."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from convertor.conversion.comparisons import compare, holds_only_weights
from convertor.conversion.evaluation import prediction_runner
from convertor.conversion.pipeline import save
from convertor.conversion.plan import prepare
from convertor.conversion.reading import read_model
from convertor.core.errors import ConvertorError, listing
from convertor.core.files import map_file
from convertor.core.formats import Format
from convertor.core.options import Options
from convertor.core.registry import installed
from convertor.core.report import Report
from convertor.dialects.cntk.inference import add_node
from convertor.ir import DType, Graph, Model, SparseTensor, Tensor, TensorType, Value, named_parameters
from convertor.passes.weights import load_weights

__all__ = ["check_round_trip", "check_truncations", "sample_model"]


def sample_model() -> Model:
    """A new `cntk` model of two affine layers with a sigmoid between, from `features` to `scores`."""
    graph = Graph(inputs=[Value("features", TensorType(DType.FLOAT32, (5,), batch=True))])
    x = graph.inputs[0]
    for layer, shape in (("hidden", (5, 4)), ("scores", (4, 3))):
        # Unequal sizes and no two equal numbers, so that a transposed or shifted matrix shows.
        numbers = (
            np.sin(np.arange(1, 1 + (shape[0] + 1) * shape[1]) * shape[0]).astype(np.float32).reshape(-1, shape[1])
        )
        weights = graph.add_parameter(f"{layer}.W", Tensor(numbers[:-1]))
        bias = graph.add_parameter(f"{layer}.b", Tensor(numbers[-1]))
        x = add_node(graph, "Plus", add_node(graph, "Times", weights, x, name=f"{layer}.t"), bias, name=layer)
        if layer == "hidden":
            x = add_node(graph, "Sigmoid", x, name="hidden.y")
    graph.outputs = [x]
    return Model(graph, "cntk")


def check_round_trip(format: str, model: Model | None = None) -> None:
    """Write the model (default: the sample) in the installed format of that name, and read it back.

    Writing twice must give the same bytes, and the format must be recognized. A graph must compute what the model does;
    if it comes without weights, it gets the model's. Weights without a graph must be the very same.
    """
    model = model or sample_model()
    with _failing(f"{format} does not make the round trip"), TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        declared = installed().writable_format(Path(), format)
        paths = [Path(folder, each, "model" + "".join(declared.suffixes[:1])) for each in ("first", "second")]
        for path in paths:
            path.parent.mkdir()
            save(model, path, format=format)
        first, second = ({file.name: file.read_bytes() for file in path.parent.iterdir()} for path in paths)
        _expect(first == second, "writing the same model twice gave different bytes")
        if declared.sniff:
            found = installed().format_of_content(memoryview(first[paths[0].name]))
            _expect(found is declared, f"its file is taken for {found.name if found else 'no known format'}")
        back = read_model(paths[0], declared.name, Report(), lambda file: memoryview(file.read_bytes()))
        if holds_only_weights(back):
            written, _ = prepare(model.copy(), declared, Options(), Report())
            _check_weights(written, back)
            return
        if any(value.tensor is None for value in back.graph.parameters):
            save(model, weights := Path(folder, "weights.safetensors"))
            load_weights(back, read_model(weights, None, Report(), map_file), weights, Report())
        _check_answers(model, back)


def check_truncations(path: str | os.PathLike[str], *, format: str | None = None, cuts: int = 2000) -> None:
    """Read a whole file, and then truncated copies: one for every length, or about `cuts` if there are more.

    Each must raise a `ConvertorError`, or give the same graph and weights. The file is not changed.
    """
    path = Path(path)
    with _failing("the whole file cannot be read"):
        data, whole = map_file(path), read_model(path, format, Report(), map_file)
    declared, expected = installed().format_named(whole.format), _described(whole)
    for length in _lengths(len(data), cuts):
        cut = f"{path.name}, cut to {length} of {len(data)} bytes,"
        try:
            found = _described(_read_cut(path, memoryview(bytes(data[:length])), declared))
        except ConvertorError:
            continue
        except Exception as error:
            raise AssertionError(f"{cut} raises {type(error).__name__}, not ConvertorError: {error}") from error
        if differing := [part for part in expected | found if expected.get(part) != found.get(part)]:
            raise AssertionError(f"{cut} is read as another model, which differs in {listing(differing, 3)}")


@contextmanager
def _failing(subject: str) -> Iterator[None]:
    try:
        yield
    except ConvertorError as error:
        raise AssertionError(f"{subject}: {error}") from error


def _expect(condition: object, message: str) -> None:
    if not condition:
        raise ConvertorError(message)


def _check_weights(written: Model, back: Model) -> None:
    ours, theirs = named_parameters(written.graph), named_parameters(back.graph)
    _expect(ours.keys() <= theirs.keys(), f"it lost {listing(repr(key) for key in ours if key not in theirs)}")
    _expect(ours.keys() >= theirs.keys(), f"it gained {listing(repr(key) for key in theirs if key not in ours)}")
    for key, value in ours.items():
        (type, elements), (new_type, new_elements) = _content(value.tensor), _content(theirs[key].tensor)
        _expect(type == new_type, f"{key!r} was {type}, and came back as {new_type}")
        _expect(elements == new_elements, f"{key!r} came back with other numbers")


def _check_answers(model: Model, back: Model) -> None:
    # `compare` would pass over a lost output, and a format need not keep the names.
    ours, theirs = ([repr(slot.name) for slot in prediction_runner(each.copy()).outputs] for each in (model, back))
    _expect(len(ours) == len(theirs), f"the outputs {listing(ours)} came back as {listing(theirs)}")
    result = compare(model, back)
    where = f", from node {result.node!r} on" if result.node else ""
    _expect(result.agrees, f"it computes something else{where}: {result.reason}")


def _lengths(size: int, cuts: int) -> list[int]:
    """The lengths to cut the file to: a quarter of them at each end, where headers and trailers are."""
    if size <= cuts:
        return list(range(size))
    spread = np.linspace(0, size - 1, cuts - cuts // 4 * 2, dtype=np.int64).tolist()
    return sorted({*range(cuts // 4), *spread, *range(size - cuts // 4, size)})


def _read_cut(path: Path, data: memoryview, format: Format) -> Model:
    if format.sniff:
        format.sniff(data)  # Either answer is fine, but it must not raise.
    return read_model(path, format.name, Report(), lambda file: data if file == path else map_file(file))


def _content(tensor: Tensor | SparseTensor | None) -> tuple[TensorType | None, object]:
    if tensor is None:
        return None, None
    dense = tensor if isinstance(tensor, Tensor) else Tensor(tensor.numpy())
    return dense.type, dense.numpy().tolist() if dense.dtype is DType.STRING else bytes(dense.buffer())


def _described(model: Model) -> dict[str, object]:
    """Everything that affects a model's results, as a dictionary of comparable parts."""
    bodies = [model.graph, *(function.body for function in model.functions)]
    graphs = [graph for body in bodies for graph in body.all_graphs()]
    numbers: dict[Value | None, int] = {}
    parts: dict[str, object] = {"its opsets": (model.dialect, model.opsets)}
    for value in (value for graph in graphs for value in graph.values()):
        numbers[value] = number = len(numbers)
        parts[f"value {number}, {value.label!r}"] = (None if value.producer else value.type, _content(value.tensor))
    for number, node in enumerate(node for graph in graphs for node in graph.nodes):
        edges = [[numbers.get(value) for value in side] for side in (node.inputs, node.outputs)]
        parts[f"node {number}, {node.label!r}"] = (node.domain, node.op, edges, _plain(node.attributes))
    parts["its inputs"] = [[numbers.get(value) for value in graph.inputs] for graph in graphs]
    parts["its outputs"] = [[numbers.get(value) for value in graph.outputs] for graph in graphs]
    return parts


def _plain(attribute: Any) -> object:
    if isinstance(attribute, dict):
        return {key: _plain(item) for key, item in attribute.items()}
    if isinstance(attribute, tuple):
        return [_plain(item) for item in attribute]
    return _content(attribute) if isinstance(attribute, Tensor | SparseTensor) else repr(attribute)
