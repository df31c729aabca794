"""`Format.dtypes` of a format that takes the `onnx` dialect."""

import numpy as np
import onnx
import pytest
from onnx import parser

import convertor
from convertor.ir import DType
from convertor.onnx import infer_types
from support import CNTK

PLUGIN = """
import convertor

models = []

@convertor.hookimpl
def register_formats(register):
    def add(name, **keywords):
        register(convertor.Format(name, dialect="onnx", writer=lambda model, target: models.append(model), **keywords))

    add("single", dtypes=("float32",))
    add("double", dtypes=("float64",))
    add("own-runtime", runner=lambda path: None)
"""


@pytest.fixture
def written_types(install_plugin, tmp_path):
    """Converts a file or ONNX text, and returns the floating-point types in the model that the writer got."""
    install_plugin("typed_formats", PLUGIN)

    def convert(source, format, **options):
        if isinstance(source, str):
            message = parser.parse_model(f'<ir_version: 8, opset_import: ["": 18, "own": 1]> {source}')
            onnx.save(message, source := tmp_path / "in.onnx")
        convertor.convert(source, tmp_path / "out", target_format=format, **options)
        infer_types(model := __import__("typed_formats").models.pop())
        types = {value.type.dtype for graph in model.graph.all_graphs() for value in graph.values()}
        return {each for each in types if each.is_float}

    return convert


@pytest.mark.parametrize(
    "text",
    [
        "g (float16[2] x) => (float16[2] y) <float16[1] w = {15360}> { y = Add(x, w) }",
        "g (int64[2] x) => (float[2] y) { y = ConstantOfShape(x) }",
        "g () => (float y) { y = Constant<value_float = 2.0>() }",
        """g (int64[2] x) => (float[2] y) { y = own.Real(x) }
        <domain: "own", opset_import: ["": 18]> Real (a) => (b) { b = Cast<to = 1>(a) }""",
    ],
)
def test_an_onnx_model_is_widened(text, written_types):
    assert written_types(text, "double") == {DType.FLOAT64}


def test_a_missing_kernel_of_onnx_runtime_brings_in_no_type_that_the_format_lacks(written_types):
    assert written_types(CNTK / "digits_cnn.model", "double") == {DType.FLOAT64}


def test_a_format_with_its_own_runner_is_not_limited_to_the_kernels_of_onnx_runtime(written_types):
    assert written_types(CNTK / "digits_cnn.model", "own-runtime", dtype="float64") == {DType.FLOAT64}


def test_narrowing_is_exact_or_asked_for(written_types):
    text = "g (double[2] x) => (double[2] y) <double[2] w = {0.5, WEIGHT}> { y = Add(x, w) }"
    assert written_types(text.replace("WEIGHT", "2"), "single") == {DType.FLOAT32}
    with pytest.raises(convertor.ConvertorError, match="would round the parameter 'w'"):
        written_types(text.replace("WEIGHT", str(np.pi)), "single")
    assert written_types(text.replace("WEIGHT", str(np.pi)), "single", dtype="float32") == {DType.FLOAT32}
    with pytest.raises(convertor.ConvertorError, match="single cannot hold float16"):
        written_types(text.replace("WEIGHT", "2"), "single", dtype="float16")
