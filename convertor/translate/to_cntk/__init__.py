"""Translates a model from the `onnx` dialect to the `cntk` dialect."""

from __future__ import annotations

from contextlib import suppress
from functools import cache

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.dialects.cntk.operator import require
from convertor.dialects.cntk.problems import Problem, refusal
from convertor.dialects.onnx.functions import inline_functions
from convertor.dialects.onnx.inference import check, infer_types
from convertor.ir import Model, Node, TensorType, UniqueNames, Value, prune
from convertor.passes.fold import fold_constants
from convertor.translate.to_cntk import interface, rules  # noqa: F401 - `rules` fills the table.
from convertor.translate.to_cntk.idioms import recognize_idioms
from convertor.translate.to_cntk.layouts import Layout, candidate_layouts
from convertor.translate.to_cntk.nodes import rule_for, translate_nodes
from convertor.translate.to_cntk.operand import Operand
from convertor.translate.to_cntk.parameters import tie_transposed_weights
from convertor.translate.to_cntk.table import TRANSLATIONS, Rule
from convertor.translate.to_cntk.translator import Translator

LOWEST_OPSET = 7
NEWEST_OPSET = 29


def translated_operators() -> dict[str, str]:
    """The ONNX operators that can be translated, each with its limits in words."""
    return {op: TRANSLATIONS[op].limits for op in sorted(TRANSLATIONS)}


def to_cntk(model: Model, report: Report) -> Model:
    """Translate a pruned model, which is changed on the way and cannot be used afterwards."""
    source = model.graph
    opset = model.opsets.get("", model.opsets.get("ai.onnx", LOWEST_OPSET))
    require(opset >= LOWEST_OPSET, f"opset {opset} is too old to translate", "convert it with --opset 18 first")
    if opset > NEWEST_OPSET:
        report.warn(f"the operators of opset {opset} were translated by their meaning in opset {NEWEST_OPSET}")
    _check_valid(model)
    if model.functions:
        distinct = {(each.domain, each.name) for each in model.functions}
        require(len(distinct) == len(model.functions), "overloaded functions are not translated", "use onnx.inliner")
        inline_functions(model)
        prune(model.graph)
    interface.freeze_defaults(source, report)
    b = _first_that_translates(model, opset, recognize_idioms(model))
    outputs = interface.add_outputs(b, source)
    for note in b.report.notes:
        report.note(note)
    inputs = list(b.graph.inputs)
    prune(b.graph)
    tie_transposed_weights(b)
    b.graph.inputs = inputs
    by_name = {value.name: value for value in b.graph.values()}
    survivors = {value: by_name[value.label] for value in b.operands if value.label in by_name}
    interface.carry_groups(source, b.graph, survivors | outputs)
    fold_constants(b.graph)
    return Model(b.graph, "cntk")


def _check_valid(model: Model) -> None:
    """The rules rely on valid nodes. They work out all shapes, so those that the file states are dropped."""
    outputs = set(model.graph.outputs)
    for node in model.graph.nodes:
        for value in node.results:
            if value not in outputs:
                value.type = None
    try:
        check(model)
    except ConvertorError:
        local = {(function.domain, function.name) for function in model.functions}
        _refuse_unknown([node for node in model.graph.all_nodes() if (node.domain, node.op) not in local])
        raise


def _refuse_unknown(nodes: list[Node]) -> None:
    """Unknown operators are reported before other errors, since no option helps against them."""
    problems = []
    for node in nodes:
        try:
            rule_for(node)
        except ConvertorError as error:
            problems.append(Problem(node, error))
    if problems:
        raise _refusal(problems) from None


def _refusal(problems: list[Problem]) -> ConvertorError:
    return refusal(problems, "cannot be converted to CNTK", "--outputs converts the part of the model before them")


def _first_that_translates(model: Model, opset: int, idioms: dict[Node, Rule]) -> Translator:
    """Try each layout of the inputs. If all fail, report the one that got furthest."""
    source = model.graph
    labels = [value.label for graph in source.all_graphs() for value in graph.values()]
    failures: list[tuple[int, ConvertorError]] = []
    for layout in candidate_layouts(source):
        b = Translator(Report(), UniqueNames(labels), opset, layout.batch_size, interface.float_type(source))
        b.graph.name, b.idioms = source.name, idioms
        inputs = interface.Inputs(b, single_sample=not layout.batch_axes)
        try:
            b.operands = {value: inputs.add(value, layout.batch_axes.get(value)) for value in source.inputs}
        except ConvertorError as error:
            failures.append((len(labels) + 1, error))
            continue
        problems = translate_nodes(b, source, _StandIns(model, layout, inputs))
        if not problems:
            return b
        failures.append((len(problems), _refusal(problems)))
    count, failure = min(failures, key=lambda each: each[0])
    if count > len(labels):
        _refuse_unknown([node for node in source.all_nodes() if node not in idioms])
    raise failure


class _StandIns:
    """Makes an input in place of a value that could not be translated, if ONNX's shape inference knows its type."""

    def __init__(self, model: Model, layout: Layout, inputs: interface.Inputs) -> None:
        self._inputs = inputs
        self._infer_types = cache(lambda: infer_types(model))
        self._batch_sizes = {value.tensor_type.dims[axis] for value, axis in layout.batch_axes.items()}
        self._is_unbatched = layout.batch_size == 1

    def __call__(self, value: Value) -> Operand | None:
        with suppress(ConvertorError):
            self._infer_types()
            type = value.type
            # Integers are mostly shapes, for which a stand-in would only cause more errors.
            if (
                isinstance(type, TensorType)
                and type.dtype
                and type.dtype.is_float
                and None not in (type.shape or [None])
            ):
                axis = next((axis for axis, size in enumerate(type.dims) if size in self._batch_sizes), None)
                if axis is not None or self._is_unbatched:
                    return self._inputs.operand(value, axis)
        return None
