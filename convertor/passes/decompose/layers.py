"""Products. Each becomes a `Times` whose operands' shapes match exactly, or an elementwise product."""

from __future__ import annotations

import math
from typing import Any

from convertor.dialects.cntk.builder import shape_of, size_of
from convertor.dialects.cntk.deviations import quantization_error
from convertor.ir import Value
from convertor.passes.decompose.composer import Composer, rules

_SUM_OVER_TIME = -2


@rules.on("Times", "TransposeTimes", "QuantizedTimes")
def _times(b: Composer, op: Any, weights: Value, x: Value) -> Value:
    mapped, reduced, out = op.contraction(shape_of(weights), shape_of(x))
    if op.op == "QuantizedTimes" and (error := quantization_error(op)):
        raise error
    if weights.tensor_type.batch and math.prod(mapped + out) == 1:
        # CNTK's shortcut for a dot product with per-sample weights gives wrong numbers.
        product = b.reduce("Sum", b.times(b.flat(weights), b.flat(x)))
    elif op.op == "TransposeTimes":
        product = b.add("TransposeTimes", b.reshape(weights, out + reduced), b.reshape(x, mapped + reduced))
    else:
        reduced, out = reduced or (1,), out or (1,)
        weights, x = b.reshape(weights, reduced + out), b.reshape(x, mapped + reduced)
        product = b.add("Times", weights, x, output_rank=len(out))
    if op.input_rank_to_map == _SUM_OVER_TIME:
        return b.add_decomposed("ReduceElements", product, reduction="Sum", over="time")
    return product


@rules.on("LookupTable")
def _lookup_table(b: Composer, op: Any, table: Value, x: Value) -> Value:
    words = shape_of(table)[0]
    count = size_of(x) // words
    return b.add("Times", table, b.reshape(x, (count, words) if count > 1 else (words,)))


@rules.on("KhatriRaoProduct")
def _khatri_rao(b: Composer, op: Any, fast: Value, slow: Value) -> Value:
    return b.times(b.flat(fast), b.reshape(slow, (size_of(slow), 1)))


@rules.on("DiagTimes")
def _diagonal_times(b: Composer, op: Any, diagonal: Value, x: Value) -> Value:
    return b.times(b.reshape(diagonal, shape_of(x)), x)


@rules.on("CosDistance")
def _cosine_distance(b: Composer, op: Any, first: Value, second: Value) -> Value:
    shape = (math.prod(shape_of(first)),)
    return b.add("CosDistance", b.reshape(first, shape), b.reshape(second, shape))
