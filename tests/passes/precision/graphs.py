"""Small ONNX models from text, converted and run."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser, shape_inference

import convertor
from support import run_onnx


class Converted(NamedTuple):
    source: object
    target: object
    report: convertor.Report

    @property
    def model(self):
        return onnx.load(self.target)

    @property
    def operators(self):
        return [node.op_type for node in self.model.graph.node]

    @property
    def kept(self):
        return {row["node"] for row in self.report.tables.get("precision", [])}

    @property
    def types(self):
        """The element type of each tensor of the main graph, as ONNX's inference finds it."""
        graph = shape_inference.infer_shapes(self.model, strict_mode=True).graph
        codes = {
            each.name: each.type.tensor_type.elem_type for each in (*graph.input, *graph.value_info, *graph.output)
        }
        codes |= {each.name: each.data_type for each in graph.initializer}
        return {name: helper.tensor_dtype_to_np_dtype(code).name for name, code in codes.items() if code}

    def run(self, **inputs):
        types = self.types
        return run_onnx(self.target, {name: np.asarray(array, types[name]) for name, array in inputs.items()})

    def assert_agrees(self, tolerance=3e-3, **inputs):
        results = self.run(**inputs)
        for name, expected in run_onnx(self.source, inputs).items():
            atol = tolerance * np.abs(expected).max()
            np.testing.assert_allclose(results[name].astype(np.float64), expected, rtol=0, atol=atol, err_msg=name)


def convert(folder, text, dtype, *, opset=18, weights=None, **options):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "com.microsoft": 1]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in (weights or {}).items())
    source, target = folder / "source.onnx", folder / "target.onnx"
    onnx.save(model, source)
    return Converted(source, target, convertor.convert(source, target, dtype=dtype, **options))


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)
