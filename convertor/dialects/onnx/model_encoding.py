"""Model → ModelProto."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from onnx import GraphProto, ModelProto, ValueInfoProto, helper

from convertor.core.errors import ConvertorError, listing
from convertor.core.report import Report
from convertor.core.version import __version__
from convertor.dialects.onnx.encoding import Encoder
from convertor.dialects.onnx.fields import PRIVATE, SourceFile, write_notes, write_opsets
from convertor.dialects.onnx.groups import groups_entry
from convertor.ir import Graph, Model, Tensor, Value


class Encoded(NamedTuple):
    """A model's message, the large tensors that it leaves out, by location, and the name of each value in it."""

    message: ModelProto
    left_out: dict[str, Tensor]
    names: dict[Value, str]


def encode(model: Model, report: Report, *, for_inference: bool = False) -> Encoded:
    """`for_inference` states every known type, and lets no two values share a name."""
    origin: SourceFile | None = model.private.get(PRIVATE)
    share = origin is not None and not for_inference
    left_out: dict[str, Tensor] = {}
    message = ModelProto()
    try:
        encoder = Encoder(model.graph, model.opsets, left_out, report, siblings_share=share, all_types=for_inference)
        encoder.graph(model.graph, message.graph)
        needed = encoder.ir_version
        for function in model.functions:
            inner = Encoder(function.body, function.opsets or model.opsets, left_out, report, siblings_share=share)
            inner.function(function, message.functions.add())
            needed = max(needed, inner.ir_version)
        write_opsets(model.opsets, message)
        write_notes(replace(model, metadata=model.metadata | groups_entry(model.graph, encoder.names)), message)
    except UnicodeEncodeError as error:
        raise ConvertorError(f"ONNX cannot hold the text {error.object[:60]!r}: it is not valid Unicode") from error

    if origin is None:
        message.producer_name, message.producer_version = "convertor", __version__
    else:
        _restore(origin, encoder, message, report)
    known = origin.opsets if origin else {}
    if known.get("") != model.opsets.get(""):
        if message.training_info:
            message.ClearField("training_info")
            report.warn(f"left out the training info: its graphs are written for opset {known.get('')}")
        # The runtimes that stop at an opset also stop at its IR version.
        known, message.ir_version = {}, 0
    opsets = [each for each in message.opset_import if known.get(each.domain) != each.version]
    message.ir_version = max(message.ir_version, needed, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
    if message.ir_version < 4:
        _list_weights_as_inputs(model.graph, origin.input_names if origin else (), encoder, message)
    return Encoded(message, left_out, encoder.names)


def _restore(origin: SourceFile, encoder: Encoder, message: ModelProto, report: Report) -> None:
    message.MergeFrom(origin.rest)
    if gone := sorted(repr(name) for name in origin.trained if name not in encoder.taken):
        message.ClearField("training_info")
        report.warn(f"left out the training info: it uses {listing(gone)}, which the graph no longer has")


def _list_weights_as_inputs(graph: Graph, order: Sequence[str], encoder: Encoder, message: ModelProto) -> None:
    """IR version 3 demands it. `order` has the source file's input names; other weights come last.

    A model whose inputs have defaults moves on to version 4 instead, since they would turn into weights.
    """
    if not set(graph.inputs).isdisjoint(graph.parameters):
        message.ir_version = 4
        return
    positions = defaultdict(lambda: sys.maxsize, {name: position for position, name in enumerate(order)})
    inputs = list(message.graph.input)
    for value in sorted(graph.parameters, key=lambda value: positions[encoder.names[value]]):
        encoder.declare(value, info := ValueInfoProto(), "input")
        inputs.insert(positions[info.name], info)
    listed = GraphProto(input=inputs)
    message.graph.ClearField("input")
    message.graph.MergeFrom(listed)
