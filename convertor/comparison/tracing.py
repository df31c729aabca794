"""Questions about a model that decide which inputs it is tried on, answered by walking its graph."""

from __future__ import annotations

from collections.abc import Collection

from convertor.dialects.table import dialect_of
from convertor.dialects.traits import PLAIN, Role
from convertor.ir import Model, TensorType, Value, components, upstream
from convertor.ir.walk import reads


def role_of(input: Value, model: Model) -> Role:
    """What an input's numbers mean, as far as the nodes that read them show it."""
    if isinstance(input.type, TensorType) and input.type.sparse:
        return Role("one-hot")
    traits = dialect_of(model).traits()
    found, seen, pending = [], {input}, [input]
    while pending:
        for node, position in pending.pop().uses:
            if role := traits.role(node, position):
                found.append(role)
            elif traits.passes_on(node, position) and node.output not in seen:
                seen.add(node.output)
                pending.append(node.output)
    return min(found, key=lambda role: role.limit, default=PLAIN)


def longest_delay(model: Model) -> int:
    """The most time steps that an input may take to show in an output. Delays that follow each other add up."""
    traits = dialect_of(model).traits()
    delays: dict[Value, int] = {}
    for component in components(model.graph.nodes):
        before = max((delays.get(value, 0) for node in component for value in reads(node)), default=0)
        total = before + sum(map(traits.delay, component))
        delays.update((value, total) for node in component for value in node.results)
    return max(delays.values(), default=0)


def has_ties(model: Model) -> bool:
    return any(map(dialect_of(model).traits().has_ties, model.graph.nodes))


def depends_on(output: Value, inputs: Collection[Value], model: Model) -> bool:
    """Whether the elements of the inputs can reach the output. Their shapes do not count."""
    return not upstream([output], dialect_of(model).traits().data_inputs).isdisjoint(inputs)
