import numpy as np
import pytest

import convertor
from convertor_dbn.network import decode
from support import CNTK, Net, assert_agrees, recorded_runs

from .files import PRIORS, affine, answer, numbers, sigmoid

X, MEAN, SCALE = numbers(5, 6), numbers(1, 6)[0], np.float32([0.5, 2, 3, 0.1, 7, 1.5])


class Chain(Net):
    """Builds the layers that `affine` computes."""

    def constant(self, values):
        return self.parameter("", values)

    def times(self, x, inputs, outputs):
        return self.add("Times", self.constant(numbers(inputs, outputs)), x)

    def affine(self, x, inputs, outputs):
        return self.add("Plus", self.times(x, inputs, outputs), self.constant(numbers(outputs)))

    def apply(self, op, x, *constants, **attributes):
        return self.add(op, x, *map(self.constant, constants), **attributes)

    def likelihood(self, z, priors=PRIORS):
        return self.add("Minus", z, self.add("Log", self.constant(priors)), name="likelihood")


@pytest.fixture
def net():
    return Chain()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.dbn"


def stored(path):
    return decode(memoryview(path.read_bytes()))


def types(path):
    return [layer.type for layer in stored(path).layers]


@pytest.mark.parametrize("ending", ["model", "dnn"])
@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("mlp", ["rbmgaussbernoulli", "rbmbernoullibernoulli", "perceptron"]),
        ("svd_pair", ["rbmisalinearbernoulli", "perceptron"]),
    ],
)
def test_fixtures_keep_cntks_answers(name, layers, ending, path):
    report = convertor.convert(source := CNTK / f"{name}.{ending}", path)
    run = recorded_runs(source)[0]
    assert_agrees(answer(path, *run.inputs.values()), run.outputs["scores"])
    assert types(path) == layers
    assert path.read_bytes().startswith(b"DBN\nConverted by convertor\0BDBN")
    assert all(layer.visible_bias.shape == (len(layer.weights), 1) for layer in stored(path).layers)
    assert any("uniform priors" in note for note in report.notes)


@pytest.mark.parametrize(
    "normalize",
    [
        lambda n, x: n.apply("PerDimMeanVarNormalization", x, MEAN, SCALE),
        lambda n, x: n.apply("ElementTimes", n.apply("Minus", x, MEAN[None]), SCALE),
        lambda n, x: n.apply("Plus", n.add("DiagTimes", n.constant(SCALE), x), -MEAN * SCALE),
        lambda n, x: n.add(
            "ElementTimes", n.add("Reciprocal", n.constant(-1 / SCALE)), n.add("Minus", n.constant(MEAN), x)
        ),
        lambda n, x: n.apply("BatchNormalization", x, SCALE, 0 * MEAN, MEAN, np.ones(6), spatial=False, epsilon=0),
    ],
)
def test_normalization_however_it_is_spelled(normalize, net, path):
    convertor.save(net.model(net.affine(normalize(net, net.input("x", 6)), 6, 3)), path)
    assert_agrees(stored(path).frame.mean, MEAN)
    assert_agrees(stored(path).frame.deviation, 1 / SCALE)
    np.testing.assert_array_equal(stored(path).layers[0].weights, numbers(6, 3))


@pytest.mark.parametrize(
    ("mean", "scale", "length"),
    [
        ([1, 2] * 9, [3, 4] * 9, 2),
        ([1, 2, 3] * 4, [3, 4, 5] * 4, 12),
        ([1, 2] * 6, [3, 4] * 6, 4),
        ([1, 2, 1, 2, 1, 3], [3, 4] * 3, 6),
        ([0] * 9, [1] * 9, 9),
    ],
)
def test_statistics_are_shortened_to_an_odd_window_that_both_repeat(mean, scale, length, net, path):
    x = net.apply("PerDimMeanVarNormalization", net.input("x", size := len(mean)), mean, scale)
    convertor.save(net.model(net.affine(x, size, 3)), path)
    assert stored(path).frame.mean.size == length
    assert_agrees(answer(path, numbers(4, size)), affine((numbers(4, size) - mean) * scale, 3))


W, V, U = numbers(6, 3), numbers(6, 2), numbers(2, 3)
SPELLINGS = {
    "no bias": (lambda n, x: n.times(x, 6, 3), X @ W, 1),
    "transposed": (lambda n, x: n.add("TransposeTimes", n.constant(W.T), x), X @ W, 1),
    "weights last": (lambda n, x: n.apply("TransposeTimes", x, W.T), X @ W, 1),
    "column bias": (lambda n, x: n.apply("Plus", n.times(x, 6, 3), numbers(3)[None]), affine(X, 3), 1),
    "constant expression": (lambda n, x: n.add("Times", n.add("Tanh", n.constant(W)), x), X @ np.tanh(W), 1),
    "factored matrix": (lambda n, x: n.add("Times", n.apply("Times", n.constant(U), V), x), X @ V @ U, 2),
    "factors in turn": (lambda n, x: n.times(n.times(x, 6, 2), 2, 3), X @ V @ U, 2),
    "identities": (
        lambda n, x: n.add("Pass", n.affine(n.add("Dropout", n.add("Reshape", x, shape=(3, 2))), 6, 3)),
        affine(X, 3),
        1,
    ),
    "column input": (
        lambda n, x: n.times(n.add("TransposeDimensions", n.add("Reshape", x, shape=(6, 1)), axes=(0, 1)), 6, 3),
        X @ W,
        1,
    ),
    "masked input": (lambda n, x: n.affine(n.apply("ElementTimes", x, MEAN > 0), 6, 3), affine(X * (MEAN > 0), 3), 1),
    "scaling between layers": (
        lambda n, x: n.affine(
            n.apply("Plus", n.add("Sigmoid", n.apply("ElementTimes", n.affine(x, 6, 4), 3)), 2), 4, 3
        ),
        affine(sigmoid(3 * affine(X, 4)) + 2, 3),
        2,
    ),
    "subtracted bias": (lambda n, x: n.apply("Minus", n.times(x, 6, 3), [1, 2, 3]), X @ W - [1, 2, 3], 1),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_layers_however_they_are_spelled(name, net, path):
    build, expected, count = SPELLINGS[name]
    convertor.save(net.model(build(net, net.input("x", 6))), path)
    assert_agrees(answer(path, X), expected)
    assert len(types(path)) == count


@pytest.mark.parametrize("spelled_out", [False, True])
def test_a_final_softmax_is_left_to_the_reader(spelled_out, net, path):
    z = net.affine(net.input("x", 6), 6, 3)
    total = net.add("ReduceElements", z, reduction="LogSum", axes=(0,))
    output = net.add("Exp", net.add("Minus", z, total)) if spelled_out else net.add("Softmax", z)
    report = convertor.save(net.model(output), path)
    assert_agrees(answer(path, X), affine(X, 3))
    assert "applies the softmax" in report.notes[0]


@pytest.mark.parametrize("outputs", [["z"], ["likelihood"], ["folded"], ["posterior", "likelihood"]])
def test_priors_are_found_by_structure(outputs, net, path):
    z = net.affine(net.input("x", 6), 6, 3)
    net.parameter("prior", [1, 0, 0])
    ends = {"z": z, "likelihood": net.likelihood(z), "posterior": net.add("Softmax", z)}
    ends["folded"] = net.apply("Minus", z, np.log(PRIORS))
    convertor.save(net.model(*map(ends.get, outputs)), path)
    assert_agrees(stored(path).priors, PRIORS)
    assert_agrees(answer(path, X), affine(X, 3))


def test_false_priors_beside_the_output_are_left_out_only_on_request(net, path):
    net.likelihood(z := net.affine(net.input("x", 6), 6, 3), np.log(PRIORS))
    z.name = "scores"
    with pytest.raises(convertor.ConvertorError, match=r"(?s)not probabilities.*--outputs scores"):
        convertor.save(net.model(z), path)
    convertor.save(net.model(z), path, outputs="scores")
    assert_agrees(stored(path).priors, np.full(3, 1 / 3))


def test_a_file_that_is_cut_at_a_layer_ends_with_an_output_layer(net, path, tmp_path):
    hidden = net.add("Sigmoid", net.affine(net.affine(net.input("x", 6), 6, 6), 6, 6))
    convertor.save(net.model(net.affine(hidden, 6, 3)), path)
    convertor.convert(path, tmp_path / "cut.dbn", outputs="L1.z")
    assert [layer.type for layer in stored(tmp_path / "cut.dbn").layers] == ["perceptron"]
    with pytest.raises(convertor.ConvertorError, match="random output layer"):
        convertor.convert(path, tmp_path / "cut.dbn", outputs="L2.y")


def then_layer(net, x):
    return net.affine(x, 6, 3)


REFUSED = {
    "final sigmoid": (lambda n, z: n.add("Sigmoid", z, name="bad"), "adds a random output layer"),
    "one output": (lambda n, z: n.add("Times", n.constant(numbers(6, 1)), z, name="bad"), "it has one output"),
    "Tanh": (lambda n, z: n.add("Tanh", z, name="bad"), "no such operation"),
    "ReLU": (lambda n, z: then_layer(n, n.add("RectifiedLinear", z, name="bad")), "take this one for a sigmoid"),
    "skip": (lambda n, z: then_layer(n, n.add("Plus", z, n.add("Sigmoid", z), name="bad")), "joins"),
    "square": (lambda n, z: n.add("ElementTimes", z, z, name="bad"), "joins"),
    "two sigmoids": (lambda n, z: n.add("Sigmoid", n.add("Sigmoid", z), name="bad"), "follows no weight matrix"),
    "inner softmax": (lambda n, z: then_layer(n, n.add("Softmax", z, name="bad")), "only end the network"),
    "softmax of sigmoid": (lambda n, z: n.add("Softmax", n.add("Sigmoid", z), name="bad"), "follows an activation"),
    "scaled sigmoid": (lambda n, z: n.apply("ElementTimes", n.add("Sigmoid", z), 2, name="bad"), "last activation"),
    "broadcast": (lambda n, z: n.apply("Plus", z, numbers(6, 1), name="bad"), "repeats its input"),
    "false priors": (lambda n, z: n.add("Minus", z, n.add("Log", n.constant(SCALE)), name="bad"), "sum to 14.1"),
    "shuffle": (
        lambda n, z: then_layer(
            n, n.add("TransposeDimensions", n.add("Reshape", z, shape=(2, 3)), axes=(0, 1), name="bad")
        ),
        "no such operation",
    ),
    "rows apart": (
        lambda n, z: n.add("Times", n.constant(U), n.add("Reshape", z, shape=(3, 2)), name="bad"),
        "whole sample",
    ),
    "changing weights": (
        lambda n, z: n.add("Times", n.add("Assign", n.constant(W), n.constant(W), name="bad"), z),
        "overwrites a parameter",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_graph_is_refused_at_the_node_that_breaks_the_chain(name, net, path):
    build, reason = REFUSED[name]
    with pytest.raises(convertor.ConvertorError, match=f"node 'bad'.*{reason}"):
        convertor.save(net.model(build(net, net.affine(net.input("x", 6), 6, 6))), path)
    assert not path.exists()


def test_outputs_of_different_layers_need_a_choice(net, path):
    z = net.affine(net.input("x", 6), 6, 6)
    with pytest.raises(convertor.ConvertorError, match="--outputs"):
        convertor.save(net.model(z, then_layer(net, z)), path)


def test_double_precision_is_not_narrowed_in_silence(net, path):
    z = net.add("Times", net.parameter("W", W.astype("float64") / 3, "float64"), net.input("x", 6, dtype="float64"))
    with pytest.raises(convertor.ConvertorError, match="--dtype float32"):
        convertor.save(net.model(z), path)
