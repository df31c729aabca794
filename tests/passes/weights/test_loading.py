import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import convertor
from convertor.conversion.validation import require_graph
from convertor.ir import DType, named_parameters
from convertor.passes import weights as loading
from support import CNTK, Net, assert_gives_recorded_answers, run_onnx

W, B = np.arange(6, dtype="float32").reshape(2, 3), np.float32([1, 2, 3])


def load_weights(model, path, report):
    loading.load_weights(model, convertor.load(path), path, report)


def layer(dtype="float32"):
    """`z` is the output; `spare` feeds only a criterion."""
    net = Net()
    product = net.add("Times", net.parameter("W", 0 * W, dtype), net.input("x", 2, dtype=dtype))
    scaled = net.add("ElementTimes", product, net.parameter("gain", [2], dtype))
    z = net.add("Plus", scaled, net.parameter("bias", 0 * B, dtype), name="z")
    net.graph.groups["criteria"] = [net.add("SquareError", z, net.parameter("spare", B, dtype), name="loss")]
    return net.model(z)


@pytest.fixture
def load(tmp_path):
    def run(model, **arrays):
        report, path = convertor.Report(), tmp_path / f"{len(list(tmp_path.iterdir()))}.safetensors"
        save_file(arrays, path)
        load_weights(model, path, report)
        return report

    return run


def emptied(model):
    for value in model.graph.parameters:
        value.tensor = None
    return model


@pytest.mark.parametrize("graph", ["mlp.model", "mlp.dnn", "resnet.model"])
@pytest.mark.parametrize("through_safetensors", [False, True])
def test_a_graph_without_data_gives_cntks_answers_again(graph, through_safetensors, tmp_path):
    weights = CNTK / graph
    if through_safetensors:
        convertor.convert(CNTK / graph, weights := tmp_path / "w.safetensors")
    model = convertor.load(CNTK / graph)
    convertor.upgrade(model)
    report = convertor.save(emptied(model), tmp_path / "out.onnx", weights=weights)
    assert_gives_recorded_answers(tmp_path / "out.onnx", CNTK / graph)
    assert not report.warnings


def test_new_weights_reach_an_onnx_model_that_is_overwritten(tmp_path):
    path = tmp_path / "net.onnx"
    convertor.save(layer(), path)
    save_file({"W": W, "bias": B}, tmp_path / "w.safetensors")
    report = convertor.convert(path, path, weights=tmp_path / "w.safetensors")
    assert run_onnx(path, {"x": np.float32([[1, 1]])})["z"].tolist() == [[7, 12, 17]]
    assert report.source_format == "onnx"


def test_the_weights_file_may_be_the_target(tmp_path):
    path = tmp_path / "w.safetensors"
    save_file({"W": W, "bias": B, "spare": B}, path)
    convertor.save(layer(), path, weights=path)
    assert {name: array.tolist() for name, array in load_file(path).items()} == {
        "W": W.tolist(),
        "bias": B.tolist(),
        "gain": [2],
        "spare": B.tolist(),
    }


def test_one_error_lists_every_mismatch_and_nothing_is_loaded(load):
    model = layer()
    with pytest.raises(convertor.ConvertorError) as caught:
        load(model, W=W.T.copy(), Bias=B, gain=np.float32([9]), spare=np.float64([0.1, 1, 1]), other=B)
    assert sorted(line.strip() for line in str(caught.value).splitlines()[1:]) == [
        "'Bias': the file has it, but the graph does not; did you mean 'bias'?",
        "'W': the graph needs float32[2, 3], but the file has float32[3, 2], its transpose",
        "'bias': the graph needs float32[3], but the file lacks it",
        "'other': the file has it, but the graph does not",
        "'spare': the graph needs float32, which cannot hold every value of the file's float64",
    ]
    assert named_parameters(model.graph)["gain"].tensor.numpy() == 2


def test_what_does_no_harm_is_reported(load):
    model = layer()
    report = load(model, W=W[None], bias=B[:, None], other=B)
    assert named_parameters(model.graph)["bias"].tensor.shape == (3,)
    assert "loaded 2 of 4 parameters" in report.notes[0]
    assert "'gain'" in report.notes[1]
    assert ["'other'" in warning for warning in report.warnings] == [True]


@pytest.mark.parametrize("target", ["net.onnx", "net.cntkmodel", "net.dnn"])
def test_a_trained_number_must_be_in_the_file(target, tmp_path):
    net = Net()
    bias = net.parameter("b", [0.3])
    bias.uid = "Parameter2"
    model = net.model(
        net.add("Plus", net.add("Times", net.parameter("W", W[:, :1]), net.input("x", 2)), bias, name="y")
    )
    convertor.save(model, tmp_path / target)
    save_file({"W": W[:, :1].copy()}, tmp_path / "w.safetensors")
    with pytest.raises(convertor.ConvertorError, match="'b': the graph needs float32"):
        convertor.convert(tmp_path / target, tmp_path / "out.onnx", weights=tmp_path / "w.safetensors")


def test_a_number_that_is_left_over_is_not_ignored(load):
    with pytest.raises(convertor.ConvertorError, match="'gain': the graph needs"):
        load(layer(), W=W, bias=B, factor=np.float32([3]))


@pytest.mark.parametrize(
    ("target", "outputs", "is_stale"),
    [("a.onnx", (), False), ("a.onnx", "loss", True), ("a.dnn", (), True), ("a.dnn", "z", False)],
)
def test_every_weight_that_is_written_must_be_in_the_file(target, outputs, is_stale, tmp_path):
    save_file({"W": W, "bias": B}, weights := tmp_path / "w.safetensors")
    if is_stale:
        with pytest.raises(convertor.ConvertorError, match="'spare': the graph needs"):
            convertor.save(layer(), tmp_path / target, weights=weights, outputs=outputs)
    else:
        assert not convertor.save(layer(), tmp_path / target, weights=weights, outputs=outputs).warnings


def test_a_module_must_have_had_the_weights_of_the_chosen_outputs(tmp_path):
    convertor.save(layer(), tmp_path / "net.py")
    weights = tmp_path / "net.safetensors"
    convertor.save(layer(), tmp_path / "whole.dnn", weights=weights)
    with pytest.raises(convertor.ConvertorError, match="'spare': an output needs it"):
        convertor.save(layer(), tmp_path / "loss.onnx", weights=weights, outputs="loss")


def square(matrix, op="Times", name="fc.weight"):
    net = Net()
    return net.model(net.add(op, net.parameter(name, matrix), net.input("x", len(matrix)), name="y"))


SQUARE, CHANGE, UNRELATED = np.random.default_rng(0).normal(size=(3, 6, 6)).astype("f")


@pytest.mark.parametrize(
    ("name", "given", "doubt"),
    [
        ("fc.weight", SQUARE + CHANGE / 4, None),
        ("W", UNRELATED, None),
        ("W", (SQUARE + CHANGE / 4).T.copy(), "has it transposed"),
        ("fc.weight", UNRELATED, "the name is PyTorch's"),
    ],
)
def test_a_square_matrix_is_loaded_only_in_its_own_layout(name, given, doubt, load):
    model = square(SQUARE, name=name)
    if doubt:
        with pytest.raises(convertor.ConvertorError, match=doubt):
            load(model, **{name: given})
    else:
        load(model, **{name: given})
    np.testing.assert_array_equal(model.graph.parameters[0].tensor.numpy(), SQUARE if doubt else given)


def test_another_model_must_read_a_square_matrix_the_same_way(tmp_path):
    convertor.save(square(UNRELATED), tmp_path / "same.onnx")
    convertor.save(square(UNRELATED, "TransposeTimes"), tmp_path / "other.dnn")
    load_weights(model := square(SQUARE), tmp_path / "same.onnx", convertor.Report())
    np.testing.assert_array_equal(model.graph.parameters[0].tensor.numpy(), UNRELATED)
    with pytest.raises(convertor.ConvertorError, match="by its transpose"):
        load_weights(model, tmp_path / "other.dnn", convertor.Report())


def test_a_constant_without_data_is_missing(load):
    with pytest.raises(convertor.ConvertorError, match="'gain': the graph needs"):
        load(emptied(layer()), W=W, bias=B)


def test_a_criterion_without_data_is_left_out(load):
    model = emptied(layer())
    report = load(model, W=W, bias=B, gain=np.float32([2]))
    convertor.validate(model)
    assert model.graph.groups["criteria"] == []
    assert "left out" in report.warnings[0]


def test_a_parameter_answers_to_its_uid_too(load):
    model = layer()
    model.graph.parameters[0].uid = "Parameter5"
    load(model, Parameter5=W, bias=B)
    assert model.graph.parameters[0].tensor.numpy().tolist() == W.tolist()


@pytest.mark.parametrize(
    ("stored", "wanted", "fits"),
    [
        (np.float16([0.1, 1, 2]), "float64", True),
        (np.float64([0.5, np.nan, -np.inf]), "float32", True),
        (np.int64([1, -2, 3]), "float32", True),
        (np.float32([1e6, 1, 1]), "float16", False),
        (np.int64([2**53 + 1, 1, 1]), "float64", False),
        (np.int8([-1, 1, 1]), "uint8", False),
        (np.float32([np.nan, 1, 1]), "int32", False),
        (np.complex64([1j, 1, 1]), "float32", False),
    ],
)
def test_an_element_type_changes_only_if_every_value_survives(stored, wanted, fits, load):
    net = Net()
    model = net.model(value := net.parameter("b", B, wanted))
    if fits:
        load(model, b=stored)
        assert value.tensor.dtype is DType(wanted)
        np.testing.assert_array_equal(value.tensor.numpy(), stored)
    else:
        with pytest.raises(convertor.ConvertorError, match="cannot hold every value"):
            load(model, b=stored)


def test_weights_alone_are_no_graph(tmp_path):
    save_file({"W": W}, tmp_path / "w.safetensors")
    require_graph(layer())
    with pytest.raises(convertor.ConvertorError, match="--weights"):
        require_graph(convertor.load(tmp_path / "w.safetensors"))
