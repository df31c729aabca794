import importlib
import json
import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import convertor
from convertor.dialects.onnx.types import code_of
from convertor.ir import DType, Tensor
from plugins.onnx.messages import normalized
from plugins.onnx.models import everything, linear, ramp


def load(message, folder, report=None):
    (folder / "in.onnx").write_bytes(message.SerializeToString())
    return convertor.load(folder / "in.onnx", report=report)


def assert_survives(message, folder, **options):
    convertor.save(load(message, folder), folder / "out.onnx", **options)
    assert normalized(onnx.load(folder / "out.onnx")) == normalized(message), message.graph.name


def holder_of(tensor):
    output = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
    return helper.make_model(helper.make_graph([], "holder", [], [output], [tensor]))


@pytest.mark.parametrize("external_data", [False, True])
def test_every_part_of_a_model_survives(tmp_path, external_data):
    onnx.checker.check_model(everything(), full_check=True)
    assert_survives(everything(), tmp_path, external_data=external_data)


def test_a_copy_writes_the_same_bytes(tmp_path):
    model = load(everything(), tmp_path)
    convertor.save(model.copy(), tmp_path / "a.onnx")
    convertor.save(model, tmp_path / "b.onnx")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


VARIED_OPERATORS = """adam ai_onnx_ml.label_encoder ai_onnx_ml.tree_ensemble cast clip constant constantofshape dropout
    identity if_ layernormalization loop lstm optionalgetelement quantizelinear scan sequenceinsert tfidfvectorizer"""


def test_a_sample_of_the_onnx_node_tests_survives(tmp_path_factory):
    """Each of ONNX's modules makes its cases when it is imported, and all of them together take long."""
    package = importlib.import_module("onnx.backend.test.case.node")
    with warnings.catch_warnings(action="ignore"):
        for name in VARIED_OPERATORS.split():
            importlib.import_module(f"{package.__name__}.{name}")
    cases = package._NodeTestCases
    assert len(cases) > 100
    for case in cases:
        assert_survives(case.model, tmp_path_factory.mktemp("case"))


@pytest.mark.parametrize("count", [7, 20_001])
@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("dtype", [each for each in DType if code_of(each) in TensorProto.DataType.values()])
def test_every_element_type_survives(tmp_path, dtype, raw, count):
    numbers = np.arange(count) % 3 // 2
    array = np.array([b"%d" % each for each in numbers], object) if dtype is DType.STRING else numbers
    array = array.astype(dtype.numpy)
    typed = helper.make_tensor("t", code_of(dtype), [count], array)
    message = holder_of(numpy_helper.from_array(array, "t") if raw else typed)
    assert_survives(message, tmp_path)
    tensor = convertor.load(tmp_path / "in.onnx").graph.parameters[0].tensor
    assert tensor.dtype is dtype
    assert tensor.numpy().tolist() == array.tolist() or tensor.numpy().tobytes() == array.tobytes()


def test_attributes_are_plain_values(tmp_path):
    model = load(everything(), tmp_path)
    attributes = list(model.graph.nodes)[-1].attributes
    assert [attributes[name] for name in ("text", "blob", "texts", "empty")] == ["é", b"\xff\x00", ("a", b"\xfe"), ()]
    assert (model.format, model.format_version, model.dialect) == ("onnx", "opset 21", "onnx")


def old_model():
    """IR version 3 lists its weights among its inputs."""
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in ("b", "x", "a")]
    weights = [numpy_helper.from_array(ramp(2), name) for name in "ab"]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, [2])
    graph = helper.make_graph([helper.make_node("Sum", ["x", "a", "b"], ["y"])], "old", inputs, [output], weights)
    return helper.make_model(graph, ir_version=3, opset_imports=[helper.make_opsetid("", 8)])


def test_the_weights_of_ir_version_3_are_no_inputs(tmp_path):
    assert [value.name for value in load(old_model(), tmp_path).graph.inputs] == ["x"]
    assert_survives(old_model(), tmp_path)


def test_ir_version_3_lists_a_new_weight_as_an_input(tmp_path):
    model = load(old_model(), tmp_path)
    next(iter(model.graph.nodes)).set_input(1, model.graph.add_parameter("new", Tensor(ramp(2))))
    convertor.save(model, tmp_path / "out.onnx")
    written = onnx.load(tmp_path / "out.onnx")
    inputs = [each.name for each in written.graph.input]
    assert (written.ir_version, inputs[-1]) == (3, "new")
    assert set(inputs) == {"x", *(each.name for each in written.graph.initializer)}


def test_what_refers_to_a_lost_name_is_left_out_with_a_warning(tmp_path):
    model = load(everything(), tmp_path)
    for value in model.graph.parameters:
        value.name = value.name.swapcase()
    report = convertor.save(model, tmp_path / "out.onnx")
    written = onnx.load(tmp_path / "out.onnx")
    assert not written.training_info and not written.graph.quantization_annotation
    assert ["quantization" in report.warnings[0], "training info" in report.warnings[1]] == [True, True]


def test_root_groups_travel_in_the_metadata(tmp_path):
    model = linear()
    model.graph.groups = {"features": model.graph.inputs[:], "labels": [], "outputs": model.graph.outputs[:]}
    convertor.save(model, tmp_path / "m.onnx")
    (entry,) = onnx.load(tmp_path / "m.onnx").metadata_props
    assert json.loads(entry.value) == {"version": 1, "groups": {"features": ["x"], "outputs": ["y"]}}
    loaded = convertor.load(tmp_path / "m.onnx")
    assert loaded.graph.groups == {"features": loaded.graph.inputs, "outputs": loaded.graph.outputs}
    assert loaded.metadata == {}


@pytest.mark.parametrize(
    ("entry", "warning"),
    [('{"version": 2}', "newer"), ("{", "cannot be read"), ('{"version": 1, "groups": {"labels": 3}}', "cannot be")],
)
def test_groups_that_are_not_understood_stay_metadata(tmp_path, entry, warning):
    message, report = old_model(), convertor.Report()
    message.metadata_props.add(key="convertor.groups", value=entry)
    assert load(message, tmp_path, report).graph.groups == {}
    assert warning in report.warnings[0]
    assert_survives(message, tmp_path)
