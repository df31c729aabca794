"""A safetensors file is a model that has parameters and nothing else."""

from __future__ import annotations

import re

from convertor import Source, Target
from convertor.ir import Graph, Model, named_parameters, read_safetensors, write_safetensors


def read(source: Source) -> Model:
    tensors, metadata = read_safetensors(source.data)
    graph = Graph()
    for name, tensor in tensors.items():
        graph.add_parameter(name, tensor)
    return Model(graph, "cntk", metadata=metadata)


def write(model: Model, target: Target) -> None:
    tensors = {}
    for name, value in named_parameters(model.graph).items():
        if value.tensor is not None:
            tensors[name] = value.tensor.to_dense()
            if value.dense is None:
                target.report.note(f"the sparse parameter {name!r} is saved as a dense array")
    if not tensors:
        target.report.warn("the model has no parameters, so the file holds no tensors")
    if misnamed := _misnamed_variances(model):
        target.report.note(f"despite their names, keys such as {misnamed[0]!r} hold a batch normalization's variance")
    write_safetensors(target.file, tensors, model.metadata if model.format == "safetensors" else {}, target.report)


def _misnamed_variances(model: Model) -> list[str]:
    """CNTK changed from inverse standard deviations to variances in 2016, but many networks kept the old name."""
    norms = [node for node in model.graph.all_nodes() if node.op == "BatchNormalization"]
    names = [value.name for node in norms for value in node.operands[4:5]]
    return [name for name in names if re.search(r"(?i)(inv_?std_?(dev)?|isd)$", name)]
