"""An input whose shape the file lacks gets it from the weights, or else from --dim."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import convertor
from support import Net, assert_agrees, run_onnx


def weights(net, *shape):
    return net.parameter("W", np.random.default_rng(0).normal(size=shape))


def dense(net, x, *shape):
    return net.add("Times", weights(net, *shape), x)


def loop(net, x, start=()):
    state = net.add("PastValue", dense(net, net.add("ReduceElements", x, reduction="Sum"), 1, 2), *start)
    result = net.add("Tanh", dense(net, net.add("RowStack", x, state), 7, 2))
    state.producer.set_input(0, result)
    return result


def convolution(net, x):
    return net.add("Convolution", weights(net, 4, 2, 3, 3), net.add("Minus", x, net.parameter("mean", 0.5)))


def stack(net, x):
    return net.add("OptimizedRNNStack", weights(net, 4 * 2 * (5 + 2 + 2)), x, cell="lstm", hidden_size=2)


CASES = {
    "a product": (lambda net, x: dense(net, net.add("Tanh", x), 5, 3), (5,), [5]),
    "a transposed product": (lambda net, x: net.add("TransposeTimes", weights(net, 3, 5), x), (5,), [5]),
    "a product of an image": (lambda net, x: dense(net, x, 2, 4, 5, 3), (2, 4, 5), [2, 4, 5]),
    "a bias": (lambda net, x: net.add("Plus", x, weights(net, 2, 5)), (2, 5), [2, 5]),
    "a product before a sum": (
        lambda net, x: net.add("Plus", net.add("Plus", x, weights(net, 3)), dense(net, x, 1, 3)),
        (1,),
        [1],
    ),
    "a convolution": (convolution, (2, 6, 7), [2, "x_dim1", "x_dim2"]),
    "a splice in a loop": (loop, (5,), ["time", 5]),
    "a cuDNN stack": (stack, (5,), ["time", 5]),
}


def exported(build, folder, shapes, **options):
    """The shapes of the export's inputs. Its answers must be those of the model with `shapes`."""
    net = Net()
    inputs = [net.input(name, *shape, sequence="time") for name, shape in shapes.items()]
    model = net.model(net.add("Pass", build(net, *inputs), name="y"))
    shaped = model.copy()
    for value in inputs:
        value.type = replace(value.type, shape=None)
    convertor.save(model, folder / "net.onnx", verify=True, **options)
    ports = onnx.load(folder / "net.onnx").graph.input
    found = {port.name: [d.dim_param or d.dim_value for d in port.type.tensor_type.shape.dim][1:] for port in ports}
    rng = np.random.default_rng(1)
    feed = {
        name: rng.normal(size=(2, *[3] * (len(found[name]) - len(shape)), *shape)).astype("f")
        for name, shape in shapes.items()
    }
    assert_agrees(run_onnx(folder / "net.onnx", feed)["y"], convertor.evaluate(shaped, feed)["y"])
    return found


@pytest.mark.parametrize(("build", "shape", "expected"), CASES.values(), ids=CASES)
def test_the_weights_give_the_shape(build, shape, expected, tmp_path):
    assert exported(build, tmp_path, {"x": shape}) == {"x": expected}


def test_an_encoder_and_a_decoder_have_their_own_lengths(tmp_path):
    def build(net, x, history):
        return loop(net, history, [loop(net, x)])

    found = exported(build, tmp_path, {"x": (5,), "history": (5,)})
    assert found["x"][0] != found["history"][0]


def test_inputs_whose_steps_are_paired_share_their_length(tmp_path):
    found = exported(lambda net, x, z: loop(net, net.add("Plus", x, z)), tmp_path, {"x": (5,), "z": (5,)})
    assert found == {"x": ["time", 5], "z": ["time", 5]}


def test_without_weights_the_error_names_the_option(tmp_path):
    with pytest.raises(convertor.ConvertorError, match="shape of input 'x'") as caught:
        exported(lambda net, x: net.add("Tanh", x), tmp_path, {"x": (5,)})
    assert "--dim x=SIZE" in caught.value.hint


@pytest.mark.parametrize(("dims", "shape"), [({"x": 5}, (5,)), ({"x_dim0": 2, "x_dim1": 5}, (2, 5))])
def test_the_option_gives_the_shape(dims, shape, tmp_path):
    assert exported(lambda net, x: net.add("Tanh", x), tmp_path, {"x": shape}, dims=dims) == {"x": [*shape]}


def test_the_option_for_one_piece_of_a_splice_gives_the_other(tmp_path):
    def build(net, x, z):
        return dense(net, net.add("RowStack", x, z), 7, 2)

    assert exported(build, tmp_path, {"x": (5,), "z": (2,)}, dims={"z": 2}) == {"x": [5], "z": [2]}


@pytest.mark.parametrize(("dims", "shape"), [({"x": 5}, (5,)), ({"x_dim0": 2, "x_dim1": 5}, (2, 5))])
def test_the_option_may_repeat_or_extend_what_the_weights_give(dims, shape, tmp_path):
    assert exported(lambda net, x: dense(net, x, 5, 3), tmp_path, {"x": shape}, dims=dims) == {"x": [*shape]}


def test_a_size_that_the_weights_contradict_is_refused(tmp_path):
    with pytest.raises(convertor.ConvertorError, match=r"do not fit an operand of shape \[4\]"):
        exported(lambda net, x: dense(net, x, 5, 3), tmp_path, {"x": (5,)}, dims={"x": 4})


def test_a_v1_file_gets_the_shape_that_it_needs(tmp_path):
    net = Net()
    x = net.input("x", 5)
    model = net.model(dense(net, x, 5, 3))
    x.type = replace(x.type, shape=None)
    convertor.save(model, tmp_path / "net.dnn", format="cntk-v1", verify=True)
    assert convertor.load(tmp_path / "net.dnn").graph.inputs[0].shape == (5,)
