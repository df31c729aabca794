"""Operators that work element by element. Samples broadcast against each other, as in NumPy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np

from convertor.dialects.cntk.operator import Operator, built_in
from convertor.dialects.cntk.shapes import aligned, broadcast_type, result_type
from convertor.ir import Array, DType, TensorType

LOG_THRESHOLD = 1e-37
LOG_OF_NOTHING = float(np.float32(-85.1))  # A float32 constant in CNTK, whatever the precision.


class Elementwise(Operator):
    """Each element of the result depends only on the elements at its own position."""

    elementwise = True


class Unary(Elementwise):
    function: ClassVar[Callable[..., Array]]

    def infer(self, x: TensorType) -> TensorType:
        return result_type(x.dims, x)

    def evaluate(self, x: Array) -> Array:
        return type(self).function(x)


class Binary(Elementwise):
    function: ClassVar[Callable[..., Array]]

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return broadcast_type(a, b)

    def evaluate(self, a: Array, b: Array) -> Array:
        if a.ndim != b.ndim and len(a if a.ndim < b.ndim else b) > 1:  # NumPy aligns a single row by itself.
            a, b = aligned(a, b)
        return type(self).function(a, b)


class Comparison(Binary):
    """Gives 1 or 0 in the element type of its inputs."""

    compares = True
    exact = True

    def evaluate(self, a: Array, b: Array) -> Array:
        return super().evaluate(a, b).astype(a.dtype)


class Identity(Unary):
    """Changes nothing outside training."""

    keeps_order = True

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array) -> Array:
        return x


def clipped_log(x: Array) -> Array:
    return np.where((x < LOG_THRESHOLD) | (x == 0), LOG_OF_NOTHING, np.log(x))


def sigmoid(x: Array) -> Array:
    result: Array = np.exp(-x)
    result += 1
    return np.divide(1, result, out=result)


@built_in
class Abs(Unary):
    exact = True
    function = np.abs


@built_in
class Negate(Unary):
    exact = True
    function = np.negative


@built_in
class Floor(Unary):
    exact = True
    function = np.floor


@built_in
class Exp(Unary):
    function = np.exp


@built_in
class Tanh(Unary):
    saturates = True
    function = np.tanh


@built_in
class Sin(Unary):
    function = np.sin


@built_in
class Cosine(Unary):
    function = np.cos


@built_in
class Tan(Unary):
    function = np.tan


@built_in
class Asin(Unary):
    function = np.arcsin


@built_in
class Acos(Unary):
    function = np.arccos


@built_in
class Atan(Unary):
    function = np.arctan


@built_in
class Sinh(Unary):
    function = np.sinh


@built_in
class Cosh(Unary):
    function = np.cosh


@built_in
class Asinh(Unary):
    function = np.arcsinh


@built_in
class Atanh(Unary):
    function = np.arctanh


@built_in
class Plus(Binary):
    function = np.add


@built_in
class Minus(Binary):
    function = np.subtract


@built_in
class ElementTimes(Binary):
    function = np.multiply


@built_in
class LogPlus(Binary):
    """`log(exp(a) + exp(b))`. For two equal infinities CNTK gives NaN, and the ONNX export may not."""

    cancels = True

    def evaluate(self, a: Array, b: Array) -> Array:
        a, b = aligned(a, b)
        return np.asarray(np.maximum(a, b) + np.log1p(np.exp(-np.abs(a - b))))


@built_in
class Equal(Comparison):
    function = np.equal


@built_in
class NotEqual(Comparison):
    function = np.not_equal


@built_in
class Less(Comparison):
    function = np.less


@built_in
class LessEqual(Comparison):
    function = np.less_equal


@built_in
class Greater(Comparison):
    function = np.greater


@built_in
class GreaterEqual(Comparison):
    function = np.greater_equal


@built_in
class Sigmoid(Unary):
    saturates = True
    function = sigmoid


@built_in
class StableSigmoid(Sigmoid):
    def evaluate(self, x: Array) -> Array:
        result = sigmoid(x)
        if not np.minimum.reduce(result, None, initial=1) > 0:  # Where exp(-x) overflows, CNTK gives subnormal numbers.
            np.exp(x, out=result, where=result == 0)
        return result


@built_in
class RectifiedLinear(Unary):
    """For minus infinity in float32, CNTK gives NaN and the ONNX export gives 0."""

    exact = True

    def evaluate(self, x: Array) -> Array:
        if x.dtype != np.float32:
            return np.fmax(x, 0)
        # CNTK's float32 kernel computes x / 2 + |x| / 2.
        return np.maximum(x, 0) if x.min(initial=0) > -np.inf else x / 2 + np.abs(x) / 2


@built_in
class ExponentialLinearUnit(Unary):
    cancels = True

    def evaluate(self, x: Array) -> Array:
        # Subtracting 1 exposes the last bit, in which NumPy's float32 exponential is often off.
        return np.where(x < 0, np.exp(x, dtype=np.float64).astype(x.dtype) - 1, x)


@built_in
class Log(Unary):
    """-85.1 for anything below 1e-37, negative numbers too."""

    cancels = True
    function = clipped_log


@built_in
class Sqrt(Unary):
    """0 for negative numbers and for NaN."""

    def evaluate(self, x: Array) -> Array:
        return np.sqrt(np.fmax(x, 0))


@built_in
class Reciprocal(Unary):
    """0 for 0, so a division by zero gives 0."""

    def evaluate(self, x: Array) -> Array:
        return np.where(x == 0, 0, 1 / x)


@built_in
class StraightThrough(Unary):
    """1 for positive numbers, otherwise -1."""

    compares = True
    exact = True

    def evaluate(self, x: Array) -> Array:
        return np.where(x > 0, 1, -1).astype(x.dtype)


@built_in
class Pow(Binary):
    """0 to any power but 0 is 0, negative powers too."""

    compares = True

    def evaluate(self, a: Array, b: Array) -> Array:
        a, b = aligned(a, b)
        is_int32 = (b == np.floor(b)) & (b >= -(2.0**31)) & (b < 2.0**31)
        power = np.where((a < 0) & ~is_int32, np.nan, np.power(a, b))
        return np.where((a == 0) & (b != 0), 0, power)


@built_in
class If(Elementwise):
    """Any condition but 0 is true."""

    moves_elements = True
    own_dtype_inputs = (0,)

    def infer(self, condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
        return broadcast_type(a, b, condition)

    def evaluate(self, condition: Array, a: Array, b: Array) -> Array:
        condition, a, b = aligned(condition, a, b)
        return np.where(condition != 0, a, b)


@built_in
class Clip(Elementwise):
    """`low if x < low else high if x > high else x`. The bounds are tensors."""

    exact = True

    def infer(self, low: TensorType, high: TensorType, x: TensorType) -> TensorType:
        return broadcast_type(x, low, high)

    def evaluate(self, low: Array, high: Array, x: Array) -> Array:
        low, high, x = aligned(low, high, x)
        return np.where(x < low, low, np.where(x > high, high, x))


@built_in
class Pass(Identity):
    pass


@built_in
class StopGradient(Identity):
    pass


@built_in
class LabelsToGraph(Identity):
    pass


@built_in
class Dropout(Identity):
    """Passes its input on, unscaled."""


@built_in
class Cast(Operator):
    dtype: Literal["float64", "float32", "float16"]
    own_dtype_inputs = (0,)

    def infer(self, x: TensorType) -> TensorType:
        return replace(x, dtype=DType(self.dtype))

    def evaluate(self, x: Array) -> Array:
        return x.astype(self.dtype, copy=False)


@built_in
class ConstantOp(Operator):
    """`value` in the shape and on the dynamic axes of its input."""

    exact = True
    value: float
    layout_inputs = (0,)

    def infer(self, like: TensorType) -> TensorType:
        return result_type(like.dims, like)

    def evaluate(self, like: Array) -> Array:
        return np.full_like(like, self.value)


@built_in
class Assign(Operator):
    refusal = "it overwrites a parameter at each run, and a converted model keeps no state"

    def infer(self, target: TensorType, value: TensorType) -> TensorType:
        return value
