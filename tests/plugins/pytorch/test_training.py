"""A module trains as CNTK does, and its weights go back into the source."""

import re
import sys

import numpy as np
import pytest

import convertor
from convertor.ir import named_parameters
from plugins.cntk_v1.old_models import CASES
from plugins.pytorch.modules import TRAINING, imported, needs_torch, onnx_file, run, written
from support import CNTK, ROOT, Net, assert_agrees, recorded_runs, run_onnx

pytestmark = needs_torch
NORMALIZATION = {"spatial": False, "epsilon": 1e-5}


def shake(model):
    """Change all that training can change."""
    import torch

    torch.manual_seed(0)
    with torch.no_grad():
        for name, tensor in model.state_dict(keep_vars=True).items():
            if tensor.requires_grad or "running" in name:
                tensor.mul_(0.8 + 0.4 * torch.rand_like(tensor))


@pytest.mark.parametrize("name", ["gradients", "tagger", "cells", "batch_norm"])
def test_a_step_of_sgd_gives_cntks_parameters(name, tmp_path):
    import torch

    source, recorded = TRAINING / f"{name}.model", dict(np.load(TRAINING / f"{name}.npz"))
    module = imported(written(source, tmp_path))
    model = module.load().train(name == "batch_norm")
    (model(torch.tensor(recorded.pop("inputs"))) * torch.tensor(recorded.pop("weight"))).sum().backward()
    torch.optim.SGD(model.parameters(), lr=float(recorded.pop("rate"))).step()
    module.save(model, tmp_path / "tuned.safetensors")
    convertor.convert(source, tmp_path / "new.cntkmodel", weights=tmp_path / "tuned.safetensors")

    before, after = (convertor.load(each).graph.parameters for each in (source, tmp_path / "new.cntkmodel"))
    expected = {value.uid: recorded.get(value.uid, value.tensor.numpy()) for value in before if value.tensor.size > 1}
    found = {value.uid: value.tensor.numpy() for value in after}
    assert recorded.keys() <= found.keys()
    for uid, array in (expected | recorded).items():
        np.testing.assert_allclose(found[uid].reshape(array.shape), array, atol=2e-5, rtol=1e-4, err_msg=uid)


@pytest.mark.parametrize(
    "name",
    [
        "resnet.dnn",
        "digits_cnn.model",
        "seq_bidirectional_stack.model",
        "seq_rnn_stack_lstm.model",
        "seq_lstm_projection.model",
        "seq_lstm_float64.model",
        "seq_attention.model",
    ],
)
def test_the_source_computes_what_the_tuned_module_does(name, tmp_path):
    report = convertor.convert(CNTK / name, tmp_path / "net.py")
    module, inputs = imported(tmp_path / "net.py"), recorded_runs(CNTK / name)[0].inputs
    model, arrays = module.load(), [inputs[port.name] for port in report.inputs]
    untuned = run(model, *arrays)
    shake(model)
    module.save(model, tmp_path / "tuned.safetensors")
    convertor.convert(CNTK / name, tmp_path / "new.onnx", weights=tmp_path / "tuned.safetensors")
    results = run_onnx(tmp_path / "new.onnx", inputs)
    for port, tuned, old in zip(report.outputs, run(model, *arrays), untuned, strict=True):
        assert not np.allclose(tuned, old)
        assert_agrees(results[port.name], tuned, tolerance=2e-5)


@pytest.mark.parametrize(("build", "version"), CASES)
def test_untouched_weights_change_nothing_in_an_old_file(build, version, tmp_path):
    source = build(version).save(tmp_path)
    written(source, tmp_path)
    convertor.convert(source, tmp_path / "back.onnx", weights=tmp_path / "net.safetensors")
    convertor.convert(source, tmp_path / "plain.onnx")
    assert (tmp_path / "back.onnx").read_bytes() == (tmp_path / "plain.onnx").read_bytes()


def test_weights_go_back_into_an_onnx_file(tmp_path):
    random = np.random.default_rng(0)
    shapes = {"w": (1, 12, 3), "r": (1, 12, 4), "b": (1, 24), "m": (4, 2)}
    graph = """(float[5, 2, 3] x) => (float[5, 1, 2, 2] y) {
        h = GRU <hidden_size = 4, linear_before_reset = 1> (x, w, r, b)  y = MatMul(h, m) }"""
    source = onnx_file(tmp_path, graph, **{name: random.normal(size=s).astype("f") for name, s in shapes.items()})
    module, x = imported(written(source, tmp_path)), random.normal(size=(5, 2, 3)).astype("f")
    model = module.load()
    shake(model)
    module.save(model, tmp_path / "tuned.safetensors")
    convertor.convert(source, tmp_path / "new.onnx", weights=tmp_path / "tuned.safetensors")
    assert [type(each).__name__ for each in model.children()] == ["GRU", "Linear"]
    assert_agrees(run_onnx(tmp_path / "new.onnx", {"x": x})["y"], run(model, x)[0])


def test_dropout_keeps_its_rate_and_acts_only_in_training(tmp_path):
    model, x = imported(written(TRAINING / "gradients.model", tmp_path)).load(), np.ones((20, 5), "f")
    assert model.dropout.p == 0.25
    assert np.array_equal(run(model, x)[0], run(model, x)[0])
    assert not np.array_equal(run(model.train(), x)[0], run(model, x)[0])


def test_batch_normalization_leaves_out_the_padding(tmp_path):
    net = Net()
    vectors = [net.parameter(name, [1, 1]) for name in ("scale", "bias", "mean", "variance")]
    x = net.input("x", 2, sequence="time")
    delayed = net.add("PastValue", x, shape=(2,))
    source = net.model(net.add("BatchNormalization", delayed, *vectors, **NORMALIZATION), delayed)
    model = imported(written(source, tmp_path, ragged=True)).load().train()
    lengths = np.int64([4, 2, 1])
    is_real = np.arange(4) < lengths[:, None]
    normalized, steps = run(model, np.random.default_rng(0).normal(size=(3, 4, 2)).astype("f"), lengths)
    real = steps[is_real]
    assert_agrees(normalized[is_real], (real - real.mean(0)) / np.sqrt(real.var(0) + 1e-5) + 1)


def normalization(samples, prior, seen):
    """Stored statistics of mean 5 and variance 4. `seen` is CNTK's count of samples."""
    net = Net()
    stored = {"scale": [1, 1], "bias": [0, 0], "mean": [5, 5], "variance": [4, 4], "count": seen}
    y = net.add("BatchNormalization", net.input("x", 2), *map(net.parameter, stored, stored.values()), **NORMALIZATION)
    y.producer.metadata |= {"cntk.time_constant": str(samples), "cntk.blend_constant": str(prior)}
    return net.model(y)


@pytest.mark.parametrize(
    ("samples", "prior", "seen", "new_share", "own_share"),
    [
        (-1, 0, 90, 0.1, 1),
        (200, 0, 90, 1 - np.exp(-10 / 200), 1),
        (200, 0, 0, 1, 1),
        (0, 0, 90, 1, 1),
        (np.inf, 0, 90, 0, 1),
        (np.inf, np.inf, 90, 0, 0),
        (np.inf, np.inf, 0, 1, 1),
        (-1, 30, 90, 0.1, 0.25),
        (-1, np.inf, 90, 0.1, 0),
    ],
)
def test_batch_normalization_averages_as_cntk_does(samples, prior, seen, new_share, own_share, tmp_path):
    """The shares of a batch of 10 in the stored statistics, and in those that normalize it."""
    x = np.random.default_rng(0).normal(size=(10, 2)).astype("f")
    model = imported(written(normalization(samples, prior, seen), tmp_path)).load().train()
    (y,), (layer,) = run(model, x), model.children()
    mean, variance = 5 + new_share * (x.mean(0) - 5), 4 + new_share * (x.var(0, ddof=1) - 4)
    assert_agrees(layer.running_mean.numpy(), mean)
    assert_agrees(layer.running_var.numpy(), variance)
    inverse = own_share / np.sqrt(x.var(0) + 1e-5) + (1 - own_share) / np.sqrt(variance + 1e-5)
    assert_agrees(y, (x - mean - own_share * (x.mean(0) - mean)) * inverse)


def test_normalizations_that_share_a_scale_train_their_own_statistics(tmp_path):
    net, x = Net(), np.random.default_rng(0).normal(size=(10, 2)).astype("f")
    given, scale, bias = net.input("x", 2), net.parameter("scale", [2, 3]), net.parameter("bias", [0, 1])
    statistics = [[net.parameter(name + side, [4, 5]) for name in ("mean", "variance")] for side in "ab"]
    source = net.model(
        *(net.add("BatchNormalization", given, scale, bias, *each, **NORMALIZATION) for each in statistics)
    )
    model = imported(written(source, tmp_path)).load().train()
    assert sum(each.numel() for each in model.parameters() if each.requires_grad) == 4
    for y, layer in zip(run(model, x), model.children(), strict=True):
        assert_agrees(y, (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5) * [2, 3] + [0, 1])
        assert_agrees(layer.running_mean.numpy(), x.mean(0))


def test_a_normalization_of_float16_trains_its_float32_statistics(tmp_path):
    net, x = Net(), np.float16([[1, 2], [3, 8]])
    vectors = [net.parameter(name, [1, 1]) for name in ("scale", "bias", "mean", "variance")]
    source = net.model(net.add("BatchNormalization", net.input("x", 2, dtype="float16"), *vectors, **NORMALIZATION))
    model = imported(written(source, tmp_path)).load().train()
    np.testing.assert_array_equal(run(model, x)[0].round(2), np.float16([[0, 0], [2, 2]]), strict=True)
    assert next(model.children()).running_mean.tolist() == [2, 5]


@pytest.mark.parametrize(("samples", "prior"), [(-1, 0), (-1, 30), (np.inf, np.inf)])
def test_a_normalization_of_float64(samples, prior, tmp_path):
    convertor.save(normalization(samples, prior, 90), tmp_path / "net.py", dtype="float64")
    (y,) = run(imported(tmp_path / "net.py").load(), np.float64([[7, 1]]))
    assert y.dtype == "float64"
    assert_agrees(y, np.float64([[2, -4]]) / np.sqrt(4 + 1e-5), tolerance=1e-9)


def test_the_sample_count_goes_back_with_the_statistics(tmp_path):
    convertor.save(normalization(-1, 0, 90), source := tmp_path / "source.cntkmodel")
    module = imported(written(source, tmp_path))
    model = module.load().train()
    run(model, np.zeros((10, 2), "f"))
    module.save(model, tmp_path / "tuned.safetensors")
    convertor.convert(source, tmp_path / "new.cntkmodel", weights=tmp_path / "tuned.safetensors")
    found = named_parameters(convertor.load(tmp_path / "new.cntkmodel").graph)
    assert (found["count"].tensor.numpy().item(), found["mean"].tensor.numpy().tolist()) == (100, [4.5, 4.5])
    assert next(module.Net().children()).running_count == 0


def test_keras_switch_follows_train_and_eval(tmp_path):
    net = Net()
    x, switch = net.input("x", 2), net.parameter("_keras_learning_phase", 1)
    learning, predicting = (net.add("Minus", x, net.parameter(*each)) for each in [("b", [1, 2]), ("moving", [3, 5])])
    source = net.model(net.add("If", switch, learning, predicting), net.add("ElementTimes", switch, x))
    module, ones = imported(written(source, tmp_path)), np.ones((1, 2), "f")
    assert np.array(run(module.load(), ones)).tolist() == [[[-2, -4]], [[0, 0]]]
    assert np.array(run(module.load().train(), ones)).tolist() == [[[0, -1]], [[1, 1]]]
    assert [name for name, _ in module.load().named_buffers()] == ["moving"]


@pytest.mark.parametrize("source", [TRAINING / "tagger.model", TRAINING / "gradients.model", CNTK / "mlp.model"])
def test_a_new_model_has_the_constants_and_can_learn(source, tmp_path):
    source = convertor.load(source)
    next(value for value in source.graph.parameters if value.rank == 2).metadata["cntk.learning_rate"] = "0"
    module = imported(written(source, tmp_path))
    fresh = module.Net().state_dict()
    for name, tensor in module.load().state_dict(keep_vars=True).items():
        assert tensor.equal(fresh[name]) != tensor.requires_grad, name
        assert tensor.dim() < 2 or fresh[name].any(), name


def test_the_preprocessing_of_images_is_not_trained(tmp_path):
    def trained(module):
        return sum(each.numel() for each in module.load().parameters() if each.requires_grad)

    convertor.convert(CNTK / "resnet.model", tmp_path / "resnet.onnx")
    for source in (CNTK / "resnet.model", tmp_path / "resnet.onnx"):
        plain = trained(imported(written(source, tmp_path)))
        module = imported(written(source, tmp_path, image_input=True))
        assert (trained(module), hasattr(module, "save")) == (plain, True)


def test_the_manuals_loop_trains_a_tagger(tmp_path, monkeypatch):
    import torch

    page = (ROOT / "docs" / "pytorch.md").read_text(encoding="utf-8")
    loop = next(code for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "optimizer" in code)
    monkeypatch.setitem(sys.modules, "net", module := imported(written(TRAINING / "tagger.model", tmp_path)))
    monkeypatch.chdir(tmp_path)
    # With as many steps as classes, a softmax over the wrong axis would raise no error.
    words, labels = torch.eye(12).view(6, 2, 12), torch.tensor([[0, 1], [1, 1], [0, 0]] * 2)
    exec(loop, trained := {"batches": [(words, labels)]})
    model = module.load()
    (-model(words).log_softmax(-1).gather(2, labels[..., None]).mean()).backward()
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    torch.testing.assert_close(trained["model"].state_dict(), model.state_dict(), atol=1e-7, rtol=0)
    assert (tmp_path / "tuned.safetensors").exists()


def recurrence(net, x, w, h, b, change=lambda state: state):
    """tanh(W x + H change(previous) + b), with a state of 2."""
    delay = net.graph.add(convertor.ir.Node("PastValue", [x], attributes={"shape": (2,)}))
    delay.output.type = net.add("Times", w, x).type
    total = net.add("Plus", net.add("Times", w, x), net.add("Times", h, change(delay.output)))
    for bias in b:
        total = net.add("Plus", total, bias)
    delay.inputs = [net.add("Tanh", total)]
    return delay.inputs[0]


@pytest.mark.parametrize("kind", ["plain", "two biases", "bias plus 1", "dropout", "stop gradient", "scaled"])
def test_a_loop_becomes_a_layer_only_if_that_trains_the_same(kind, tmp_path):
    net, random = Net(), np.random.default_rng(0)
    w, h, b, other = (net.parameter(f"p{i}", random.normal(size=s)) for i, s in enumerate([(3, 2), (2, 2), 2, 2]))
    biases = {"two biases": [b, other], "bias plus 1": [b, net.parameter("one", 1)]}.get(kind, [b])
    change = {
        "dropout": lambda state: net.add("Dropout", state),
        "stop gradient": lambda state: net.add("StopGradient", state),
        "scaled": lambda state: net.add("ElementTimes", state, net.parameter("two", 2)),
    }.get(kind, lambda state: state)
    source = net.model(recurrence(net, net.input("x", 3, sequence="time"), w, h, biases, change))
    path, x = written(source, tmp_path), random.normal(size=(2, 4, 3)).astype("f")
    model = imported(path).load()
    assert ("nn.RNN(" in path.read_text()) == (kind == "plain")
    assert sum(each.numel() for each in model.parameters() if each.requires_grad) == 12 + 2 * (kind == "two biases")
    assert_agrees(run(model, x)[0], *convertor.evaluate(source, {"x": x}).values())


@pytest.mark.parametrize("change", [lambda net, state: state, lambda net, state: net.add("Abs", state)])
def test_two_loops_share_their_weights(change, tmp_path):
    net, random = Net(), np.random.default_rng(0)
    w, h, b = (net.parameter(f"p{i}", random.normal(size=s)) for i, s in enumerate([(3, 2), (2, 2), 2]))
    first = recurrence(net, net.input("x", 3, sequence="time"), w, h, [b], lambda state: change(net, state))
    second = recurrence(net, net.input("y", 3, sequence="time"), w, h, [b])
    source, x = net.model(net.add("Minus", first, second)), random.normal(size=(2, 2, 4, 3)).astype("f")
    model = imported(written(source, tmp_path)).load()
    assert sum(each.numel() for each in model.parameters() if each.requires_grad) == 12
    assert_agrees(run(model, *x)[0], *convertor.evaluate(source, {"x": x[0], "y": x[1]}).values())


def test_a_frozen_weight_is_not_trained(tmp_path):
    source = convertor.load(CNTK / "mlp.model")
    matrices = [value for value in named_parameters(source.graph).values() if len(value.tensor.shape) == 2]
    matrices[0].metadata["cntk.learning_rate"] = "0"
    model = imported(written(source, tmp_path)).load()
    assert [each.numel() for each in model.parameters() if not each.requires_grad] == [matrices[0].tensor.size]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda model, torch: model.lstm.bias_hh_l0.data.add_(1), "'lstm.bias_hh_l0': it has changed"),
        (lambda model, torch: setattr(model, "tags", torch.nn.Linear(5, 3)), "'tags.weight': it is float32"),
        (lambda model, torch: setattr(model, "tags", torch.nn.Linear(5, 1)), "'tags.weight': it is float32"),
        (lambda model, torch: setattr(model, "tags", torch.nn.Identity()), "'tags.bias': the file lacks it"),
        (lambda model, torch: setattr(model, "more", torch.nn.Linear(2, 2)), "'more.bias': the file has it"),
    ],
)
def test_weights_without_a_place_are_refused(damage, message, tmp_path):
    import torch

    module = imported(written(TRAINING / "tagger.model", tmp_path))
    model = module.load()
    damage(model, torch)
    module.save(model, tmp_path / "tuned.safetensors")
    with pytest.raises(convertor.ConvertorError, match=message):
        convertor.convert(TRAINING / "tagger.model", tmp_path / "new.cmf", weights=tmp_path / "tuned.safetensors")
    assert not (tmp_path / "new.cmf").exists()
