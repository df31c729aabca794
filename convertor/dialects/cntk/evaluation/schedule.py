"""Plans the order of the nodes once, and frees each value after its last reader."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.binding import declaration_of
from convertor.dialects.cntk.evaluation.kernels import Disturbance, Kernel
from convertor.dialects.cntk.evaluation.loops import Loop
from convertor.dialects.cntk.evaluation.packing import Packed
from convertor.dialects.cntk.evaluation.sequences import KERNELS
from convertor.dialects.cntk.loops import all_inputs
from convertor.dialects.cntk.operator import Operator
from convertor.dialects.cntk.shapes import size_of
from convertor.ir import Graph, Node, Problem, Value, components, upstream
from convertor.ir.walk import is_cycle

# An evaluator keeps constants between runs up to this total, since each may be a copy.
_KEPT_BYTES = 2**26


def unevaluable(graph: Graph) -> list[Problem]:
    """The declared nodes that have no kernel."""
    problems = []
    for node in graph.nodes:
        if declaration := declaration_of(node):
            lacking = declaration not in KERNELS and declaration.evaluate is Operator.evaluate
            if declaration.refusal or lacking:
                problems.append(Problem(node, ConvertorError(declaration.refusal or "it has no NumPy kernel")))
    return problems


class _Step(NamedTuple):
    compute: Kernel | Loop
    freed: list[Value]


class Evaluator:
    """Computes values of an upgraded, typed graph, which must not change between runs."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._plans: dict[object, list[_Step]] = {}
        self._kernels: dict[Node, Kernel] = {}
        self._constants: dict[Value, Packed] = {}
        self._room = _KEPT_BYTES

    def run(
        self,
        inputs: Mapping[Value, Packed],
        wanted: Sequence[Value],
        disturb: Disturbance | None = None,
        first_rows: Mapping[Value, int] = {},
    ) -> dict[Value, Packed]:
        """If no input has lengths, each step of a sequence is a sample of its own.

        Of the values in `first_rows`, only so many rows are kept, unless they are sequences.
        """
        known, kept = dict(inputs), {value: inputs.get(value) for value in wanted}
        with np.errstate(all="ignore"):
            key = (tuple(wanted), disturb is None)
            if key not in self._plans:
                self._plans[key] = self._plan(wanted, folding=disturb is None)
            for compute, freed in self._plans[key]:
                results = compute([known.get(value) or self._constant(value) for value in compute.reads], disturb)
                for value in compute.writes:
                    result = results.pop(0)
                    if value is not None:
                        known[value] = result
                        if value in kept:
                            is_cut = value in first_rows and result.lengths is None
                            kept[value] = Packed(result.rows[: first_rows[value]].copy()) if is_cut else result
                for value in freed:
                    known.pop(value, None)
        return {value: result or self._constant(value) for value, result in kept.items()}

    def _plan(self, wanted: Sequence[Value], *, folding: bool) -> list[_Step]:
        """With `folding`, the nodes that read only constants are computed now, and left out of the plan."""
        needed = upstream(wanted, all_inputs)
        nodes = [node for node in self._graph.nodes if not needed.isdisjoint(node.results)]
        readers, results = Counter(value for node in nodes for value in node.operands), set(wanted)
        fixed = {value for value in needed if value.tensor is not None} - set(self._graph.inputs)
        steps = []
        for component in components(nodes, all_inputs):
            read = [value for node in component for value in node.operands]
            made = [value for node in component for value in node.results]
            readers.subtract(read)
            compute: Kernel | Loop
            if is_cycle(component, all_inputs):
                compute = Loop(component, [value for value in made if readers[value] or value in results])
            else:
                compute = self._kernels[component[0]] = self._kernels.get(component[0]) or Kernel(component[0])
                if folding and fixed.issuperset(read) and self._fold(compute):
                    fixed.update(made)
                    continue
            steps.append(_Step(compute, [value for value in (*read, *made) if not readers[value]]))
        return steps

    def _fold(self, kernel: Kernel) -> bool:
        """Keep the result of a node that reads only constants, if there is room for it."""
        result, size = kernel.node.output, size_of(kernel.node.output.tensor_type.dims)
        if result not in self._constants:
            fits = isinstance(size, int) and 8 * size <= self._room
            if not (fits and kernel.operator.deterministic and len(kernel.writes) == 1):
                return False
            self._constants[result] = kernel(list(map(self._constant, kernel.reads)))[0]
            self._room -= self._constants[result].rows.nbytes
        return True

    def _constant(self, value: Value) -> Packed:
        if (constant := self._constants.get(value)) is not None:
            return constant
        assert value.tensor is not None, f"nothing is given for {value.label!r}"
        array = value.tensor.numpy()[None]
        if array.nbytes > self._room:
            return Packed(array)
        # Weights lie at any offset in their file, and BLAS takes only aligned arrays.
        self._constants[value] = Packed(np.require(array, None, "A"))
        self._room -= array.nbytes
        return self._constants[value]
