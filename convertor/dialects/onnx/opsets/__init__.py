"""Takes an ONNX model to another opset, down or up. table.py says what changed in each, and rules/ how to cross it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from onnx.defs import onnx_opset_version

from convertor.core.errors import ConvertorError, listing
from convertor.core.report import Report
from convertor.dialects.onnx.constants import shape_of
from convertor.dialects.onnx.fields import PRIVATE
from convertor.dialects.onnx.functions import inline_functions
from convertor.dialects.onnx.inference import infer_types
from convertor.dialects.onnx.matmul_ranks import equalize_matmul_ranks
from convertor.dialects.onnx.opsets import rules  # noqa: F401 - Fills the table.
from convertor.dialects.onnx.opsets.editor import Editor, Obstacle
from convertor.dialects.onnx.opsets.inference import infer_node
from convertor.dialects.onnx.opsets.schemas import signature
from convertor.dialects.onnx.simplifying import drop_unused, weights_as_constants
from convertor.ir import Graph, Model, Node, TensorType, sorted_nodes

LOWEST_OPSET = 7
_FIRST_WITH_SUBGRAPH_WEIGHTS = 9


def change_opset(model: Model, opset: int, report: Report) -> None:
    """Rewrite the model for `opset`, or refuse with every node that cannot be."""
    source = model.opsets.get("", opset)
    if source == opset and "" in model.opsets:
        return
    newest = onnx_opset_version()
    if not LOWEST_OPSET <= opset <= newest:
        raise ConvertorError(f"opset {opset} cannot be written", f"choose from {LOWEST_OPSET} to {newest}")
    if source > newest:
        raise ConvertorError(f"opset {source} is newer than the installed onnx knows", "pip install --upgrade onnx")
    if opset < source:
        weights_as_constants(model.graph, report)
    prepare(model)
    editor = Editor(model, opset)
    _convert_graph(editor, model.graph, source, is_export=PRIVATE not in model.private)
    if editor.obstacles:
        raise _refusal(editor.obstacles, source, opset)
    model.opsets = model.opsets | {"": opset}
    finish(model)


def _convert_graph(editor: Editor, graph: Graph, source: int, *, is_export: bool) -> None:
    for node in sorted_nodes(graph.nodes):
        for body in node.subgraphs():
            _convert_graph(editor, body, source, is_export=is_export)
        if node.domain:
            continue
        editor.visit(graph, node)
        if (schema := signature(node.op, source)) is None:
            if not (is_export and signature(node.op, editor.opset)):  # A plugin may write for the --opset given.
                editor.replace_experimental(node, source)
            continue
        if len(node.inputs) not in schema.input_counts or not schema.required <= node.attributes.keys():
            raise ConvertorError(
                f"the model is not valid ONNX: {node.op} {node.label!r} has wrong inputs or attributes"
            )
        if _lacks_shapes(node):  # Our constants may tell more than ONNX's did.
            infer_node(node, source, editor.constants)
        editor.convert(node, source)
        if _lacks_shapes(node) and node in graph.nodes:  # Many operators have no shape inference below opset 6.
            editor.retype(node)


def _lacks_shapes(node: Node) -> bool:
    return any(shape_of(value) is None for value in node.results)


def prepare(model: Model) -> None:
    """Bring the model into the form that an editor works on: typed, and without functions."""
    inline_functions(model)
    for body in list(model.graph.all_graphs())[1:]:  # IR version 3 lists a subgraph's weights among its inputs.
        body.inputs = [value for value in body.inputs if value.tensor is None]
    declared = {value: shape for value in model.graph.outputs if (shape := shape_of(value))}
    for node in model.graph.all_nodes():
        for value in node.results:  # Exporters store sizes that held only for their example, so infer them anew.
            if isinstance(value.type, TensorType) and value.type.shape and not node.domain:
                value.type = replace(value.type, shape=(None,) * len(value.type.shape))
    infer_types(model)
    for value, shape in declared.items():  # An output keeps the names of its sizes, and those that inference misses.
        pairs = zip(shape, value.tensor_type.dims, strict=True)
        sizes = tuple(old if isinstance(old, str) or new is None else new for old, new in pairs)
        value.type = replace(value.tensor_type, shape=sizes)


def finish(model: Model) -> None:
    """Clean up after an editor's rewrites."""
    root = model.graph
    drop_unused(root)
    equalize_matmul_ranks(model)
    if model.opsets[""] < _FIRST_WITH_SUBGRAPH_WEIGHTS:  # IR version 3 has no initializers in subgraphs.
        for body in list(root.all_graphs())[1:]:
            root.parameters += body.parameters
            body.parameters = []


def _refusal(obstacles: list[Obstacle], source: int, opset: int) -> ConvertorError:
    groups: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for each in obstacles:
        groups[each.op, each.reason][repr(each.label)] = None
    lines = [f"\n  {op} ({listing(labels)}): {reason}" for (op, reason), labels in groups.items()]
    versions = [each.version for each in obstacles]
    if opset < source:
        hint = f"the lowest opset that works is {max(versions)}"
    else:
        hint = f"the highest opset that works is {min(versions) - 1}"
    is_helpful = min(versions) > LOWEST_OPSET
    return ConvertorError(
        f"these nodes cannot be written at opset {opset}:{''.join(lines)}", hint if is_helpful else None
    )
