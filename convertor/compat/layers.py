"""The part of `cntk.layers` that programs put before or behind a loaded model."""

from __future__ import annotations

import inspect
import operator
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial, reduce
from typing import Any

from convertor.compat.axes import shape_tuple
from convertor.compat.errors import Explained, UnsupportedError, require_defaults
from convertor.compat.functions import Function, alias, as_block, combine, variable_of
from convertor.compat.initializers import RandomInitializer
from convertor.compat.ops.elementwise import dropout
from convertor.compat.ops.linear import AVG_POOLING, MAX_POOLING, convolution, pooling, times
from convertor.compat.variables import Constant, Parameter, placeholder

_Shape = tuple[int, ...]
_UNSET: Any = object()
_defaults: ChainMap[str, Any] = ChainMap(
    {"activation": None, "init": RandomInitializer(), "bias": True, "init_bias": 0, "pad": False}
)


@contextmanager
def default_options(**options: Any) -> Iterator[None]:
    if "dtype" in options:
        raise UnsupportedError("default_options with a dtype")
    _defaults.maps.insert(0, options)
    try:
        yield
    finally:
        del _defaults.maps[0]


def _options(**given: Any) -> list[Any]:
    return [_defaults[name] if value is _UNSET else value for name, value in given.items()]


class Layer(Explained):
    """Becomes a function when it is applied, since only then are the shapes of its weights known."""

    def __init__(self, apply: Callable[..., Any]) -> None:
        self._apply = apply

    def __call__(self, *operands: Any) -> Any:
        return self._apply(*operands)

    def __rshift__(self, other: Any) -> Layer:
        return Sequential([self, other])


def _block(op_name: str, name: str, body: Callable[[Any, _Shape], Any]) -> Layer:
    """`body(x, shape)` gets the block's placeholder, and the shape of what that stands for."""

    def apply(operand: Any) -> Function:
        inner, outer = placeholder(name="x"), variable_of(operand)
        result = body(inner, outer.shape)
        return as_block(result if isinstance(result, Function) else combine(result), [(inner, outer)], op_name, name)

    return Layer(apply)


def _fixed(shape: _Shape, op_name: str) -> _Shape:
    if min(shape, default=0) < 0:
        raise UnsupportedError(f"{op_name} on an operand of unknown shape (apply the model to an input first)")
    return shape


def _weight(name: str, init: Any) -> Callable[[_Shape], Parameter]:
    """All uses of a layer share it."""
    return cache(lambda shape: Parameter(shape, init, name=name))


def _activated(activation: Any, x: Any) -> Any:
    return x if activation in (None, identity) else activation(x)


def Dense(
    shape: Any,
    activation: Any = _UNSET,
    init: Any = _UNSET,
    input_rank: int | None = None,
    map_rank: int | None = None,
    bias: Any = _UNSET,
    init_bias: Any = _UNSET,
    name: str = "",
) -> Layer:
    require_defaults("Dense", input_rank=(input_rank, None), map_rank=(map_rank, None))
    activation, init, bias, init_bias = _options(activation=activation, init=init, bias=bias, init_bias=init_bias)
    sizes, matrix, shifts = shape_tuple(shape), _weight("W", init), _weight("b", init_bias)

    def body(x: Any, sample: _Shape) -> Any:
        product = times(x, matrix(_fixed(sample, "Dense") + sizes), len(sizes), 0)
        return _activated(activation, product + shifts(sizes) if bias else product)

    return _block("Dense", name, body)


def Embedding(shape: Any = None, init: Any = _UNSET, weights: Any = None, name: str = "") -> Layer:
    if weights is not None:
        table = Constant(weights, name="E")
        return _block("Embedding", name, lambda x, sample: times(x, table))
    matrix, sizes = _weight("E", *_options(init=init)), shape_tuple(shape)
    return _block(
        "Embedding", name, lambda x, sample: times(x, matrix(_fixed(sample, "Embedding") + sizes), len(sizes))
    )


def Convolution2D(
    filter_shape: Any,
    num_filters: int,
    activation: Any = _UNSET,
    init: Any = _UNSET,
    pad: Any = _UNSET,
    strides: Any = 1,
    bias: Any = _UNSET,
    init_bias: Any = _UNSET,
    name: str = "",
) -> Layer:
    activation, init, pad = _options(activation=activation, init=init, pad=pad)
    bias, init_bias = _options(bias=bias, init_bias=init_bias)
    window, kernel, shifts = (shape_tuple(filter_shape) * 2)[:2], _weight("W", init), _weight("b", init_bias)
    padding = [False, *(pad if isinstance(pad, tuple) else (pad, pad))]

    def body(x: Any, sample: _Shape) -> Any:
        weights = kernel((num_filters, *_fixed(sample[:1], "Convolution2D"), *window))
        maps = convolution(weights, x, strides, auto_padding=padding)
        return _activated(activation, maps + shifts((num_filters, 1, 1)) if bias else maps)

    return _block("Convolution", name, body)


def _pooling(op_name: str, kind: int, filter_shape: Any, strides: Any = 1, pad: Any = _UNSET, name: str = "") -> Layer:
    (pad,) = _options(pad=pad)
    return _block(op_name, name, lambda x, sample: pooling(x, kind, filter_shape, strides, pad))


def _global_pooling(op_name: str, kind: int, name: str = "") -> Layer:
    return _block(op_name, name, lambda x, sample: pooling(x, kind, _fixed(sample, op_name)[1:] or sample))


MaxPooling = partial(_pooling, "MaxPooling", MAX_POOLING)
AveragePooling = partial(_pooling, "AveragePooling", AVG_POOLING)
GlobalMaxPooling = partial(_global_pooling, "GlobalMaxPooling", MAX_POOLING)
GlobalAveragePooling = partial(_global_pooling, "GlobalAveragePooling", AVG_POOLING)
identity = Layer(combine)


def Dropout(dropout_rate: Any = None, keep_prob: Any = None, seed: Any = None, name: str = "") -> Layer:
    return _block("Dropout", name, lambda x, sample: dropout(x))


def Activation(activation: Any = _UNSET, name: str = "") -> Layer:
    (activation,) = _options(activation=activation)
    return _block("Activation", name, lambda x, sample: _activated(activation, x))


def Label(name: str) -> Layer:
    return Layer(lambda x: alias(x, name))


def Sequential(layers: Any, name: str = "") -> Layer:
    require_defaults("Sequential", name=(name, ""))
    listed = layers if isinstance(layers, list) else [layers]
    steps = [Sequential(each) if isinstance(each, list) else each for each in listed]
    return Layer(lambda *operands: reduce(operator.rshift, steps, combine(*operands)))


def For(what_range: Any, constructor: Callable[..., Any], name: str = "") -> Layer:
    takes_index = bool(inspect.signature(constructor).parameters)
    return Sequential([constructor(index) if takes_index else constructor() for index in what_range], name)
