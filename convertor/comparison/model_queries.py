"""Questions about a model that decide which inputs it is tried on, answered by walking its graph."""

from __future__ import annotations

from collections.abc import Collection

from convertor.comparison.node_queries import PLAIN, Meaning, NodeQueries
from convertor.dialects.table import ONNX, dialect_of
from convertor.ir import Model, Value, components, downstream, upstream
from convertor.ir.walk import reads


def queries_of(model: Model) -> NodeQueries:
    """The queries are imported on first use, so that CNTK models are compared without the onnx package."""
    if dialect_of(model) is ONNX:
        from convertor.comparison.onnx_queries import OnnxQueries

        return OnnxQueries(model)
    from convertor.comparison.cntk_queries import CntkQueries

    return CntkQueries()


def meaning_of(input: Value, model: Model) -> Meaning:
    """What an input's numbers mean, as far as the nodes that read them show it."""
    if input.known_type and input.known_type.sparse:
        return Meaning("one-hot")
    queries = queries_of(model)
    copies = downstream([input], lambda *use: queries.passes_on(*use) and not queries.meaning(*use))
    found = [meaning for value in copies for use in value.uses if (meaning := queries.meaning(*use))]
    return min(found, key=lambda meaning: meaning.limit, default=PLAIN)


def longest_delay(model: Model) -> int:
    """The most time steps that an input may take to show in an output. Delays that follow each other add up."""
    queries = queries_of(model)
    delays: dict[Value, int] = {}
    for component in components(model.graph.nodes):
        before = max((delays.get(value, 0) for node in component for value in reads(node)), default=0)
        total = before + sum(map(queries.delay, component))
        delays.update((value, total) for node in component for value in node.results)
    return max(delays.values(), default=0)


def has_ties(model: Model) -> bool:
    return any(map(queries_of(model).has_ties, model.graph.nodes))


def depends_on(output: Value, inputs: Collection[Value], model: Model) -> bool:
    """Whether the elements of the inputs can reach the output. Their shapes do not count."""
    return not upstream([output], queries_of(model).data_inputs).isdisjoint(inputs)
