"""Formulas on the builder's terms add the nodes that they spell."""

import numpy as np

import convertor
from convertor.cntk import Builder
from support import Net, assert_agrees


def test_terms_take_values_and_numbers_on_either_side():
    net, x = Net(), np.array([[1, -2, 0.5]], np.float32)
    b, value = Builder(net.graph), net.input("x", 3)
    t = b.term(value)
    y = (1 - t) * value + 3 / (2 + t * t) - value * -b.apply("Tanh", t - 4) / 5
    (result,) = convertor.evaluate(net.model(y.value), x).values()
    assert_agrees(result, (1 - x) * x + 3 / (2 + x * x) + x * np.tanh(x - 4) / 5)
