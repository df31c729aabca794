"""Small ONNX models, and their way through the `cntk` dialect and back."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import convertor
from convertor.core.report import Report
from convertor.passes.axis_order import AXIS_ORDER
from convertor.translate.to_cntk import to_cntk
from support import assert_agrees, run_onnx

BATCH, TIME = "N", "time"
FREE_SIZES = {BATCH: 3, TIME: 7, "source": 5}
END = 2**63 - 1


def in_cntk_order(value, array):
    return array.transpose(value.private.get(AXIS_ORDER, range(array.ndim))).astype(np.float32)


def ints(*numbers):
    return np.array(numbers, np.int64)


def floats(number):
    return np.array(number, np.float32)


class Onnx:
    """`g.Relu(g.input("N", 3))`. An array among a node's inputs becomes an initializer."""

    def __init__(self, folder, opset=18):
        self.folder, self.opset = folder, opset
        self.random = np.random.default_rng(0)
        self.graph = helper.make_graph([], "net", [], [])
        self._inner_nodes = 0
        self.functions, self.feed, self.report = [], {}, Report()

    def __getattr__(self, op):
        return lambda *inputs, **attributes: self.node(op, *inputs, **attributes)[0]

    def normal(self, *shape):
        return self.random.normal(size=shape).astype(np.float32)

    def input(self, *shape, data=None):
        name = f"x{len(self.feed)}"
        self.feed[name] = (
            self.normal(*(FREE_SIZES.get(n, 3) if isinstance(n, str) else n for n in shape)) if data is None else data
        )
        element = helper.np_dtype_to_tensor_dtype(self.feed[name].dtype)
        self.graph.input.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def weight(self, array, name=None):
        self.graph.initializer.append(numpy_helper.from_array(array, name or f"w{len(self.graph.initializer)}"))
        return self.graph.initializer[-1].name

    def node(self, op, *inputs, outputs=1, **attributes):
        name = f"{op.lower()}{len(self.graph.node) + self._inner_nodes}"
        names = [each if isinstance(each, str) else self.weight(each) for each in inputs]
        results = [f"{name}_{index}" for index in range(outputs)]
        self.graph.node.append(helper.make_node(op, names, results, name, **attributes))
        return results

    def batch_size(self, x):
        """`x.size(0)`, as PyTorch exports it for a shape."""
        return self.Unsqueeze(self.Gather(self.Shape(x), np.array(0, np.int64)), ints(0))

    def size(self, x, axis):
        """A shape with one entry."""
        return self.Shape(x, start=axis, end=axis + 1)

    def save(self, *outputs):
        del self.graph.output[:]
        self.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("local", 1)]
        model = helper.make_model(self.graph, opset_imports=opsets, ir_version=10, functions=self.functions)
        onnx.save(model, self.folder / "source.onnx")
        return self.folder / "source.onnx"

    def translated(self, *outputs):
        """Outputs need a rank, which ONNX's inference does not always find."""
        path = self.save(*outputs)
        model = convertor.load(path)
        for value, array in zip(model.graph.outputs, run_onnx(path, self.feed).values(), strict=True):
            value.type = convertor.ir.TensorType(convertor.ir.DType.of(array.dtype), (None,) * array.ndim)
        return to_cntk(model, self.report)

    def body(self, inputs, build):
        """A subgraph. `inputs` has the shape of each input. `build` takes their names and returns the outputs."""
        first = len(self.graph.node)
        names = [f"step{first + self._inner_nodes}_{index}" for index in range(len(inputs))]
        outputs = [self.Identity(name) for name in build(*names)]
        nodes, self._inner_nodes = self.graph.node[first:], self._inner_nodes + len(self.graph.node) - first
        described = [helper.make_tensor_value_info(name, 1, shape) for name, shape in zip(names, inputs, strict=True)]
        body = helper.make_graph(nodes, "step", described, [helper.make_tensor_value_info(n, 1, None) for n in outputs])
        del self.graph.node[first:]
        return body

    def assert_file_agrees(self, *outputs, formats=("cntk-v1", "cntk-v2"), tolerance=1e-5):
        """Write each format, read it back, and compare CNTK's semantics with ONNX Runtime's results for the source."""
        model = self.translated(*outputs)
        expected = run_onnx(self.folder / "source.onnx", self.feed)
        inputs = {value.name: in_cntk_order(value, self.feed[value.name]) for value in model.graph.inputs}
        for format in formats:
            convertor.save(model, self.folder / format, format=format)
            # A v1 file has no scalar samples.
            feed = {name: x[:, None] if x.ndim == 1 and format == "cntk-v1" else x for name, x in inputs.items()}
            actual = convertor.run(self.folder / format, feed, keep_outputs=True).outputs
            for value in model.graph.outputs:
                wanted = in_cntk_order(value, expected[value.name])
                assert_agrees(actual[value.name], wanted, tolerance=tolerance, name=value.name)
        return [node.op for node in model.graph.nodes]

    def assert_same_answers(self, *outputs):
        """Gives the operators of the translation."""
        model = self.translated(*outputs)
        convertor.save(model, self.folder / "back.onnx")
        expected = run_onnx(self.folder / "source.onnx", self.feed)
        actual = run_onnx(self.folder / "back.onnx", {name: x.astype(np.float32) for name, x in self.feed.items()})
        assert list(actual) == list(outputs)
        for name in outputs:
            assert_agrees(actual[name], expected[name], name=name)
        return [node.op for node in model.graph.nodes]
