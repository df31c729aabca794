"""`onnx` → `cntk`."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from convertor.core.errors import ConvertorError, about
from convertor.core.report import Report
from convertor.dialects.cntk.operator import require
from convertor.dialects.cntk.problems import Problem, refusal
from convertor.dialects.onnx.functions import inline_functions
from convertor.dialects.onnx.inference import check, constant_of
from convertor.ir import Graph, Model, Node, UniqueNames, Value, prune, sorted_nodes
from convertor.passes.fold import fold_constants
from convertor.translate.to_cntk import interface, rules  # noqa: F401 - `rules` fills the table.
from convertor.translate.to_cntk.folding import folded
from convertor.translate.to_cntk.idioms import recognize_idioms
from convertor.translate.to_cntk.operand import Operand, require_modest_when_dense
from convertor.translate.to_cntk.table import TRANSLATIONS, Rule
from convertor.translate.to_cntk.translator import Translator

LOWEST_OPSET = 7
NEWEST_OPSET = 29
_REASONS = {
    **dict.fromkeys(("LSTM", "GRU", "RNN"), "recurrent nodes are not translated"),
    **dict.fromkeys(("Scan", "Loop", "If"), "control flow is not translated"),
}


def translated_operators() -> dict[str, str]:
    """The ONNX operators that have a CNTK form, each with its limits in words."""
    return {op: TRANSLATIONS[op].limits for op in sorted(TRANSLATIONS)}


def to_cntk(model: Model, report: Report) -> Model:
    """Translate a pruned model. It is used up."""
    source = model.graph
    opset = model.opsets.get("", model.opsets.get("ai.onnx", LOWEST_OPSET))
    require(opset >= LOWEST_OPSET, f"opset {opset} is too old to translate", "raise it with onnx.version_converter")
    if opset > NEWEST_OPSET:
        report.warn(f"the operators of opset {opset} were translated by their meaning in opset {NEWEST_OPSET}")
    _check_valid(model)
    if model.functions:
        distinct = {(each.domain, each.name) for each in model.functions}
        require(len(distinct) == len(model.functions), "overloaded functions are not translated", "use onnx.inliner")
        inline_functions(model)
        prune(model.graph)
    interface.freeze_defaults(source, report)
    idioms = recognize_idioms(model)
    names = UniqueNames(value.label for value in source.values())
    b = Translator(report, names, opset, interface.fixed_batch_size(source), interface.real_type(source))
    b.graph.name = source.name
    operands = _translate_nodes(b, source, idioms)
    outputs = interface.add_outputs(b, source, operands)
    inputs = list(b.graph.inputs)
    prune(b.graph)
    b.graph.inputs = inputs
    by_name = {value.name: value for value in b.graph.values()}
    survivors = {value: by_name[value.label] for value in operands if value.label in by_name}
    interface.carry_groups(source, b.graph, survivors | outputs)
    fold_constants(b.graph)
    return Model(b.graph, "cntk")


def _check_valid(model: Model) -> None:
    """The rules rely on valid nodes. Shapes are worked out afresh, so those that the file states do not matter."""
    outputs = set(model.graph.outputs)
    for node in model.graph.nodes:
        for value in node.results:
            if value not in outputs:
                value.type = None
    try:
        check(model)
    except ConvertorError:
        local = {(function.domain, function.name) for function in model.functions}
        nodes = [node for node in model.graph.nodes if (node.domain, node.op) not in local]
        if unknown := [Problem(node, _no_rule(node)) for node in nodes if _rule_for(node) is None]:
            raise _refusal(unknown) from None
        raise


def _rule_for(node: Node) -> Rule | None:
    return TRANSLATIONS[node.op].rule if node.domain in ("", "ai.onnx") and node.op in TRANSLATIONS else None


def _no_rule(node: Node) -> ConvertorError:
    if node.domain:
        return ConvertorError(f"operators of the domain {node.domain!r} are not translated")
    return ConvertorError(_REASONS.get(node.op, "it has no CNTK form"))


def _refusal(problems: list[Problem]) -> ConvertorError:
    return refusal(problems, "cannot be converted to CNTK", "--outputs converts nodes that come earlier")


def _translate_nodes(b: Translator, source: Graph, idioms: Mapping[Node, Rule]) -> dict[Value, Operand]:
    operands: dict[Value, Operand] = {}
    problems: list[Problem] = []
    nodes = sorted_nodes(source.nodes)
    try:
        operands = {value: interface.add_input(b, value) for value in source.inputs}
    except ConvertorError:
        if all(node in idioms or _rule_for(node) for node in nodes):
            raise  # Otherwise the operators matter more: no option helps against them.
    for value in source.parameters:
        if tensor := constant_of(value, source):
            with about(f"parameter {value.label!r}"):
                require_modest_when_dense(value.tensor)
                operands[value] = Operand(tensor, tensor.shape, tensor.dtype, name=value.label)
    roots = set(source.outputs)
    for node in nodes:
        try:
            rule = idioms.get(node) or _rule_for(node)
            if rule is None:
                raise _no_rule(node)
            if all(value in operands for value in node.operands):
                operands |= _translate(b, rule, node, [operands[each] if each else None for each in node.inputs], roots)
        except ConvertorError as error:
            problems.append(Problem(node, error))
    if problems:
        raise _refusal(problems)
    return operands


def _translate(
    b: Translator, rule: Rule, node: Node, inputs: list[Operand | None], roots: set[Value]
) -> dict[Value, Operand]:
    b.node = node
    for name in node.attributes:
        require(_takes(rule, name), f"its attribute {name!r} is not translated")
    built = (rule is _rule_for(node) and folded(node, inputs)) or rule(b, *inputs, **node.attributes)
    results = [built] if isinstance(built, Operand) else built
    sources, named = {x.source for x in inputs if x}, {}
    for position, value in enumerate(node.outputs):
        if value is not None and (value.uses or value in roots):
            require(position < len(results), f"its output {position + 1} is not translated")
            named[value] = _named(b, results[position], value, is_new=results[position].source not in sources)
    return named


def _named(b: Translator, x: Operand, value: Value, *, is_new: bool) -> Operand:
    """Weights keep their own name through a reshape or transposition; anything else takes the ONNX value's."""
    if not isinstance(x.source, Value):
        return x if x.name else replace(x, name=value.label)
    if is_new and x.source.producer is not None and x.source.name.startswith(f"{b.node.label}/"):
        x.source.name = b.kept_name(value.label)
        if x.source is x.source.producer.output:
            x.source.producer.name = b.node.name or value.label
    return replace(x, name=value.label)


@cache
def _takes(rule: Rule, attribute: str) -> bool:
    parameters = inspect.signature(rule).parameters
    return attribute in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())
