"""A model as the precision pass sees it: a graph of type groups, whose edges are the floating-point values."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable

from convertor.dialects.precision import Effect, PrecisionRules, Read, TypeGroup, float_of
from convertor.ir import DType, Graph, SparseTensor, Tensor, Value
from convertor.passes.precision.weight_statistics import Extent, extent_of

_SMALLEST_WEIGHT = 1024  # Elements


class TypeGraph:
    """`source` gives the group that produces each floating-point value, and `readers` the groups that read it."""

    def __init__(self, root: Graph, rules: PrecisionRules, *, keep_interface: bool) -> None:
        self.root = root
        self.graph_of: dict[Value, Graph] = {}
        self.constants: dict[Value, Tensor | SparseTensor] = {}
        self._extents: dict[Value, Extent] = {}
        self.groups = _interface_groups(root, keep_interface)
        for graph in root.all_graphs():
            self.graph_of.update(dict.fromkeys(graph.values(), graph))
            self._add_contents(graph, rules)
        self._add_fixed_groups()
        self._link()
        self._merge_uncastable()

    def extent(self, value: Value) -> Extent:
        if value not in self._extents:
            self._extents[value] = extent_of(self.constants[value])
        return self._extents[value]

    def holds_weights(self, group: TypeGroup) -> bool:
        return any(
            value in self.constants and math.prod(self.constants[value].shape) > _SMALLEST_WEIGHT
            for value in group.operands
        )

    def _add_contents(self, graph: Graph, rules: PrecisionRules) -> None:
        inputs = set(graph.inputs)
        for value in graph.parameters:
            if value.tensor is not None and value.tensor.dtype.is_float:
                self.constants[value] = value.tensor
                if value not in inputs:
                    self.groups.append(TypeGroup(value.tensor.dtype, Effect.MOVE, results=[value], takes_any_type=True))
        for node in graph.nodes:
            self.groups += rules.groups(node)
            if (held := rules.constant(node)) is not None and float_of(node.output.type):
                self.constants[node.output] = held

    def _add_fixed_groups(self) -> None:
        """Values and operands that the dialect has put in no group keep their types."""
        made = {value for group in self.groups for value in group.results}
        read = {each for group in self.groups for each in group.reads}
        for value in self.graph_of:
            if value not in made and (dtype := float_of(value.type)):
                self.groups.append(
                    TypeGroup(dtype, Effect.LAYER, value.producer, results=[value], allowed=frozenset({dtype}))
                )
        for graph in self.root.all_graphs():
            places = [Read(node, at) for node in graph.nodes for at, value in enumerate(node.inputs) if value]
            for place in (*places, *(Read(graph, at) for at in range(len(graph.outputs)))):
                if place not in read and (dtype := float_of(place.value.type)):
                    node = None if isinstance(place.owner, Graph) else place.owner
                    self.groups.append(TypeGroup(dtype, Effect.LAYER, node, [place], allowed=frozenset({dtype})))

    def _link(self) -> None:
        self.source = {value: group for group in self.groups for value in group.results}
        self.readers: dict[Value, list[TypeGroup]] = defaultdict(list)
        for group in self.groups:
            for value in dict.fromkeys(read.value for read in group.reads):
                self.readers[value].append(group)

    def data_readers(self, value: Value) -> list[TypeGroup]:
        return [group for group in self.readers[value] if value not in group.layouts]

    def _merge_uncastable(self) -> None:
        """A sequence, an optional or a sparse tensor cannot be cast, so its producer and readers share one group."""
        links: dict[TypeGroup, list[TypeGroup]] = defaultdict(list)
        inputs = set(self.root.inputs)
        for value, source in self.source.items():
            castable = value.known_type is not None and not value.known_type.sparse
            for reader in self.readers[value]:
                # An input that is also an output has one name, and so one type.
                if not (castable or reader.takes_any_type) or (value in inputs and reader.effect is Effect.PORT):
                    links[source].append(reader)
                    links[reader].append(source)
        if links:
            clusters = connected(links, links)
            self.groups = [group for group in self.groups if group not in links] + [
                _joined(cluster) for cluster in clusters
            ]
            self._link()


def connected(groups: Iterable[TypeGroup], links: dict[TypeGroup, list[TypeGroup]]) -> list[list[TypeGroup]]:
    seen: set[TypeGroup] = set()
    clusters = []
    for start in groups:
        if start not in seen:
            seen.add(start)
            clusters.append(cluster := [start])
            for group in cluster:
                fresh = [each for each in dict.fromkeys(links.get(group, ())) if each not in seen]
                seen.update(fresh)
                cluster += fresh
    return clusters


def _interface_groups(root: Graph, keep: bool) -> list[TypeGroup]:
    def port(dtype: DType, reads: list[Read], results: list[Value]) -> TypeGroup:
        return TypeGroup(dtype, Effect.PORT, None, reads, results, allowed=frozenset({dtype}) if keep else None)

    groups = [port(dtype, [], [value]) for value in root.inputs if (dtype := float_of(value.type))]
    outputs = enumerate(root.outputs)
    return groups + [port(dtype, [Read(root, at)], []) for at, value in outputs if (dtype := float_of(value.type))]


def _joined(cluster: list[TypeGroup]) -> TypeGroup:
    lead = next((group for group in cluster if group.effect not in (Effect.MOVE, Effect.PORT)), cluster[0])
    joined = TypeGroup(
        lead.dtype, lead.effect, lead.node or next((group.node for group in cluster if group.node), None)
    )
    for group in cluster:
        for name in ("reads", "results", "indices", "flags", "factors"):
            getattr(joined, name).extend(getattr(group, name))
        joined.without_kernel |= group.without_kernel
        if group.allowed is not None:
            joined.allowed = group.allowed if joined.allowed is None else joined.allowed & group.allowed
    return joined
