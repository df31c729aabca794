"""Applies the rules: first those that need no shapes, then the others, typing the graph as it goes."""

from __future__ import annotations

from dataclasses import replace

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.dialects.cntk.builder import producer_of
from convertor.dialects.cntk.inference import infer_types
from convertor.dialects.cntk.loops import all_inputs, is_delay, step_order
from convertor.ir import DType, Graph, Node, Rules, TensorType, components, upstream
from convertor.ir.walk import is_cycle
from convertor.passes.upgrade import flat_samples, images, old_operators
from convertor.passes.upgrade.editor import LAST_FLAT_VERSION, Editor


def upgrade_graph(graph: Graph, version: int, report: Report) -> Editor:
    editor = Editor(graph, version, report)
    old_operators.upgrade_inputs_and_parameters(editor)
    built_in = [node for node in graph.nodes if not node.domain]
    for node in built_in:
        node.op = old_operators.NEW_NAMES.get(node.op, node.op)
    editor.upgrade(old_operators.RULES, built_in)

    rules = Rules(flat_samples.RULES, images.RULES)
    if version <= LAST_FLAT_VERSION:
        rules = Rules(rules, flat_samples.FLAT_RULES)
    needed = upstream((node.output for node in graph.nodes if node.op in rules and not node.domain), all_inputs)
    for component in components([node for node in graph.nodes if not needed.isdisjoint(node.results)], all_inputs):
        if is_cycle(component, all_inputs):
            _upgrade_loop(editor, rules, component)
        else:
            _upgrade_node(editor, rules, component[0])
    return editor


def _upgrade_node(editor: Editor, rules: Rules, node: Node) -> None:
    editor.upgrade(rules, [node])
    if node in editor.graph.nodes:
        editor.infer(node)


def _upgrade_loop(editor: Editor, rules: Rules, loop: list[Node]) -> None:
    """Upgrade a loop's nodes in the order of one time step, taking each delay's shape from the file."""
    try:
        order = step_order(loop)
    except ConvertorError:  # The cycle has no delay. Type inference reports that later.
        order = loop
    for node in loop:
        node.output.type = None
    fed = (type for node in loop for value in node.operands if (type := value.known_type) and type.batch)
    like = next(fed, TensorType(DType.FLOAT32, (), batch=True))
    delays = [node for node in loop if is_delay(node)]
    for node in delays:
        if "shape" in node.attributes:
            node.output.type = replace(like, shape=node.attributes["shape"], sparse=False)
    editor.added.clear()
    for node in order:
        if not is_delay(node):
            _upgrade_node(editor, rules, node)
    if editor.version <= LAST_FLAT_VERSION:
        for node in delays:
            node.inputs = [flat_samples.flattened(editor, value) for value in node.operands]
    part = Graph()
    for node in (*loop, *map(producer_of, editor.added)):
        if node in editor.graph.nodes:
            part.add(node)
    infer_types(part)
