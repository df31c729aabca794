"""Operators took few element types at first. A node of another type is computed in one that its opset has."""

from __future__ import annotations

from functools import cache, reduce
from typing import TYPE_CHECKING

import numpy as np
from onnx.defs import onnx_opset_version

from convertor.core.errors import ConvertorError
from convertor.dialects.onnx.operators import traits_of
from convertor.dialects.onnx.opsets.schemas import signature, tensor_text, type_text, variables
from convertor.dialects.onnx.opsets.table import Result
from convertor.ir import DType, Node, Value

if TYPE_CHECKING:
    from convertor.dialects.onnx.opsets.editor import Editor

# The schemas allow these types earlier, but ONNX Runtime has their kernels only from this opset on.
_KERNEL_SINCE = {
    "DepthToSpace": {DType.INT8: 11, DType.UINT8: 11},
    "Max": {DType.FLOAT64: 8},
    "Min": {DType.FLOAT64: 8},
}
_WIDEST = (DType.INT32, DType.UINT32, DType.INT64, DType.FLOAT64)
_WIDER = (DType.INT32, DType.INT64, DType.FLOAT32, DType.FLOAT64)


@cache
def _allowed(op: str, opset: int) -> dict[str, frozenset[str]]:
    schema = signature(op, opset)
    missing = {tensor_text(dtype) for dtype, since in _KERNEL_SINCE.get(op, {}).items() if opset < since}
    return (
        {name: types - missing if len(types) > 1 else types for name, types in schema.allowed.items()} if schema else {}
    )


def _unfit(node: Node, opset: int) -> dict[str, list[Value]]:
    """The type variables whose values the operator does not take at this opset."""
    schema = signature(node.op, opset)
    found = {}
    for name, values in variables(node, schema).items() if schema else ():
        types = {type_text(value.type) for value in values}
        if not types <= _allowed(node.op, opset)[name] or (len(types) > 1 and schema and not schema.mixed):
            found[name] = values
    return found


def lowest_opset_for_types(node: Node, opset: int) -> int:
    """The first opset from `opset` on in which the operator takes the node's types."""
    return next((each for each in range(opset, onnx_opset_version() + 1) if not _unfit(node, each)), opset)


def adapt_types(b: Editor, node: Node) -> Result:
    if all(value.known_type for value in node.operands):
        dtypes = [b.dtype(value) for value in node.operands]
        if node.op == "Pow" and dtypes[0].is_float and dtypes[1] is not dtypes[0]:
            return b.Pow(node.inputs[0], b.cast(node.operands[1], dtypes[0]))
        if node.op == "Flatten":
            sizes = [b.size(node.operands[0], axis) for axis in range(b.rank(node.operands[0]))]
            axis = node.attributes.get("axis", 1)
            return b.Reshape(
                node.inputs[0], b.vector(*(reduce(b.Mul, part, b.integer(1)) for part in (sizes[:axis], sizes[axis:])))
            )
        if dtypes and dtypes[-1] in _WIDEST and (result := _from_comparisons(b, node)):
            return result
    wider = {
        value: _wider(node, name, values, b.opset) for name, values in _unfit(node, b.opset).items() for value in values
    }
    inputs = [b.cast(value, wider[value]) if value in wider else value for value in node.inputs]
    outputs = [wider.get(value) or b.dtype(value) for value in node.results]
    results = b.native(node.op, *inputs, outputs=outputs, **node.attributes)
    if node.op == "ReduceMax" and b.dtype(node.output) is DType.BOOL:  # The maximum of nothing is below 0.
        return b.Greater(results[0], 0)
    return [b.cast(result, b.dtype(value)) for result, value in zip(results, node.results, strict=True)]


def _wider(node: Node, variable: str, values: list[Value], opset: int) -> DType:
    dtypes = [value.dtype for value in values]
    if node.op != "Cast" and not any(node.subgraphs()) and set(values) & set(node.operands):
        for wide in _WIDER:
            if tensor_text(wide) in _allowed(node.op, opset)[variable] and all(
                _holds(wide, each, node) for each in dtypes
            ):
                return wide
    names = sorted({str(dtype or value.type) for dtype, value in zip(dtypes, values, strict=True)})
    raise ConvertorError(f"it works on {' and '.join(names)}")


def _holds(wide: DType, dtype: DType | None, node: Node) -> bool:
    if dtype is None or dtype.numpy.kind not in "biuf" or not np.can_cast(dtype.numpy, wide.numpy):
        return False
    # Where nothing is rounded, floats give the same result as the integers that they hold exactly.
    return dtype.is_float == wide.is_float or (traits_of(node).exact and dtype.bits < wide.bits)


def _from_comparisons(b: Editor, node: Node) -> Result:
    """For the types that no wider one can stand in for."""
    x, *others = node.operands
    match node.op:
        case "Less" | "Greater" if b.dtype(x) is not DType.UINT32:
            return _is_less(b, *(node.operands if node.op == "Less" else node.operands[::-1]))
        case "Max":
            return reduce(lambda x, y: b.Where(b.Less(x, y), y, x), others, x)
        case "Min":
            return reduce(lambda x, y: b.Where(b.Less(y, x), y, x), others, x)
        case "Relu":
            return b.Max(x, 0)
    return None


def _is_less(b: Editor, x: Value, y: Value) -> Value:
    left, right = b.cast(x, DType.FLOAT32), b.cast(y, DType.FLOAT32)
    if any(
        (array := b.facts.constant(each)) is not None and (abs(array.astype(float)) < 2**11).all() for each in (x, y)
    ):
        return b.Less(left, right)  # Rounding takes no integer to or past a small one.
    # The difference can overflow only where the rounded values already tell.
    negative = b.Less(b.cast(b.Sub(x, y), DType.FLOAT32), 0)
    return b.Or(b.Less(left, right), b.And(b.Not(b.Greater(left, right)), negative))
