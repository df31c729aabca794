"""Chooses the symbolic name, such as `time`, that each sequence axis has in the ONNX shapes."""

from __future__ import annotations

import re
from dataclasses import replace

from convertor.dialects.cntk.binding import traits_of
from convertor.dialects.cntk.shapes import BATCH
from convertor.ir import DEFAULT_SEQUENCE_AXIS, Graph, UniqueNames


def name_axes(graph: Graph) -> None:
    """Rename the sequence axes. Call this before type inference.

    In ONNX, equal names mean equal sizes. A v1 file may give one name to all the axes that nodes create, so two such
    axes keep a common name only if the same operator creates them from the same inputs.
    """
    inputs = [(value, type) for value in graph.inputs if (type := value.known_type)]
    sample_sizes = [size for _, type in inputs for size in type.shape or () if isinstance(size, str)]
    symbols = UniqueNames([BATCH, *sample_sizes])
    axes = {type.sequence for _, type in inputs if type.sequence}
    names: dict[object, str] = {}
    for value, type in inputs:
        if type.sequence:
            if type.sequence not in names:
                is_main = len(axes) == 1 or type.sequence == DEFAULT_SEQUENCE_AXIS
                prefix = "" if is_main else re.sub(r"\W", "_", value.label) + "_"
                names[type.sequence] = symbols.claim(prefix + DEFAULT_SEQUENCE_AXIS)
            value.type = replace(type, sequence=names[type.sequence])
    for node in graph.nodes:
        if traits_of(node).makes_axis and isinstance(node.attributes.get("axis"), str):
            origin = (node.op, *node.inputs)
            if origin not in names:
                names[origin] = symbols.claim("steps")
            node.attributes["axis"] = names[origin]
