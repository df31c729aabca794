"""How a model's inputs and outputs are laid out as arrays, in the ONNX export and in the evaluator alike."""

from __future__ import annotations

from collections.abc import Iterable

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.binding import traits_of
from convertor.dialects.cntk.inference import add_node
from convertor.ir import Graph, Node, Shape, Value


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
