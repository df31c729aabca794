"""Finding and reading the files as people have them."""

import runpy
import shutil

import numpy as np
import pytest
from google.protobuf import text_format

import convertor
from convertor import ConvertorError
from convertor.cntk import learning_rate
from convertor.protobuf import header
from convertor.testing import check_truncations
from convertor_caffe.schema import message_class
from plugins.caffe.nets import CAFFE, caffemodel, inputs, layer, recorded_nets, write
from support import assert_agrees, run_onnx

DIGITS = recorded_nets(CAFFE / "layers.npz")["digits"]
TEXT = DIGITS.prototxt.decode()
BODY = TEXT[TEXT.index('layer { name: "conv1"') : TEXT.index('layer { name: "prob"')]
TRAINING = (
    layer("Data", "", "data label", "include { phase: TRAIN } transform_param { crop_size: 10 }")
    + layer("Data", "", "data label", "include { phase: 1 } data_param { source: 'test' batch_size: 9 }")
    + BODY
    + layer("Flatten", "label", "flat")
    + layer("Accuracy", "fc2 flat", "accuracy", "include { phase: TEST }")
    + layer("SoftmaxWithLoss", "fc2 label", "loss")
)
W = np.float32([[1, 2, 3], [4, 5, 6]])
DENSE = inputs(x=(1, 3)) + layer("InnerProduct", "x", "y", "inner_product_param { num_output: 2 bias_term: false }")


@pytest.fixture
def weights(tmp_path):
    return shutil.copy(CAFFE / "digits.caffemodel", tmp_path)


def converted(source, **options):
    target = f"{source}.onnx"
    report = convertor.convert(source, target, force=True, **options)
    return report, target


def assert_is_digits(source, **options):
    report, target = converted(source, **options)
    assert_agrees(run_onnx(target, DIGITS.inputs)["prob"], DIGITS.outputs["prob"])
    return report


def shapes(ports):
    return {port.name: port.shape for port in ports}


def test_the_prototxt_for_deployment_is_preferred(weights, tmp_path):
    (tmp_path / "digits.prototxt").write_text(TRAINING)
    (tmp_path / "solver.prototxt").write_text('net: "digits.prototxt"\nbase_lr: 0.01\n')
    (tmp_path / "a.prototxt").write_text(TEXT.replace("num_output: 10", "num_output: 11"))
    (tmp_path / "z.prototxt").write_text(TEXT)
    report = assert_is_digits(weights)
    assert (report.notes, report.warnings) == (["the layers are those of z.prototxt"], [])


def test_prototxts_that_match_equally_well_are_listed(weights, tmp_path):
    (tmp_path / "a.prototxt").write_text(TEXT)
    (tmp_path / "b.prototxt").write_text("# a copy\n" + TEXT)
    assert_is_digits(weights)
    (tmp_path / "b.prototxt").write_text(TEXT.replace("MAX", "AVE"))
    with pytest.raises(ConvertorError, match=r"several .* a.prototxt, b.prototxt\nhint: .*--weights"):
        converted(weights)
    assert_is_digits(tmp_path / "a.prototxt", weights=weights)


def test_a_damaged_prototxt_is_not_passed_over_for_the_layers_inside(weights, tmp_path):
    (tmp_path / "deploy.prototxt").write_text(TEXT.replace("stride: 2", "stride: two"))
    with pytest.raises(ConvertorError, match=r"deploy.prototxt: line 7: .*two"):
        converted(weights)


def test_a_prototxt_finds_its_weights(weights, tmp_path):
    (tmp_path / "deploy.prototxt").write_text(TEXT)
    (tmp_path / "other.caffemodel").write_bytes(caffemodel(y=[W]))
    assert assert_is_digits(tmp_path / "deploy.prototxt").notes == ["the weights are those of digits.caffemodel"]
    with pytest.raises(ConvertorError, match="layer 'conv1': the caffemodel has no weights for it"):
        converted(tmp_path / "deploy.prototxt", weights=tmp_path / "other.caffemodel")
    shutil.copy(weights, tmp_path / "later.caffemodel")
    with pytest.raises(ConvertorError, match=r"several .* digits.caffemodel, later.caffemodel"):
        converted(tmp_path / "deploy.prototxt")


def test_a_prototxt_alone_asks_for_weights(tmp_path):
    (tmp_path / "deploy.prototxt").write_text(TEXT)
    with pytest.raises(ConvertorError, match="--weights"):
        converted(tmp_path / "deploy.prototxt")


def test_a_folder_converts_each_pair_once(weights, tmp_path, tmp_path_factory):
    from convertor.cli import main

    (tmp_path / "deploy.prototxt").write_text(TEXT)
    target = tmp_path_factory.mktemp("target")
    assert main([str(tmp_path), str(target), "-t", "onnx", "--jobs", "1"]) == 0
    assert [path.name for path in target.glob("*.onnx")] == ["digits.onnx"]


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        ("# note\n" + TEXT).replace("\n", "\r").encode(),
        "# 网络 {\n".encode("gbk") + TEXT.encode(),
        TEXT.replace(" {", ": {").replace("MAX", "0").replace('"', "'").encode(),
        ('engine: "MKL" mem_param { optimize_train: true }\n' + TEXT).encode(),
        TEXT.replace("kernel_size: 3", "kernel_size: 3 engine: CUDNN").replace("lr_mult: 0", "own: 1").encode(),
    ],
)
def test_a_prototxt_as_people_save_it(content, weights, tmp_path):
    (tmp_path / "deploy.prototxt").write_bytes(content)
    assert_is_digits(tmp_path / "deploy.prototxt")
    assert assert_is_digits(weights).warnings == []


def test_a_training_prototxt_is_read_in_phase_test(weights, tmp_path):
    (tmp_path / "train_val.prototxt").write_text(TRAINING)
    report, target = converted(weights, verify=True)
    assert shapes(report.inputs) == {"data": ("batch", 1, "height", "width")}
    assert shapes(report.outputs) == {"fc2": ("batch", 10)}
    scores = np.exp(run_onnx(target, DIGITS.inputs)["fc2"])
    assert_agrees(scores / scores.sum(), DIGITS.outputs["prob"])


def stored(text):
    return text_format.Parse(text, message_class("Net")()).SerializeToString()


def test_a_snapshot_of_training_keeps_its_layers_and_loses_its_splits(tmp_path):
    blobs = "blobs { data: 4 } blobs { data: 16 } blobs { data: 2 }"
    (tmp_path / "net.caffemodel").write_bytes(
        stored(
            layer("Data", "", "x label", "include { phase: TRAIN }")
            + layer("BatchNorm", "x", "y", f"include {{ phase: TRAIN }} batch_norm_param {{ eps: 1 }} {blobs}")
            + layer("Split", "y", "y_y_0_split_0 y_y_0_split_1")
            + layer("EuclideanLoss", "y_y_0_split_0 label", "loss")
            + layer("HingeLoss", "y_y_0_split_1 label", "other")
        )
    )
    results = convertor.evaluate(tmp_path / "net.caffemodel", np.float32([[[[8, -1]]]]))
    assert {name: array.tolist() for name, array in results.items()} == {"y": [[[[2, -1]]]]}


V1 = """input: "x" input_dim: [1, 3, 1, 1]
layers { name: "y" type: 14 bottom: "x" top: "y" blobs_lr: 0 inner_product_param { num_output: 2 bias_term: false } }
layers { name: "relu" type: RELU bottom: "y" top: "y" }"""
LEGACY = "blobs { num: 1 channels: 1 height: 2 width: 3 data: [1, 2, 3, 4, 5, 6] }"


@pytest.mark.parametrize(
    "text",
    [
        f'layers {{ name: "y" {LEGACY} }}',
        f'layers {{ layer {{ name: "y" {LEGACY} }} }}',
        'layer { name: "y" blobs { shape { dim: [2, 3] } double_data: [1, 2, 3, 4, 5, 6] } }',
        r'layer { name: "y" blobs { shape { dim: [2, 3] } raw_data_type: 2 raw_data: "\0<\0@\0B\0D\0E\0F" } }',
    ],
)
def test_v1_layers_take_weights_of_any_age(text, tmp_path):
    path = write(tmp_path, V1)
    path.with_suffix(".caffemodel").write_bytes(stored(text))
    assert convertor.evaluate(path, np.float32([1, 1, -1.25]).reshape(1, 3, 1, 1))["y"].tolist() == [[0, 1.5]]
    assert convertor.load(path).graph.parameters[0].metadata == {"convertor.trained": "false"}


def field(number, *parts):
    return bytes(header(number, sum(map(len, parts)))) + b"".join(parts)


def test_private_fields_in_the_caffemodel_matter_only_without_a_prototxt(tmp_path):
    path = write(tmp_path, DENSE).with_suffix(".caffemodel")
    net = message_class("Net").FromString(stored(DENSE))
    net.layer[0].blobs.add(data=W.ravel().tolist())
    own = net.layer.pop().SerializeToString()
    path.write_bytes(net.SerializeToString() + field(100, own, field(147, b"\xff no message")))
    assert convertor.evaluate(path, np.ones((1, 3), np.float32))["y"].tolist() == [[6, 15]]
    path.with_suffix(".prototxt").unlink()
    path.write_bytes(net.SerializeToString() + field(100, own, field(147), field(9999)))
    with pytest.raises(ConvertorError, match="unknown field 9999, 147"):
        converted(path)


def test_large_weights_stay_views_of_the_file(tmp_path):
    path = write(tmp_path, DENSE.replace("[1, 3]", "[1, 4096]"))
    numbers = np.arange(8192, dtype="<f4")
    content = field(100, field(1, b"y"), field(7, field(5, numbers.tobytes()), field(6, bytes(32768))))
    path.with_suffix(".caffemodel").write_bytes(content)
    tensor = convertor.load(path).graph.parameters[0].tensor
    assert tensor.buffer().obj == content
    assert np.array_equal(tensor.numpy(), numbers.reshape(2, -1))


def test_transposed_weights_do_not_fit(tmp_path):
    with pytest.raises(ConvertorError, match=r"needs weights of the shape \[2, 3\], and the caffemodel has \[3, 2\]"):
        converted(write(tmp_path, DENSE, y=[W.T]))


def test_only_a_stated_filler_stands_in_for_missing_weights(tmp_path):
    settings = 'num_output: 1 kernel_size: 4 stride: 2 bias_term: false weight_filler { type: "bilinear" }'
    text = inputs(x=(1, 1, 1, 1)) + layer("Deconvolution", "x", "y", f"convolution_param {{ {settings} }}")
    report, target = converted(write(tmp_path, text))
    assert "fillers" in report.warnings[0]
    ramp = np.float32([1, 3, 3, 1]) / 4
    assert_agrees(run_onnx(target, {"x": np.ones((1, 1, 1, 1), np.float32)})["y"], np.outer(ramp, ramp))
    with pytest.raises(ConvertorError, match="no weights for it"):
        converted(write(tmp_path, text.replace("bilinear", "constant")))


def test_all_that_is_not_understood_is_refused_at_once(weights, tmp_path):
    text = TEXT.replace("stride: 2", "stride: 2 torch_pooling: true").replace('"Dropout"', '"Mystery"')
    text += layer("Python", "prob", "boxes", 'python_param { module: "os" }') + layer("TanH", "boxes", "z", "own: 1")
    (tmp_path / "deploy.prototxt").write_text(text)
    with pytest.raises(ConvertorError) as caught:
        converted(weights)
    assert caught.value.message.splitlines()[1:] == [
        "  Pooling (node 'pool1'): the unknown field pooling_param.torch_pooling may change its result",
        "  Mystery (node 'drop1'): this type of layer is not supported",
        "  Python (node 'boxes'): it runs Python code, which convertor never does",
        "  TanH (node 'z'): the unknown field own may change its result",
    ]
    assert caught.value.hint == "--outputs conv1 converts what comes before"
    assert shapes(converted(weights, outputs="conv1")[0].outputs) == {"conv1": ("batch", 4, None, None)}


def test_outputs_takes_the_name_of_a_layer_that_works_in_place():
    results = convertor.evaluate(CAFFE / "digits.caffemodel", DIGITS.inputs, outputs=["scale1", "conv1"])
    assert results["scale1"].min() < 0
    assert np.array_equal(np.maximum(results["scale1"], 0), results["conv1"])


def test_a_change_through_shared_memory_is_refused(tmp_path):
    text = (
        inputs(x=(1, 2, 3)) + layer("Flatten", "x", "f") + layer("ReLU", "f", "f", name="r") + layer("TanH", "x", "y")
    )
    with pytest.raises(ConvertorError, match="'x' shares memory with a blob that 'r' changes in place"):
        converted(write(tmp_path, text))


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("pool_average_padded", ("batch", 4, "height", "width")),
        ("inner_product", ("batch", 4, 7, 6)),
        ("reshape_fixed", (2, 4, "height", "width")),
        ("dummy_data", (2, 4, 7, 6)),
        ("lstm", ("time", "batch", 3)),
    ],
)
def test_an_axis_is_free_unless_a_layer_fixes_it(name, shape, tmp_path):
    assert convertor.load(recorded_nets(CAFFE / "layers.npz")[name].write(tmp_path)).graph.inputs[0].shape == shape


def test_multipliers_become_parameter_groups(weights, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "deploy.prototxt").write_text(TEXT.replace("lr_mult: 0 }", "lr_mult: 0.1 } param { lr_mult: 2 }"))
    convertor.convert(weights, tmp_path / "net.py")
    source = runpy.run_path(str(tmp_path / "net.py"))
    assert source["LR_MULTIPLIERS"] == {"conv1.weight": 0.1, "conv1.bias": 2}
    groups = source["parameter_groups"](source["load"](), 0.5)
    assert [(len(group["params"]), group["lr"]) for group in groups] == [(1, 0.05), (1, 1), (6, 0.5)]


def test_pytorch_trains_what_caffe_trained(weights, tmp_path):
    torch = pytest.importorskip("torch")
    (tmp_path / "deploy.prototxt").write_text(TEXT.replace("param { lr_mult: 0 }", ""))  # The caffemodel has it.
    convertor.convert(weights, tmp_path / "net.py")
    source = runpy.run_path(str(tmp_path / "net.py"))
    model = source["load"]()
    assert [name for name, each in model.named_parameters() if not each.requires_grad] == ["conv1.weight"]
    assert len(list(model.parameters())) == 8
    assert [each.p for each in model.modules() if isinstance(each, torch.nn.Dropout)] == [0.25]
    with torch.no_grad():
        model.fc2.bias[0] += 1
        expected = model(torch.tensor(DIGITS.inputs["data"])).numpy()
    source["save"](model, tmp_path / "tuned.safetensors")
    _, target = converted(weights, weights=tmp_path / "tuned.safetensors")
    assert_agrees(run_onnx(target, DIGITS.inputs)["prob"], expected)


def test_every_truncated_caffemodel_is_refused():
    check_truncations(CAFFE / "digits.caffemodel", cuts=150)


def test_cntk_v1_keeps_the_learning_rates(tmp_path):
    (tmp_path / "deploy.prototxt").write_text(TEXT.replace("lr_mult: 0 }", "lr_mult: 0.25 } param { lr_mult: 2 }"))
    weights = CAFFE / "digits.caffemodel"
    convertor.convert(tmp_path / "deploy.prototxt", tmp_path / "net.dnn", target_format="cntk-v1", weights=weights)
    rates = {each.name: learning_rate(each) for each in convertor.load(tmp_path / "net.dnn").graph.parameters}
    assert (rates["conv1.weight"], rates["conv1.bias"]) == (0.25, 2)
