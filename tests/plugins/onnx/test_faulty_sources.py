"""Files that ONNX's checker refuses and ONNX Runtime loads."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

import convertor
from plugins.onnx.messages import normalized
from support import run_onnx

X, Y = np.float32([[1, -9, 0]]), [[2, 0, 3]]


def model(nodes="t = Add(x, w) y = Relu(t)", ports="(float[N, 3] x) => (float[N, 3] y)", opset=13):
    message = parser.parse_model(f'<ir_version: 7, opset_import: ["": {opset}]> g {ports} {{ {nodes} }}')
    message.graph.initializer.append(numpy_helper.from_array(np.float32([1, 2, 3]), "w"))
    return message


def with_initializer_in_front(name):
    message = model()
    message.graph.initializer.insert(0, numpy_helper.from_array(np.float32([7, 7, 7]), name))
    return message


def with_truncated_initializer():
    message = model()
    message.graph.initializer.add(name="unused", data_type=TensorProto.FLOAT, dims=[5], raw_data=bytes(4))
    return message


def with_wrong_inner_shape():
    message = model()
    message.graph.value_info.append(helper.make_tensor_value_info("t", TensorProto.FLOAT, [2, 2, 2]))
    return message


FAULTS = {
    "shape differ in dimension": model(ports="(float[N, 3] x) => (float[N, 7] y)").SerializeToString(),
    "shape differ in rank": with_wrong_inner_shape().SerializeToString(),
    "'shape' of 'type' is required": model(ports="(float[] x) => (float[] y)").SerializeToString(),
    "defined again: 'w'": with_initializer_in_front("w").SerializeToString(),
    "have no name": with_initializer_in_front("").SerializeToString(),
    "nothing uses: tensor 'unused'": with_truncated_initializer().SerializeToString(),
    "not UTF-8": model().SerializeToString().replace(b"\x01t", b"\x01\xe9"),
}


@pytest.mark.parametrize("options", [{}, {"dtype": "float16", "keep_io_types": True}])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_the_source_is_a_warning(fault, options, tmp_path):
    (tmp_path / "in.onnx").write_bytes(FAULTS[fault])
    report = convertor.convert(tmp_path / "in.onnx", tmp_path / "out.onnx", **options)
    assert ("differ" if options and "differ" in fault else fault) in report.warnings[0]
    for name in ("in.onnx", "out.onnx"):
        assert run_onnx(tmp_path / name, {"x": X})["y"].tolist() == Y


def test_an_experimental_operator_prints_nothing(tmp_path, capfd):
    onnx.save(model("y = Affine<alpha = 2.0, beta = 1.0>(x)", opset=9), tmp_path / "in.onnx")
    convertor.convert(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert capfd.readouterr().out == ""
    assert run_onnx(tmp_path / "out.onnx", {"x": X})["y"].tolist() == [[3, -17, 1]]


def test_an_output_name_that_is_not_utf_8_is_escaped(tmp_path):
    (tmp_path / "in.onnx").write_bytes(model().SerializeToString().replace(b"\x01y", b"\x01\xff"))
    convertor.convert(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert run_onnx(tmp_path / "out.onnx", {"x": X})["\\xff"].tolist() == Y


def test_a_fault_that_a_pass_adds_is_an_error_even_in_a_faulty_source(tmp_path):
    class Break:
        def run(self, model, report):
            model.graph.parameters[0].tensor = model.graph.parameters[0].tensor.astype(convertor.ir.DType.INT64)

    (tmp_path / "in.onnx").write_bytes(FAULTS["shape differ in dimension"])
    with pytest.raises(convertor.ConvertorError, match=r"not valid ONNX.*Add"):
        convertor.convert(tmp_path / "in.onnx", tmp_path / "out.onnx", passes=[Break()])
    with pytest.raises(convertor.ConvertorError, match="not valid ONNX"):
        convertor.validate(convertor.load(tmp_path / "in.onnx"))


@pytest.mark.parametrize("external_data", [False, True])
def test_the_indices_of_an_old_one_hot_stay_in_the_model(external_data, tmp_path):
    message = model("t = OneHot(i, d, v) y = Add(t, w)", "() => (float[30, 20, 3] y)", opset=9)
    indices = np.arange(600).reshape(30, 20) % 3
    for name, array in {"i": indices, "d": np.int64([3]), "v": np.float32([0, 1])}.items():
        message.graph.initializer.append(numpy_helper.from_array(array, name))
    onnx.save(message, tmp_path / "in.onnx")
    report = convertor.convert(tmp_path / "in.onnx", tmp_path / "out.onnx", external_data=external_data, verify=True)
    assert not [warning for warning in report.warnings if "checker" in warning]
    np.testing.assert_array_equal(run_onnx(tmp_path / "out.onnx", {})["y"], np.eye(3)[indices] + [1, 2, 3])


def test_a_size_of_minus_one_is_free_and_is_written_back(tmp_path):
    message = model("s = Shape(x) y = Reshape(x, s)", "(float[-1, 3] x) => (float[-1, 3] y)")
    onnx.save(message, tmp_path / "in.onnx")
    report = convertor.convert(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert [port.shape for port in (*report.inputs, *report.outputs)] == [(None, 3), (None, 3)]
    assert normalized(onnx.load(tmp_path / "out.onnx")) == normalized(message)
