import numpy as np
import onnx
import pytest

import convertor
from convertor import ConvertorError, Report
from convertor.ir import Node
from convertor.onnx import Facts, data_inputs, evaluate, normalize, traits_of
from passes.onnx_graphs import inputs_for, weights, write
from support import run_onnx

SAME = "(float[n,4] x) => (float[n,4] y)"
IMAGES = "(float[n,4,6,7] x) => (float[?,?,?,?] y)"


def normalized(source, supported=None):
    model = convertor.load(source)
    return model, normalize(model, Report(), supported)


def operators(model):
    return {node.op for node in model.graph.all_nodes()}


def value(model, name):
    return next(each for each in model.graph.values() if each.name == name)


def run(model, source):
    """ONNX Runtime may not know the newest opset yet."""
    convertor.save(model, source.with_name("result.onnx"), opset=21)
    return run_onnx(source.with_name("result.onnx"), inputs_for(source))["y"]


@pytest.mark.parametrize("opset", [1, 6, 11, 18, onnx.defs.onnx_opset_version()])
def test_every_opset_becomes_the_same_one(opset, tmp_path):
    model, facts = normalized(write(tmp_path, SAME, "y = Relu(x)", opset))
    assert facts.opset == model.opsets[""] == min(29, onnx.defs.onnx_opset_version())
    assert model.graph.outputs[0].shape == ("n", 4)


def test_an_opset_that_onnx_does_not_know_yet_is_read_with_a_warning(tmp_path):
    model, report = convertor.load(write(tmp_path, SAME, "y = Relu(x)")), Report()
    model.opsets[""] = 99
    normalize(model, report)
    assert "opset 99" in report.warnings[0] and operators(model) == {"Relu"}


def test_an_experimental_operator_becomes_arithmetic_that_is_not_trained(tmp_path):
    source = write(tmp_path, IMAGES, "y = ImageScaler<scale=2.0, bias=[1.0,2.0,3.0,4.0]>(x)", 7)
    model, facts = normalized(source)
    assert operators(model) == {"Mul", "Add"} and not any(map(facts.is_trained, model.graph.parameters))
    np.testing.assert_allclose(run(model, source), 2 * inputs_for(source)["x"] + np.arange(1, 5)[:, None, None])


def test_raising_keeps_a_small_weight_as_it_is(tmp_path):
    model, facts = normalized(write(tmp_path, IMAGES, "y = Add<broadcast=1, axis=1>(x, w)", 6, w=weights(4)))
    assert value(model, "w").shape == (4,) and facts.is_trained(value(model, "w"))


def test_a_function_body_replaces_only_what_the_caller_lacks(tmp_path):
    source = write(tmp_path, SAME, "s = Shrink<lambd=0.4, bias=0.1>(x) y = Softplus(s)")
    model, _ = normalized(source, {"Add", "Less", "Softplus", "Sub", "Where"})
    assert operators(model) - {"Constant"} == {"Add", "Less", "Softplus", "Sub", "Where"}
    np.testing.assert_allclose(run(model, source), run_onnx(source, inputs_for(source))["y"], 1e-6)
    assert operators(normalized(source, {"Softplus"})[0]) == {"Shrink", "Softplus"}


def test_a_pooling_that_rounds_up_has_the_size_that_runtimes_give(tmp_path):
    source = write(tmp_path, IMAGES, "y = MaxPool<kernel_shape=[1,1], strides=[2,2], ceil_mode=1>(x)", 12)
    assert normalized(source)[0].graph.outputs[0].shape[1:] == run_onnx(source, inputs_for(source))["y"].shape[1:]


def test_sizes_are_inferred_through_computed_shapes_and_never_taken_from_the_file(tmp_path):
    body = "s = Shape<start=1>(x) h = Div(s, two) t = Concat<axis=0>(any, h, two) r = Reshape(x, t) y = Relu(r)"
    source = write(tmp_path, "(float[n,6] x) => (float[1,3,2] y)", body, two=np.int64([2]), any=np.int64([-1]))
    shape = normalized(source)[0].graph.outputs[0].shape
    assert shape[1:] == (3, 2) and shape[0] != 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = MatMul(x, w)", "not valid ONNX"),
        ("y = Gather(x)", "not valid ONNX"),
        ("y = Strange(x)", r"Strange \(node 'y'\): the operator is not one of standard ONNX"),
    ],
)
def test_a_faulty_model_is_refused(body, message, tmp_path):
    with pytest.raises(ConvertorError, match=message):
        normalized(write(tmp_path, SAME, body, w=weights(3, 3)))


@pytest.mark.parametrize(
    ("opset", "body", "name", "expected"),
    [
        (11, "y = ReduceSum<axes=[1]>(x)", "axes", [1]),
        (13, "y = ReduceSum(x, one)", "axes", [1]),
        (13, "y = ReduceSum(x)", "axes", "default"),
        (13, "a = Neg(one) y = ReduceSum(x, a)", "axes", [-1]),
        (9, "y = Pad<pads=[0,0,0,0], value=0.5>(x)", "constant_value", 0.5),
        (10, "y = Resize(x, twice)", "scales", [1, 2]),
        (13, "y = Resize(x, , twice)", "scales", [1, 2]),
        (11, "y, i = TopK(x, one)", "k", [1]),
    ],
)
def test_an_argument_is_read_from_an_attribute_or_an_input(opset, body, name, expected, tmp_path):
    model = convertor.load(write(tmp_path, SAME, body, opset, one=np.int64([1]), twice=np.float32([1, 2])))
    assert Facts(model).argument(model.graph.outputs[0].producer, name, "default") == expected


TRIANGLE = np.tri(4, dtype=np.float32)


@pytest.mark.parametrize(
    ("body", "w", "is_trained"),
    [
        ("y = MatMul(x, w)", weights(4, 4), True),
        ("t = Transpose(w) y = MatMul(x, t)", weights(4, 4), True),
        ("y = Gemm(x, m, w)", np.zeros(1, np.float32), True),
        ("p = MatMul(x, m) y = Add(p, w)", np.zeros(4, np.float32), True),
        ("y = Mul(x, w)", np.ones(4, np.float32), True),
        ("y = Mul(x, w)", np.float32(0.125), False),
        ("p = MatMul(x, m) y = Add(p, w)", (1 - TRIANGLE) * -1e9, False),
        ("p = MatMul(x, m) y = Add(p, w)", (1 - TRIANGLE) * -100, False),
        ("y = Mul(x, w)", TRIANGLE, False),
        ("u = Identity(w) y = Div(x, u)", weights(4), False),
        ("y = Sub(x, w)", weights(4), False),
        ("s = Shape(x) e = Expand(w, s) y = Add(x, e)", weights(4), True),
        ("s = Shape(x) e = Expand(w, s) y = Add(x, e)", np.zeros(4, np.float32), False),
    ],
)
def test_weights_are_told_from_masks_and_settings(body, w, is_trained, tmp_path):
    model = convertor.load(write(tmp_path, SAME, body, w=w, m=weights(4, 4)))
    assert Facts(model).is_trained(value(model, "w")) is is_trained
    value(model, "w").metadata["convertor.trained"] = str(not is_trained).lower()
    assert Facts(model).is_trained(value(model, "w")) is not is_trained


def test_the_evaluator_leaves_large_results_and_faults_to_the_runtime():
    column, row = np.int64([[-7], [7]]), np.int64([2, -2, 3])
    assert evaluate(Node("Div"), [column, row]).tolist() == [[-3, 3, -2], [3, -3, 2]]
    assert evaluate(Node("Div"), [column, row], limit=5) is None
    assert evaluate(Node("Div"), [column, row * 0]) is None


def test_traits_tell_data_from_other_inputs(tmp_path):
    model = convertor.load(write(tmp_path, SAME, "c = Less(x, w) y = Where(c, x, w)", w=weights(4)))
    less, where = model.graph.nodes
    assert traits_of(less).compares and not traits_of(less).moves_elements and traits_of(where).moves_elements
    assert [each.name for each in data_inputs(where)] == ["x", "w"]


def test_attention_stays_one_node_and_its_function_may_leave_out_outputs(tmp_path):
    source = write(tmp_path, "(float[2,2,3,4] x) => (float[?,?,?,?] y)", "a, , , y = Attention(x, x, x)", 23)
    assert operators(normalized(source)[0]) == {"Attention"}
    model, _ = normalized(source, {each.name for each in onnx.defs.get_all_schemas()} - {"Attention"})
    assert "Attention" not in operators(model) and model.graph.outputs[0].shape == (2, 2, 3, 3)


def test_an_attribute_may_be_a_type(tmp_path):
    model = convertor.load(write(tmp_path, SAME, "y = Relu(x)"))
    node = Node("Optional", attributes={"type": model.graph.inputs[0].type})
    Facts(model).infer(node)
    assert node.output.type.element.shape == ("n", 4)
