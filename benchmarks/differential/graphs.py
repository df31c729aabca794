"""Builds random graphs with CNTK's Python API. Needs Python 3.6 and CNTK 2.7.

A graph is a chain of steps. Each step extends the latest value, and may read an earlier one too.
"""

import cntk as C
import numpy as np

UNARY = """abs negate floor ceil round exp tanh sin cos tan asin acos atan sinh cosh asinh atanh sigmoid relu elu selu
    leaky_relu log sqrt reciprocal softplus softsign square element_not softmax log_softmax hardmax alias
    stop_gradient"""
BINARY = """plus minus element_times element_divide log_add_exp element_max element_min equal not_equal less less_equal
    greater greater_equal element_and element_or element_xor"""
REDUCTIONS = "sum mean max min prod log_sum_exp l1 l2 sum_square"
STEPS = []


def step(weight, on="any"):
    """Register a step, how often it is drawn, and whether it is for any value, an image or a sequence."""

    def register(function):
        STEPS.extend([(function, on)] * weight)
        return function

    return register


class Graph:
    def __init__(self, seed):
        self.rng = np.random.RandomState(seed)
        self.family = self.pick("tensor", "tensor", "image", "sequence", "sequence")
        self.dtype = np.float64 if self.family != "image" and self.chance(0.06) else np.float32
        self.values, self.steps = [], []

    def pick(self, *options):
        return options[self.rng.randint(len(options))]

    def chance(self, probability=0.5):
        return bool(self.rng.rand() < probability)

    def count(self, lowest, highest):
        return int(self.rng.randint(lowest, highest + 1))

    def axis(self, x):
        return self.count(-len(x.shape), len(x.shape) - 1)

    def weight(self, *shape):
        return C.parameter(init=np.asarray(0.7 * self.rng.randn(*shape), self.dtype), dtype=self.dtype)

    def constant(self, value):
        return C.constant(np.asarray(value, self.dtype), dtype=self.dtype)

    def randomized(self, function, x):
        """Redraw the parameters that a library layer has added, whose zero biases would hide mistakes."""
        for parameter in function.parameters:
            if parameter not in C.combine([x]).parameters:
                parameter.value = np.asarray(0.7 * self.rng.randn(*parameter.shape), self.dtype)
        return function

    def partner(self, x):
        """An earlier value, a parameter or a number that broadcasts against x."""
        earlier = [each for each in self.values[:-1] if (each.shape, each.dynamic_axes) == (x.shape, x.dynamic_axes)]
        if earlier and self.chance(0.6):
            return self.pick(*earlier)
        if self.chance(0.3):
            return self.constant(self.pick(0, 1, -1, 0.5, 2, 1e-6, 1e4))
        return self.weight(*[size if size > 0 and self.chance(0.8) else 1 for size in x.shape])

    def build(self):
        if self.family == "image":
            sides = [self.count(5, 10) for _ in range(self.pick(1, 2, 2, 2, 2, 3))]
            shape = (self.pick(1, 2, 4), *([C.FreeDimension] * 2 if self.chance(0.15) else sides))
        else:
            rank = self.pick(1, 1, 2, 3) if self.family == "tensor" else self.pick(1, 1, 1, 2)
            shape = tuple(self.count(1 + (rank == 1), 5) for _ in range(rank))
        declare = C.sequence.input_variable if self.family == "sequence" else C.input_variable
        self.values = [declare(shape, dtype=self.dtype, name=name) for name in ("z", "x")]
        with C.default_options(dtype=self.dtype):
            for _ in range(self.count(2, 7)):
                self.extend()
        return C.alias(self.values[-1], name="y")

    def extend(self):
        """Add a step, and draw again whenever CNTK refuses it. The first step is typical of the family."""
        x = self.values[-1]
        kinds = {self.family} if not self.steps and self.family != "tensor" else {"any", self.family}
        if len(x.dynamic_axes) < 2:
            kinds.discard("sequence")
        for _ in range(50):
            function, _ = self.pick(*[each for each in STEPS if each[1] in kinds])
            if min(x.shape or [1]) < 0 and function not in ON_FREE_SIZES:
                continue
            try:
                y = C.combine([function(self, x)]).output
            except (ValueError, RuntimeError, IndexError, TypeError):
                continue
            if y.dynamic_axes and len(y.shape) <= 4 and np.prod(np.abs(y.shape)) <= 2000:
                self.values.append(y)
                self.steps.append(function.__name__)
                return


@step(10)
def unary(g, x):
    name = g.pick(*UNARY.split())
    return getattr(C, name)(C.tanh(x) if name in ("asin", "acos", "atanh") and g.chance(0.9) else x)


@step(5)
def activation(g, x):
    return g.pick(C.sigmoid, C.sigmoid, C.tanh, C.relu, C.softplus, C.softmax)(x)


@step(8)
def binary(g, x):
    name = g.pick(*BINARY.split()[: g.pick(4, 7, 16)])
    return getattr(C, name)(*g.pick((x, g.partner(x)), (g.partner(x), x)))


@step(3)
def other_elementwise(g, x):
    return g.pick(
        lambda: C.pow(x, g.constant(g.pick(2, 3, -1, 0))),
        lambda: C.pow(C.abs(x), g.pick(g.constant(0.5), g.partner(x))),
        lambda: C.clip(x, g.partner(x), g.partner(x)),
        lambda: C.clip(x, g.constant(-1), g.constant(2)),
        lambda: C.element_select(C.greater(x, g.partner(x)), g.partner(x), x),
        lambda: C.param_relu(g.weight(*x.shape), x),
        lambda: C.hard_sigmoid(x, 0.2, 0.5),
        lambda: C.dropout(x, 0.3),
    )()


@step(4)
def magnified(g, x):
    """A value that may be tiny or close to 1, under a node that shows its smallest error."""
    p = g.pick(C.sigmoid, C.sigmoid, C.sigmoid, C.tanh, C.softmax, C.softplus, C.exp)(x)
    p = g.pick(
        lambda: p,
        lambda: g.constant(1) - p,
        lambda: p * C.sigmoid(g.partner(x)),
        lambda: p + C.sigmoid(x + x),
        lambda: C.times(p, C.abs(g.weight(x.shape[-1], 3))),
    )()
    return g.pick(
        lambda: C.log(p),
        lambda: C.log(C.reduce_mean(p)),
        lambda: p / C.reduce_sum(p),
        lambda: C.argmax(p, g.axis(p)),
        lambda: C.sqrt(p),
        lambda: C.cosine_distance(p, C.ones_like(p)),
        lambda: p * g.constant(1e9),
    )()


@step(6)
def reduction(g, x):
    axis = g.pick(g.axis(x), g.axis(x), None, [g.axis(x), g.axis(x)])
    repeats = isinstance(axis, list) and len({each % len(x.shape) for each in axis}) == 1
    # CNTK corrupts its memory if it drops an axis twice.
    return getattr(C, "reduce_" + g.pick(*REDUCTIONS.split()))(x, axis, keepdims=repeats or g.chance(0.7))


@step(3)
def along_an_axis(g, x):
    return g.pick(
        lambda: g.pick(C.argmax, C.argmin, C.softmax, C.log_softmax)(x, axis=g.axis(x)),
        lambda: C.top_k(x, g.count(1, x.shape[-1])).outputs[0],
        lambda: C.one_hot(C.argmax(x, -1), x.shape[-1], axis=g.pick(-1, 0)),
        lambda: C.gather(g.weight(x.shape[-1], 3), C.argmax(x, -1)),
    )()


@step(1)
def across_the_batch(g, x):
    axis = C.Axis.all_axes() if len(x.dynamic_axes) > 1 or g.chance() else C.Axis.default_batch_axis()
    return x - g.pick(C.reduce_mean, C.reduce_sum, C.reduce_max)(x, axis)


@step(7)
def product(g, x):
    width, depth = g.count(1, 5), g.count(1, len(x.shape))
    return g.pick(
        lambda: C.times(x, g.weight(*x.shape[-depth:], width)),
        lambda: C.times(x, g.weight(*x.shape, width)) + g.weight(width),
        lambda: C.times(x, g.weight(x.shape[-1], 2, width), output_rank=2),
        lambda: C.times_transpose(x, g.weight(width, x.shape[-1])),
        lambda: C.times(g.weight(width, x.shape[0]), x, output_rank=max(len(x.shape) - 1, 1)),
        lambda: C.times(x, C.swapaxes(x, -1, -2)),
    )()


@step(7)
def rearranged(g, x):
    axis, size = g.axis(x), int(np.prod(x.shape))
    begin, pads = g.count(0, x.shape[axis] - 1), [(g.count(0, n - 1), g.count(0, min(n - 1, 2))) for n in x.shape]
    return g.pick(
        lambda: C.reshape(x, g.pick((size,), (1, size), (-1, x.shape[0]), x.shape[::-1])),
        lambda: C.transpose(x, g.rng.permutation(len(x.shape)).tolist()),
        lambda: C.swapaxes(x, axis, g.axis(x)),
        lambda: C.slice(x, axis, begin, g.pick(0, g.count(begin + 1, x.shape[axis])), g.pick(1, 1, 2, -1)),
        lambda: C.splice(x, g.partner(x), axis=axis),
        lambda: C.splice(x, -x, axis=-len(x.shape) - 1),
        lambda: C.pad(x, pads, g.pick(C.ops.CONSTANT_PAD, C.ops.REFLECT_PAD, C.ops.SYMMETRIC_PAD), g.pick(0, 1.5)),
        lambda: g.pick(C.expand_dims, C.flatten)(x, axis),
        lambda: C.squeeze(x),
    )()


@step(3)
def normalized(g, x):
    spatial = g.chance()
    shape = x.shape[:1] if spatial else x.shape
    mean, variance = g.constant(g.rng.randn(*shape)), g.constant(g.rng.uniform(0.1, 2, shape))
    return g.pick(
        lambda: C.batch_normalization(
            x, g.weight(*shape), g.weight(*shape), mean, variance, spatial, running_count=g.constant(9)
        ),
        lambda: g.randomized(C.layers.LayerNormalization()(x), x),
        lambda: C.per_dim_mean_variance_normalize(x, g.constant(g.rng.randn(*x.shape)), g.constant(np.ones(x.shape))),
    )()


@step(2)
def loss(g, x):
    target = C.softmax(g.partner(x) + C.zeros_like(x))
    return g.pick(
        lambda: g.pick(C.squared_error, C.cosine_distance, C.cross_entropy_with_softmax)(x, target),
        lambda: C.binary_cross_entropy(C.sigmoid(x), target),
        lambda: C.classification_error(x, C.hardmax(target)),
    )()


def _windows(g, x):
    """A window, strides and padding flags for the axes after the channels."""
    if len(x.shape) < 2:
        raise ValueError("no axis to slide along")
    window = tuple(g.count(1, min(4, size) if size > 0 else 3) for size in x.shape[1:])
    padded = g.chance()
    return window, tuple(g.pick(1, 1, 2, 2, 3) for _ in window), [False] + [padded != g.chance(0.1) for _ in window]


@step(16, "image")
def convolution(g, x):
    (window, strides, padding), channels = _windows(g, x), x.shape[0]
    if g.chance(0.2):
        kernel = g.weight(channels, g.count(1, 3), *window)
        return C.convolution_transpose(kernel, x, (kernel.shape[1], *strides), auto_padding=padding)
    groups = 2 if channels % 2 == 0 and g.chance(0.3) else 1
    kernel = g.weight(groups * g.count(1, 3), channels // groups, *window)
    y = C.convolution(kernel, x, (channels, *strides), auto_padding=padding, groups=groups)
    return y + g.weight(kernel.shape[0], *[1] * len(window)) if g.chance() else y


@step(16, "image")
def pooling(g, x):
    window, strides, padding = _windows(g, x)
    if g.chance(0.15):
        pooled = C.pooling(x, C.MAX_POOLING, window, strides, padding)
        return C.unpooling(pooled, x, C.MAX_UNPOOLING, window, strides, padding)
    return C.pooling(x, g.pick(C.MAX_POOLING, C.AVG_POOLING), window, strides, padding, g.chance(0.3), g.chance(0.3))


@step(4, "image")
def image_layer(g, x):
    return g.pick(
        lambda: g.pick(C.layers.GlobalAveragePooling, C.layers.GlobalMaxPooling)()(x),
        lambda: C.local_response_normalization(x, 1, 1.0, 0.01, 0.75),
        lambda: g.pick(C.depth_to_space, C.space_to_depth)(x, 2),
        lambda: C.crop_manual(x, C.slice(x, [-1, -2], [0, 0], [2, 3]), 1, g.count(0, 1)),
    )()


@step(8, "image")
def fusable_layers(g, x):
    """Neighbours that ONNX Runtime's optimizer, or the export, merges into one node."""
    if g.chance():
        pads = [(0, 0)] + [(g.count(0, 2), g.count(0, 2)) for _ in x.shape[1:]]
        return g.pick(pooling, pooling, convolution)(g, C.pad(x, pads, constant_value=g.pick(0, 0, 0, 1.5)))
    y = convolution(g, x)
    for _ in range(g.count(1, 3)):
        y = g.pick(normalized, activation, fusable, lambda g, y: y * g.weight(y.shape[0], *[1] * len(y.shape[1:])))(
            g, y
        )
    return y


@step(4)
def fusable(g, x):
    c = g.constant
    return g.pick(
        lambda: x * C.sigmoid(g.pick(x, c(1.702) * x)),
        lambda: c(0.5) * x * (c(1) + C.tanh(c(0.7978846) * (x + c(0.044715) * C.pow(x, c(3))))),
        lambda: C.clip(C.relu(x), c(g.pick(-1, 0.5)), c(g.pick(-0.5, 6))),
        lambda: C.times(x * c(0.25), g.weight(x.shape[-1], 3)) * c(3) + g.weight(3),
        lambda: g.pick(x + c(np.zeros((1, 1))), c(np.ones((1, 1))) * x, c(0) - x, c(1) / x * g.partner(x)),
        lambda: C.element_select(C.not_equal(x, c(0)), x, g.partner(x)),
        lambda: C.cast(C.cast(x, np.float64 if g.dtype is np.float32 else np.float32), g.dtype),
    )()


@step(8, "sequence")
def delayed(g, x):
    state = g.pick(None, g.constant(0.3), g.weight(*x.shape), C.sequence.last(x), g.partner(x))
    return g.pick(C.sequence.past_value, C.sequence.future_value)(x, state, g.pick(1, 1, 2, 7))


@step(12, "sequence")
def recurrent_layer(g, x):
    size = g.count(2, 5)
    options = g.pick({}, {}, {"use_peepholes": True}, {"cell_shape": 3}, {"enable_self_stabilization": True})

    def layer(backward):
        cell = (C.layers.LSTM(size, **options), C.layers.GRU(size), C.layers.RNNStep(size, activation=squash))[kind]
        return wrap(cell, go_backwards=backward, initial_state=g.pick(0, 0.1))(x)

    kind, squash = g.pick(0, 0, 1, 2), g.pick(C.tanh, C.relu, C.sigmoid)
    wrap = g.pick(*[C.layers.Recurrence] * 4, C.layers.Fold)
    return g.randomized(C.splice(layer(False), layer(True)) if g.chance(0.3) else layer(g.chance(0.3)), x)


@step(10, "sequence")
def loop(g, x):
    state = C.placeholder(x.shape, x.dynamic_axes)
    earlier = g.pick(C.sequence.past_value, C.sequence.future_value)(state, g.constant(0.2), g.pick(1, 1, 2))
    y = g.pick(C.plus, C.element_times, C.element_max, C.log_add_exp)(x, earlier)
    for _ in range(g.count(0, 2)):
        extended = g.pick(unary, activation, activation, binary, other_elementwise, normalized)(g, y)
        y = extended if extended.shape == x.shape else y
    if g.chance():
        y = C.tanh(C.times(y, g.weight(x.shape[-1], x.shape[-1])))
    return y.replace_placeholders({state: y.output})


@step(14, "sequence")
def along_time(g, x):
    s = C.sequence
    whole = g.pick(s.first, s.last, s.reduce_sum, s.reduce_max)(x)
    chosen = C.element_or(s.is_first(x), C.reshape(C.greater(C.reduce_sum(x), g.constant(0)), ()))
    return g.pick(
        lambda: whole,
        lambda: x - s.broadcast_as(whole, x),
        lambda: s.softmax(x),
        lambda: s.reduce_sum(s.softmax(C.reduce_sum(x)) * x),
        lambda: s.slice(x, *g.pick((0, 2), (-2, 0), (0, 1), (-1, 0))),
        lambda: s.gather(x, chosen),
        lambda: s.scatter(s.gather(x, chosen), chosen),
        lambda: C.element_select(g.pick(s.is_first, s.is_last)(x), g.partner(x), x),
        lambda: C.to_sequence_like(C.tanh(s.unpack(x, 0.5, no_mask_output=True)), x),
        lambda: C.reduce_log_sum_exp(s.unpack(x, -1e30, no_mask_output=True), 0),
        lambda: g.randomized(C.layers.Convolution(3, 2, pad=True, sequential=True)(x), x),
    )()


ON_FREE_SIZES = (unary, activation, binary, convolution, pooling)
