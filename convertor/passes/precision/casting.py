"""Carries out a plan: changes the sources of values, and casts wherever a reader wants another type."""

from __future__ import annotations

from dataclasses import replace

from convertor.dialects.precision import Answers, Read, float_of, is_cast, with_dtype
from convertor.ir import DType, Graph, Node, Value
from convertor.passes.precision.network import Network
from convertor.passes.precision.numbers import converted, holds
from convertor.passes.precision.plan import Plan


def apply_plan(network: Network, plan: Plan, answers: Answers) -> None:
    casts = [slot.node for slot in network.slots if slot.node and slot.adapts and slot.results and is_cast(slot.node)]
    were_used = {node: bool(node.output.uses) for node in casts}
    _change_sources(network, plan, answers)
    caster = _Caster(network, answers)
    for slot in network.slots:
        if not slot.adapts:
            for read in slot.reads:
                caster.serve(read, plan.dtypes[slot])
    _drop_idle_casts(network, answers, were_used)
    answers.finish()


def _change_sources(network: Network, plan: Plan, answers: Answers) -> None:
    changed: dict[Node, None] = {}
    for value, slot in network.source.items():
        dtype = plan.dtypes[slot]
        if float_of(value.type) is not dtype:
            value.type = with_dtype(value.type, dtype)
            if value.tensor is not None:
                value.tensor = converted(value.tensor, dtype)
            if value.producer:
                changed[value.producer] = None
    for node in changed:
        answers.retype(node)


class _Caster:
    """A value is cast once to a type, in the graph that defines it, and so outside the loops that only read it."""

    def __init__(self, network: Network, answers: Answers) -> None:
        self._network, self._answers = network, answers
        self._made: dict[tuple[Value, DType], Value] = {}

    def serve(self, read: Read, dtype: DType) -> None:
        value = read.value
        if float_of(value.type) is dtype:
            return
        if isinstance(read.owner, Node):
            read.owner.set_input(read.position, self._uncast(value, dtype) or self._cast(value, dtype))
        else:
            read.owner.outputs[read.position] = self._cast(value, dtype, is_output=read.owner is self._network.root)

    def _uncast(self, value: Value, dtype: DType) -> Value | None:
        """What the value was widened from, if that has the type."""
        if value.producer and is_cast(value.producer) and holds(float_of(value.type) or dtype, dtype):
            source = value.producer.operands[0]
            return source if float_of(source.type) is dtype else None
        return None

    def _cast(self, value: Value, dtype: DType, *, is_output: bool = False) -> Value:
        """The outputs come first among the slots, so the cast that makes one is always a new one."""
        if (value, dtype) not in self._made:
            type = with_dtype(value.type, dtype)
            result = self._take_over(value) if is_output else Value(f"{value.label}_{dtype}".lstrip("_"))
            result.type = type
            self._network.home[value].add(self._answers.cast(value, result))
            self._made[value, dtype] = result
        return self._made[value, dtype]

    def _take_over(self, output: Value) -> Value:
        """A value that goes by the output's names from now on."""
        result = replace(output, tensor=None, private={})
        output.name, output.uid, output.aliases = f"{output.label}_{float_of(output.type)}", "", ()
        output.doc, output.metadata = "", {}
        for members in self._network.root.groups.values():
            members[:] = [result if each is output else each for each in members]
        return result


def _drop_idle_casts(network: Network, answers: Answers, were_used: dict[Node, bool]) -> None:
    graphs: list[Graph] = list(network.root.all_graphs())
    roots = {value for graph in graphs for values in (graph.outputs, *graph.groups.values()) for value in values}
    for node, was_used in were_used.items():
        source, result = node.operands[0], node.output
        is_idle = float_of(source.type) is float_of(result.type)
        if result in roots:
            if is_idle:
                answers.make_identity(node)
        elif is_idle or (was_used and not result.uses):
            for reader, position in list(result.uses):
                reader.set_input(position, source)
            network.home[result].remove(node)
