"""One precision for the whole file: CNTK's loader takes every node for one of its root's type."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from convertor import Report
from convertor.ir import DType, Graph, SparseTensor, Tensor, TensorType, Value


def unify_precision(graph: Graph, report: Report) -> DType:
    """Bring a typed graph to the highest precision that it computes in."""
    typed = {value: value.type for value in graph.values() if isinstance(value.type, TensorType)}
    used = _precisions(value for value in typed if value.tensor is None)
    stored = _precisions(value for value in graph.parameters if value.tensor and value.tensor.shape not in ((), (1,)))
    dtype = max(used | stored, key=lambda each: each.bits, default=DType.FLOAT32)
    if others := {type.dtype for value, type in typed.items() if value.tensor is None and type.dtype} - {dtype}:
        report.warn(
            f"CNTK loads a v1 file in one precision, so what was {' or '.join(sorted(others))} is now {dtype}, "
            "inputs and outputs included, and no Cast rounds"
        )
    for value, type in typed.items():
        value.type = replace(type, dtype=dtype)
        if isinstance(value.tensor, SparseTensor):
            value.tensor = Tensor.lazy(value.tensor.dtype, value.tensor.shape, value.tensor.numpy)
        if value.tensor is not None:
            value.tensor = value.tensor.astype(dtype)
    return dtype


def _precisions(values: Iterable[Value]) -> set[DType]:
    dtypes = {getattr(value.type, "dtype", None) for value in values}
    return {dtype if dtype in (DType.FLOAT64, DType.FLOAT16) else DType.FLOAT32 for dtype in dtypes if dtype}
