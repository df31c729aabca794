"""Brings any ONNX model into the one form that translations read."""

from __future__ import annotations

from collections.abc import Container

from onnx import defs

from convertor.core.errors import ConvertorError, listing
from convertor.core.report import Report
from convertor.dialects.onnx.checking import check_nodes
from convertor.dialects.onnx.facts import Facts
from convertor.dialects.onnx.functions import inline_functions
from convertor.dialects.onnx.model_encoding import encode
from convertor.dialects.onnx.opsets import convert_nodes, infer_anew
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.table import EXPERIMENTAL_RULES, NEWEST_OPSET
from convertor.dialects.onnx.parts import parts_of
from convertor.dialects.onnx.plain_forms import restore_plain_forms
from convertor.dialects.onnx.simplifying import drop_unused
from convertor.dialects.onnx.single_node import operators_with_functions
from convertor.ir import (
    Graph,
    Model,
    Node,
    Problem,
    Rule,
    Rules,
    Value,
    reads,
    refusal,
    rewrite,
    sorted_nodes,
    upstream,
)

# Before it, ONNX infers wrong sizes for some nodes, such as a Slice or a pooling that rounds up.
_FIRST_WITH_RIGHT_SIZES = 22


def normalize(model: Model, report: Report, supported: Container[str] | None = None) -> Facts:
    """Change the model into a checked and typed one without functions, at the newest opset that convertor knows.

    Inputs that have a default become parameters, and the inner and output sizes that the file states are inferred
    anew. No weight is copied or folded. `supported` has the operators that the caller has rules for. Any other is
    replaced by the function that defines it where ONNX has one, and is otherwise left for the caller to refuse.
    """
    graph = model.graph
    if defaults := [repr(value.label) for value in graph.inputs if value.tensor is not None]:
        report.note(f"inputs that have a default became parameters: {listing(defaults, 4)}")
        graph.inputs[:] = [value for value in graph.inputs if value.tensor is None]
    inline_functions(model)
    restore_plain_forms(graph)
    drop_unused(graph)
    if (stated := model.opsets.setdefault("", NEWEST_OPSET)) > defs.onnx_opset_version():
        model.opsets[""] = defs.onnx_opset_version()
        report.warn(f"the operators of opset {stated} were read by their meaning in opset {model.opsets['']}")
    source = model.copy()
    try:
        facts = _raised(model, supported)
        for part in parts_of(model):
            check_nodes(encode(part, Report()).message)
    except ConvertorError:
        _refuse_unknown(source.graph, supported or ())  # No option helps against those, so they come first.
        raise
    except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError):
        check_nodes(encode(source, Report()).message)  # The rules expect valid nodes.
        raise
    return facts


def _raised(model: Model, supported: Container[str] | None) -> Facts:
    source = model.opsets[""]
    infer_anew(model)
    editor = Editor(model, NEWEST_OPSET, translating=True)
    if problems := convert_nodes(editor, source):
        raise refusal(problems, "cannot be read")
    if supported is not None:
        _expand_unsupported(editor, supported)
    drop_unused(model.graph)
    if source < _FIRST_WITH_RIGHT_SIZES:
        infer_anew(model)
        editor.facts.forget_constants()
        _fill_gaps(editor.facts, model.graph)
    return editor.facts


def _fill_gaps(facts: Facts, graph: Graph) -> None:
    for node in sorted_nodes(graph.nodes):
        for body in node.subgraphs():
            _fill_gaps(facts, body)
        facts.fill_gaps(node)


def _expand_unsupported(editor: Editor, supported: Container[str]) -> None:
    def is_supported(node: Node) -> bool:
        return node.op == "Constant" or node.op in supported

    def expand(b: Editor, node: Node, *_: Value | None) -> list[Value | None] | None:
        for value in node.operands:
            b.facts.is_trained(value)  # Settle it now: the operator says more about its inputs than its body does.
        mark = b.graph.mark()
        results = b.expand(node, b.opset)
        built = set(b.graph.nodes_since(mark))
        needed = upstream(filter(None, results or ()), lambda each: reads(each) if each in built else ())
        # If the body cannot be translated either, the refusal should name the node that the user knows.
        nodes = built.intersection(value.producer for value in needed)
        return results if all(is_supported(each) or each.op in defined for each in nodes) else None

    defined = {op for op in operators_with_functions() if op not in supported}
    rules = Rules()
    rules.add(Rule(expand), *defined)
    rewrite(editor.root, rules, editor, again=True)  # A node that is refused stays, for the caller to name.


def _refuse_unknown(graph: Graph, supported: Container[str]) -> None:
    error = ConvertorError("the operator is not one of standard ONNX")
    unknown = [
        Problem(node, error)
        for node in graph.all_nodes()
        if node.domain or not (node.op in supported or defs.has(node.op) or node.op in EXPERIMENTAL_RULES)
    ]
    if unknown:
        raise refusal(unknown, "cannot be converted", "--outputs converts the part of the model before them") from None
