"""Small sequence models, made of the nodes that CNTK saves for its library functions."""

import numpy as np
import onnx

from convertor.ir import Node
from support import Net


class SequenceNet(Net):
    def __init__(self, size=3, dtype="float32"):
        super().__init__()
        self.dtype, self.random = dtype, np.random.default_rng(0)
        self.x = self.input("x", size, sequence="time", dtype=dtype)

    def weight(self, *shape):
        return self.parameter(f"W{len(self.graph.parameters)}", self.random.normal(0, 0.6, shape), self.dtype)

    def number(self, value):
        return self.parameter("number", value, self.dtype)

    def broadcast(self, x, like):
        return self.add("ReconcileDynamicAxis", x, like)

    def flags(self, x, delay, steps=1):
        return self.add(delay, self.broadcast(self.number(0), x), self.number(1), steps=steps)

    def gather(self, x, condition, axis="kept"):
        return self.add("GatherPacked", self.add("PackedIndex", x, self.add("Where", condition, axis=axis)), x)

    def first(self, x):
        return self.gather(x, self.flags(x, "PastValue"), None)

    def last(self, x):
        return self.gather(x, self.flags(x, "FutureValue"), None)

    def skip(self, x, steps):
        return self.gather(x, self.add("Minus", self.number(1), self.flags(x, "PastValue", steps)))

    def total(self, x):
        return self.add("ReduceElements", self.add("UnpackSequence", x), reduction="Sum", axes=(0,), keep_dims=False)

    def loop(self, step, *state, delay="PastValue", **attributes):
        """The sequence y with y = step(delay(y))."""
        node = self.graph.add(Node(delay, attributes=attributes, name="previous"))
        y = step(node.output)
        node.inputs = [y, *state]
        return y

    def running(self, x, *state, **attributes):
        return self.loop(lambda y: self.add("Sin", self.add("Plus", x, y)), *state, **attributes)

    def export(self, folder, *outputs, **options):
        for name, value in zip("yzw", outputs, strict=False):
            value.name = name
        path = super().export(folder, *outputs, **options)
        onnx.checker.check_model(path, full_check=True)
        return path


def sequences(*shape, dtype="float32"):
    return np.random.default_rng(1).normal(size=shape).astype(dtype)


def declared(path):
    """The sizes of each input and output."""
    graph = onnx.load(path).graph
    return {
        port.name: [dim.dim_param or dim.dim_value or None for dim in port.type.tensor_type.shape.dim]
        for port in (*graph.input, *graph.output)
    }


def scan_body(path):
    (scan,) = (node for node in onnx.load(path).graph.node if node.op_type == "Scan")
    return onnx.helper.get_node_attr_value(scan, "body")
