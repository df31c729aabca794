"""How a model's inputs and outputs are laid out as arrays, in the ONNX export and in the evaluator alike."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.binding import traits_of
from convertor.dialects.cntk.inference import add_node
from convertor.dialects.cntk.shapes import BATCH
from convertor.ir import DEFAULT_SEQUENCE_AXIS, Graph, Node, Shape, UniqueNames, Value


def require_shapes(inputs: Iterable[Value]) -> None:
    for name in (value.label for value in inputs if value.shape is None):
        raise ConvertorError(
            f"the shape of input {name!r} is not in the file, and no weights fix it",
            f"convert with --dim {name}=SIZE for a vector, or --dim {name}_dim0=ROWS --dim {name}_dim1=COLUMNS",
        )


def depends_on_time(graph: Graph) -> bool:
    """Whether sequences need a time axis. If not, each step is a sample of its own."""
    return any(map(_is_temporal, graph.nodes))


def _is_temporal(node: Node) -> bool:
    if traits_of(node).temporal:
        return True
    read = {type.sequence for value in node.operands if (type := value.known_type)} - {None}
    made = [{type.sequence} - {None} for value in node.results if (type := value.known_type)]
    return len(read) > 1 or any(axes != read for axes in made)


def exported_shape(graph: Graph, output: Value) -> Shape:
    """The sample shape with which an output of a typed graph is exported: `[n]` for some of the shape `[1, n]`.

    Models from `cntk.exe`, whose values have no uid, often store a bias as a `[1, n]` matrix, and the sum inherits
    that shape. The leading axis is dropped if a parameter has the output's shape and no input has the shape `[1, m]`.
    """
    shape = output.tensor_type.dims
    is_column = len(shape) == 2 and shape[0] == 1 and output.tensor_type.batch and not output.uid
    if not is_column or not any(value.tensor and value.tensor.shape == shape for value in graph.parameters):
        return shape
    from_an_input = any((value.tensor_type.shape or ())[:-1] == (1,) for value in graph.inputs)
    return shape if from_an_input else shape[1:]


def settle_output_shapes(graph: Graph) -> None:
    """`exported_shape` looks for a bias that is stored as a column, so call this before biases are merged or hidden."""
    settled = {
        value: add_node(graph, "Reshape", value, name=value.label, shape=shape)
        for value in graph.outputs
        if (shape := exported_shape(graph, value)) != value.tensor_type.dims
    }
    for roots in (graph.outputs, *graph.groups.values()):
        roots[:] = [settled.get(value, value) for value in roots]


def name_axes(graph: Graph) -> None:
    """Give each sequence axis its name in the exported shapes, such as `time`. Call this before type inference.

    In ONNX, equal names mean equal sizes. A v1 file may give one name to all the axes that nodes create, so two such
    axes keep a common name only if the same operator creates them from the same inputs.
    """
    inputs = [(value, type) for value in graph.inputs if (type := value.known_type)]
    sample_sizes = [size for _, type in inputs for size in type.shape or () if isinstance(size, str)]
    symbols = UniqueNames([BATCH, *sample_sizes])
    axes = {type.sequence for _, type in inputs if type.sequence}
    names: dict[object, str] = {}
    for value, type in inputs:
        if type.sequence:
            if type.sequence not in names:
                is_main = len(axes) == 1 or type.sequence == DEFAULT_SEQUENCE_AXIS
                prefix = "" if is_main else re.sub(r"\W", "_", value.label) + "_"
                names[type.sequence] = symbols.claim(prefix + DEFAULT_SEQUENCE_AXIS)
            value.type = replace(type, sequence=names[type.sequence])
    for node in graph.nodes:
        if traits_of(node).makes_axis and isinstance(node.attributes.get("axis"), str):
            origin = (node.op, *node.inputs)
            if origin not in names:
                names[origin] = symbols.claim("steps")
            node.attributes["axis"] = names[origin]
