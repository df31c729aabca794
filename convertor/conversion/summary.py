"""Describes a model in plain data."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import asdict
from typing import Any

from convertor.conversion.plan import prepare_to_run
from convertor.core.options import Options
from convertor.core.report import Port, Report
from convertor.dialects.cntk.interface import depends_on_time, exported_shape, name_axes
from convertor.dialects.cntk.shapes import BATCH
from convertor.dialects.table import dialect_of
from convertor.ir import Graph, Model, Node, Value, sorted_nodes
from convertor.passes.upgrade import upgrade


def describe_interface(model: Model) -> tuple[list[Port], list[Port]]:
    """The inputs and the outputs of the prediction, with the names and shapes that their arrays have."""
    return _ports(_typed_prediction(model))


def _typed_prediction(model: Model) -> Model:
    dialect = dialect_of(model)
    if dialect.holds_training or any(value.type is None for value in model.graph.outputs):
        model = model.copy()
        if model.graph.outputs:
            prepare_to_run(model, Options(), Report())
        upgrade(model)
        if dialect.has_dynamic_axes:
            name_axes(model.graph)
        dialect.infer_types(model)
    return model


def _ports(prediction: Model) -> tuple[list[Port], list[Port]]:
    graph = prediction.graph
    timed = dialect_of(prediction).has_dynamic_axes and depends_on_time(graph)
    inputs = [_port(value, timed) for value in graph.inputs if value.tensor is None]
    return inputs, [_port(value, timed, graph) for value in graph.outputs]


def _port(value: Value, timed: bool, output_of: Graph | None = None) -> Port:
    type = value.known_type
    if type is None or type.shape is None:
        return Port(value.label, str((type.dtype if type else value.type) or "unknown"), None)
    dynamic = (BATCH, type.sequence)[: type.batch + (timed and type.sequence is not None)]
    sample = exported_shape(output_of, value) if output_of else type.shape
    return Port(value.label, str(type.dtype or "unknown"), dynamic + sample)


def describe(model: Model, *, nodes: bool) -> dict[str, Any]:
    """The inputs, outputs and multiply-adds are those of the prediction; everything else is as stored in the file."""
    graph, prediction = model.graph, _typed_prediction(model)
    inputs, outputs = _ports(prediction)
    parameters = [_parameter(value) for each in graph.all_graphs() for value in each.parameters]
    description = {
        "format": model.format,
        "version": model.format_version,
        "groups": {group: [value.label for value in values] for group, values in graph.groups.items()},
        "inputs": [asdict(port) for port in inputs],
        "outputs": [asdict(port) for port in outputs],
        "sparse_inputs": [each.label for each in prediction.graph.inputs if each.known_type and each.known_type.sparse],
        "dims": list(dict.fromkeys(size for port in inputs for size in port.shape or () if isinstance(size, str))),
        "operators": dict(Counter(node.op for node in graph.all_nodes()).most_common()),
        "multiply_adds": dialect_of(prediction).multiply_adds(prediction) if prediction.graph.outputs else None,
        "parameter_count": sum(math.prod(each["shape"]) for each in parameters),
        "parameter_bytes": sum(each["bytes"] for each in parameters),
        "parameters": parameters,
    }
    if nodes:
        typed = model.copy()
        typed_values = dict(zip(graph.values(), typed.graph.values(), strict=True))
        upgrade(typed)
        dialect_of(typed).infer_types(typed)
        description["nodes"] = [_node(node, typed_values) for node in sorted_nodes(graph.nodes)]
    return description


def _parameter(value: Value) -> dict[str, Any]:
    """A parameter may have a type but no data yet, as in a DOT file."""
    type = value.tensor.type if value.tensor else value.tensor_type
    shape = [size for size in type.shape or () if isinstance(size, int)]
    size = value.tensor.nbytes if value.tensor else math.prod(shape) * (type.dtype.bits if type.dtype else 0) // 8
    return {"name": value.label, "dtype": str(type.dtype), "shape": shape, "bytes": size}


def _node(node: Node, typed_values: dict[Value, Value]) -> dict[str, Any]:
    return {
        "name": node.label,
        "op": node.op,
        "inputs": [value and value.label for value in node.inputs],
        "outputs": [
            {
                "name": value.name,
                "uid": value.uid,
                "aliases": list(dict.fromkeys(key for alias in value.aliases for key in alias if key)),
                "type": str(typed_values[value].type or "unknown"),
            }
            for value in node.results
        ],
    }
