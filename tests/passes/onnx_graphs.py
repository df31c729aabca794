"""Small ONNX models written as text, and seeded inputs for them."""

from contextlib import closing

import numpy as np
import onnx
import onnx.parser
import pytest

import convertor
from convertor.core.registry import installed
from convertor.running.isolation import IsolatedModel
from support import run_onnx

SIZES = {"n": 3, "t": 5, "h": 7}

KERAS_LOOP = """go = Constant<value=bool {1}>() n = Constant<value_int=3>() t = Transpose<perm=[1,0,2]>(x)
    h, o = Loop<body = step (int64 i, bool c, float[?,?] a) => (bool d, float[?,?] b, float[?,?] e) {
        d = Less(i, n) g = Gather(t, i) p = MatMul(g, two) q = MatMul(a, square) s = Add(p, q) b = Tanh(s)
        e = Identity(b) }>(n, go, start)
    y = Transpose<perm=[1,0,2]>(o)"""
"""A SimpleRNN of three steps, as tf2onnx writes it."""


def write(folder, signature, body, opset=18, *, ir_version=None, **constants):
    """`write(folder, "(float[n,4] x) => (float[n,4] y)", "y = Add(x, one)", one=np.float32(1))`."""
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", max(opset, 9))])
    header = f'<ir_version: {ir_version or needed}, opset_import: ["": {opset}]>'
    model = onnx.parser.parse_model(f"{header} main {signature} {{ {body} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    onnx.save(model, folder / "source.onnx")
    return folder / "source.onnx"


def weights(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, 0.5, shape).astype(np.float32)


def inputs_for(path, **sizes):
    """Floats around 0, and integers from -2 to 2."""
    graph, generator, feeds = onnx.load(path).graph, np.random.default_rng(0), {}
    for port in graph.input:
        if port.name not in {each.name for each in graph.initializer}:
            type = port.type.tensor_type
            shape = [dim.dim_value or (SIZES | sizes)[dim.dim_param] for dim in type.shape.dim]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(type.elem_type)
            numbers = generator.normal(0, 2, shape) if dtype.kind == "f" else generator.integers(-2, 3, shape)
            feeds[port.name] = np.asarray(numbers).astype(dtype)
    return feeds


def converted(source, **options):
    convertor.convert(source, source.with_name("result.onnx"), **options)
    return source.with_name("result.onnx")


def assert_same(source, result, feeds=None):
    feeds = feeds or inputs_for(source)
    expected, actual = run_onnx(source, feeds), run_onnx(result, feeds)
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, rtol=2e-5, atol=2e-6, err_msg=name, strict=True)


def run_in(runtime, path, feeds):
    """The outputs by name. Skips the test if the runtime is not installed."""
    chosen, model = installed().runtime_named(runtime), convertor.load(path)
    if chosen.version() is None:
        pytest.skip(f"{runtime} is not installed")
    with closing(IsolatedModel(chosen.title, model, chosen.runner, path)) as loaded:
        arrays = loaded.start({value.name: feeds[value.name] for value in model.graph.inputs})()
    return dict(zip((value.name for value in model.graph.outputs), arrays, strict=True))


def nodes_in(path):
    pending = [onnx.load(path).graph]
    for graph in pending:
        for node in graph.node:
            yield node
            pending += [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_operators(path):
    return {node.op_type for node in nodes_in(path)}
