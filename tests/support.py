"""Helpers that the tests share."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime

import convertor
from convertor.dialects.cntk.inference import add_node
from convertor.ir import DType, Graph, Model, Tensor, TensorType, Value

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "fixtures"
CNTK = FIXTURES / "cntk"
UNANSWERED = CNTK / "unanswered"

# The largest error, relative to the largest magnitude in an output.
TOLERANCE = {"float16": 1e-2, "float32": 2e-5, "float64": 1e-10}


class Run(NamedTuple):
    """One evaluation by CNTK: arrays by name, and for sequences their lengths."""

    inputs: dict
    outputs: dict
    input_lengths: dict
    output_lengths: dict


def recorded_models(pattern="*"):
    """The fixtures that have answers, as v2 and as v1 files."""
    return sorted(path for ending in ("model", "dnn") for path in CNTK.glob(f"{pattern}.{ending}"))


def recorded_runs(model_path):
    runs = {}
    with np.load(model_path.with_suffix(".npz")) as arrays:
        for key in arrays:
            run, kind, name = key.split("/", 2)
            slot = ["in", "out", "in_lengths", "out_lengths"].index(kind)
            runs.setdefault(int(run), Run({}, {}, {}, {}))[slot][name] = arrays[key]
    return [runs[number] for number in sorted(runs)]


def run_onnx(path, inputs):
    """The outputs by name."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(str(path), options)
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, inputs), strict=True))


def assert_agrees(actual, expected, *, lengths=None, tolerance=None, name=""):
    """Axes of size 1 may differ, since a v1 file has no scalars; padding is not compared."""
    assert np.squeeze(actual).shape == np.squeeze(expected).shape, name
    tolerance = tolerance or TOLERANCE[actual.dtype.name]
    actual, expected = actual.reshape(expected.shape).astype(np.float64), expected.astype(np.float64)
    if lengths is not None:
        live = np.arange(expected.shape[1]) < lengths[:, None]
        actual, expected = actual[live], expected[live]
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1e-3)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, err_msg=name)


def assert_gives_recorded_answers(onnx_path, model_path, *, tolerance=None):
    """Hold an ONNX file to CNTK's runs of equal length."""
    for run in recorded_runs(model_path)[:2]:
        results = run_onnx(onnx_path, run.inputs)
        assert results.keys() == run.outputs.keys()
        for name, expected in run.outputs.items():
            assert_agrees(results[name], expected, lengths=run.output_lengths.get(name), tolerance=tolerance, name=name)


def operators_in(onnx_path):
    return [node.op_type for node in onnx.load(onnx_path).graph.node]


class Net:
    """Builds a small `cntk` model: `net.add("Times", net.parameter("W", array), net.input("x", 3))`."""

    def __init__(self):
        self.graph = Graph()

    def input(self, name, *shape, dtype="float32", sequence=None):
        self.graph.inputs.append(Value(name, TensorType(DType(dtype), shape, batch=True, sequence=sequence)))
        return self.graph.inputs[-1]

    def parameter(self, name, array, dtype="float32"):
        return self.graph.add_parameter(name, Tensor(np.asarray(array, dtype)))

    def add(self, op, *inputs, **attributes):
        return add_node(self.graph, op, *inputs, **attributes)

    def model(self, *outputs):
        self.graph.outputs = list(outputs)
        return Model(self.graph, "cntk")

    def export(self, folder, *outputs, **options):
        convertor.save(self.model(*outputs), folder / "net.onnx", **options)
        return folder / "net.onnx"
