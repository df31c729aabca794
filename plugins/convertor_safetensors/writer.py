"""The parameters of a model → safetensors."""

from __future__ import annotations

import json
import re
from typing import Any

from convertor import ConvertorError, Report, Target
from convertor.ir import Model, SparseTensor, Tensor, named_parameters
from convertor_safetensors.layout import DTYPES, LENGTH, LONGEST_HEADER, METADATA

_CODES = {dtype: code for code, dtype in DTYPES.items()}
_ALIGNMENT = 8


def write(model: Model, target: Target) -> None:
    tensors = {
        name: _dense(name, value.tensor, target.report)
        for name, value in named_parameters(model.graph).items()
        if value.tensor is not None
    }
    if faults := [f"{name!r}: {fault}" for name, tensor in tensors.items() if (fault := _fault(name, tensor))]:
        raise ConvertorError("\n  ".join(["safetensors cannot hold these parameters:", *faults]))
    if not tensors:
        target.report.warn("the model has no parameters, so the file holds no tensors")
    if misnamed := _misnamed_variances(model):
        target.report.note(f"despite their names, keys such as {misnamed[0]!r} hold a batch normalization's variance")
    # With the widest elements first, every array is aligned without padding, which the format forbids.
    order = sorted(tensors, key=lambda name: -tensors[name].dtype.bits)
    target.file.write(_header(tensors, order, model.metadata if model.format == "safetensors" else {}))
    for done, name in enumerate(order, 1):
        target.file.write(tensors[name].buffer())
        target.report.progress("writing", done, len(order))


def _misnamed_variances(model: Model) -> list[str]:
    """CNTK changed from inverse standard deviations to variances in 2016, but many networks kept the old name."""
    norms = [node for node in model.graph.all_nodes() if node.op == "BatchNormalization"]
    names = [value.name for node in norms for value in node.operands[4:5]]
    return [name for name in names if re.search(r"(?i)(inv_?std_?(dev)?|isd)$", name)]


def _dense(name: str, tensor: Tensor | SparseTensor, report: Report) -> Tensor:
    if isinstance(tensor, Tensor):
        return tensor
    report.note(f"the sparse parameter {name!r} is saved as a dense array")
    return Tensor.lazy(tensor.dtype, tensor.shape, tensor.numpy)


def _fault(name: str, tensor: Tensor) -> str | None:
    if tensor.dtype not in _CODES:
        return f"the format has no {tensor.dtype}"
    if tensor.size * tensor.dtype.bits % 8:
        return f"{tensor.type} does not fill whole bytes"
    return "the format reserves that name" if name == METADATA else None


def _header(tensors: dict[str, Tensor], order: list[str], metadata: dict[str, str]) -> bytes:
    entries: dict[str, Any] = ({METADATA: metadata} if metadata else {}) | dict.fromkeys(tensors)
    start = 0
    for name in order:
        tensor = tensors[name]
        stop = start + tensor.nbytes
        entries[name] = {"dtype": _CODES[tensor.dtype], "shape": tensor.shape, "data_offsets": (start, stop)}
        start = stop
    try:
        text = json.dumps(entries, ensure_ascii=False, separators=(",", ":")).encode()
    except UnicodeEncodeError as error:
        around = error.object[max(error.start - 20, 0) : error.end + 20]
        raise ConvertorError(f"a name is not valid Unicode, which safetensors demands: {around!r}") from error
    if len(text) > LONGEST_HEADER:
        raise ConvertorError(f"the header would have {len(text)} bytes, and the format allows {LONGEST_HEADER}")
    text += b" " * (-len(text) % _ALIGNMENT)
    return LENGTH.pack(len(text)) + text
