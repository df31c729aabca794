"""ModelProto → Model."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy

import onnx
from onnx import ModelProto, TensorProto, TrainingInfoProto

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.dialects.onnx.decoding import Decoder, Scope
from convertor.dialects.onnx.fields import (
    PRIVATE,
    SourceFile,
    messages_in,
    part_of,
    read_notes,
    read_opsets,
)
from convertor.dialects.onnx.groups import restore_groups
from convertor.dialects.onnx.repairs import repair
from convertor.dialects.onnx.tensors import ExternalData, read_tensor, write_tensor
from convertor.ir import Model

_KEPT_FIELDS = (
    "ir_version",
    "producer_name",
    "producer_version",
    "domain",
    "model_version",
    "training_info",
    "configuration",
)


def from_message(message: ModelProto, external: ExternalData, report: Report) -> Model:
    """The model that a message holds, in the `onnx` dialect. `to_message` gives back all of it.

    `external(entries, size)` returns the `size` bytes of a tensor whose `external_data` has these entries.
    """
    _check_header(message)
    try:
        return _decode(message, external, report)
    except ConvertorError:
        if not (warnings := repair(message := deepcopy(message), external)):
            raise
        for warning in warnings:
            report.warn(warning)
        return _decode(message, external, report)


def _decode(message: ModelProto, external: ExternalData, report: Report) -> Model:
    decoder = Decoder(external)
    # Before IR version 4, every weight had to be listed as an input.
    graph = decoder.graph(message.graph, Scope(), inputs_have_defaults=message.ir_version >= 4)
    # Exporters of early 2018 named no opset, since there was only the first.
    opsets = read_opsets(message.opset_import) or {"": 1} | {node.domain: 1 for node in graph.all_nodes()}
    model = Model(graph, "onnx", opsets=opsets, functions=list(map(decoder.function, message.functions)))
    model.format_version = f"opset {opsets['']}" if "" in opsets else f"IR {message.ir_version}"
    read_notes(message, model)
    restore_groups(model, report)

    rest = part_of(message, *_KEPT_FIELDS)
    trained: set[str] = set()
    for info in rest.training_info:
        _embed_data(info, external)
        trained.update(_names_in(info))
    trained &= {value.name for value in graph.values()}
    input_names = tuple(info.name for info in message.graph.input)
    model.private[PRIVATE] = SourceFile(message, rest, dict(opsets), input_names, frozenset(trained))
    return model


def _check_header(message: ModelProto) -> None:
    if not (message.HasField("graph") and message.HasField("ir_version")):
        raise ConvertorError("this is not an ONNX model: it has no graph or no IR version")
    if message.ir_version > onnx.IR_VERSION:
        raise ConvertorError(
            f"IR version {message.ir_version} is newer than the {onnx.IR_VERSION} that onnx {onnx.__version__} knows",
            "pip install --upgrade onnx",
        )
    if message.ir_version < 3 and not message.opset_import:
        raise ConvertorError(f"IR version {message.ir_version} is from before ONNX 1.0, and is not supported")
    if message.ir_version > 3 and not message.opset_import:
        raise ConvertorError("the model names no opset; is the file truncated?")


def _embed_data(info: TrainingInfoProto, external: ExternalData) -> None:
    """Training info is kept as a message, so its external data must be copied into it."""
    for message in messages_in(info):
        if isinstance(message, TensorProto) and message.data_location == TensorProto.EXTERNAL:
            tensor = read_tensor(message, external)
            message.Clear()
            write_tensor(tensor, message)


def _names_in(info: TrainingInfoProto) -> Iterator[str]:
    for binding in (*info.initialization_binding, *info.update_binding):
        yield from (binding.key, binding.value)
    for message in messages_in(info):
        if isinstance(message, onnx.NodeProto):
            yield from message.input
