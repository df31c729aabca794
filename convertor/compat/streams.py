"""Continues the sequences of the previous call, as CNTK does for `(data, seq_starts)`.

Only its PastValue nodes remember anything. Here their states become inputs, and what they read becomes outputs.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from convertor import Session
from convertor.cntk import add_node
from convertor.compat.errors import UnsupportedError
from convertor.compat.values import Batch, copied
from convertor.ir import Array, Graph, Model, Node, TensorType, Value

_States = dict[str, Array]
REMEMBERING = ("PastValue", "OptimizedRNNStack")


class Stream:
    def __init__(self, graph: Graph) -> None:
        self._previous: tuple[Model, dict[str, Batch]] | None = None
        self._states: _States | None = None
        """After a call in which all sequences began, only its data is kept: few programs go on to need the states."""
        self._shortest = 0
        self._reach = max(node.attributes.get("steps", 1) for node in graph.nodes if node.op in REMEMBERING)
        self._sessions: dict[tuple[bool, frozenset[str]], tuple[Model, Session]] = {}

    def run(
        self, model: Model, session: Session, feeds: dict[str, Batch], starts: Mapping[str, Sequence[bool]]
    ) -> dict[str, Any]:
        axes = frozenset(axis for axis, flags in starts.items() if not all(flags))
        if not axes:
            results = session.run(feeds)
            self._previous, self._states = (model, {name: copied(each) for name, each in feeds.items()}), None
            return results
        begins, *others = {tuple(map(bool, starts[axis])) for axis in axes}
        if others or (any(begins) and not all(each.batch for each in session.outputs.values())):
            raise UnsupportedError("this mix of sequences that begin and sequences that continue")
        if self._states is None and self._previous:
            self._remember(self._session(self._previous[0], axes, continues=False).run(self._previous[1]))
        if self._states is None or any(len(each) != len(begins) for each in self._states.values()):
            raise ValueError("a sequence can only continue one in the same place of the previous call's batch")
        if self._shortest < self._reach:
            # CNTK remembers only the previous call, and fills in the initial state for the steps before it.
            raise UnsupportedError("continuing after a chunk that is shorter than a delay")
        results = self._session(model, axes, continues=True).run(feeds | self._states)
        if any(begins):
            for name, fresh in self._session(model, axes, continues=False).run(feeds).items():
                for row in np.flatnonzero(begins):
                    results[name][row] = fresh[row]
        self._remember(results)
        return results

    def _remember(self, results: Mapping[str, Any]) -> None:
        read = {name.removeprefix("next "): each for name, each in results.items() if name.startswith("next ")}
        self._states = {name: np.array([steps[-1] for steps in sequences]) for name, sequences in read.items()}
        self._shortest = min((len(steps) for sequences in read.values() for steps in sequences), default=1)

    def _session(self, model: Model, axes: frozenset[str], *, continues: bool) -> Session:
        if (known := self._sessions.get((continues, axes))) is None or known[0] is not model:
            exposed = model.copy()
            _expose_states(exposed.graph, axes, continues)
            known = self._sessions[continues, axes] = model, Session(exposed)
        return known[1]


def _expose_states(graph: Graph, axes: Collection[str], continues: bool) -> None:
    nodes = [node for node in graph.nodes if node.output.tensor_type.sequence in axes]
    for node in graph.nodes:
        needs_all = node.op in ("OptimizedRNNStack", "UnpackSequence") or node.attributes.get("over") == "time"
        if needs_all and any(each.tensor_type.sequence in axes for each in node.operands):
            raise UnsupportedError(f"continuing a sequence through {node.op}, which needs all of it,")
    delays = [step for node in nodes if node.op == "PastValue" for step in _single_steps(graph, node)]
    for number, delay in enumerate(delays):
        name, source, type = f"state{number}", delay.operands[0], delay.output.tensor_type
        graph.outputs.append(add_node(graph, "Pass", source, name=f"next {name}"))
        graph.outputs[-1].uid = f"next {name}"
        if continues:
            graph.inputs.append(Value(name, TensorType(type.dtype, source.shape, batch=True)))
            delay.inputs = [source, graph.inputs[-1]]


def _single_steps(graph: Graph, delay: Node) -> list[Node]:
    """A delay of several steps as a chain, in which each link keeps one step."""
    count, (source, *initial) = delay.attributes.get("steps", 1), delay.operands
    if count > 1 and initial and initial[0].tensor_type.sequence:
        raise UnsupportedError("continuing a delay of several steps whose initial state is a sequence")
    delay.attributes["steps"], chain = 1, []
    for _ in range(count - 1):
        chain.append(graph.add(Node(delay.op, [source, *initial], [Value(type=delay.output.type)], delay.attributes)))
        source = chain[-1].output
    delay.set_input(0, source)
    return [*chain, delay]
