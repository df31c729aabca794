"""Operators on dynamic axes."""

from __future__ import annotations

from convertor.dialects.cntk.operator import Operator
from convertor.dialects.cntk.operators import sequences as cntk
from convertor.ir import Value
from convertor.translate.to_onnx.lowering import Lowering, lowers
from convertor.translate.to_onnx.operand import Operand


@lowers(cntk.ReconcileDynamicAxis)
def reconcile(b: Lowering, op: Operator, x: Operand, layout: Operand) -> Operand:
    if x.lead == layout.lead:
        return x
    spread: Value = b.shaped(x, x.shape, layout.lead if x.lead else 0)
    return b.operand(b.Expand(spread, b.sizes(b.dynamic_sizes(layout), [1] * len(x.shape))), x.shape, layout)
