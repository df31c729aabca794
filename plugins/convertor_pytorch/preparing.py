"""Checks that an ONNX model can be written, and gives its values the types that the rules need."""

from __future__ import annotations

from onnx import defs

from convertor import ConvertorError, Report
from convertor.ir import Graph, Model, Node, upstream
from convertor.onnx import infer_types, inline_functions, to_message
from convertor_pytorch import rules  # noqa: F401 - Fills the table.
from convertor_pytorch.shape_inference import forget_sizes
from convertor_pytorch.translator import RULES

_NEWEST_KNOWN_OPSET = 23


def opset_of(model: Model) -> int:
    return model.opsets.get("", model.opsets.get("ai.onnx", 0))


def prepare(model: Model) -> None:
    inline_functions(model)
    _refuse_unknown_operators(model.graph)
    _refuse_unknown_attributes(model)
    to_message(model, Report())  # After ONNX's checker, the rules can trust the number and types of attributes.
    # Exporters often record the sizes of their example input even for axes that are free.
    for value in (value for node in model.graph.nodes for value in node.results):
        forget_sizes(value)
    infer_types(model)


def _refuse_unknown_operators(graph: Graph) -> None:
    needed, unknown = upstream(graph.outputs), dict[str, Node]()
    for outer in (node for node in graph.nodes if not needed.isdisjoint(node.results)):
        for node in (outer, *(inner for body in outer.subgraphs() for inner in body.all_nodes())):
            if node.domain not in ("", "ai.onnx"):
                unknown.setdefault(f"{node.domain}.{node.op}", node)
            elif node.op not in RULES and node.op != "Constant":
                unknown.setdefault(node.op, node)
    if unknown:
        count = "1 operator has" if len(unknown) == 1 else f"{len(unknown)} operators have"
        listed = ", ".join(f"{op} (node {node.label!r})" for op, node in unknown.items())
        raise ConvertorError(f"{count} no PyTorch form: {listed}", "--outputs converts the nodes that come earlier")


def _refuse_unknown_attributes(model: Model) -> None:
    """The rules would not notice an attribute that a later opset added."""
    for node in model.graph.all_nodes() if opset_of(model) > _NEWEST_KNOWN_OPSET else ():
        if node.op in RULES and defs.has(node.op, _NEWEST_KNOWN_OPSET):
            known = defs.get_schema(node.op, _NEWEST_KNOWN_OPSET).attributes
            if new := next((name for name in node.attributes if name not in known), None):
                raise ConvertorError(
                    f"node {node.label!r} ({node.op}) has no PyTorch form: it has the attribute {new!r}"
                )
