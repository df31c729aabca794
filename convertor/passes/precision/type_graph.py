"""A model as the precision pass sees it: slots, joined by the floating-point values between them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable

from convertor.dialects.precision import Answers, Read, Role, Slot, float_of
from convertor.ir import DType, Graph, SparseTensor, Tensor, TensorType, Value
from convertor.passes.precision.numbers import Extent, extent_of

_FEW = 1024


class Network:
    """Each floating-point value has one slot as its `source`, and each place that reads it is in one of `readers`."""

    def __init__(self, root: Graph, answers: Answers, *, keep_interface: bool) -> None:
        self.root = root
        self.home: dict[Value, Graph] = {}
        self.constants: dict[Value, Tensor | SparseTensor] = {}
        self._extents: dict[Value, Extent] = {}
        self.slots = _interface_slots(root, keep_interface)
        for graph in root.all_graphs():
            self.home.update(dict.fromkeys(graph.values(), graph))
            self._add_contents(graph, answers)
        self._add_the_unchangeable()
        self._link()
        self._join_the_uncastable()

    def extent(self, value: Value) -> Extent:
        if value not in self._extents:
            self._extents[value] = extent_of(self.constants[value])
        return self._extents[value]

    def holds_weights(self, slot: Slot) -> bool:
        return any(value in self.constants and math.prod(self.constants[value].shape) > _FEW for value in slot.operands)

    def _add_contents(self, graph: Graph, answers: Answers) -> None:
        inputs = set(graph.inputs)
        for value in graph.parameters:
            if value.tensor is not None and value.tensor.dtype.is_float:
                self.constants[value] = value.tensor
                if value not in inputs:
                    self.slots.append(Slot(value.tensor.dtype, Role.MOVE, results=[value], adapts=True))
        for node in graph.nodes:
            self.slots += answers.slots(node)
            if (held := answers.constant(node)) is not None and float_of(node.output.type):
                self.constants[node.output] = held

    def _add_the_unchangeable(self) -> None:
        """Whatever the dialect has not spoken of keeps its type."""
        made = {value for slot in self.slots for value in slot.results}
        read = {each for slot in self.slots for each in slot.reads}
        for value in self.home:
            if value not in made and (dtype := float_of(value.type)):
                self.slots.append(Slot(dtype, Role.LAYER, value.producer, results=[value], allowed=frozenset({dtype})))
        for graph in self.root.all_graphs():
            places = [Read(node, at) for node in graph.nodes for at, value in enumerate(node.inputs) if value]
            for place in (*places, *(Read(graph, at) for at in range(len(graph.outputs)))):
                if place not in read and (dtype := float_of(place.value.type)):
                    node = None if isinstance(place.owner, Graph) else place.owner
                    self.slots.append(Slot(dtype, Role.LAYER, node, [place], allowed=frozenset({dtype})))

    def _link(self) -> None:
        self.source = {value: slot for slot in self.slots for value in slot.results}
        self.readers: dict[Value, list[Slot]] = defaultdict(list)
        for slot in self.slots:
            for value in dict.fromkeys(read.value for read in slot.reads):
                self.readers[value].append(slot)

    def data_readers(self, value: Value) -> list[Slot]:
        return [slot for slot in self.readers[value] if value not in slot.layouts]

    def _join_the_uncastable(self) -> None:
        """No cast takes a sequence, an optional or a sparse tensor, so its source and its readers become one slot."""
        links: dict[Slot, list[Slot]] = defaultdict(list)
        inputs = set(self.root.inputs)
        for value, source in self.source.items():
            castable = isinstance(value.type, TensorType) and not value.type.sparse
            for reader in self.readers[value]:
                # An input that is also an output has one name, and so one type.
                if not (castable or reader.adapts) or (value in inputs and reader.role is Role.PORT):
                    links[source].append(reader)
                    links[reader].append(source)
        if links:
            groups = connected(links, links)
            self.slots = [slot for slot in self.slots if slot not in links] + [_joined(group) for group in groups]
            self._link()


def connected(slots: Iterable[Slot], links: dict[Slot, list[Slot]]) -> list[list[Slot]]:
    seen: set[Slot] = set()
    groups = []
    for start in slots:
        if start not in seen:
            seen.add(start)
            groups.append(group := [start])
            for slot in group:
                fresh = [each for each in dict.fromkeys(links.get(slot, ())) if each not in seen]
                seen.update(fresh)
                group += fresh
    return groups


def _interface_slots(root: Graph, keep: bool) -> list[Slot]:
    def port(dtype: DType, reads: list[Read], results: list[Value]) -> Slot:
        return Slot(dtype, Role.PORT, None, reads, results, allowed=frozenset({dtype}) if keep else None)

    slots = [port(dtype, [], [value]) for value in root.inputs if (dtype := float_of(value.type))]
    outputs = enumerate(root.outputs)
    return slots + [port(dtype, [Read(root, at)], []) for at, value in outputs if (dtype := float_of(value.type))]


def _joined(group: list[Slot]) -> Slot:
    lead = next((slot for slot in group if slot.role not in (Role.MOVE, Role.PORT)), group[0])
    joined = Slot(lead.dtype, lead.role, lead.node or next((slot.node for slot in group if slot.node), None))
    for slot in group:
        for name in ("reads", "results", "indices", "flags", "factors"):
            getattr(joined, name).extend(getattr(slot, name))
        joined.without_kernel |= slot.without_kernel
        if slot.allowed is not None:
            joined.allowed = slot.allowed if joined.allowed is None else joined.allowed & slot.allowed
    return joined
