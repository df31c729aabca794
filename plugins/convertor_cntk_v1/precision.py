"""Gives the whole graph one element type: CNTK loads a v1 file only if it is all float32 or all float64."""

from __future__ import annotations

from dataclasses import replace

from convertor import Report
from convertor.ir import DType, Graph, SparseTensor, Tensor, TensorType


def unify_precision(graph: Graph, report: Report) -> DType:
    """Bring a typed graph to the highest precision that it computes in."""
    typed = {value: value.type for value in graph.values() if isinstance(value.type, TensorType)}
    used = {type.dtype for value, type in typed.items() if value.tensor is None and type.dtype}
    dtype = DType.FLOAT64 if DType.FLOAT64 in used else DType.FLOAT32
    if others := used - {dtype}:
        report.warn(
            "CNTK 2.7 loads a v1 file only if it is float32 or float64 throughout, so what was "
            f"{' or '.join(sorted(others))} is now {dtype}, inputs and outputs included"
        )
    for value, type in typed.items():
        value.type = replace(type, dtype=dtype)
        if isinstance(value.tensor, SparseTensor):
            value.tensor = Tensor.lazy(value.tensor.dtype, value.tensor.shape, value.tensor.numpy)
        if value.tensor is not None:
            value.tensor = value.tensor.astype(dtype)
    return dtype
