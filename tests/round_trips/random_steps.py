"""The ways in which a random graph grows. A step that does not fit the graph ends in a `ConvertorError`."""

import math

SMOOTH = ["Exp", "Tanh", "Sin", "Cosine", "Atan", "Sinh", "Cosh", "Asinh", "Sigmoid", "StableSigmoid"]
SMOOTH += ["ExponentialLinearUnit"]
UNROUNDED = ["Abs", "Negate", "RectifiedLinear", "Pass", "StopGradient", "Dropout"]
COMPARISONS = ["Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"]


def _axis(net, x):
    rank = len(x.type.shape)
    return int(net.rng.integers(-rank, rank))


def _fixed(x):
    return [size for size in x.type.shape if isinstance(size, int)]


def unary(net):
    return net.add(net.pick(*SMOOTH), net.value()) if net.pick(0, 1) else net.moved(net.pick(*UNROUNDED), net.value())


def unary_with_a_jump(net):
    op = net.pick("Floor", "StraightThrough", "Hardmax", "Log", "Sqrt", "Reciprocal", "Asin", "Acos", "Atanh")
    return (net.moved if op in ("Floor", "StraightThrough", "Hardmax") else net.add)(op, net.value(exact=True))


def binary(net):
    op, x = net.pick("Plus", "Plus", "Minus", "ElementTimes", "LogPlus"), net.value()
    return (net.moved if op in ("Plus", "Minus") else net.add)(op, *[x, net.partner(x)][:: net.pick(1, -1)])


def binary_with_a_jump(net):
    op, x = net.pick("Pow", *COMPARISONS), net.value(exact=True)
    return (net.add if op == "Pow" else net.moved)(op, *[x, net.partner(x, exact=True)][:: net.pick(1, -1)])


def choice(net):
    op, x = net.pick("If", "Clip"), net.value(exact=True)
    return net.moved(op, x, net.partner(x, exact=op == "Clip"), net.partner(x, exact=op == "Clip"))


def whole_sample(net):
    op, x = net.pick("Softmax", "LogSoftmax", "SumColumnElements", "Squeeze", "RowRepeat", "ConstantOp"), net.value()
    return net.add(op, x, **{"RowRepeat": {"count": 2}, "ConstantOp": {"value": 0.5}}.get(op, {}))


def pair(net):
    op = net.pick("CosDistance", "KhatriRaoProduct", "DiagTimes")
    x = net.value(exact=op == "CosDistance")
    return net.add(op, net.pick(net.value(exact=True), net.weights(*x.type.shape)), x)


def reshaping(net):
    x = net.value()
    start, stop = sorted(net.sizes(2, 0, len(x.type.shape)))
    return net.moved(
        "Reshape", x, shape=net.pick((-1,), (1, -1), (-1, 1), (2, -1), (-1, 3), (1,), ()), start=start, stop=stop
    )


def transposition(net):
    x = net.value(rank=1)
    if net.pick(False, True):
        return net.moved("TransposeDimensions", x, axes=(_axis(net, x), net.pick(_axis(net, x), -3)))
    return net.moved("TransposeDimensions", x, permutation=tuple(net.rng.permutation(len(x.type.shape)).tolist()))


def slicing(net):
    x = net.value(rank=1)
    bounds = {"begins": net.sizes(1, -2, 1), "ends": net.sizes(1, -1, 2), "strides": (net.pick(1, 1, 2, -1, -2),)}
    return net.moved("Slice", x, axes=(_axis(net, x),), **bounds)


def stacking(net):
    x = net.value()
    return net.moved(
        "RowStack", x, *(net.partner(x) for _ in range(net.pick(0, 1, 1, 2))), axis=net.pick(-3, -2, -1, 0, 1)
    )


def padding(net):
    x, mode = net.value(rank=1), net.pick("constant", "reflect", "symmetric")
    head, foot = (net.sizes(len(x.type.shape), 0, 1) for _ in range(2))
    return net.moved("Padding", x, head=head, foot=foot, mode=mode, value=1.5)


def reduction(net):
    kind = net.pick("Sum", "Mean", "Max", "Min", "Prod", "LogSum", "Argmax", "Argmin")
    x = net.value(exact=kind.startswith("Arg"))
    axes = tuple(axis for axis in range(len(x.type.shape)) if net.pick(False, True))
    where = net.pick(*[{"axes": axes}] * 5, {}, {"over": net.pick("batch", "all")})
    add = net.add if kind in ("Mean", "Prod", "LogSum") else net.moved
    return add("ReduceElements", x, reduction=kind, keep_dims=net.pick(False, True), **where)


def product(net):
    x, out = net.value(), net.sizes(net.pick(0, 1, 1, 1, 2))
    reduced = _fixed(x)[-net.pick(1, 1, 2, 4) :]
    weights = net.weights(*net.pick(reduced, [math.prod(reduced)]), *out)
    return net.add("Times", *net.pick((weights, x), (weights, x), (x, weights), (net.value(), x)), output_rank=len(out))


def transposed_product(net):
    x = net.value(rank=1)
    return net.add(
        "TransposeTimes", net.pick(net.value(), net.weights(*net.sizes(net.pick(0, 1)), x.type.shape[-1])), x
    )


def normalization(net):
    x, spatial = net.value(rank=1), net.pick(False, True)
    shape = x.type.shape[: 1 if spatial else None]
    if net.pick(False, True):
        statistics = [net.weights(*shape, low=1) for _ in range(4)]
        return net.add("BatchNormalization", x, *statistics, spatial=spatial, epsilon=net.pick(1e-5, 0.1))
    op = net.pick("PerDimMeanVarNormalization", "PerDimMeanVarDeNormalization")
    return net.add(op, x, net.weights(*x.type.shape), net.weights(*x.type.shape, low=1))


def indexing(net):
    x = net.value(exact=True)
    if net.pick(False, True):
        return net.moved("OneHot", x, classes=net.pick(1, 3), axis=net.pick(-2, -1, 0))
    return net.moved("Gather", net.moved("Abs", x), net.weights(5, *net.sizes(net.pick(0, 1, 2))))


def largest(net):
    return net.moved("TopK", net.value(rank=1), count=net.pick(1, 2))


def window(net):
    x = net.value(rank=2)
    channels, rank = x.type.shape[0], len(x.type.shape) - 1
    sizes, strides = net.sizes(rank, 1, 3), net.sizes(rank, 1, 2)
    auto_pad = (False, *map(bool, net.sizes(rank, 0, 1)))
    if net.pick(False, True):
        kernel = net.weights(net.pick(1, 2), channels, *sizes)
        return net.add("Convolution", kernel, x, strides=(channels, *strides), auto_pad=auto_pad)
    kind = net.pick("max", "average")
    return net.add("Pooling", x, kind=kind, window=(1, *sizes), strides=(1, *strides), auto_pad=auto_pad)


def _sequence(net):
    return net.pick(*(value for value in net.pool if value.type.sequence))


def delay(net):
    x = _sequence(net)
    state = net.pick([], [net.partner(x)])
    return net.moved(net.pick("PastValue", "FutureValue"), x, *state, steps=net.pick(1, 1, 2), initial_value=0.25)


def over_time(net):
    kind = net.pick("Sum", "Mean", "Max", "Min", "Prod", "LogSum")
    return net.add("ReduceElements", _sequence(net), reduction=kind, over="time")


def repetition(net):
    return net.moved("ReconcileDynamicAxis", net.value(), _sequence(net))


def loop(net):
    x = _sequence(net)
    state = net.delay(net.pick("PastValue", "FutureValue"), x, steps=net.pick(1, 1, 2), initial_value=0.25)
    mixed = net.add("ElementTimes", state, net.partner(x))
    if x.type.shape and net.pick(False, True):
        mixed = net.add("Times", net.weights(x.type.shape[-1], x.type.shape[-1]), state)
    result = net.add(net.pick("Tanh", "Sigmoid", "Softmax"), net.add(net.pick("Plus", "Minus"), x, mixed))
    state.producer.set_input(0, result)
    return result


ROW_STEPS = [
    *(unary, unary_with_a_jump, binary, binary, binary, binary_with_a_jump, choice, whole_sample, pair),
    *(reshaping, reshaping, transposition, slicing, stacking, padding, reduction, reduction),
    *(product, product, transposed_product, normalization, indexing, largest, window),
]
TIME_STEPS = [delay, over_time, repetition, loop]
