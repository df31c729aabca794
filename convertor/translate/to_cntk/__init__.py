"""Translates a model from the `onnx` dialect to the `cntk` dialect."""

from __future__ import annotations

from functools import partial

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.dialects.cntk.deviations import deviations
from convertor.dialects.onnx.facts import Facts
from convertor.dialects.onnx.normal_form import normalize
from convertor.ir import Model, Node, Problem, Rule, prune, refusal
from convertor.passes.fold import fold_constants
from convertor.translate.to_cntk import interface, rules  # noqa: F401 - `rules` fills RULES.
from convertor.translate.to_cntk.idioms import recognize_idioms
from convertor.translate.to_cntk.nodes import translate_nodes, unknown_operators
from convertor.translate.to_cntk.translator import RULES, Translator


def translated_operators() -> dict[str, str]:
    """The ONNX operators that have a rule, each with its limits in words."""
    return {op: RULES.for_op(op)[0].doc for op in sorted(RULES)}


def to_cntk(model: Model, report: Report) -> Model:
    """Translate a pruned model, which is changed on the way and cannot be used afterwards."""
    facts = normalize(model, report, RULES)
    source, b = model.graph, _first_that_translates(facts, recognize_idioms(facts))
    outputs = interface.add_outputs(b, source)
    for note in b.report.notes:
        report.note(note)
    inputs = list(b.graph.inputs)
    prune(b.graph)
    b.tie_transposed_weights()
    b.graph.inputs = inputs
    by_name = {value.name: value for value in b.graph.values()}
    survivors = {value: by_name[value.label] for value in b.operands if value.label in by_name}
    interface.carry_groups(source, b.graph, survivors | outputs)
    fold_constants(b.graph)
    if problems := deviations(b.graph):
        raise refusal(
            [Problem(node, ConvertorError(error.message)) for node, error in problems], "would be wrong in CNTK"
        )
    return Model(b.graph, "cntk")


def _first_that_translates(facts: Facts, idioms: dict[Node, Rule]) -> Translator:
    """Try each layout of the inputs. If all fail, report the one that got furthest."""
    source = facts.model.graph
    attempts: list[list[Problem]] = []
    input_errors: list[ConvertorError] = []
    for layout in interface.candidate_layouts(source):
        b = Translator(facts, idioms, layout.batch_size)
        inputs = interface.Inputs(b, single_sample=not layout.batch_axes)
        try:
            b.operands = {value: inputs.add(value, layout.batch_axes.get(value)) for value in source.inputs}
        except ConvertorError as error:
            input_errors.append(error)
            continue
        attempts.append(translate_nodes(b, source, partial(inputs.stand_in, layout=layout)))
        if not attempts[-1]:
            return b
    # Unknown operators are reported before a fault in the inputs, since no option helps against them.
    if problems := min(attempts, key=len) if attempts else unknown_operators(source, idioms):
        raise refusal(problems, "cannot be converted to CNTK", "--outputs converts the part of the model before them")
    raise input_errors[0]
