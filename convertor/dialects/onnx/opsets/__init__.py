"""Takes ONNX nodes to another opset, down or up. table.py says what changed in each, and rules/ how to cross it."""

from __future__ import annotations

from dataclasses import replace

from onnx.defs import onnx_opset_version

from convertor.core.errors import ConvertorError, require
from convertor.core.report import Report
from convertor.dialects.onnx.fields import PRIVATE
from convertor.dialects.onnx.functions import inline_functions
from convertor.dialects.onnx.inference import infer_types
from convertor.dialects.onnx.matmul_ranks import equalize_matmul_ranks
from convertor.dialects.onnx.opsets import rules  # noqa: F401 - Fills the table.
from convertor.dialects.onnx.opsets.editor import Editor, OpsetError
from convertor.dialects.onnx.opsets.schemas import signature
from convertor.dialects.onnx.opsets.table import EXPERIMENTAL_RULES, as_rule
from convertor.dialects.onnx.opsets.table import LOWEST_OPSET as LOWEST_OPSET
from convertor.dialects.onnx.simplifying import drop_unused, weights_as_constants
from convertor.ir import Model, Node, Problem, Rules, refusal, rewrite

_FIRST_WITH_SUBGRAPH_WEIGHTS = 9
# From it on, ONNX infers that a pooling leaves out a window which starts in the padding, as runtimes always did.
_FIRST_WITHOUT_LAST_WINDOW = 22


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
    if problems := convert_nodes(Editor(model, opset), source):
        raise refusal(problems, f"cannot be written at opset {opset}", _hint(problems, is_lowering=opset < source))
    rounds_up = any(node.attributes.get("ceil_mode") for node in model.graph.all_nodes())
    if rounds_up and source < _FIRST_WITHOUT_LAST_WINDOW <= opset:
        prepare(model)
    finish(model)


def _hint(problems: list[Problem], *, is_lowering: bool) -> str | None:
    versions = [error.version if isinstance(error, OpsetError) else 0 for _, error in problems]
    if min(versions) <= LOWEST_OPSET:
        return None
    if is_lowering:
        return f"the lowest opset that works is {max(versions)}"
    return f"the highest opset that works is {min(versions) - 1}"


def convert_nodes(editor: Editor, source: int) -> list[Problem]:
    """Take every node of the editor's model from the opset `source` to the editor's. Returns those that cannot go."""
    model = editor.facts.model
    is_from_file = PRIVATE in model.private

    def convert(b: Editor, node: Node) -> None:
        if signature(node.op, source) is None:
            if is_from_file or not signature(node.op, b.opset):  # A plugin may write for the --opset given.
                _replace_experimental(b, node, source)
            return
        b.facts.fill_gaps(node, source)
        b.convert(node, source)
        if node in b.graph.nodes and any(value.shape is None for value in node.results):
            b.facts.infer(node, b.opset)  # Many operators have no shape inference below opset 6.

    nodes = [node for node in model.graph.all_nodes() if not node.domain]
    for node in nodes:
        _check_arguments(node, source)
    table = Rules()
    table.add(as_rule(convert), *{node.op for node in nodes})
    problems = rewrite(model.graph, table, editor, roots=editor.roots)
    model.opsets = model.opsets | {"": editor.opset}
    return problems


def _check_arguments(node: Node, opset: int) -> None:
    schema = signature(node.op, opset)
    if schema and (len(node.inputs) not in schema.input_counts or not schema.required <= node.attributes.keys()):
        raise ConvertorError(f"the model is not valid ONNX: {node.op} {node.label!r} has wrong inputs or attributes")


def _replace_experimental(b: Editor, node: Node, opset: int) -> None:
    """Some operators were taken out of ONNX altogether, but live on in old files."""
    require(node.op in EXPERIMENTAL_RULES, f"opset {opset} has no such operator")
    require(node.results and (node.operands or node.op == "ConstantFill"), "it has no input or no output")
    b.change(node, EXPERIMENTAL_RULES.for_node(node))


def prepare(model: Model) -> None:
    """Bring the model into the form that an editor works on: typed, and without functions."""
    inline_functions(model)
    declared = {value: value.shape for value in model.graph.outputs if value.shape}
    infer_anew(model)
    for value, shape in declared.items():  # An output keeps the names of its sizes, and those that inference misses.
        pairs = zip(shape, value.tensor_type.dims, strict=True)
        sizes = tuple(old if isinstance(old, str) or new is None else new for old, new in pairs)
        value.type = replace(value.tensor_type, shape=sizes)


def infer_anew(model: Model) -> None:
    """Infer the sizes of all computed values again, since exporters store those that held only for their example."""
    for body in list(model.graph.all_graphs())[1:]:  # IR version 3 lists a subgraph's weights among its inputs.
        body.inputs = [value for value in body.inputs if value.tensor is None]
    for node in model.graph.all_nodes():
        for value in node.results:
            if value.shape and not node.domain:
                value.type = replace(value.tensor_type, shape=(None,) * len(value.shape))
    infer_types(model)


def finish(model: Model) -> None:
    """Clean up after an editor's rewrites."""
    root = model.graph
    drop_unused(root)
    equalize_matmul_ranks(model)
    if model.opsets[""] < _FIRST_WITH_SUBGRAPH_WEIGHTS:  # IR version 3 has no initializers in subgraphs.
        for body in list(root.all_graphs())[1:]:
            root.parameters += body.parameters
            body.parameters = []
