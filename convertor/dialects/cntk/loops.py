"""Recurrent loops: the strongly connected components of a graph, each closed by delay nodes."""

from __future__ import annotations

from convertor.errors import ConvertorError
from convertor.ir import Node, Value, components
from convertor.ir.walk import Reads, is_cycle

DELAYS = ("PastValue", "FutureValue")


def is_delay(node: Node) -> bool:
    return node.op in DELAYS and not node.domain


def all_inputs(node: Node) -> list[Value]:
    return node.operands


def step_order(loop: list[Node], edges: Reads = all_inputs) -> list[Node]:
    """The nodes of a loop in the order of one time step, in which a delay does not wait for what it delays."""

    def within_step(node: Node) -> list[Value]:
        return node.operands[1:] if is_delay(node) else list(edges(node))

    ordered = components(loop, within_step)
    for component in ordered:
        if is_cycle(component, within_step):
            raise ConvertorError(
                f"node {component[0].label!r} depends on itself with no PastValue or FutureValue between"
            )
    return [node for (node,) in ordered]
