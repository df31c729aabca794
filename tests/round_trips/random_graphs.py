"""Seeded `cntk` graphs of many operators, with inputs for them."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

import convertor
from convertor.ir import Model, Node, prune, upstream
from round_trips.random_steps import ROW_STEPS, TIME_STEPS
from support import Net

NAMES = ["x", "X", "a b", "a/b", "a.b", 'say "a"', "back\\", "два", "😀", "<b>", "n1", "1", "batch", "y:0", "\tz\n"]
FREE_SIZE, STEPS = 3, 4
_LARGEST_NUMBER, _MOST_ELEMENTS = 100, 200


class Case(NamedTuple):
    """`scale` is the largest magnitude anywhere in the graph, which bounds the errors of rounding."""

    model: Model
    inputs: dict
    dims: dict
    scale: float

    @property
    def is_timed(self):
        return any(value.type.sequence for value in self.model.graph.inputs)


class RandomNet(Net):
    """Inputs and weights are multiples of 1/4. What is computed from them without rounding is `exact`.

    Only exact values reach an operator with a jump, so that all runtimes must agree, on ties too.
    """

    def __init__(self, seed):
        super().__init__()
        self.rng = np.random.default_rng(seed)
        self.pool, self.exact, self.feeds, self.scale = [], set(), {}, 1.0

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def sizes(self, count, low=1, high=4):
        return tuple(self.rng.integers(low, high + 1, count).tolist())

    def numbers(self, shape, low=-6):
        return (self.rng.integers(low, 7, shape) / 4).astype(np.float32)

    def weights(self, *shape, low=-6):
        if not all(isinstance(size, int) for size in shape):
            raise convertor.ConvertorError("weights have no free sizes")
        value = self.parameter("", self.numbers(shape, low))
        self.exact.add(value)
        return value

    def value(self, *, exact=False, rank=0):
        """An earlier value, most likely a recent one."""
        fit = [each for each in self.pool if len(each.type.shape) >= rank and (each in self.exact or not exact)]
        if not fit:
            raise convertor.ConvertorError("no value fits")
        return self.pick(*fit, *fit[-2:] * 3)

    def partner(self, x, *, exact=False):
        """A value that may broadcast against `x`."""
        if self.pick(False, True):
            return self.value(exact=exact)
        shape = [self.pick(size, size, 1) if isinstance(size, int) else 1 for size in x.type.shape]
        shape = [self.pick(1, 1, 2) if size == 1 else size for size in [1, *shape]]
        return self.weights(*shape[self.rng.integers(len(shape) + 1) :])

    def moved(self, op, *inputs, **attributes):
        """Add a node that does not round."""
        result = self.add(op, *inputs, **attributes)
        if self.exact.issuperset(inputs):
            self.exact.update(result.producer.results)
        return result

    def delay(self, op, x, **attributes):
        """A delay whose input is yet to be set, to close a loop."""
        result = self.graph.add(Node(op, [x], attributes=attributes)).output
        result.type = x.type
        return result

    def feeds_for(self, outputs):
        return {value.name: self.feeds[value] for value in upstream(outputs) if value in self.feeds}

    def grow(self, steps, anchors):
        with suppress(convertor.ConvertorError):
            value = self.pick(*steps)(self)
            if math.prod(size if isinstance(size, int) else FREE_SIZE for size in value.type.shape) <= _MOST_ELEMENTS:
                outputs = [*anchors, value]
                *_, result = convertor.evaluate(self.model(*outputs), self.feeds_for(outputs)).values()
                if result.size and (largest := float(np.abs(result).max())) < _LARGEST_NUMBER:
                    self.pool.append(value)
                    self.scale = max(self.scale, largest)


def random_case(seed):
    net = RandomNet(seed)
    timed, free, batch = (net.pick(False, False, False, True), net.pick(False, False, False, True), net.pick(1, 2, 3))
    names = [NAMES[index] for index in net.rng.permutation(len(NAMES))]
    shape = [net.pick(size, "width") if free else size for size in net.sizes(net.pick(0, 1, 1, 2, 2, 3, 3, 4), 1, 5)]
    for number in range(net.pick(1, 2, 3)):
        own = [net.pick(size, size, 1) for size in shape[net.pick(0, 0, 1) :]] if number else shape
        is_sequence = timed and (not number or net.pick(False, True))
        x = net.input(names.pop(), *own, sequence="time" if is_sequence else None)
        net.feeds[x] = net.numbers([batch, *[STEPS] * is_sequence, *(FREE_SIZE if n == "width" else n for n in own)])
        net.pool.append(x)
    net.exact.update(net.pool)
    # Without an output that depends on time, the inputs would lose their time axis.
    anchors = [net.add("PastValue", net.pool[0])] * timed
    wanted = len(net.pool) + net.pick(2, 4, 8, 12)
    while len(net.pool) < wanted:
        net.grow(ROW_STEPS + TIME_STEPS * 2 * timed, anchors)

    computed = net.pool[len(net.feeds) :]
    outputs = list(dict.fromkeys([*anchors, computed[-1], net.pick(*computed), net.pick(*computed)]))
    model = net.model(*outputs)
    prune(model.graph)
    for value in model.graph.values():
        if value not in net.feeds:
            value.name = names.pop() if value in outputs else net.pick("", "", *NAMES)
    inputs = net.feeds_for(outputs)
    dims = {"width": FREE_SIZE} if any("width" in value.type.shape for value in model.graph.inputs) else {}
    return Case(model, inputs, dims, net.scale)


def with_unequal_lengths(case):
    first = next(value for value in case.model.graph.inputs if value.type.sequence)
    lengths = np.array([STEPS, 1, 3][: len(case.inputs[first.name])])
    return case._replace(inputs={**case.inputs, f"{first.name}_lengths": lengths})
