"""Recurrent loops: the strongly connected components of a graph, in which every cycle has a delay node."""

from __future__ import annotations

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.binding import traits_of
from convertor.ir import Graph, Node, Value, components
from convertor.ir.walk import Reads, is_cycle

DELAYS = ("PastValue", "FutureValue")


def is_delay(node: Node) -> bool:
    return node.op in DELAYS and not node.domain


def all_inputs(node: Node) -> list[Value]:
    return node.operands


def data_inputs(node: Node) -> list[Value]:
    """The inputs whose elements the node reads."""
    layout = traits_of(node).layout_inputs
    return [value for position, value in enumerate(node.operands) if position not in layout]


def loops_of(graph: Graph) -> list[list[Node]]:
    return [component for component in components(graph.nodes, all_inputs) if is_cycle(component, all_inputs)]


def check_directions(loop: list[Node]) -> None:
    for component in components(loop, data_inputs):
        delays = {node.op: node for node in component if is_delay(node)}
        if len(delays) > 1:
            past, future = (repr(delays[op].label) for op in DELAYS)
            raise ConvertorError(f"its loop runs both ways, through PastValue {past} and FutureValue {future}")


def step_order(loop: list[Node], edges: Reads = all_inputs) -> list[Node]:
    """The nodes of a loop, sorted for one time step. A delay reads an earlier step, so it need not follow its input."""

    def within_step(node: Node) -> list[Value]:
        return node.operands[1:] if is_delay(node) else list(edges(node))

    ordered = components(loop, within_step)
    for component in ordered:
        if is_cycle(component, within_step):
            raise ConvertorError(
                f"node {component[0].label!r} depends on itself with no PastValue or FutureValue between"
            )
    return [node for (node,) in ordered]
