import numpy as np
import pytest

import convertor
from convertor import ConvertorError
from convertor.dialects.cntk.inference import infer_types
from plugins.cntk_v1.old_models import CASES, statistics
from plugins.cntk_v1.spelling import CHW, HWC, File, geometry, matrix, pack, shape, text


def upgraded(file, folder):
    """The values by name, typed."""
    model = convertor.load(file.save(folder))
    convertor.upgrade(model)
    assert model.opsets == {}
    assert infer_types(model.graph) == []
    return {value.label: value for value in model.graph.values()}


@pytest.mark.parametrize(("build", "version"), CASES)
def test_values_keep_their_identity_and_names(build, version, tmp_path):
    model = convertor.load(build(version).save(tmp_path))
    before = {value: value.name for value in model.graph.values()}
    convertor.upgrade(model)
    after = {value: value.name.partition(".variance")[0] for value in model.graph.values()}
    assert before.items() <= after.items()
    convertor.validate(model)


def test_statistics_become_marked_parameters_in_the_shape_of_a_vector(tmp_path):
    values = upgraded(statistics(1), tmp_path)
    assert values["x"].type.shape == values["inverse"].tensor.shape == (6,)
    assert values["inverse"].metadata == {"cntk.precomputed": "InvStdDev"}
    assert [use.node.op for use in values["labels"].uses] == ["CrossEntropyWithSoftmax", "ClassificationError"]


def test_loop_over_flat_columns(tmp_path):
    file = File(1)
    total = file.node("Plus", "total", file.input("x", 2, 3, 2), "before")
    file.node("Delay", "before", total, payload=pack("iQQ", 1, 12, 0))
    file.node("RowSlice", "rows", "before", payload=pack("QQ", 1, 5))
    values = upgraded(file, tmp_path)
    assert (values["total"].type.shape, values["rows"].type.shape) == ((2, 3, 2), (5,))
    assert values["before"].producer.attributes["initial_value"] == 0.1


def test_each_where_has_its_own_axis_unless_v2_named_it(tmp_path):
    file = File(31)
    x = file.input("x", 1)
    for name in ("a", "b", "__v2libuid__W1__v2libname__c", "__v2libuid__W2__v2libname__d"):
        file.node("Where", name, x, payload=text("shared" if len(name) > 1 else "WhereNodeAxis"))
    a, b, c, d = (upgraded(file, tmp_path)[name].type.sequence for name in "abcd")
    assert len({a, b, c}) == 3
    assert c == d


def test_bookkeeping_nodes_go(tmp_path):
    file = File(31)
    x = file.input("x", 3, axis=file.node("DynamicAxis", "words"))
    file.node(
        "ReconcileDynamicAxis", "spread", file.node("EnvironmentInput", "mode", payload=text("isTraining")), "words"
    )
    file.node("OutputMultiplexer", "mask", file.node("UnpackSequence", "all", x, payload=pack("f?", 0, False)))
    values = upgraded(file, tmp_path)
    assert "words" not in values
    assert values["spread"].type.sequence == "words"
    assert values["mode"].tensor.numpy().tolist() == [0]
    assert values["all"].producer.results == [values["all"], values["mask"]]


def test_old_rnn_takes_its_weights_first(tmp_path):
    file = File(13)
    inputs = file.input("x", 3), file.parameter("W", np.zeros((7, 2), np.float32))
    file.node("RNN", "y", *inputs, payload=pack("3Q", 0, 1, 2) + text("RNN_TANH"))
    node = upgraded(file, tmp_path)["y"].producer
    assert (node.op, [value.name for value in node.operands]) == ("OptimizedRNNStack", ["W", "x"])


def _narrow_convolution(file, sizes, window):
    x, kernel = file.input("image", *sizes), file.parameter("K", np.zeros((6, *window[::-1]), np.float32))
    payload = geometry(window, 6, [1], [False]) + b"\0" + shape(0) + b"\0\0\0" + shape(1)
    file.node("Convolution", "__v2libuid__C1__v2libname__it", kernel, x, payload=payload)


def test_groups_are_recovered_from_the_window(tmp_path):
    file = File(31)
    _narrow_convolution(file, (7, 5, 4), (3, 3, 2))
    assert upgraded(file, tmp_path)["it"].producer.attributes["groups"] == 2


@pytest.mark.parametrize(
    ("version", "add", "message"),
    [
        (2, lambda f: f.node("Mean", "it", "x", payload=b"\0" + matrix(np.zeros((1, 4), "f"))), "was computed"),
        (2, lambda f: f.node("Mean", "it", "x", payload=b"\1" + matrix(np.zeros((1, 5), "f"))), "holds 5 numbers"),
        (2, lambda f: f.node("CRF", "it", "x", "x", "x"), "CRF is an operation of early CNTK"),
        (3, lambda f: f.node("LegacyReshape", "it", "x", payload=pack("Q", 8) + shape(8)), "regroups time steps"),
        (3, lambda f: f.node("MaxPooling", "it", "x", payload=pack("II3Q", 2, CHW, 2, 1, 1)), "needs an image"),
        (5, lambda f: f.node("Pooling", "it", "x", payload=geometry([2], 1, [1], [False], 1, HWC)), "HWC layout"),
        (31, lambda f: _narrow_convolution(f, (7, 6, 5, 4), (3, 3, 3, 2)), "either has 2 groups or slides"),
    ],
)
def test_node_without_an_equivalent_is_refused_only_if_needed(version, add, message, tmp_path):
    file = File(version)
    file.node("Exp", "y", file.input("x", 4))
    add(file)
    path = file.save(tmp_path)
    convertor.upgrade(convertor.load(path))
    convertor.convert(path, tmp_path / "net.onnx", outputs=["y"])
    with pytest.raises(ConvertorError, match=f"'it'.*{message}"):
        convertor.convert(path, tmp_path / "net.onnx", outputs=["it"])


def test_the_misspelt_unpacking_of_version_2_2(tmp_path):
    file = File(30)
    unpacked = file.node("UnpackBatchAixs", "all", file.input("x", 3, axis="__noSequenceAxis"))
    path = file.predicts(file.node("ToBatchAxisNode", "y", file.node("Negate", "minus", unpacked))).save(tmp_path)
    assert convertor.evaluate(path, [[1, 2, 3], [4, 5, 6]])["y"].tolist() == [[-1, -2, -3], [-4, -5, -6]]


@pytest.mark.parametrize("op", ["SelectUserDefinedV2FunctionOutput", "OutputMultiplexer"])
def test_further_outputs_of_a_user_function_keep_their_positions(op, tmp_path):
    file = File(22)
    function = file.node("UserDefinedV2Function", "__v2libuid__F__v2libname__first", file.input("x", 3))
    file.node(op, "__v2libuid__F_Output_3__v2libname__fourth", function)
    file.node(op, "__v2libuid__F_Output_1__v2libname__second", function)
    model = convertor.load(file.save(tmp_path))
    convertor.upgrade(model)
    (node,) = model.graph.nodes
    assert [value and value.name for value in node.outputs] == ["first", "second", None, "fourth"]
