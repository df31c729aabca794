"""Small models and their DOT files, for the tests of this folder."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import convertor
from support import Net, run_onnx

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")

W = np.arange(6, dtype="float32").reshape(3, 2) / 7 - 0.3
X = np.array([[0.5, -1, 2], [1, 0.25, -3]], "float32")


def layer():
    """y = tanh(x W - 0.25), with the ids x n1, W n2, shift n3, Times n4, Minus n5 and Tanh n6."""
    net = Net()
    product = net.add("Times", net.parameter("W", W), net.input("x", 3), name="product")
    shifted = net.add("Minus", product, net.parameter("shift", 0.25), name="shifted")
    return net.model(net.add("Tanh", shifted, name="y"))


def graphviz(text, *arguments):
    return subprocess.run(["dot", *arguments], input=text.encode(), capture_output=True, check=True).stdout.decode()


class Drawing:
    """A model's DOT text and weights."""

    def __init__(self, model, folder):
        self.path, self.weights, self.onnx = folder / "net.dot", folder / "net.safetensors", folder / "net.onnx"
        convertor.save(model, self.path)
        if model.graph.parameters:
            convertor.save(model, self.weights)
        self.text = self.path.read_text("utf-8")

    def replace(self, old, new):
        assert old in self.text
        self.text = self.text.replace(old, new)
        return self

    def add(self, statements):
        self.text = f"{self.text.rstrip().removesuffix('}')}{statements}\n}}\n"
        return self

    def delete(self, pattern):
        """Remove the statements that start with the pattern."""
        self.text, count = re.subn(rf"^  (?:{pattern}) \[.*?\];$", "", self.text, flags=re.MULTILINE | re.DOTALL)
        assert count
        return self

    def load(self):
        self.path.write_bytes(self.text.encode())
        return convertor.load(self.path)

    def convert(self):
        self.path.write_bytes(self.text.encode())
        return convertor.convert(self.path, self.onnx, weights=self.weights if self.weights.exists() else None)

    def assert_computes(self, **expected):
        report = self.convert()
        results = run_onnx(self.onnx, {"x": X})
        assert results.keys() == expected.keys()
        for name, array in expected.items():
            np.testing.assert_allclose(results[name], array, atol=1e-6, strict=True)
        return report
