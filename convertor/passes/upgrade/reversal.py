"""Undoes the upgrade wherever a model was not edited since, so that its file can keep its version."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.ir import Graph, Model, Node, Op, Problem, SparseTensor, Tensor, UniqueNames, Value, match
from convertor.ir.patterns import Pattern
from convertor.passes.upgrade.driver import upgrade_graph
from convertor.passes.upgrade.editor import LAST_FLAT_VERSION, set_tensor
from convertor.passes.upgrade.old_operators import FIRST_VERSION_WITH_VARIANCES, variance_of


class OldNodes:
    """See `old_nodes`."""

    def __init__(self, graph: Graph, original: Model, edited: Mapping[Value, Value]) -> None:
        self._graph, self._original, self._edited = graph, original.graph, dict(edited)
        self._version = original.opsets[""]
        upgraded = original.copy().graph
        self._upgraded = dict(zip(original.graph.values(), upgraded.values(), strict=True))
        self._editor = upgrade_graph(upgraded, self._version, Report())
        self._old = {new: old for old, new in self._upgraded.items()}
        self._old |= {added: self._old[source] for added, source in self._editor.stands_for.items()}
        self._inputs: dict[Node, dict[int, Value]] = {}
        """For each old node that can be restored, its inputs by position, except for removed nodes."""
        self.unedited: dict[Node, None] = {}
        for old in original.graph.nodes:
            self._compare(old)

    def _compare(self, old: Node) -> None:
        upgraded, value = self._upgraded[old.output], self._edited.get(old.output)
        if value is None or value.producer is None or upgraded.producer is None or _is_further_output(upgraded):
            return
        expected, nodes = upgraded.producer, [value.producer]
        if [self._old.get(each) for each in expected.operands] == old.operands:
            if not _is_alike(expected, value.producer):
                return
            read = list(zip(expected.operands, value.producer.operands, strict=True))
            inputs = dict(enumerate(value.producer.operands))
        else:
            leaves: dict[str, Value] = {}
            if not (found := match(self._pattern(expected, leaves), value)):
                return
            nodes, read = list(found.nodes), [(leaf, found[name]) for name, leaf in leaves.items()]
            by_old = {self._old[leaf]: each for leaf, each in read}
            inputs = {position: by_old[each] for position, each in enumerate(old.operands) if each in by_old}
        if all(self._can_go_back(leaf, each) for leaf, each in read):
            self._inputs[old] = inputs
            self.unedited |= dict.fromkeys(nodes)

    def _pattern(self, node: Node, leaves: dict[str, Value]) -> Op:
        """The node, with those that the upgrade put in front of it."""

        def operand(value: Value) -> Pattern:
            if value.producer and value not in self._old:
                return self._pattern(value.producer, leaves)
            leaves[str(id(value))] = value
            return str(id(value))

        return Op(node.op, *map(operand, node.operands), others=True, where=lambda other: _is_alike(node, other))

    def _can_go_back(self, upgraded: Value, value: Value) -> bool:
        if upgraded not in self._editor.way_back:
            return True
        return value.dense is not None and value.dense.shape == upgraded.shape and len(value.uses) == 1

    def restore(self) -> list[Problem]:
        """Put the old nodes back, and list those that can no longer have their old form."""
        graph, roots = self._graph, self._graph.roots()
        present = set(graph.values())
        self._edited = {old: value for old, value in self._edited.items() if value in present}
        for old in self._original.nodes:
            if self._upgraded[old.output].tensor is None and self._upgraded[old.output].producer is None:
                self._edited[old.output] = self._add(old, replace(old.output), [])
        for leaf in (*self._original.inputs, *self._original.parameters):
            if value := self._edited.get(leaf):
                self._restore_leaf(leaf, value)
        for old in self._original.nodes:
            if value := self._edited.get(old.output):
                self._restore_node(old, value)
        graph.parameters[:] = [value for value in graph.parameters if value.producer is None]
        kept = set(self._edited.values())
        for node in self.unedited:  # Readers come before what they read.
            if node in graph.nodes and not any(each.uses or each in roots or each in kept for each in node.results):
                graph.remove(node)
        return self._restore_inverse_deviations() if self._version < FIRST_VERSION_WITH_VARIANCES else []

    def _add(self, old: Node, output: Value, inputs: list[Value]) -> Value:
        return self._graph.add(Node(old.op, inputs, [output], old.attributes, name=output.name)).output

    def _restore_leaf(self, old: Value, value: Value) -> None:
        if old.tensor is None and old.shape != value.shape == self._upgraded[old].shape:
            value.type = replace(value.tensor_type, shape=old.shape)
        elif isinstance(old.tensor, SparseTensor) and _are_equal(old.tensor, value.tensor):
            set_tensor(value, old.tensor)

    def _restore_node(self, old: Node, value: Value) -> None:
        node, upgraded = value.producer, self._upgraded[old.output]
        if upgraded.dense is not None and value.dense is not None:
            self._restore_statistic(old, value, value.dense, upgraded.dense)
        elif node and _is_further_output(value):
            node.outputs = [None if each is value else each for each in node.outputs]
            node.outputs = node.outputs if node.results[1:] else node.results
            self._add(old, value, [node.output])
        elif node and old in self._inputs:
            inputs = [self._inputs[old].get(at) or self._edited[each] for at, each in enumerate(old.operands)]
            node.op, node.attributes, node.inputs = old.op, dict(old.attributes), inputs
            for before, now in zip(old.operands, inputs, strict=True):
                if (back := self._editor.way_back.get(self._upgraded[before])) and now.dense:
                    set_tensor(now, back(now.dense))

    def _restore_statistic(self, old: Node, value: Value, tensor: Tensor, upgraded: Tensor) -> None:
        """A node that had become a parameter. It stays one if its input is gone."""
        stored, inputs = old.attributes.get("value"), [self._edited.get(each) for each in old.operands]
        if tensor.shape != upgraded.shape or (stored is None and not _are_equal(tensor, upgraded.astype(tensor.dtype))):
            return
        if not all(inputs):
            if stored is not None and self._version <= LAST_FLAT_VERSION:  # A parameter was a matrix then.
                set_tensor(value, tensor.reshape(stored.shape))
            return
        value.tensor = None
        self._add(old, value, [*filter(None, inputs)])
        assert value.producer is not None
        if stored is None:
            value.producer.attributes["dtype"] = tensor.dtype.value
        elif not _are_equal(stored, tensor := tensor.reshape(stored.shape)):
            value.producer.attributes["value"] = tensor

    def _restore_inverse_deviations(self) -> list[Problem]:
        graph, problems = self._graph, []
        names = UniqueNames((value.name for value in graph.values()), fold=str.lower)
        olds = {
            self._edited.get(old.output): old.operands[4]
            for old in self._original.nodes
            if old.op == "BatchNormalization" and len(old.operands) == 5
        }
        norms = [node for node in graph.nodes if node.op == "BatchNormalization" and len(node.operands) == 5]
        # Of the nodes that shared a parameter, the last one had kept it.
        for node in reversed(norms):
            variance, old = node.operands[4], olds.get(node.output)
            try:
                tensor = _inverse_deviation(node, variance.dense, old.dense if old else None)
            except ConvertorError as error:
                problems.append(Problem(node, error))
                continue
            shared = self._edited.get(old) if old else None
            wanted = re.sub(r"\.variance(_\d+)?$", "", variance.name)
            if shared and shared is not variance and _are_equal(tensor, shared.tensor):
                node.set_input(4, shared)
            elif len(variance.uses) == 1:
                set_tensor(variance, tensor)
                variance.name = wanted if wanted == variance.name else names.claim(wanted)
            else:
                node.set_input(4, graph.add_parameter(names.claim(wanted), tensor))
                node.operands[4].metadata = dict(variance.metadata)
            if not variance.uses:
                graph.parameters.remove(variance)
        return problems


def _inverse_deviation(node: Node, variance: Tensor | None, before: Tensor | None) -> Tensor:
    """Where a variance is still the one computed from `before`, that element stays, since inverting would round it."""
    if variance is None:
        raise ConvertorError("its variance is no parameter")
    epsilon, wanted = node.attributes["epsilon"], variance.numpy()
    with np.errstate(all="ignore"):
        inverse = (1 / np.sqrt(wanted.astype(np.float64) - np.float32(epsilon))).astype(wanted.dtype)
    is_held = np.isfinite(inverse)
    if before is not None and before.shape == variance.shape:
        computed = variance_of(before.numpy(), epsilon).astype(wanted.dtype)
        is_unchanged = (computed == wanted) | (np.isnan(computed) & np.isnan(wanted))
        inverse = np.where(is_unchanged, before.astype(variance.dtype).numpy(), inverse)
        is_held |= is_unchanged
    if not is_held.all():
        raise ConvertorError("the file stores inverse deviations, and so no variance that is below epsilon")
    return Tensor(inverse)


def _is_further_output(value: Value) -> bool:
    return value.producer is not None and value.producer.outputs[0] is not value


def _is_alike(one: Node, other: Node) -> bool:
    def described(node: Node) -> object:
        # By repr, a NaN equals itself.
        return node.op, node.domain, len(node.operands), repr(sorted(node.attributes.items()))

    return described(one) == described(other)


def _are_equal(one: Tensor | SparseTensor, other: Tensor | SparseTensor | None) -> bool:
    if other is None or (one.dtype, one.shape) != (other.dtype, other.shape):
        return False
    return one.to_dense().buffer() == other.to_dense().buffer()
