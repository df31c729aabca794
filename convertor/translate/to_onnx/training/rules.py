"""The operators whose export has the right values, but the wrong gradient or no effect in training."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.operator import Operator
from convertor.dialects.cntk.operators import elementwise as cntk
from convertor.dialects.cntk.operators.normalization import BatchNormalization
from convertor.dialects.cntk.operators.pooling import MaxUnpooling
from convertor.dialects.cntk.operators.sequences import Where
from convertor.dialects.cntk.training import training_setting
from convertor.ir import DType, Node, Op, Rules, Value, match
from convertor.translate.to_onnx.lowering import Lowering, lowers
from convertor.translate.to_onnx.operand import Operand
from convertor.translate.to_onnx.rules import elementwise, normalization, pooling, sequences

TRAINING_RULES = Rules()
"""These take the place of the export's rules."""
_lowers = partial(lowers, table=TRAINING_RULES)


@_lowers(cntk.Dropout)
def dropout(b: Lowering, op: Operator, x: Operand) -> Operand:
    rate = training_setting(op.node, "cntk.dropout_rate", 0)
    if "cntk.dropout_rate" not in op.node.metadata:
        b.report.note("the file does not store dropout rates, so they are 0; --config or --dropout supplies them")
    if not 0 <= rate < 1:
        raise ConvertorError(f"its dropout rate cannot be {rate}")
    return b.elementwise(lambda x: b.Dropout(x, np.array(rate, np.float32)), x)


@_lowers(BatchNormalization)
def batch_normalization(b: Lowering, op: BatchNormalization, x: Operand, *parameters: Operand) -> Operand:
    mark = b.graph.mark()
    result = _normalize_real_steps(b, op, x, *parameters)
    for node in b.graph.nodes_since(mark):
        if node.op == "BatchNormalization":
            node.metadata |= _averaging(op.node)
    return result


def _averaging(node: Node) -> dict[str, str]:
    """How the statistics change in training. ONNX's operator has no place for any of it."""
    count = node.input(5)
    seen = count.dense.numpy().sum() if count and count.dense else training_setting(node, "cntk.sample_count", 0)
    metadata = {
        "convertor.time_constant": repr(training_setting(node, "cntk.time_constant", 5000)),
        "convertor.blend_constant": repr(training_setting(node, "cntk.blend_constant", 0)),
        "convertor.sample_count": repr(float(seen)),
    }
    if count and count.dense and count.dense.size == 1 and "convertor.source" in count.metadata:
        metadata["convertor.sample_count_source"] = count.metadata["convertor.source"]
    return metadata


def _normalize_real_steps(b: Lowering, op: BatchNormalization, x: Operand, *parameters: Operand) -> Operand:
    """The statistics are those of the real steps, without the padding."""
    mask = b.time[x.type.sequence].mask if x.lead == 2 else None
    if mask is None:
        return normalization.batch_normalization(b, op, x, *parameters)
    places = b.Transpose(b.NonZero(mask), perm=[1, 0])
    steps = normalization.batch_normalization(b, op, replace(x, value=b.GatherND(x.value, places), lead=1), *parameters)
    return replace(x, value=b.ScatterND(x.value, places, b.shaped(steps, x.stored)))


@_lowers(MaxUnpooling)
def unpooling(b: Lowering, op: MaxUnpooling, pooled: Operand, x: Operand) -> Operand:
    """CNTK gives each value the largest gradient in its window, and not that of the cell it was written to."""
    mark = b.graph.mark()
    result = pooling.unpooling(b, op, pooled, x)
    unpool = next((node for node in b.graph.nodes_since(mark) if node.op == "MaxUnpool"), None)
    if unpool:
        unpool.metadata["convertor.pooled_gradient"] = "true"
    else:
        b.report.warn(f"node {op.node.label!r} has its exact gradient, where CNTK took the largest in each window")
    return result


@_lowers(Where)
def where(b: Lowering, op: Where, condition: Operand) -> Value:
    """Marks where the rule's many nodes begin and end, so that a writer can put one function in their place."""
    if condition.lead != 2:
        return sequences.where(b, op, condition)
    counts = b.Identity(b.time.masked(replace(condition, value=b.shaped(condition, ()), stored=()), 0).value)
    mark = b.graph.mark()
    result: Value = sequences.where(b, op, replace(condition, value=counts, stored=()))
    nodes = b.graph.nodes_since(mark)
    indices = next(node.output for node in reversed(nodes) if node.op == "Min")
    lengths = next(node.output for node in nodes if node.op == "Gather")
    for part, value in {"counts": counts, "indices": indices, "lengths": lengths}.items():
        assert value.producer is not None
        value.producer.metadata["convertor.repeats"] = f"{part} {mark}"
    return result


def _without_gradient(b: Lowering, x: Value) -> Value:
    result = b.Identity(x)
    assert result.producer is not None
    result.producer.metadata["convertor.stop_gradient"] = "true"
    return result


@_lowers(cntk.StopGradient)
def stop_gradient(b: Lowering, op: Operator, x: Operand) -> Operand:
    return b.elementwise(lambda x: _without_gradient(b, x), x)


@_lowers(cntk.StraightThrough)
def straight_through(b: Lowering, op: Operator, x: Operand) -> Operand:
    """The sign, plus a zero that has the gradient of x clipped to [-1, 1]."""

    def gradient_only(x: Value) -> Value:
        # Where, unlike Clip, turns NaN into a number.
        inside = b.Where(b.LessOrEqual(b.Abs(x), 1), x, 0)
        return b.Sub(inside, _without_gradient(b, inside))

    return b.elementwise(b.Add, elementwise.straight_through(b, op, x), b.elementwise(gradient_only, x))


@_lowers(cntk.Sigmoid, cntk.StableSigmoid, cntk.Tanh)
def saturating(b: Lowering, op: Operator, x: Operand) -> Operand:
    """The export may write these as formulas, whose gradients are NaN where exp overflows."""
    return b.elementwise(b.Tanh if isinstance(op, cntk.Tanh) else b.Sigmoid, x)


@_lowers(cntk.LogPlus)
def log_plus(b: Lowering, op: Operator, left: Operand, right: Operand) -> Operand:
    if 0 in (left.scalar, right.scalar):
        return b.elementwise(b.Softplus, left if right.scalar == 0 else right)
    return elementwise.log_plus(b, op, left, right)


@_lowers(cntk.Log)
def log(b: Lowering, op: Operator, x: Operand) -> Operand:
    """The branch of a Where that is not taken still needs a finite gradient."""
    if not x.lead and (exponent := _exponent_under_one_plus(x.value)):  # A stabilizer.
        return b.elementwise(lambda _: b.Softplus(exponent), x)

    def formula(x: Value) -> Value:
        tiny = b.LessOrEqual(x, 0) if x.tensor_type.dtype is DType.FLOAT16 else b.Less(x, cntk.LOG_THRESHOLD)
        return b.Where(tiny, cntk.LOG_OF_NOTHING, b.Log(b.Where(tiny, 1, x)))

    return b.elementwise(formula, x)


def _exponent_under_one_plus(total: Value) -> Value | None:
    """The z of 1 + exp(z), where the 1 does not change the shape."""
    found = match(Op("Add", Op("Exp", "z"), "one", either_order=True), total)
    one = found["one"].dense if found else None
    return found["z"] if found and one and one.size == 1 and one.numpy().item() == 1 else None


@_lowers(cntk.Reciprocal)
def reciprocal(b: Lowering, op: Operator, x: Operand) -> Operand:
    """CNTK's 1 / 0 is 0, which is 1 / inf."""
    return b.elementwise(lambda x: b.Reciprocal(b.Where(b.Equal(x, 0), np.inf, x)), x)
