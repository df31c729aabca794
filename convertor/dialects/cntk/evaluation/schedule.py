"""Computes each node once, and lets go of each value after its last reader."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.binding import declaration_of
from convertor.dialects.cntk.evaluation.kernels import Disturbance, Kernel
from convertor.dialects.cntk.evaluation.packing import Packed
from convertor.dialects.cntk.evaluation.sequences import KERNELS
from convertor.dialects.cntk.evaluation.stepping import Loop
from convertor.dialects.cntk.loops import all_inputs
from convertor.dialects.cntk.operator import Operator
from convertor.dialects.cntk.problems import Problem
from convertor.ir import Graph, Value, components, upstream
from convertor.ir.walk import is_cycle


def unevaluable(graph: Graph) -> list[Problem]:
    """The declared nodes that have no kernel."""
    problems = []
    for node in graph.nodes:
        if declaration := declaration_of(node):
            lacking = declaration not in KERNELS and declaration.evaluate is Operator.evaluate
            if declaration.refusal or lacking:
                problems.append(Problem(node, ConvertorError(declaration.refusal or "it has no NumPy kernel")))
    return problems


def evaluate_graph(
    graph: Graph, inputs: Mapping[Value, Packed], wanted: Collection[Value], disturb: Disturbance | None = None
) -> dict[Value, Packed]:
    """The wanted values of an upgraded, typed graph. Where no input has lengths, each step is a sample of its own."""
    needed = upstream(wanted, all_inputs)
    nodes = [node for node in graph.nodes if not needed.isdisjoint(node.results)]
    readers = Counter([*wanted, *(value for node in nodes for value in node.operands)])
    known = dict(inputs)

    def fetch(value: Value) -> Packed:
        if value not in known and value.tensor is not None:
            # Weights lie anywhere in their file, and BLAS takes only aligned arrays.
            known[value] = Packed(np.require(value.tensor.numpy(), requirements="A")[None])
        return known[value]

    with np.errstate(all="ignore"):
        for component in components(nodes, all_inputs):
            read = [value for node in component for value in node.operands]
            made = dict.fromkeys(value for node in component for value in node.results)
            readers.subtract(read)
            if is_cycle(component, all_inputs):
                outer = {value: fetch(value) for value in read if value not in made}
                known |= Loop(component, outer, disturb).run([value for value in made if readers[value]])
            else:
                known |= Kernel(component[0], disturb)([fetch(value) for value in read])
            for value in (*read, *made):
                if not readers[value]:
                    known.pop(value, None)
    return {value: fetch(value) for value in wanted}
