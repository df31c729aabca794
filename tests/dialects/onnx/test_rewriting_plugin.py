"""A stranger's pass rewrites ONNX graphs with the public kit alone."""

import numpy as np
import pytest

from convertor import ConvertorError
from passes.onnx_graphs import all_operators, assert_same, converted, write

PLUGIN = """
from dataclasses import dataclass

import convertor
from convertor.ir import Op, Rules, match, refusal, rewrite
from convertor.onnx import Editor, drop_unused, infer_types

rules = Rules()


@rules.on("Where")
def leaky_relu(b, node, *inputs):
    pattern = Op("Where", Op("Less", "x", 0), Op("Mul", "slope", "x", either_order=True), "x")
    found = match(pattern, node.output, b.facts.stored)
    slope = found and b.facts.constant(found["slope"])
    return None if slope is None or slope.ndim else b.LeakyRelu(found["x"], alpha=slope.item())


@rules.on("ReduceL1")
def sum_of_magnitudes(b, node, x, axes=None):
    return b.ReduceSum(b.Abs(x), b.facts.argument(node, "axes"), keepdims=b.facts.argument(node, "keepdims"))


@dataclass
class Plainer:
    def run(self, model, report):
        infer_types(model)
        if problems := rewrite(model.graph, rules, Editor(model)):
            raise refusal(problems, "cannot be made plainer")
        drop_unused(model.graph)


@convertor.hookimpl
def register_passes(register):
    register("plainer", Plainer)
"""
CONSTANTS = {"zero": np.float32(0), "slope": np.float32(0.3), "one": np.int64([1])}


@pytest.mark.parametrize(("opset", "reduction"), [(11, "ReduceL1<axes=[1]>(r)"), (18, "ReduceL1(r, one)")])
def test_the_same_rules_serve_every_opset(opset, reduction, install_plugin, tmp_path):
    install_plugin("plainer", PLUGIN)
    body = f"c = Less(x, zero) p = Mul(x, slope) r = Where(c, p, x) y = {reduction}"
    source = write(tmp_path, "(float[n,4] x) => (float[n,1] y)", body, opset, **CONSTANTS)
    result = converted(source, passes=["plainer"])
    assert all_operators(result) == {"LeakyRelu", "Abs", "ReduceSum"}
    assert_same(source, result)


def test_refusals_are_listed_together(install_plugin, tmp_path):
    install_plugin("plainer", PLUGIN)
    signature = "(float[n,4] x, int64[1] a) => (float[?,?] y, float[?,?] z)"
    with pytest.raises(ConvertorError, match=r"ReduceL1 \(nodes 'y', 'z'\): its input 'axes' is computed at run time"):
        converted(write(tmp_path, signature, "y = ReduceL1(x, a) z = ReduceL1(x, a)"), passes=["plainer"])
