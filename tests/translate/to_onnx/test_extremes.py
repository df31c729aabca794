"""Infinities, NaN and very large or small numbers. Each expected value is what CNTK 2.7 computes on a CPU."""

from math import inf, nan

import numpy as np
import pytest

import convertor
from support import Net, run_onnx


def case(op, *inputs, gives, dtype="float32", **attributes):
    return pytest.param(op, inputs, attributes, dtype, gives, id=f"{op}-{attributes.get('reduction', dtype)}")


def reduction(name, x, gives, **attributes):
    return case("ReduceElements", x, gives=gives, reduction=name, **attributes)


EVERYWHERE = [
    case("Sqrt", [nan, -inf, -1, inf], gives=[0, 0, 0, inf]),
    case("Log", [nan, -inf, 1e-38, inf], gives=[nan, -85.1, -85.1, inf]),
    case("LogPlus", [-inf, inf, 3e38], [1, 1, 3e38], gives=[1, inf, 3e38]),
    case("LogPlus", [-30, -100], [0, 0], gives=[9.357623e-14, 3.720076e-44], dtype="float64"),
    case("Softmax", [-inf, -inf, 1], gives=[0, 0, 1]),
    case("Softmax", [inf, 1], gives=[nan, nan]),
    case("CosDistance", [-3e38, 1, 1], [1, 1, 1], gives=-0.5773503),
    case("CosDistance", [1e-25, 0, 0], [1, 1, 1], gives=0.5773503),
    case("CosDistance", [0, 0, 0], [1, 1, 1], gives=0),
    reduction("LogSum", [-inf, -120, -inf], -120),
    reduction("Argmax", [-120, 1, nan], 1),
    reduction("Argmin", [nan, 1, 0], 0),
    reduction("Mean", [1, 2, 6], 1, axes=(-1, -1)),
    reduction("Sum", [1, 2, 6], 9, axes=(-1, -1)),
]
# The export does not imitate CNTK where it makes a NaN, forgets one, or accumulates beyond the range of float32.
IN_THE_EVALUATOR = [
    case("RectifiedLinear", [-inf, nan, -3e38, 3e38, inf], gives=[nan, nan, 0, 3e38, inf]),
    case("RectifiedLinear", [-inf, nan, inf], gives=[0, 0, inf], dtype="float64"),
    case("LogPlus", [-inf, inf], [-inf, inf], gives=[nan, nan]),
    case("Pow", [-inf, -2, -2, 0], [0.5, 3e38, 3, nan], gives=[nan, nan, -8, 0]),
    case("Hardmax", [-30, nan, -inf], gives=[1, 0, 0]),
    case("Pooling", [-30, nan, nan], gives=[-30, -inf], kind="max", window=(2,)),
    case("MaxUnpooling", [7, 8], [1, nan, nan, 2], gives=[7, 0, 8, 0], window=(2,), strides=(2,)),
    case("ExponentialLinearUnit", [-1e-7, -1e-20], gives=[-1.1920929e-07, 0]),
    reduction("LogSum", [-inf, -inf, 1], nan),
    reduction("LogSum", [inf, -30, inf], nan),
    reduction("Max", [3e38, nan, 1], 1),
    reduction("Min", [-30, 3e38, nan], nan),
    reduction("Sum", [3e38, 3e38, -3e38], 3e38),
]


def built(op, inputs, attributes, dtype):
    net, feed = Net(), {name: np.array([x], dtype) for name, x in zip("ab", inputs, strict=False)}
    operands = [net.input(name, x.shape[1], dtype=dtype) for name, x in feed.items()]
    return net, net.add(op, *operands, name="y", **attributes), feed


@pytest.mark.parametrize(("op", "inputs", "attributes", "dtype", "expected"), EVERYWHERE + IN_THE_EVALUATOR)
def test_the_evaluator_gives_cntks_answer(op, inputs, attributes, dtype, expected):
    net, y, feed = built(op, inputs, attributes, dtype)
    np.testing.assert_allclose(convertor.evaluate(net.model(y), feed)["y"].ravel(), expected, rtol=1e-6)


@pytest.mark.parametrize(("op", "inputs", "attributes", "dtype", "expected"), EVERYWHERE)
def test_the_export_gives_cntks_answer(op, inputs, attributes, dtype, expected, tmp_path):
    net, y, feed = built(op, inputs, attributes, dtype)
    np.testing.assert_allclose(run_onnx(net.export(tmp_path, y), feed)["y"].ravel(), expected, rtol=1e-6)
