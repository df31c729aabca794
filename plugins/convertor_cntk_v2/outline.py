"""A file's functions with their blocks, which the graph no longer has."""

from __future__ import annotations

from convertor.cntk import Call, Outline
from convertor.ir import Alias
from convertor_cntk_v2.primitives import BLOCK, COMBINE, decode_primitive
from convertor_cntk_v2.tensors import TensorSource
from convertor_cntk_v2.to_graph import GraphReader, plain_attribute, stored_name
from convertor_cntk_v2.wiring import PLACEHOLDER, Function, Wiring


def outline(wiring: Wiring, tensors: memoryview | None) -> Outline:
    """Reads the graph anew, since the one that the reader returned may have been changed."""
    reader = GraphReader(wiring, TensorSource(tensors))
    graph = reader.build()
    calls = {function.uid: _call(function, reader) for function in wiring.parents}
    variables = {value.uid: value for value in (*graph.inputs, *graph.parameters) if value.uid in wiring.variables}
    unbound = frozenset(uid for uid in variables if wiring.variables[uid].get("kind", int) == PLACEHOLDER)
    return Outline(wiring.root.uid, calls, variables, unbound)


def _call(function: Function, reader: GraphReader) -> Call:
    wiring, inputs = reader.wiring, function.inputs
    node = reader.value(function.output_uid(0)).producer if function.computes else None
    if node and function.code is not None:
        inputs = decode_primitive(function.code, function.attributes, inputs).inputs
    count = len(node.outputs) if node else wiring.output_count(function)
    uids = [function.output_uid(index) for index in range(count)]
    return Call(
        function.uid,
        function.name,
        tuple(inputs),
        tuple(Alias(stored_name(wiring, uid), uid) for uid in uids),
        node=node,
        label="" if node else {BLOCK: function.label, COMBINE: "Combine"}.get(function.code or 0, "NoOp"),
        root=function.root,
        arguments=tuple((Alias(stored_name(wiring, key), key), uid) for key, uid in function.arguments),
        attributes=plain_attribute(function.attributes.entries, function.record.owner),
    )
