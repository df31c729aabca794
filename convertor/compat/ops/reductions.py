"""Operators that combine the elements along an axis: reductions, the softmax family, losses and metrics."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from convertor.cntk import Builder
from convertor.compat.axes import Axis, sample_axis
from convertor.compat.functions import Function
from convertor.compat.ops.applying import formula, primitive
from convertor.compat.ops.shapes import several_outputs
from convertor.ir import Value


def _reduced(b: Builder, kind: str, x: Any, axis: Any, keepdims: bool = True) -> Value:
    x = b.value_of(x)
    axes = list(axis) if isinstance(axis, list | tuple) else [Axis.all_static_axes() if axis is None else axis]
    if Axis.all_axes() in axes:
        return b.add("ReduceElements", x, reduction=kind, over="all", keep_dims=False)
    dynamic = [each for each in axes if isinstance(each, Axis) and each.is_dynamic_axis]
    if not all(each.is_batch_axis for each in dynamic):
        raise ValueError("only the operators of cntk.sequence reduce along a sequence axis")
    if dynamic:
        static = [each for each in axes if each not in dynamic]
        x = _reduced(b, kind, x, static, keepdims) if static else x
        return b.add("ReduceElements", x, reduction=kind, over="batch")
    if Axis.all_static_axes() in axes:
        return b.add("ReduceElements", x, reduction=kind, keep_dims=False)
    own = tuple(sample_axis(each, x.rank or 0) for each in axes)
    return b.add("ReduceElements", x, reduction=kind, axes=own, keep_dims=bool(keepdims))


def _reduction(op_name: str, build: Callable[[Builder, Value, Any, bool], Any]) -> Callable[..., Function]:
    def apply(x: Any, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
        return formula(op_name, [x], name, lambda b, x: build(b, x, axis, keepdims))

    return apply


def _plain(kind: str) -> Callable[..., Function]:
    return _reduction("ReduceElements", lambda b, x, *axes: _reduced(b, kind, x, *axes))


reduce_sum, reduce_mean, reduce_max, reduce_min = map(_plain, ["Sum", "Mean", "Max", "Min"])
reduce_prod, reduce_log_sum_exp = map(_plain, ["Prod", "LogSum"])
reduce_l1 = _reduction("ReduceL1", lambda b, x, *axes: _reduced(b, "Sum", b.add("Abs", x), *axes))
reduce_l2 = _reduction("ReduceL2", lambda b, x, *axes: b.add("Sqrt", _reduced(b, "Sum", b.times(x, x), *axes)))
reduce_sum_square = _reduction("ReduceSumSquare", lambda b, x, *axes: _reduced(b, "Sum", b.times(x, x), *axes))


def argmax(x: Any, axis: Any = None, name: str = "") -> Function:
    return _plain("Argmax")(x, axis, name=name)


def argmin(x: Any, axis: Any = None, name: str = "") -> Function:
    return _plain("Argmin")(x, axis, name=name)


def _log_softmax(b: Builder, x: Value, axis: Any) -> Value:
    return b.minus(x, _reduced(b, "LogSum", x, axis))


def softmax(x: Any, axis: Any = None, name: str = "") -> Function:
    if axis is None or axis == Axis.all_static_axes():
        return primitive("Softmax", [x], name)
    return formula("Softmax", [x], name, lambda b, x: b.add("Exp", _log_softmax(b, x, axis)))


def log_softmax(x: Any, axis: Any = None, name: str = "") -> Function:
    return formula("LogSoftmax", [x], name, lambda b, x: _log_softmax(b, x, -1 if axis is None else axis))


def hardmax(x: Any, name: str = "") -> Function:
    return primitive("Hardmax", [x], name)


def top_k(x: Any, k: int, axis: Any = -1, name: str = "") -> Function:
    def build(b: Builder, x: Value) -> tuple[Value, ...]:
        own = sample_axis(axis, x.rank or 0)

        def swapped(value: Value) -> Value:
            return value if own == -1 else b.add("TransposeDimensions", value, axes=(own, -1))

        return tuple(map(swapped, several_outputs(b, "TopK", swapped(x), count=int(k))))

    return formula("TopK", [x], name, build, "_TopKIndexMask")


def classification_error(
    output_vector: Any, target_vector: Any, axis: Any = -1, topN: int = 1, name: str = ""
) -> Function:
    def build(b: Builder, scores: Value, labels: Value) -> Any:
        if topN > 1:
            return b.add("ClassificationError", labels, scores, topN)
        if axis == -1:
            return 1 - b.term(_dot(b, b.add("Hardmax", scores), labels))
        best, wanted = (_reduced(b, "Argmax", each, axis) for each in (scores, labels))
        return _reduced(b, "Mean", b.add("NotEqual", best, wanted), None)

    return formula("ClassificationError", [output_vector, target_vector], name, build)


def _dot(b: Builder, x: Value, labels: Value) -> Value:
    return b.add("TransposeTimes", labels, x)


def cross_entropy_with_softmax(output_vector: Any, target_vector: Any, axis: Any = -1, name: str = "") -> Function:
    def build(b: Builder, scores: Value, labels: Value) -> Value:
        expected = _dot(b, scores, labels) if axis == -1 else _reduced(b, "Sum", b.times(scores, labels), axis)
        return b.minus(_reduced(b, "LogSum", scores, axis), expected)

    return formula("CrossEntropyWithSoftmax", [output_vector, target_vector], name, build)


def squared_error(output: Any, target: Any, name: str = "") -> Function:
    def build(b: Builder, x: Value, y: Value) -> Value:
        difference = b.minus(x, y)
        return _reduced(b, "Sum", b.times(difference, difference), None)

    return formula("SquaredError", [output, target], name, build)


def binary_cross_entropy(output: Any, target: Any, name: str = "") -> Function:
    def build(b: Builder, p: Value, y: Value) -> Any:
        yes, no = b.apply("Log", p), b.apply("Log", b.minus(1, p))
        return -(yes * y + no * b.minus(1, y))

    return formula("BinaryCrossEntropy", [output, target], name, build)


def cosine_distance(x: Any, y: Any, name: str = "") -> Function:
    return primitive("CosDistance", [x, y], name)
