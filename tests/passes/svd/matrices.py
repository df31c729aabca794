"""Matrices whose best approximations are known, and models made of them."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import convertor

# Keeps rank 3 of a matrix from `thin`, and so changes no result.
EXACT = {"svd": 0.99, "svd_align": 1}


def noise(*shape, seed=0, dtype="float32"):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def with_values(values, rows, columns, seed=0, dtype="float32"):
    left, right = (np.linalg.qr(noise(n, len(values), seed=seed + n % 2, dtype="float64"))[0] for n in (rows, columns))
    return ((left * values) @ right[::-1].T).astype(dtype)


def thin(rows, columns, seed=0, dtype="float32"):
    return with_values([1.0, 0.8, 0.6], rows, columns, seed, dtype)


def rows_of(report):
    return {row["matrix"]: row for row in report.tables["svd"]}


def parameters_of(path):
    graphs = convertor.load(path).graph.all_graphs()
    return {value.name: value.tensor.numpy() for graph in graphs for value in graph.parameters}


def elements_in(path):
    return sum(array.size for array in parameters_of(path).values())


def onnx_graph(nodes, inputs, outputs, weights=None, dtype="float32"):
    """`inputs` and `outputs` map names to shapes."""
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    ports = [[helper.make_tensor_value_info(name, code, each[name]) for name in each] for each in (inputs, outputs)]
    stored = [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    return helper.make_graph(nodes, "test", *ports, stored)


def onnx_file(folder, *parts, opset=18, **keywords):
    graph = onnx_graph(*parts, **keywords)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), folder / "in.onnx"
    )
    return folder / "in.onnx"
