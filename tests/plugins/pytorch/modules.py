"""Helpers for the tests of PyTorch source."""

import importlib.util
import sys

import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

import convertor
from support import FIXTURES

TRAINING = FIXTURES / "training"

needs_torch = pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="torch is not installed")


def written(source, folder, **options):
    """The path of the module that a file or model becomes."""
    path = folder / "net.py"
    (convertor.save if isinstance(source, convertor.ir.Model) else convertor.convert)(source, path, **options)
    return path


def imported(path):
    """Executes the text, since a cached .pyc would hide a rewrite within the same second."""
    module = sys.modules["converted_net"] = type(sys)("converted_net")
    module.__file__ = str(path)
    exec(compile(path.read_text(encoding="utf-8"), path, "exec"), vars(module))
    return module


def run(model, *arrays):
    import torch

    with torch.no_grad():
        results = model(*map(torch.tensor, arrays))
    return [each.detach().numpy() for each in (results if isinstance(results, tuple) else [results])]


def onnx_file(folder, graph, opset=18, **weights):
    """A file from a graph in ONNX's text syntax, with the weights as initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> net {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, folder / "source.onnx")
    return folder / "source.onnx"
